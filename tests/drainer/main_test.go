// Package drainer tests the drainer's real binary against a real API server and its eviction API.
package drainer

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{}) }

// shortGrace is a grace period that puts last call six seconds before the deadline.
var shortGrace = testbed.WithGracePeriod(time.Second)

func startDrainer(t *testing.T, settings ...string) *testbed.Lambda {
	return env.StartLambda(t, testbed.Drainer, settings...)
}

func newDrainRequest(node *testbed.Node) []byte {
	return fmt.Appendf(nil, `{"action":"drain","nodes":[%q]}`, node.Name)
}

func getInterruptedPods(t *testing.T, response testbed.Response) report.Pods {
	t.Helper()
	return expect.FindEntry(t, response, report.Changed, "Interrupted").Pods
}

// assertTerminating checks that each pod has a deletion timestamp, a nonzero grace period and the DisruptionTarget condition.
func assertTerminating(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		testbed.Get(t, env, pod)
		isDisruptionTarget := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget })
		if pod.DeletionTimestamp == nil || *pod.DeletionGracePeriodSeconds == 0 || !isDisruptionTarget {
			t.Errorf("pod %s was not deleted gracefully: deletionTimestamp is %v, DisruptionTarget is %v", pod.Name, pod.DeletionTimestamp, isDisruptionTarget)
		}
	}
}

// nodeState is whether a Node is cordoned, and whether it has the load-balancer exclusion label.
type nodeState struct{ cordoned, excluded bool }

var (
	inService           = nodeState{}
	cordonedOnly        = nodeState{cordoned: true}
	excludedOnly        = nodeState{excluded: true}
	cordonedAndExcluded = nodeState{cordoned: true, excluded: true}
)

func assertNodeState(t *testing.T, node *testbed.Node, expected nodeState) {
	t.Helper()
	object := testbed.Get(t, env, node.Object())
	if actual := (nodeState{cordoned: object.Spec.Unschedulable, excluded: draintest.IsExcluded(t, env, node)}); actual != expected {
		t.Errorf("node %s: got %+v, expected %+v", node.Name, actual, expected)
	}
}
