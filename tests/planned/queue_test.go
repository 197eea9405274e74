package planned

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const poolSelector = "--selector=pool=old"

// createPool creates three nodes that match poolSelector, and on them a three-replica StatefulSet with no PodDisruptionBudget.
func createPool(t *testing.T) (nodes []*testbed.Node, db testbed.Workload, pods []*corev1.Pod) {
	nodes, db = env.CreateNodes(t, 3, testbed.WithNodeLabel("pool", "old")), testbed.Workload{Name: "db", Replicas: 3}
	return nodes, db, draintest.CreateStatefulSet(t, env, db, nil)
}

func countEvictedPods(t *testing.T, pods []*corev1.Pod) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(p *corev1.Pod) bool { return !draintest.IsEvicted(t, env, p) }))
}

func TestNodesAreCordonedTogetherAndDrainedOneAtATime(t *testing.T) {
	for name, testCase := range map[string]struct {
		flags    []string
		exitCode int
	}{
		"by the command":                {nil, draintest.ExitSuccess},
		"by the schedule after no-wait": {[]string{"--no-wait"}, draintest.ExitFindings},
		"by the deployed function":      {[]string{"--remote"}, draintest.ExitSuccess},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			nodes, db, pods := createPool(t)
			env.CreateNodes(t, 3)
			env.OverrideStartup(db.Name, testbed.WithStartupDelay(2*time.Second))
			function := startDrainer(t)
			env.Deploy(t, map[testbed.Role]*testbed.Lambda{testbed.Drainer: function})
			recorder, auditOffset := draintest.WatchReadyPods(t, env, db), env.GetAuditOffset(t)

			startDrain(t, append(testCase.flags, poolSelector)...).WaitForExitCode(t, testCase.exitCode)
			if testCase.exitCode != draintest.ExitSuccess {
				draintest.RunScheduleUntil(t, function, "every pod to be evicted", func() bool { return countEvictedPods(t, pods) == len(pods) })
			}

			expect.Equal(t, "evicted pods", countEvictedPods(t, pods), len(pods))
			recorder.AssertMinimum(t, 2)
			writes := env.ListWrites(t, auditOffset)
			beforeEviction := writes[:slices.IndexFunc(writes, func(r testbed.Request) bool { return r.Subresource == "eviction" })]
			for _, node := range nodes {
				if !slices.ContainsFunc(beforeEviction.FilterByVerbAndPath("patch", "nodes"), func(r testbed.Request) bool { return r.Name == node.Name }) {
					t.Errorf("node %s was not cordoned before the first eviction:%s", node.Name, writes)
				}
			}
		})
	}
}

func TestMaxUnavailableLimitsDrainsWhileWorkloadHasNotRecovered(t *testing.T) {
	env.Reset(t)
	_, db, pods := createPool(t) // with no spare node, no replacement becomes ready
	recorder := draintest.WatchReadyPods(t, env, db)

	response := startDrain(t, poolSelector, "--max-unavailable=2", "--timeout=7s").WaitForExitCode(t, draintest.ExitFindings)
	startDrainer(t, testbed.WithTimeout(6*time.Second)).Invoke(t, testbed.ScheduledEvent())

	expect.FindEntry(t, response, report.Finding, report.DrainUnfinished)
	expect.Equal(t, "evicted pods", countEvictedPods(t, pods), 2)
	recorder.AssertMinimum(t, 1)
}
