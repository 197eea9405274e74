package drainer

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestRejectedCordonDoesNotPreventEvictions(t *testing.T) {
	for name, testCase := range map[string]struct {
		rejectedField string
		expected      nodeState
	}{
		"every patch":         {"metadata", inService},
		"spec.unschedulable":  {"unschedulable", inService},
		"the exclusion label": {corev1.LabelNodeExcludeBalancers, cordonedOnly},
		"every label":         {`"labels"`, cordonedOnly},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithSpotInstance())
			pod := env.CreatePod(t, node)
			env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if e.Verb == "patch" && e.Resource == "nodes" && bytes.Contains(e.Body(), []byte(testCase.rejectedField)) {
					e.Respond(http.StatusForbidden, `admission webhook "nodes.example.com" denied the request`)
				}
			})

			response := startDrainer(t).Invoke(t, draintest.NewWarning(node))

			draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, response).Evicted, pod)
			expect.Contains(t, expect.FindEntry(t, response, report.Finding, "DrainNotCordoned").Message, "nodes.example.com")
			assertNodeState(t, node, testCase.expected)
		})
	}
}

func TestHangingCordonDoesNotPreventEvictions(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	pod := env.CreatePod(t, node, shortGrace)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "patch" && e.Resource == "nodes" {
			e.Hang()
		}
	})

	draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, startDrainer(t).Invoke(t, draintest.NewWarningExpiringIn(node, 12*time.Second))).Evicted, pod)
}

func TestTagsAreOnlyAHint(t *testing.T) {
	env.Reset(t)
	createTaggedNode := func(tags map[string]string, options ...testbed.NodeOption) *testbed.Node {
		return env.CreateNode(t, append(options, testbed.WithSpotInstance(), testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags = tags }))...)
	}
	untaggedNode, mistaggedNode := createTaggedNode(map[string]string{"Name": "worker"}, testbed.WithoutNameHints()), createTaggedNode(map[string]string{"eks:cluster-name": "other"})
	foreign := createTaggedNode(map[string]string{"eks:cluster-name": "other"}, testbed.WithoutNode(), testbed.WithoutNodeClaim())
	pods, function := env.CreatePods(t, []*testbed.Node{untaggedNode, mistaggedNode}, 1), startDrainer(t)

	function.Invoke(t, testbed.SQSBatch(draintest.NewWarning(untaggedNode), draintest.NewWarning(mistaggedNode)))
	assertTerminating(t, pods...)

	nameMatch := env.CreateNode(t)
	env.AWS.UpdateInstance(foreign.InstanceID, func(i *fakeaws.Instance) { i.Tags["Name"] = nameMatch.Name })
	auditOffset := env.GetAuditOffset(t)
	expect.FindEntry(t, function.Invoke(t, draintest.NewWarning(foreign)), report.Skipped, "OtherCluster")
	expect.Equal(t, "lists of Nodes for another cluster's instance", len(env.ListRequests(t, auditOffset).FilterByVerbAndPath("list", "nodes")), 0)
}

func TestUnreadableNodeClaimIsKeptAndPodsAreEvicted(t *testing.T) {
	env.Reset(t)
	node, optedOut := env.CreateNode(t, testbed.WithSpotInstance()), env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithNodeLabel("nodemedic.io/ignore", "true"))
	pod, unaffectedPod := env.CreatePod(t, node), env.CreatePod(t, optedOut)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Resource == "nodeclaims" {
			e.FailConversion()
		}
	})
	function := startDrainer(t)

	entry := expect.FindEntry(t, function.Invoke(t, draintest.NewWarning(node)), report.Changed, "Interrupted")
	expect.FindEntry(t, function.Invoke(t, draintest.NewWarning(optedOut)), report.Skipped, "Ignored")

	draintest.AssertPodNames(t, "evicted", entry.Pods.Evicted, pod)
	expect.Contains(t, strings.Join(entry.Evidence, "\n"), "conversion webhook")
	expect.NotDeleted(t, env, node.NodeClaim(), unaffectedPod)
}

func TestWithoutEC2LabelsValidateWarningAndNodeClaimIsKept(t *testing.T) {
	env.Reset(t)
	onDemand, managedNode := env.CreateNode(t), env.CreateNode(t, testbed.WithoutNodeClaim(), testbed.WithNodeLabel("eks.amazonaws.com/capacityType", "ON_DEMAND"))
	spot := env.CreateNode(t, testbed.WithSpotInstance())
	pods := env.CreatePods(t, []*testbed.Node{onDemand, managedNode, spot}, 1)
	env.AWS.SetHook("ec2:DescribeInstances", fakeaws.Throttle)

	expect.Redelivered(t, startDrainer(t).Invoke(t, testbed.SQSBatch(draintest.NewWarning(onDemand), draintest.NewWarning(managedNode), draintest.NewWarning(spot))))

	assertNodeState(t, onDemand, inService)
	assertNodeState(t, managedNode, inService)
	assertTerminating(t, pods[2])
	expect.NotDeleted(t, env, pods[0], pods[1], onDemand.NodeClaim(), spot.NodeClaim())
}

func TestScheduleRevalidatesUnconfirmedWarning(t *testing.T) {
	env.Reset(t)
	spot, mislabelledNode := env.CreateNode(t, testbed.WithSpotInstance()), env.CreateNode(t, testbed.WithNodeLabel("karpenter.sh/capacity-type", "spot"))
	env.CreatePods(t, []*testbed.Node{spot, mislabelledNode}, 1, testbed.WithDoNotDisrupt())
	env.AWS.SetHook("ec2:DescribeInstances", fakeaws.Deny)
	kill := draintest.StartInvocation(startDrainer(t), testbed.SQSBatch(draintest.NewWarning(spot), draintest.NewWarning(mislabelledNode)))
	draintest.WaitForDrainState(t, env, "active", spot, mislabelledNode)
	kill()
	env.AWS.ClearFaults()

	draintest.StartInvocation(startDrainer(t), testbed.ScheduledEvent())

	testbed.WaitUntil(t, "NodeClaim "+spot.NodeClaimName+" to be deleted", func() bool { return testbed.Get(t, env, spot.NodeClaim()).DeletionTimestamp != nil })
	draintest.WaitForDrainState(t, env, "finished", mislabelledNode)
	expect.NotDeleted(t, env, mislabelledNode.NodeClaim())
}

func TestWarningSkipsNodeAdoptedByAnotherInstance(t *testing.T) {
	for name, testCase := range map[string]struct {
		state string
		ec2   fakeaws.Hook
	}{
		"the old instance is purged from EC2": {},
		"the old instance is shutting down":   {state: "shutting-down"},
		"EC2 denies the request":              {ec2: fakeaws.Deny},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node, successor := env.CreateNode(t, testbed.WithSpotInstance()), env.NewInstanceID()
			env.CreatePod(t, node)
			adopter, _ := env.AWS.GetInstance(node.InstanceID)
			adopter.ID = successor
			env.AWS.PutInstance(adopter)
			if env.AWS.SetInstanceState(node.InstanceID, testCase.state); testCase.state == "" {
				env.AWS.RemoveInstance(node.InstanceID)
			}
			if object := node.Object(); testCase.ec2 != nil {
				env.AWS.SetHook("ec2:DescribeInstances", testCase.ec2)
				env.Update(t, object, func() {
					object.Annotations["csi.volume.kubernetes.io/nodeid"] = fmt.Sprintf(`{"ebs.csi.aws.com":%q}`, successor)
				})
			}
			auditOffset := env.GetAuditOffset(t)

			expect.Contains(t, expect.FindEntry(t, startDrainer(t).Invoke(t, draintest.NewWarning(node)), report.Skipped, "NameReused").Message, successor)
			expect.NoWrites(t, env, auditOffset)
		})
	}
}

func TestTenDrainsOf250PodsFitTheLimitsOfTheResponseAndTheEvents(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateFleet(t, 10, testbed.WithSpotInstance(), testbed.WithFutureHeartbeat())
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
		for i := range 250 {
			pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node.Name, Containers: []corev1.Container{{Name: "app", Image: "app"}}}}
			pod.Namespace, pod.Name = testbed.Namespace, fmt.Sprintf("%s-%d-%s", node.InstanceID, i, strings.Repeat("x", 200))
			pod.UID = uuid.NewUUID()
			testbed.WithOwnerKind("ReplicaSet")(pod)
			if err := env.PutInEtcd(pod); err != nil {
				t.Fatal(err)
			}
		}
	}
	env.CreatePod(t, env.CreateNode(t)) // returns once the watch cache also has the earlier pods
	// The test checks report sizes, so the proxy responds to the 2,500 evictions itself to save time.
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Subresource == "eviction" {
			e.RespondWithStatus(metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated})
		}
	})

	response := startDrainer(t).Invoke(t, fmt.Appendf(nil, `{"action":"drain","noWait":true,"maxUnavailable":10,"nodes":["%s"]}`, strings.Join(names, `","`)))

	expect.Equal(t, "response is under 6 MiB", len(response.Body) < 6<<20, true)
	outcomes := expect.ListOutcomes(t, env, report.NodeDrained)
	expect.Equal(t, "events", len(outcomes), 10)
	for _, outcome := range outcomes {
		expect.Equal(t, "pods named or counted", len(outcome.Pods.Evicted)+outcome.Pods.Omitted, 250)
	}
}
