package forced

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func withNoScheduleToleration(p *corev1.Pod) {
	p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}}
}

func TestConcurrentForcedDrainsRespectPDBs(t *testing.T) {
	for name, testCase := range map[string]struct {
		beginCause func(*testbed.Node) []byte
		hookResult string
	}{
		"lifecycle hooks": {func(node *testbed.Node) []byte { return draintest.BeginScaleIn(env, node) }, draintest.HookContinued},
		"retirements":     {func(node *testbed.Node) []byte { return draintest.ScheduleRetirement(env, node, 58*time.Minute) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			nodes := env.CreateNodes(t, 3, testbed.WithoutNodeClaim())
			drainedNodes := nodes[:2]
			draintest.PutGroup(env, time.Hour, nodes...)
			var recorders []*draintest.ReadyPodRecorder
			var podsToEvict []*corev1.Pod
			for workloadName, option := range map[string]testbed.PodOption{
				"grace-30m": testbed.WithGracePeriod(30 * time.Minute), "grace-7d": testbed.WithGracePeriod(7 * 24 * time.Hour), "tolerating": withNoScheduleToleration,
			} {
				w := testbed.Workload{Name: workloadName, Replicas: 3, PodOptions: []testbed.PodOption{option}}
				draintest.CreateStatefulSet(t, env, w, &policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(1))})
				env.OverrideStartup(w.Name, testbed.WithStartupDelay(2*time.Second))
				recorders = append(recorders, draintest.WatchReadyPods(t, env, w))
				podsToEvict = append(podsToEvict, draintest.GetPodOnNode(t, env, w, drainedNodes[0]), draintest.GetPodOnNode(t, env, w, drainedNodes[1]))
			}
			env.CreateNodes(t, 8) // with 11 nodes, the 10% limit allows two maintenance drains
			function, auditOffset := startDrainer(t), env.GetAuditOffset(t)

			function.Invoke(t, testbed.SQSBatch(testCase.beginCause(drainedNodes[0]), testCase.beginCause(drainedNodes[1])))
			draintest.RunScheduleUntil(t, function, "every pod to be evicted and the hooks to be completed", func() bool {
				return !slices.ContainsFunc(podsToEvict, func(p *corev1.Pod) bool { return !draintest.IsEvicted(t, env, p) }) &&
					!slices.ContainsFunc(drainedNodes, func(n *testbed.Node) bool { return draintest.ListCompletedHooks(env, n) != testCase.hookResult })
			})

			for _, recorder := range recorders {
				recorder.AssertMinimum(t, 2)
			}
			expect.Equal(t, "pod deletions that bypass the eviction API", len(env.ListWrites(t, auditOffset).FilterByVerbAndPath("delete", "pods")), 0)
		})
	}
}

func TestBlockedHookIsAFindingAndStaysOpenUntilTheAutoScalingLimit(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 3, testbed.WithoutNodeClaim(), testbed.WithAge(100*time.Hour))
	draintest.PutGroup(env, time.Hour, nodes...)
	// Each node has one pod and there is no spare node, so no replacement becomes ready.
	db := testbed.Workload{Name: "db", Replicas: 3}
	draintest.CreateStatefulSet(t, env, db, &policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(2))})
	recorder, blockedNode := draintest.WatchReadyPods(t, env, db), nodes[1]
	blockedPod := draintest.GetPodOnNode(t, env, db, blockedNode)
	startDrainer(t).Invoke(t, draintest.BeginScaleIn(env, nodes[0]))
	expect.Equal(t, "hook of the first node", draintest.ListCompletedHooks(env, nodes[0]), draintest.HookContinued)
	function := startDrainer(t, testbed.WithTimeout(6*time.Second))

	draintest.AssertNoEntry(t, function.Invoke(t, draintest.BeginScaleIn(env, blockedNode)), report.DrainBlocked)
	draintest.BackdateRecords(t, env, blockedNode.Object(), 16*time.Minute)
	response := function.Invoke(t, testbed.ScheduledEvent())

	finding := expect.FindEntry(t, response, report.Finding, report.DrainBlocked)
	expect.Equal(t, "blocked node", finding.Object.Name, blockedNode.Name)
	expect.Contains(t, draintest.JoinText(finding), blockedPod.Name)
	draintest.AssertNotReportedDrained(t, response, blockedNode)
	expect.Equal(t, "hook of the blocked node", draintest.ListCompletedHooks(env, blockedNode), "")
	recorder.AssertMinimum(t, 2)

	// Auto Scaling ends this hook after 48 hours.
	draintest.BackdateRecords(t, env, blockedNode.Object(), 48*time.Hour)
	draintest.RunScheduleUntil(t, startDrainer(t), "the hook to be completed", func() bool { return draintest.ListCompletedHooks(env, blockedNode) == draintest.HookContinued })
	expect.Equal(t, "pod deleted at last call", draintest.IsEvicted(t, env, blockedPod), true)
}
