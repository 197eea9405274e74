package reaper

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestNodeWithKarpenterFinalizerIsDeletedWithNodeClaimAndPods(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithDeletionAge(time.Hour))
	pod, otherNodePod := env.CreatePod(t, node), env.CreatePod(t, env.CreateNode(t))

	entry := expect.FindEntry(t, sendTerminatedEvent(t, node), report.Changed, report.InstanceTerminated)

	expect.NotFound(t, env, node.Object(), node.NodeClaim(), pod)
	expect.NotDeleted(t, env, otherNodePod)
	expect.Equal(t, "deleted pods", strings.Join(entry.Pods.Deleted, " "), "default/"+pod.Name)
}

func TestAnnotationsAndPDBsDoNotBlockAReap(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithDeletionAge(time.Hour))
	protectedPod := env.CreatePod(t, node, testbed.WithPodAnnotation("karpenter.sh/do-not-evict", "true"), testbed.WithDoNotDisrupt())
	withPDB, stuckPod := env.CreatePod(t, node, testbed.WithAppLabel("db")), env.CreatePod(t, node)
	env.CreatePDB(t, "db", 0)
	env.BackdateDeletion(t, stuckPod, time.Hour)

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, node.Object(), node.NodeClaim(), protectedPod, withPDB, stuckPod)
}

func TestWriteOrderOfAReap(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	env.CreateStatefulSet(t, "db", node)
	mark := env.GetAuditOffset(t)

	sendTerminatedEvent(t, node)

	var steps []string
	for _, request := range env.ListWrites(t, mark) {
		if request.Resource != "events" { // Events are created asynchronously
			steps = append(steps, request.Verb+" "+request.Path())
		}
	}
	expect.Equal(t, "writes", strings.Join(steps, ", "),
		"patch nodes/status, patch nodes, delete pods, delete nodes, patch nodes, delete nodeclaims, patch nodeclaims, patch volumeattachments")
}

func TestJobPodIsMarkedDisruptedAndDaemonPodsAreKept(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	addJobTrackingFinalizer := func(p *corev1.Pod) { p.Finalizers = []string{"batch.kubernetes.io/job-tracking"} }
	job := env.CreatePod(t, node, testbed.WithOwnerKind("Job"), addJobTrackingFinalizer)
	done := env.CreatePod(t, node, testbed.WithOwnerKind("Job"), addJobTrackingFinalizer, testbed.WithPhase(corev1.PodSucceeded))
	unmanagedPod := env.CreatePod(t, node, testbed.WithOwnerKind(""))
	daemon, static := env.CreatePod(t, node, testbed.WithOwnerKind("DaemonSet")), env.CreatePod(t, node, testbed.AsMirrorPod())

	entry := expect.FindEntry(t, sendTerminatedEvent(t, node), report.Changed, report.InstanceTerminated)

	testbed.Get(t, env, job)
	if job.Status.Phase != corev1.PodFailed || job.DeletionTimestamp == nil ||
		!slices.ContainsFunc(job.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }) {
		t.Errorf("expected the Job's pod to be Failed, terminating and marked DisruptionTarget, got %+v", job.Status)
	}
	expect.Equal(t, "the finished pod's phase", testbed.Get(t, env, done).Status.Phase, corev1.PodSucceeded)
	expect.Equal(t, "ownerless", strings.Join(entry.Pods.Ownerless, " "), "default/"+unmanagedPod.Name)
	expect.NotDeleted(t, env, daemon, static)
}

func TestNodeClaimWithoutANodeIsFinalizedByAMetadataPatch(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNode())
	patches := make(chan string, 8)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "patch" {
			patches <- string(e.Body())
		}
	})

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, node.NodeClaim())
	if patch := <-patches; strings.Contains(patch, "spec") || strings.Contains(patch, "status") {
		t.Errorf("the patch is %s, expected it to change only metadata", patch)
	}
}

func TestSweepReapsPurgedInstances(t *testing.T) {
	env.Reset(t)
	node, nodeClaimOnly := createPurgedNode(t), createPurgedNode(t, testbed.WithoutNode())
	liveNode := env.CreateNode(t)

	entry := expect.FindEntry(t, invokeSweep(t), report.Changed, report.InstanceDoesNotExist)

	expect.NotFound(t, env, node.Object(), node.NodeClaim(), nodeClaimOnly.NodeClaim())
	expect.NotDeleted(t, env, liveNode.Object(), liveNode.NodeClaim())
	expect.Contains(t, strings.Join(entry.Evidence, "\n"), "not listed", "InvalidInstanceID.NotFound")
}

func TestMassTerminationIsNotRateLimited(t *testing.T) {
	env.Reset(t)
	nodes := slices.Concat(env.CreateNodes(t, 215, testbed.WithTerminatedInstance()), env.CreateNodes(t, 5, testbed.WithTerminatedInstance(), testbed.WithoutNodeClaim()))
	env.AWS.SetInstancePagination(70, withEmptyPages)

	result := expect.DecodeResult(t, invokeSweep(t))

	expect.Equal(t, "reaped", len(result.FilterByOutcome(report.Changed)), len(nodes))
	remaining, err := env.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if err != nil || len(remaining.Items) > 0 {
		t.Errorf("%d Nodes remain, expected 0 (list error: %v)", len(remaining.Items), err)
	}
}

func TestNonEC2NodesAreSkippedAndOrphansAreDeleted(t *testing.T) {
	env.Reset(t)
	orphan := env.CreateNode(t, testbed.WithTerminatedInstance())
	var others []*testbed.Node
	for _, providerID := range []string{
		"", "aws:///us-west-2a/0123456789/fargate-ip-10-0-0-1.us-west-2.compute.internal",
		"aws:///usw2-az1/sagemaker/cluster/hyperpod-abc-" + orphan.InstanceID, "eks-hybrid:///us-west-2/demo/" + orphan.InstanceID,
	} {
		others = append(others, createPurgedNode(t, testbed.WithoutNodeClaim(), testbed.WithProviderID(providerID)))
	}
	launching := createPurgedNode(t, testbed.WithoutNode(), testbed.WithProviderID(""))

	invokeSweep(t)

	expect.NotFound(t, env, orphan.Object())
	expect.NotDeleted(t, env, launching.NodeClaim())
	for _, other := range others {
		expect.NotDeleted(t, env, other.Object())
	}
}

func TestRecheckDelayDoesNotBlockOtherNodes(t *testing.T) {
	env.Reset(t)
	function := startReaper(t)
	function.Invoke(t, testbed.ScheduledEvent())
	staleNode, recent := env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(11*time.Second))
	heartbeatTime := testbed.Get(t, env, recent.Lease()).Spec.RenewTime.Time
	mark := env.GetAuditOffset(t)

	expect.Redelivered(t, function.Invoke(t, testbed.TerminatedBatch(recent.InstanceID, staleNode.InstanceID)))

	expect.NotFound(t, env, staleNode.Object(), recent.Object())
	deletes := env.ListWrites(t, mark).FilterByVerbAndPath("delete", "nodes")
	if deletes[0].Name != staleNode.Name || deletes[1].Time.Sub(heartbeatTime) < 15*time.Second {
		t.Errorf("expected the stale Node to be deleted first, and the other at least 15 s after its heartbeat at %s:\n%s", heartbeatTime, deletes)
	}
}

func TestNodeWithoutALeaseIsAssessedByItsReadyHeartbeat(t *testing.T) {
	env.Reset(t)
	terminatedNode := createPurgedNode(t, testbed.WithoutLease())
	recent := createPurgedNode(t, testbed.WithoutLease(), testbed.WithAge(threeWeeks), testbed.WithHeartbeatAge(5*time.Minute))

	invokeSweep(t)

	expect.NotFound(t, env, terminatedNode.Object())
	expect.NotDeleted(t, env, recent.Object())
}

func TestForeignFinalizersAreKeptUnlessListed(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(),
		testbed.EditNode(func(n *corev1.Node) { n.Finalizers = append(n.Finalizers, "example.com/audit") }),
		testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Finalizers = append(c.Finalizers, "example.com/billing") }))
	env.CreatePod(t, node)

	expect.Contains(t, expect.FindEntry(t, invokeSweep(t), report.Finding, report.ForeignFinalizer).Message, "example.com/audit")
	expect.Equal(t, "the Node's finalizers", strings.Join(testbed.Get(t, env, node.Object()).Finalizers, " "), "example.com/audit")
	expect.Equal(t, "the NodeClaim's finalizers", strings.Join(testbed.Get(t, env, node.NodeClaim()).Finalizers, " "), "example.com/billing")
	expect.True(t, "the Node has managedFields", len(testbed.Get(t, env, node.Object()).ManagedFields) > 0)

	mark := env.GetAuditOffset(t)
	expect.FindEntry(t, invokeSweep(t), report.Finding, report.ForeignFinalizer)
	expect.NoWrites(t, env, mark)

	invokeSweep(t, "EXTRA_FINALIZERS=example.com/audit, example.com/billing")
	expect.NotFound(t, env, node.Object(), node.NodeClaim())
}

func TestRejectedPodDeleteFailsTheRunAndTheNodeIsDeleted(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	guardedPod, other := env.CreatePod(t, node), env.CreatePod(t, node)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" && e.Name == guardedPod.Name {
			e.Respond(403, `admission webhook "guard.example.com" denied the request`)
		}
	})

	response := startReaper(t).TryInvoke(testbed.TerminatedEvent(node.InstanceID))

	expect.Contains(t, response.Error, "guard.example.com", guardedPod.Name)
	expect.NotFound(t, env, node.Object(), node.NodeClaim(), other)
}

func TestPodBoundDuringTheReapIsDeleted(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	runBeforeRequest(t, "delete", "nodes", func() { env.CreatePod(t, node, testbed.WithPodName("late")) })

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, &corev1.Pod{Namespace: testbed.Namespace, Name: "late"})
}

func TestConflictsAreRetriedOnTheNewVersion(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	pod := env.CreatePod(t, node)
	racedRequests := map[string]bool{}
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if step := e.Verb + e.Resource; e.IsWrite() && strings.HasPrefix(e.Resource, "node") && !racedRequests[step] {
			racedRequests[step] = true
			object, nodeClaim := node.Object(), node.NodeClaim()
			if e.Resource == "nodes" {
				env.Update(t, object, func() { object.Labels["raced"] = step })
			} else {
				env.Update(t, nodeClaim, func() { nodeClaim.Labels["raced"] = step })
			}
		}
	})

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, node.Object(), node.NodeClaim(), pod)
}

func TestThrottlingIsRetriedLongerThanServerErrors(t *testing.T) {
	for code, expectedSuccess := range map[int]bool{429: true, 500: false} {
		env.Reset(t)
		node := env.CreateNode(t, testbed.WithTerminatedInstance())
		var attemptCount atomic.Int32
		env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
			if e.Verb == "delete" && e.Resource == "nodes" && attemptCount.Add(1) <= 5 {
				e.Respond(code, "not now")
			}
		})

		response := startReaper(t).TryInvoke(testbed.TerminatedEvent(node.InstanceID))

		expect.Equal(t, fmt.Sprint("succeeded after five of ", code), response.Error == "", expectedSuccess)
		expect.Equal(t, "the Node is deleted", !env.Exists(t, node.Object()), expectedSuccess)
	}
}

func TestPodsOfADeletedNodeAreDeletedAfterAPlaceholder(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	set := env.CreateStatefulSet(t, "db", node)
	env.ForceDelete(t, node.Object())
	mark := env.GetAuditOffset(t)

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, set.Pod(), node.Object(), node.NodeClaim())
	expect.Equal(t, "placeholders", len(env.ListWrites(t, mark).FilterByVerbAndPath("create", "nodes")), 1)
}

func TestPodsAreDeletedIfThePlaceholderIsRejected(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNodeClaim())
	set := env.CreateStatefulSet(t, "db", node)
	env.ForceDelete(t, node.Object())
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "create" && e.Resource == "nodes" {
			e.Respond(403, `admission webhook "nodes.example.com" denied the request`)
		}
	})

	expect.Contains(t, expect.FindEntry(t, invokeSweep(t), report.Finding, report.PlaceholderRefused).Message, "nodes.example.com")
	expect.NotFound(t, env, set.Pod())
}

func TestClusterWithoutKarpenter(t *testing.T) {
	plain := testbed.New(t, testbed.Options{NoKarpenter: true})
	byEvent, bySweep, liveNode := plain.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNameHints()), plain.CreateNode(t, testbed.WithTerminatedInstance()), plain.CreateNode(t)
	function := plain.StartLambda(t, testbed.Reaper)

	function.Invoke(t, testbed.TerminatedEvent(byEvent.InstanceID))
	expect.NotFound(t, plain, byEvent.Object())
	expect.NotDeleted(t, plain, bySweep.Object())

	function.Invoke(t, testbed.ScheduledEvent())
	expect.NotFound(t, plain, bySweep.Object())
	expect.NotDeleted(t, plain, liveNode.Object())
}
