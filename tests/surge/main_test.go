// Package surge tests replacing pods before evicting them, under Kubernetes' real controllers and scheduler.
package surge

import (
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{Controllers: true}) }

// slowStart delays a pod's readiness, so that an eviction without a surge causes measurable downtime.
var slowStart = []testbed.PodOption{testbed.WithStartupDelay(2 * time.Second)}

// waitUntilMoved waits until each workload has all its endpoints, none of them on source, and no released pod.
func waitUntilMoved(t *testing.T, outages *testbed.OutageRecorder, source *testbed.Node, workloads ...testbed.Workload) {
	t.Helper()
	for _, w := range workloads {
		testbed.WaitUntil(t, "the endpoints of "+w.Name+" to be on nodes other than "+source.Name+", with no released pod", func() bool { return outages.HasMovedOff(w, source) && draintest.CountReleasedPods(t, env, w) == 0 })
	}
}

func startDrainer(t *testing.T, settings ...string) *testbed.Lambda {
	return env.StartLambda(t, testbed.Drainer, append([]string{draintest.NoOverlap}, settings...)...)
}

// sendWarning sends a spot warning for node to a new drainer, and returns a channel that receives the response.
func sendWarning(t *testing.T, node *testbed.Node, settings ...string) <-chan testbed.Response {
	return draintest.InvokeAsync(startDrainer(t, settings...), draintest.NewWarning(node))
}
