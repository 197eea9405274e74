// Package planned tests `nodemedic drain` under Kubernetes' real controllers and scheduler.
package planned

import (
	"testing"

	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{Controllers: true}) }

func startDrainer(t *testing.T, settings ...string) *testbed.Lambda {
	return env.StartLambda(t, testbed.Drainer, append([]string{draintest.NoOverlap}, settings...)...)
}

// startDrain starts `nodemedic drain --approve` with args and default settings, except for draintest.NoOverlap.
func startDrain(t *testing.T, args ...string) *draintest.Command {
	return draintest.StartDrain(t, env, nil, args...)
}
