// Package forced tests drains that have a deadline from AWS, under Kubernetes' real controllers and scheduler.
package forced

import (
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{Controllers: true}) }

func startDrainer(t *testing.T, settings ...string) *testbed.Lambda {
	return env.StartLambda(t, testbed.Drainer, settings...)
}
