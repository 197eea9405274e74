package reaper

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// invokeAllExpectingNoWrites invokes the reaper for node by event, by request and by sweep, and checks that it writes
// nothing. It returns the sweep's response.
func invokeAllExpectingNoWrites(t *testing.T, node *testbed.Node) testbed.Response {
	t.Helper()
	function, mark := startReaper(t), env.GetAuditOffset(t)
	function.Invoke(t, testbed.TerminatedEvent(node.InstanceID))
	function.Invoke(t, newReapRequest(node))
	response := function.Invoke(t, testbed.ScheduledEvent())
	expect.NoWrites(t, env, mark)
	return response
}

func TestInstanceInAnyLiveStateIsNotModified(t *testing.T) {
	for _, state := range []string{"pending", "running", "stopping", "stopped", "shutting-down", "unrecognized-state"} {
		t.Run(state, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithInstanceState(state), testbed.WithHeartbeatAge(threeWeeks), testbed.WithNotReady())
			expect.Contains(t, expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Finding, report.SilentButAlive).Message, state)
		})
	}
}

func TestUnlistedInstanceIsNotModifiedIfAnyGuardFails(t *testing.T) {
	type options = []testbed.NodeOption
	old := options{testbed.WithHeartbeatAge(threeWeeks), testbed.WithNotReady()}
	absent := func(extraOptions ...testbed.NodeOption) options {
		return append(extraOptions, testbed.WithoutInstance())
	}
	for name, testCase := range map[string]struct {
		node  options
		setUp func(*testing.T)
	}{
		"just registered":     {node: absent()},
		"just launched":       {node: absent(testbed.WithoutNode(), testbed.WithAge(14*time.Minute))},
		"recent heartbeat":    {node: absent(testbed.WithHeartbeatAge(9*time.Minute), testbed.WithNotReady())},
		"still Ready":         {node: absent(testbed.WithHeartbeatAge(threeWeeks))},
		"another region":      {node: absent(append(old, testbed.WithProviderID("aws:///us-west-21a/i-0123456789abcdef0"))...)},
		"no zone":             {node: absent(append(old, testbed.WithProviderID("aws:////i-0123456789abcdef0"))...)},
		"hidden by Auto Mode": {node: append(old, testbed.EditInstance(func(i *fakeaws.Instance) { i.Managed = true }))},
		"another live node is unlisted": {absent(old...), func(t *testing.T) {
			env.CreateNode(t, testbed.EditInstance(func(i *fakeaws.Instance) { i.OtherAccount = true }))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testCase.node...)
			if testCase.setUp != nil {
				testCase.setUp(t)
			}
			invokeAllExpectingNoWrites(t, node)
		})
	}
}

func TestNodeFromAnotherAccountBlocksOnlyUnlistedReaps(t *testing.T) {
	env.Reset(t)
	foreign := env.CreateNode(t, testbed.EditInstance(func(i *fakeaws.Instance) { i.OtherAccount = true }))
	unprovenNode, terminatedNode := createPurgedNode(t), env.CreateNode(t, testbed.WithTerminatedInstance())

	expect.Contains(t, expect.FindEntry(t, invokeSweep(t), report.Finding, report.AbsenceUnproven).Message, foreign.InstanceID)

	expect.NotDeleted(t, env, foreign.Object(), unprovenNode.Object())
	expect.NotFound(t, env, terminatedNode.Object())
}

func TestEC2FaultAtAnyCallCausesNoWriteAndARetry(t *testing.T) {
	for name, fault := range map[string]fakeaws.Hook{"throttle": fakeaws.Throttle, "deny": fakeaws.Deny, "hang": fakeaws.Hang} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node, mark := env.CreateNode(t, testbed.WithTerminatedInstance()), env.GetAuditOffset(t)
			env.AWS.SetHook("ec2:DescribeInstances", fault)
			expect.Redelivered(t, startReaper(t, testbed.WithTimeout(4*time.Second)).Invoke(t, testbed.TerminatedBatch(node.InstanceID)), "message-0")
			expect.NoWrites(t, env, mark)
		})
	}
	// An unlisted instance needs the most calls: by filter, for a successor, by ID, and for the visibility of live nodes.
	env.Reset(t)
	node := createPurgedNode(t)
	env.CreateNode(t)
	function, mark := startReaper(t), env.GetAuditOffset(t)
	for failingCall := 1; failingCall <= 4; failingCall++ {
		env.AWS.ClearCalls()
		env.AWS.SetHook("ec2:DescribeInstances", func(call *fakeaws.Call) error {
			if len(env.AWS.ListCalls("ec2:DescribeInstances")) == failingCall {
				return fakeaws.Deny(call)
			}
			return nil
		})
		expect.Contains(t, function.TryInvoke(testbed.ScheduledEvent()).Error, "UnauthorizedOperation", node.Name)
	}
	expect.NoWrites(t, env, mark)
	env.AWS.ClearFaults()
	function.Invoke(t, testbed.ScheduledEvent())
	expect.NotFound(t, env, node.Object())
}

func TestIncompletePaginationCausesNoWrite(t *testing.T) {
	env.Reset(t)
	env.CreateNodes(t, 3, testbed.WithTerminatedInstance())
	env.AWS.SetInstancePagination(1, withEmptyPages)
	env.AWS.SetHook("ec2:DescribeInstances", func(call *fakeaws.Call) error {
		if len(env.AWS.ListCalls("ec2:DescribeInstances")) > 3 {
			return fakeaws.Deny(call)
		}
		return nil
	})
	mark := env.GetAuditOffset(t)

	expect.Contains(t, startReaper(t).TryInvoke(testbed.ScheduledEvent()).Error, "describe instances")
	expect.NoWrites(t, env, mark)
}

func TestFailedReadIsNotTreatedAsNotFound(t *testing.T) {
	for _, resource := range []string{"nodeclaims", "leases", "nodes", "the first Lease"} {
		t.Run(resource, func(t *testing.T) {
			env.Reset(t)
			node, mark := env.CreateNode(t, testbed.WithTerminatedInstance()), env.GetAuditOffset(t)
			var leasesRead atomic.Int32
			env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if e.Resource == resource {
					e.Respond(500, "etcd is down")
				} else if resource == "the first Lease" && e.Resource == "leases" && leasesRead.Add(1) == 1 {
					e.Respond(400, "etcd is down") // a 400 is not retried
				}
			})
			expect.Contains(t, startReaper(t).TryInvoke(testbed.TerminatedEvent(node.InstanceID)).Error, "etcd is down")
			expect.NoWrites(t, env, mark)
		})
	}
}

func TestConversionWebhookErrorBlocksOnlyKarpenterNodes(t *testing.T) {
	env.Reset(t)
	karpenterNode, plain := env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNodeClaim())
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Resource == "nodeclaims" {
			e.FailConversion()
		}
	})

	expect.Contains(t, startReaper(t).TryInvoke(testbed.ScheduledEvent()).Error, "list NodeClaims", "conversion webhook")

	expect.NotDeleted(t, env, karpenterNode.Object(), karpenterNode.NodeClaim())
	expect.NotFound(t, env, plain.Object())
}

func TestStuckDeletingFindingListsTheBlockers(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithDeletionAge(threeWeeks))
	protectedPod, withPDB := env.CreatePod(t, node, testbed.WithDoNotDisrupt()), env.CreatePod(t, node, testbed.WithAppLabel("db"))
	static := env.CreatePod(t, node, testbed.AsMirrorPod(), testbed.WithDoNotDisrupt())
	pdb := env.CreatePDB(t, "db", 0)

	finding := expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Finding, report.StuckDeleting)

	evidence := strings.Join(finding.Evidence, "\n")
	expect.Contains(t, finding.Message, node.InstanceID, "running")
	expect.Contains(t, evidence, protectedPod.Name+" is protected", withPDB.Name+" is blocked by PodDisruptionBudget "+pdb.Name, "karpenter.sh/termination")
	if strings.Contains(evidence, static.Name) || finding.Fix != "" {
		t.Errorf("expected no static pod in the evidence and no fix, got %+v", finding)
	}
}

func TestHungInstanceFindingListsItsVolumeAndAFix(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithHeartbeatAge(time.Hour), testbed.WithNotReady())
	set := env.CreateStatefulSet(t, "db", node)

	finding := expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Finding, report.SilentButAlive)

	expect.Contains(t, strings.Join(finding.Evidence, "\n"), "default/db-0", set.Volume.Name)
	expect.Contains(t, finding.Fix, "aws ec2 stop-instances", node.InstanceID)
}

func TestHungSpotInstanceFindingSuggestsFencing(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithHeartbeatAge(time.Hour), testbed.WithNotReady())
	env.CreateStatefulSet(t, "db", node)

	finding := expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Finding, report.SilentButAlive)

	expect.Contains(t, finding.Fix, "nodemedic fence", node.Name)
}

func TestAdoptedNodeWithAStaleHeartbeatIsNotModified(t *testing.T) {
	for name, tags := range map[string]map[string]string{"tagged": {"eks:cluster-name": testbed.ClusterName}, "not tagged yet": nil} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance())
			env.CreatePod(t, node)
			successor := env.NewInstanceID()
			env.AWS.PutInstance(fakeaws.Instance{ID: successor, PrivateDNS: node.Name, Tags: tags})
			finding := expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Finding, report.NameReused)
			expect.True(t, "the successor is a related object", slices.Contains(finding.Related, report.Object{Kind: "Instance", Name: successor}))
		})
	}
}

func TestSameNameInAnotherClusterIsNotASuccessor(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	env.AWS.PutInstance(fakeaws.Instance{ID: env.NewInstanceID(), PrivateDNS: node.Name, Tags: map[string]string{"eks:cluster-name": "other"}})

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, node.Object())
}

func TestSuccessorPreventsThePlaceholder(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	env.CreateStatefulSet(t, "db", node)
	env.ForceDelete(t, node.Object())
	env.AWS.PutInstance(fakeaws.Instance{ID: env.NewInstanceID(), PrivateDNS: node.Name})

	expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Finding, report.NameReused)
}

func TestNodeRecreatedAtAnyStepIsNotModified(t *testing.T) {
	for _, step := range [][2]string{
		{"list", "pods"}, {"patch", "nodes/status"}, {"patch", "nodes"}, {"delete", "pods"}, {"delete", "nodes"}, {"delete", "nodeclaims"},
		{"create", "nodes"},
	} {
		t.Run(step[0]+" "+step[1], func(t *testing.T) {
			env.Reset(t)
			terminatedNode := env.CreateNode(t, testbed.WithTerminatedInstance())
			set := env.CreateStatefulSet(t, "db", terminatedNode)
			if step[0] == "create" {
				env.ForceDelete(t, terminatedNode.Object())
			}
			recreatedNodes := make(chan *testbed.Node, 1)
			runBeforeRequest(t, step[0], step[1], func() {
				for _, old := range []client.Object{terminatedNode.Object(), terminatedNode.Lease(), set.Pod()} {
					if env.Exists(t, old) {
						env.ForceDelete(t, old)
					}
				}
				liveNode := env.CreateNode(t, testbed.WithNodeName(terminatedNode.Name))
				env.CreatePod(t, liveNode, testbed.WithPodName(set.Pod().Name))
				recreatedNodes <- liveNode
			})

			sendTerminatedEvent(t, terminatedNode)

			liveNode := <-recreatedNodes
			node := liveNode.Object()
			expect.NotDeleted(t, env, node, liveNode.NodeClaim(), set.Pod())
			if node.Spec.Unschedulable || len(node.Finalizers) == 0 {
				t.Errorf("the recreated Node is %+v, expected it to be unmodified", node)
			}
		})
	}
}

func TestStatusUpdateAbortsTheReap(t *testing.T) {
	for _, step := range [][2]string{{"patch", "nodes/status"}, {"patch", "nodes"}, {"delete", "nodes"}} {
		t.Run(step[0]+" "+step[1], func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance())
			set := env.CreateStatefulSet(t, "db", node)
			runBeforeRequest(t, step[0], step[1], func() {
				object := node.Object()
				env.UpdateStatus(t, object, func() {
					object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
				})
			})

			expect.FindEntry(t, sendTerminatedEvent(t, node), report.Finding, report.StillHeard)

			expect.NotDeleted(t, env, node.Object(), node.NodeClaim())
			if step[0] == "patch" {
				expect.NotDeleted(t, env, set.Pod())
			}
		})
	}
}

func TestHeartbeatAtTheRecheckIsAFinding(t *testing.T) {
	env.Reset(t)
	function := startReaper(t)
	function.Invoke(t, testbed.ScheduledEvent())
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(10*time.Second))
	env.AWS.ClearCalls()
	env.AWS.SetHook("ec2:DescribeInstances", func(*fakeaws.Call) error {
		if len(env.AWS.ListCalls("ec2:DescribeInstances")) == 3 { // the first call of the recheck
			env.SendHeartbeat(t, node)
		}
		return nil
	})
	mark := env.GetAuditOffset(t)

	expect.FindEntry(t, function.Invoke(t, testbed.TerminatedEvent(node.InstanceID)), report.Finding, report.StillHeard)
	expect.NoWrites(t, env, mark)
}

func TestHintThatMatchesALiveNodeIsIgnored(t *testing.T) {
	env.Reset(t)
	liveNode := env.CreateNode(t, testbed.WithHeartbeatAge(time.Hour), testbed.WithNotReady())
	terminatedNode := env.CreateNode(t, testbed.WithTerminatedInstance(),
		testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Status.NodeName = liveNode.Name }),
		testbed.EditInstance(func(i *fakeaws.Instance) {
			i.Tags["Name"], i.Tags["karpenter.sh/nodeclaim"] = liveNode.Name, liveNode.NodeClaimName
		}))

	sendTerminatedEvent(t, terminatedNode)

	expect.NotFound(t, env, terminatedNode.Object(), terminatedNode.NodeClaim())
	expect.NotDeleted(t, env, liveNode.Object(), liveNode.NodeClaim())
}

func TestNodeClaimThatOwnsALiveNodeIsKept(t *testing.T) {
	env.Reset(t)
	terminatedNode := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNode())
	owner := metav1.OwnerReference{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: terminatedNode.NodeClaimName, UID: testbed.Get(t, env, terminatedNode.NodeClaim()).UID}
	env.CreateNode(t, testbed.WithoutNodeClaim(), testbed.WithCSIDriver(), testbed.EditNode(func(n *corev1.Node) { n.OwnerReferences = []metav1.OwnerReference{owner} }))

	invokeAllExpectingNoWrites(t, terminatedNode)
}

func TestOptOutLabelCoversNodeClaimAndPods(t *testing.T) {
	const ignore = "nodemedic.io/ignore"
	onNodeClaim := testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Labels[ignore] = "true" })
	for name, label := range map[string]testbed.NodeOption{"Node": testbed.WithNodeLabel(ignore, "true"), "NodeClaim": onNodeClaim, "NodeClaim of a removed Node": onNodeClaim} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance(), label)
			env.CreateStatefulSet(t, "db", node)
			if strings.Contains(name, "removed") {
				env.ForceDelete(t, node.Object())
			}
			expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Skipped, report.Ignored)
		})
	}
	t.Run("pod", func(t *testing.T) {
		env.Reset(t)
		node := env.CreateNode(t, testbed.WithTerminatedInstance())
		pod := env.CreatePod(t, node, testbed.WithPodLabel(ignore, "true"))
		sendTerminatedEvent(t, node)
		expect.NotDeleted(t, env, pod)
	})
	t.Run("added during the reap", func(t *testing.T) {
		env.Reset(t)
		node := env.CreateNode(t, testbed.WithTerminatedInstance())
		pod, object := env.CreatePod(t, node), node.Object()
		runBeforeRequest(t, "patch", "nodes", func() { env.Update(t, object, func() { object.Labels[ignore] = "true" }) })
		sendTerminatedEvent(t, node)
		expect.NotDeleted(t, env, node.Object(), node.NodeClaim(), pod)
	})
}

func TestStoppedNodesDoNotHideAnOutage(t *testing.T) {
	env.Reset(t)
	env.CreateNodes(t, 10, testbed.WithInstanceState("stopped"), testbed.WithHeartbeatAge(time.Hour))
	unresponsiveNodes := env.CreateNodes(t, 2, testbed.WithHeartbeatAge(2*time.Minute), testbed.WithNotReady())

	finding := expect.FindEntry(t, invokeSweep(t), report.Finding, report.NodesCutOff)

	expect.Equal(t, "related objects", len(finding.Related), len(unresponsiveNodes))
}
