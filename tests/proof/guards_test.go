package proof

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// Most guards are redundant with another. Each test here sets up a state in which a single guard prevents harm.

var withIgnoredNodeClaim = testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Labels[optOutLabel] = "true" })

func invokeFunction(t *testing.T, role testbed.Role, payload []byte) error {
	_, err := newInProcessHandler(t, role, noRetries).Invoke(t.Context(), payload)
	return err
}

func mustInvoke(t *testing.T, role testbed.Role, payload []byte) {
	t.Helper()
	if err := invokeFunction(t, role, payload); err != nil {
		t.Fatal(err)
	}
}

func isRequest(e *testbed.Exchange, step string) bool { return e.Verb+" "+e.Path() == step }

// runBeforeRequest runs action once, before the first request that matches step, such as "delete nodes". The test fails if
// there is no such request.
func runBeforeRequest(t *testing.T, step string, action func()) {
	var reached atomic.Bool
	once := sync.OnceFunc(func() { action(); reached.Store(true) })
	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if isRequest(e, step) {
			once()
		}
	})
	t.Cleanup(func() { expect.True(t, "received request "+step, reached.Load()) })
}

func postNodeStatus(t *testing.T, node *testbed.Node) {
	object := node.Object()
	testEnv.UpdateStatus(t, object, func() {
		object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
	})
}

// replaceNode deletes node, and creates a live Node with the same name and a pod named "new".
func replaceNode(t *testing.T, node *testbed.Node) {
	testEnv.ForceDelete(t, node.Object())
	testEnv.CreatePod(t, testEnv.CreateNode(t, testbed.WithNodeName(node.Name)), testbed.WithPodName("new"))
}

func newPodRef(name string) *corev1.Pod {
	return &corev1.Pod{Namespace: testbed.Namespace, Name: name}
}

func createStaleNode(t *testing.T, option testbed.NodeOption) *testbed.Node {
	return testEnv.CreateNode(t, option, testbed.WithHeartbeatAge(time.Hour), testbed.WithNotReady())
}

// createOrphanedPod creates a terminated instance whose Node was deleted, and whose pod and volume remain.
func createOrphanedPod(t *testing.T, options ...testbed.NodeOption) (*testbed.Node, *corev1.Pod) {
	node := testEnv.CreateNode(t, append(options, testbed.WithTerminatedInstance())...)
	set := testEnv.CreateStatefulSet(t, "db", node)
	testEnv.ForceDelete(t, node.Object())
	return node, set.Pod()
}

func TestAutoModeSuccessorBlocksTheReap(t *testing.T) {
	testEnv.Reset(t)
	node := testEnv.CreateNode(t, testbed.WithTerminatedInstance())
	testEnv.AWS.PutInstance(fakeaws.Instance{ID: testEnv.NewInstanceID(), PrivateDNS: node.Name, Managed: true})

	mustInvoke(t, testbed.Reaper, testbed.TerminatedEvent(node.InstanceID))

	expect.NotDeleted(t, testEnv, node.Object())
}

func TestSlowResponseDoesNotMakeAHeartbeatStale(t *testing.T) {
	testEnv.Reset(t)
	node := testEnv.CreateNode(t, testbed.WithTerminatedInstance())
	var clock atomic.Int64
	clock.Store(time.Now().Unix())
	// A successor that EC2 does not list yet renews the Lease, and each read of the Lease takes 20 s.
	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if isRequest(e, "get leases") {
			testEnv.SetHeartbeatTime(t, node, time.Unix(clock.Load(), 0))
			clock.Add(20)
		}
	})
	reaper := newInProcessHandler(t, testbed.Reaper)
	reaper.Env.Now = func() time.Time { return time.Unix(clock.Load(), 0) }

	response, err := reaper.Invoke(t.Context(), testbed.TerminatedEvent(node.InstanceID))

	expect.Contains(t, fmt.Sprint(string(response), err), "StillHeard")
	expect.NotDeleted(t, testEnv, node.Object())
}

func TestNotFoundAppliesOnlyToTheNamedInstance(t *testing.T) {
	testEnv.Reset(t)
	absent := createStaleNode(t, testbed.WithoutInstance())
	omittedNode := createStaleNode(t, testbed.WithPurgedInstance())

	mustInvoke(t, testbed.Reaper, testbed.ScheduledEvent())

	expect.NotFound(t, testEnv, absent.Object())
	expect.NotDeleted(t, testEnv, omittedNode.Object())
}

func TestErrorWithAnInstanceIDIsNotTreatedAsNotFound(t *testing.T) {
	testEnv.Reset(t)
	node := createStaleNode(t, testbed.WithoutInstance())
	testEnv.AWS.SetHook("ec2:DescribeInstances", func(call *fakeaws.Call) error {
		if len(call.ListParam("InstanceId")) == 0 {
			return nil
		}
		return &fakeaws.Error{Status: http.StatusForbidden, Code: "UnauthorizedOperation", Message: "not allowed on instance/" + node.InstanceID}
	})

	expect.Contains(t, fmt.Sprint(invokeFunction(t, testbed.Reaper, testbed.ScheduledEvent())), "UnauthorizedOperation")
	expect.NotDeleted(t, testEnv, node.Object())
}

func TestIgnoredAttachmentIsNotACandidate(t *testing.T) {
	testEnv.Reset(t)
	node := testEnv.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNode(), testbed.WithoutNodeClaim())
	pod, attachment := testEnv.CreatePod(t, node), testEnv.CreateVolumeAttachment(t, node, testbed.Volume{Name: "data"})
	testEnv.Update(t, attachment, func() { attachment.Labels = map[string]string{optOutLabel: "true"} })

	mustInvoke(t, testbed.Reaper, testbed.ScheduledEvent())

	expect.NotDeleted(t, testEnv, pod)
}

func TestNodelessMachineRequiresEveryReadToSucceed(t *testing.T) {
	for _, failing := range []string{"get nodeclaims", "list nodeclaims"} {
		t.Run(failing, func(t *testing.T) {
			testEnv.Reset(t)
			_, pod := createOrphanedPod(t, withIgnoredNodeClaim)
			testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if isRequest(e, failing) {
					e.FailConversion()
				}
			})

			expect.Contains(t, fmt.Sprint(invokeFunction(t, testbed.Reaper, testbed.ScheduledEvent())), "conversion webhook")
			expect.NotDeleted(t, testEnv, pod)
		})
	}
}

// Deleting the NodeClaim would cascade to the Node.
func TestNodeClaimOfAnAdoptedNodeIsKept(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T, *testbed.Node){
		"stale nodeName": func(*testing.T, *testbed.Node) {},
		"its Node cannot be read": func(t *testing.T, node *testbed.Node) {
			testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if isRequest(e, "get nodes") && e.Name == node.Name {
					e.Respond(http.StatusInternalServerError, "etcd is down")
				}
			})
		},
		"registered twice": func(t *testing.T, node *testbed.Node) {
			testEnv.CreateNode(t, testbed.WithNodeName("an-earlier-name"), testbed.WithoutNodeClaim(), testbed.WithoutInstance(), testbed.WithInstanceID(node.InstanceID), testbed.WithHeartbeatAge(time.Hour))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testEnv.Reset(t)
			node := testEnv.CreateNode(t, testbed.WithTerminatedInstance(),
				testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Status.NodeName = "stale" }),
				testbed.EditInstance(func(i *fakeaws.Instance) { delete(i.Tags, "Name") }))
			successor, object := testEnv.NewInstanceID(), node.Object()
			testEnv.AWS.PutInstance(fakeaws.Instance{ID: successor, PrivateDNS: node.Name})
			testEnv.Update(t, object, func() { object.Annotations["csi.volume.kubernetes.io/nodeid"] = successor })
			setUp(t, node)

			_ = invokeFunction(t, testbed.Reaper, testbed.TerminatedEvent(node.InstanceID)) // a failed read fails the run

			expect.NotDeleted(t, testEnv, node.Object(), node.NodeClaim())
		})
	}
}

func TestNodeClaimThatOwnsANodeWithoutProviderIDIsKept(t *testing.T) {
	testEnv.Reset(t)
	node := testEnv.CreateNode(t, testbed.WithTerminatedInstance(), testbed.EditNode(func(n *corev1.Node) { n.Spec.ProviderID = "" }))

	mustInvoke(t, testbed.Reaper, testbed.ScheduledEvent())

	expect.NotDeleted(t, testEnv, node.Object(), node.NodeClaim())
}

func TestNodeClaimWhoseProviderIDChangesIsKept(t *testing.T) {
	testEnv.Reset(t)
	node := testEnv.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNode())
	nodeClaim := node.NodeClaim()
	runBeforeRequest(t, "delete nodeclaims", func() {
		testEnv.UpdateStatus(t, nodeClaim, func() { nodeClaim.Status.ProviderID = "aws:///" + testbed.Zone + "/" + testEnv.NewInstanceID() })
	})

	mustInvoke(t, testbed.Reaper, testbed.TerminatedEvent(node.InstanceID))

	expect.NotDeleted(t, testEnv, node.NodeClaim())
}

// An already cordoned Node is not patched, so no conflict reveals that it was replaced.
func TestCordonedNodeThatIsReplacedKeepsItsNewPods(t *testing.T) {
	withCordon := testbed.EditNode(func(n *corev1.Node) { n.Spec.Unschedulable, n.Labels[corev1.LabelNodeExcludeBalancers] = true, "true" })
	for role, state := range map[testbed.Role]testbed.NodeOption{testbed.Reaper: testbed.WithTerminatedInstance(), testbed.Drainer: testbed.WithSpotInstance()} {
		t.Run(string(role), func(t *testing.T) {
			testEnv.Reset(t)
			node := testEnv.CreateNode(t, state, withCordon)
			runBeforeRequest(t, "list pods", func() {
				replaceNode(t, node)
				testEnv.ForceDelete(t, node.Lease()) // a kubelet writes its first Lease after its Node
			})

			mustInvoke(t, role, testbed.SQSBatch(testbed.TerminatedEvent(node.InstanceID), testbed.SpotWarningEvent(node.InstanceID, time.Now())))

			expect.NotDeleted(t, testEnv, newPodRef("new"))
		})
	}
}

func TestNodeReplacedAfterTheCordonKeepsItsNewPods(t *testing.T) {
	testEnv.Reset(t)
	node := testEnv.CreateNode(t, testbed.WithSpotInstance())
	var lists atomic.Int32
	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if isRequest(e, "list pods") && lists.Add(1) == 2 {
			replaceNode(t, node)
		}
	})

	mustInvoke(t, testbed.Drainer, testbed.SpotWarningEvent(node.InstanceID, time.Now()))

	expect.NotDeleted(t, testEnv, newPodRef("new"))
}

func TestLatePodIsKeptAfterAStatusUpdate(t *testing.T) {
	testEnv.Reset(t)
	node := testEnv.CreateNode(t, testbed.WithTerminatedInstance(), testbed.EditNode(func(n *corev1.Node) { n.Finalizers = append(n.Finalizers, foreignKey) }))
	runBeforeRequest(t, "delete nodeclaims", func() {
		postNodeStatus(t, node)
		testEnv.CreatePod(t, node, testbed.WithPodName("new"))
	})

	mustInvoke(t, testbed.Reaper, testbed.TerminatedEvent(node.InstanceID))

	expect.NotDeleted(t, testEnv, newPodRef("new"))
}

func TestDrainerDoesNotCordon(t *testing.T) {
	spotWarning := func(node *testbed.Node) []byte { return testbed.SpotWarningEvent(node.InstanceID, time.Now()) }
	for name, testCase := range map[string]struct {
		node    testbed.NodeOption
		payload func(*testbed.Node) []byte
	}{
		"a Node whose NodeClaim opted out": {withIgnoredNodeClaim, spotWarning},
		"an instance in no reservation": {testbed.WithCSIDriver(), func(node *testbed.Node) []byte {
			return testbed.NewEvent("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", time.Now(),
				fmt.Sprintf(`{"instance-id":%q,"instance-action":"terminate"}`, node.InstanceID))
		}},
		"the Node that a wrong hint names": {testbed.WithCSIDriver(), func(node *testbed.Node) []byte {
			other := &testbed.Node{InstanceID: testEnv.NewInstanceID()}
			testEnv.AWS.PutInstance(fakeaws.Instance{ID: other.InstanceID, Lifecycle: "spot", PrivateDNS: node.Name})
			return spotWarning(other)
		}},
		"a Node that names a terminated instance": {testbed.WithInstanceState("terminated"), func(node *testbed.Node) []byte {
			return fmt.Appendf(nil, `{"action":"drain","attended":true,"instanceIds":[%q]}`, node.InstanceID)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testEnv.Reset(t)
			node := testEnv.CreateNode(t, testbed.WithSpotInstance(), testCase.node)

			mustInvoke(t, testbed.Drainer, testCase.payload(node))

			expect.False(t, "spec.unschedulable of Node "+node.Name, testbed.Get(t, testEnv, node.Object()).Spec.Unschedulable)
		})
	}
}

// The current callers check these preconditions first, but GuardedWriter must not depend on that.
func TestGuardedWriterEnforcesItsOwnPreconditions(t *testing.T) {
	testEnv.Reset(t)
	optedOut, liveNode := testEnv.CreateNode(t, testbed.WithNodeLabel(optOutLabel, "true")), testEnv.CreateNode(t)
	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" && e.Name == liveNode.Name {
			e.Respond(http.StatusNotFound, "the webhook's path is wrong")
		}
	})
	kubernetes := newInProcessHandler(t, testbed.Reaper).Env.Cluster
	guardNode := func(node *testbed.Node) *kube.GuardedWriter[corev1.Node, *corev1.Node] {
		return kubernetes.Nodes().Guard(testbed.Get(t, testEnv, node.Object()), nil)
	}

	expect.True(t, "Delete returns ErrIgnored", errors.Is(guardNode(optedOut).Delete(t.Context()), kube.ErrIgnored))
	expect.Contains(t, fmt.Sprint(guardNode(liveNode).Delete(t.Context())), "the webhook's path is wrong")
	expect.Equal(t, "RemoveFinalizers error", guardNode(liveNode).RemoveFinalizers(t.Context(), karpv1.TerminationFinalizer), nil)
	expect.Equal(t, "finalizers of a Node that is not being deleted", len(testbed.Get(t, testEnv, liveNode.Object()).Finalizers), 1)
	_, err := kubernetes.ListPodsOnNode(t.Context(), "", kube.Consistent)
	expect.Contains(t, fmt.Sprint(err), "the node name is empty")
}
