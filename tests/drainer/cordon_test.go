package drainer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func runReaperSchedule(t *testing.T) testbed.Response {
	return env.StartLambda(t, testbed.Reaper).Invoke(t, testbed.ScheduledEvent())
}

// backdateCordon replaces the cordon annotation with one that has the given reason, and whose time and deadline are an hour ago.
func backdateCordon(t *testing.T, node *testbed.Node, reason string) {
	object, timestamp := node.Object(), time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)
	env.Update(t, object, func() {
		expect.Contains(t, object.Annotations[draintest.CordonAnnotation], `{"reason":`, `"at":`)
		object.Annotations[draintest.CordonAnnotation] = fmt.Sprintf(`{"reason":%q,"at":%q,"deadline":%q}`, reason, timestamp, timestamp)
	})
}

func TestCordonIsRemovedWhenStoppedSpotInstanceRestarts(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithoutNodeClaim())
	startDrainer(t).Invoke(t, draintest.NewWarning(node))

	runReaperSchedule(t) // before the deadline
	assertNodeState(t, node, cordonedAndExcluded)

	backdateCordon(t, node, "interruption")
	env.AWS.SetInstanceState(node.InstanceID, "stopping") // the kubelet is still running
	env.SendHeartbeat(t, node)
	runReaperSchedule(t)
	assertNodeState(t, node, cordonedAndExcluded)

	env.StopInstance(node)
	env.BackdateHeartbeats(t, 30*time.Minute, node)
	runReaperSchedule(t)
	assertNodeState(t, node, cordonedAndExcluded)

	env.RestartNode(t, node)
	expect.FindEntry(t, runReaperSchedule(t), report.Changed, "CordonLapsed")
	assertNodeState(t, node, inService)
	expect.Equal(t, "cordon annotation", testbed.Get(t, env, node.Object()).Annotations[draintest.CordonAnnotation], "")
}

func TestCordonExpiryIgnoresNodeClockSkew(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithoutNodeClaim(), testbed.WithClockSkew(4*time.Minute))
	startDrainer(t).Invoke(t, draintest.NewWarning(node))
	env.SendHeartbeat(t, node) // its renewTime is two minutes after the deadline

	runReaperSchedule(t)

	assertNodeState(t, node, cordonedAndExcluded)
}

func TestCordonOfAbortedReapIsRemoved(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithoutNodeClaim())
	startDrainer(t).Invoke(t, draintest.NewWarning(node))
	backdateCordon(t, node, "reaping")

	runReaperSchedule(t)

	assertNodeState(t, node, inService)
}

func TestCordonIsKeptWhileNodeClaimIsDeleting(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	startDrainer(t).Invoke(t, draintest.NewWarning(node))
	backdateCordon(t, node, "interruption")

	runReaperSchedule(t)

	assertNodeState(t, node, cordonedAndExcluded)
}

func TestExternalCordonAndExclusionAreNeverRemoved(t *testing.T) {
	t.Run("exclusion set before the drain", func(t *testing.T) {
		env.Reset(t)
		node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithoutNodeClaim(), testbed.WithNodeLabel(corev1.LabelNodeExcludeBalancers, "true"))
		startDrainer(t).Invoke(t, draintest.NewWarning(node))
		backdateCordon(t, node, "interruption")
		runReaperSchedule(t)
		assertNodeState(t, node, excludedOnly)
	})
	t.Run("cordon set again after the drain", func(t *testing.T) {
		env.Reset(t)
		node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithoutNodeClaim())
		startDrainer(t).Invoke(t, draintest.NewWarning(node))
		backdateCordon(t, node, "interruption")
		draintest.UncordonNode(t, env, node)
		draintest.CordonNode(t, env, node)
		runReaperSchedule(t)
		assertNodeState(t, node, cordonedOnly)
	})
}

func TestPlannedDrainRespectsBlockersAndItsCordonNeverExpires(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	evictablePod, protectedPod, blockedPod := env.CreatePod(t, node), env.CreatePod(t, node, testbed.WithDoNotDisrupt()), env.CreatePod(t, node, testbed.WithAppLabel("db"))
	env.CreatePDB(t, "db", 0)

	response := startDrainer(t, "LOAD_BALANCER_HOLD=1s", testbed.WithTimeout(6*time.Second)).Invoke(t, newDrainRequest(node))

	draintest.AssertPodNames(t, "evicted", expect.FindEntry(t, response, report.Changed, "Requested").Pods.Evicted, evictablePod)
	expect.Contains(t, strings.Join(expect.FindEntry(t, response, report.Finding, "DrainBlocked").Evidence, "\n"), protectedPod.Name, blockedPod.Name)
	expect.NotDeleted(t, env, protectedPod, blockedPod, node.NodeClaim())

	backdateCordon(t, node, "planned-drain")
	runReaperSchedule(t)
	assertNodeState(t, node, cordonedAndExcluded)

	draintest.UncordonNode(t, env, node)
	runReaperSchedule(t)
	assertNodeState(t, node, inService)
}

func TestWarningDoesNotShortenAPlannedCordon(t *testing.T) {
	env.Reset(t)
	node, function := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithInstanceID("i-0123456789abcdef0")), startDrainer(t)

	function.Invoke(t, testbed.ReadSampleEvent(t, "request-drain.json"))
	function.Invoke(t, draintest.NewWarning(node))

	expect.Contains(t, testbed.Get(t, env, node.Object()).Annotations[draintest.CordonAnnotation], "planned-drain")
}

func TestPlannedDrainOfManyInstancesCallsEC2OnceAndListsNodesOnce(t *testing.T) {
	env.Reset(t)
	nodes := append(env.CreateNodes(t, 3), env.CreateNodes(t, 3, testbed.WithoutNameHints())...)
	request := fmt.Appendf(nil, `{"action":"drain","instanceIds":["%s"]}`, strings.Join(testbed.InstanceIDs(nodes...), `","`))
	function, auditOffset := startDrainer(t), env.GetAuditOffset(t)

	env.AWS.SetHook("ec2:DescribeInstances", fakeaws.ForFirstCalls(1, fakeaws.Deny))
	expect.Contains(t, function.TryInvoke(request).Error, "UnauthorizedOperation")
	expect.NoWrites(t, env, auditOffset)

	env.AWS.ClearCalls()
	function.Invoke(t, request)

	for _, node := range nodes {
		assertNodeState(t, node, cordonedOnly)
	}
	expect.Equal(t, "EC2 calls", len(env.AWS.ListCalls("ec2:DescribeInstances")), 1)
	expect.Equal(t, "lists of Nodes", len(env.ListRequests(t, auditOffset).FilterByVerbAndPath("list", "nodes")), 1)
}

func TestPlannedDrainOfAnUnknownNodeIsAnError(t *testing.T) {
	env.Reset(t)
	function := startDrainer(t)
	expect.Contains(t, function.TryInvoke(newDrainRequest(&testbed.Node{Name: "typo"})).Error, "Node typo")
	expect.Contains(t, function.TryInvoke(testbed.ReadSampleEvent(t, "request-drain.json")).Error, "not a node of this cluster")
}
