package drainer

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const (
	doNotDisrupt    = "karpenter.sh/do-not-disrupt"
	localVolumeName = "instance-store"
)

var (
	withNodeDoNotDisrupt = testbed.EditNode(func(n *corev1.Node) { n.Annotations[doNotDisrupt] = "true" })
	notSafeToEvict       = testbed.WithPodAnnotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")
)

func withEmptyDir(p *corev1.Pod) {
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "scratch", EmptyDir: &corev1.EmptyDirVolumeSource{}})
}

// createLocalVolume creates a bound PersistentVolume whose node affinity selects only node.
func createLocalVolume(t *testing.T, node *testbed.Node) testbed.Volume {
	return env.CreateVolume(t, localVolumeName, func(volume *corev1.PersistentVolume) {
		volume.Spec.CSI.Driver = "local.csi.example.com"
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}}},
		}}}}
	})
}

// runDrain runs `nodemedic drain --approve` with args, and checks its exit code.
func runDrain(t *testing.T, expectedExitCode int, args ...string) testbed.Response {
	t.Helper()
	return draintest.StartDrain(t, env, nil, args...).WaitForExitCode(t, expectedExitCode)
}

func TestDrainIsRefusedBeforeAnyWriteAndNamesTheFlag(t *testing.T) {
	const force, deleteEmptyDir = "--force", "--delete-emptydir-data"
	for name, testCase := range map[string]struct {
		nodeOptions        []testbed.NodeOption
		createPod          func(*testing.T, *testbed.Node) *corev1.Pod
		flag, unneededFlag string
	}{
		"pod without a controller": {
			nil, func(t *testing.T, node *testbed.Node) *corev1.Pod {
				return env.CreatePod(t, node, testbed.WithOwnerKind(""))
			}, force, deleteEmptyDir,
		},
		"local volume": {
			nil, func(t *testing.T, node *testbed.Node) *corev1.Pod {
				return env.CreatePod(t, node, testbed.WithVolume(createLocalVolume(t, node)))
			}, force, deleteEmptyDir,
		},
		"Node with do-not-disrupt": {
			[]testbed.NodeOption{withNodeDoNotDisrupt}, func(t *testing.T, node *testbed.Node) *corev1.Pod { return env.CreatePod(t, node) }, force, deleteEmptyDir,
		},
		"emptyDir": {
			nil, func(t *testing.T, node *testbed.Node) *corev1.Pod { return env.CreatePod(t, node, withEmptyDir) }, deleteEmptyDir, force,
		},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			other, node := env.CreateNode(t), env.CreateNode(t, testCase.nodeOptions...)
			pod := testCase.createPod(t, node)
			// kubectl requires no flag for these pods either.
			env.CreatePod(t, other, testbed.WithOwnerKind("DaemonSet"), withEmptyDir)
			env.CreatePod(t, other, testbed.WithOwnerKind(""), testbed.WithPhase(corev1.PodSucceeded), withEmptyDir)
			auditOffset := env.GetAuditOffset(t)

			response := runDrain(t, draintest.ExitFindings, other.Name, node.Name, testCase.unneededFlag)

			expect.NoWrites(t, env, auditOffset)
			refusals := draintest.FilterByReason(expect.DecodeResult(t, response).Entries, report.DrainRefused)
			if len(refusals) != 1 || refusals[0].Object.Name != node.Name {
				t.Fatalf("expected one DrainRefused for node %s, got %s", node.Name, response.Body)
			}
			expect.Contains(t, draintest.JoinText(refusals...), testCase.flag)

			runDrain(t, draintest.ExitSuccess, node.Name, testCase.flag, "--no-wait")
			assertTerminating(t, pod)
		})
	}
}

func TestSafeToEvictAnnotationProtectsPodDespiteFlags(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t)
	job := env.CreatePod(t, node, testbed.WithOwnerKind("Job"), withEmptyDir, notSafeToEvict)

	refusal := expect.FindEntry(t, runDrain(t, draintest.ExitFindings, node.Name), report.Finding, report.DrainRefused)
	response := runDrain(t, draintest.ExitFindings, node.Name, "--force", "--delete-emptydir-data", "--timeout=4s")

	expect.Contains(t, draintest.JoinText(refusal), job.Name, "--delete-emptydir-data")
	expect.Contains(t, draintest.JoinText(expect.FindEntry(t, response, report.Finding, report.DrainBlocked)), job.Name, "safe-to-evict")
	expect.NotDeleted(t, env, job)
}

func TestScheduleAppliesTheFlagsOfTheStoredDrain(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	node := env.CreateNode(t)
	pod := env.CreatePod(t, node, testbed.WithOwnerKind(""), withEmptyDir, testbed.WithDoNotDisrupt())
	request := fmt.Appendf(nil, `{"action":"drain","nodes":[%q],"force":true,"deleteEmptyDirData":true}`, node.Name)
	kill := draintest.StartInvocation(startDrainer(t), request)
	draintest.WaitForDrainState(t, env, "active", node)
	kill()
	env.Update(t, pod, func() { pod.Annotations = nil })
	draintest.BackdateRecords(t, env, node.Object(), time.Minute)

	startDrainer(t).Invoke(t, testbed.ScheduledEvent())

	expect.Equal(t, "evicted", draintest.IsEvicted(t, env, pod), true)
}

func TestTimeoutWithRemainingPodIsNotReportedAsDrained(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 2)
	blockedPod := env.CreatePod(t, nodes[0], testbed.WithAppLabel("db"))
	tolerating := env.CreatePod(t, nodes[1], testbed.WithAppLabel("db"), testbed.WithOwnerKind("StatefulSet"), testbed.WithToleration(""))
	env.CreatePDB(t, "db", 0)

	response := runDrain(t, draintest.ExitFindings, nodes[0].Name, nodes[1].Name, "--max-unavailable=2", "--timeout=4s")

	for _, node := range nodes {
		draintest.AssertNotReportedDrained(t, response, node)
	}
	findings := draintest.FilterByReason(expect.DecodeResult(t, response).Entries, report.DrainBlocked)
	expect.Contains(t, draintest.JoinText(findings...), blockedPod.Name, tolerating.Name)
	expect.Equal(t, "Node Drained events", len(expect.ListOutcomes(t, env, report.NodeDrained)), 0)
	expect.NotDeleted(t, env, blockedPod, tolerating)
}

func TestPlanSharesPDBAllowanceBetweenNodes(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 3, testbed.WithNodeLabel("pool", "old"))
	env.CreatePods(t, nodes, 1, testbed.WithAppLabel("db"))
	env.CreatePDB(t, "db", 1)

	plan, _ := draintest.NewCommand(t, env, nil, "drain", "--selector=pool=old", "--max-unavailable=3").Start(t).Wait()

	result, evictedCount := expect.DecodeResult(t, plan), 0
	for _, entry := range result.FilterByOutcome(report.Planned) {
		evictedCount += len(entry.Pods.Evicted)
	}
	expect.Equal(t, "planned evictions", evictedCount, 1)
	expect.Equal(t, "blocked nodes", len(draintest.FilterByReason(result.Entries, report.DrainBlocked)), 2)
}

func TestPlannedDrainExcludesNodeFromLoadBalancersOnlyIfConfigured(t *testing.T) {
	env.Reset(t)
	node, configuredNode := env.CreateNode(t), env.CreateNode(t)

	runDrain(t, draintest.ExitSuccess, node.Name)
	draintest.StartDrain(t, env, []string{"LOAD_BALANCER_HOLD=1s"}, configuredNode.Name).WaitForExitCode(t, draintest.ExitSuccess)

	assertNodeState(t, configuredNode, cordonedAndExcluded)
	assertNodeState(t, node, cordonedOnly)
	draintest.UncordonNode(t, env, node) // no function is deployed that could remove a label
	assertNodeState(t, node, inService)
}

func TestRebalanceDrainDoesNotEvictPodsThatWouldLoseData(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	evictablePod, bare, scratch := env.CreatePod(t, node), env.CreatePod(t, node, testbed.WithOwnerKind("")), env.CreatePod(t, node, withEmptyDir)
	protectedPod := env.CreatePod(t, node, notSafeToEvict)

	startDrainer(t, "REBALANCE=drain", testbed.WithTimeout(6*time.Second)).Invoke(t, testbed.RebalanceEvent(node.InstanceID, time.Now()))

	assertTerminating(t, evictablePod)
	expect.NotDeleted(t, env, bare, scratch, protectedPod)
}
