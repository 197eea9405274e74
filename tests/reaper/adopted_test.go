package reaper

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// These tests cover a live kubelet that uses, or tries to register, the node name of a terminated instance.

func withAddress(address string) testbed.NodeOption {
	return testbed.EditNode(func(n *corev1.Node) {
		n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}
	})
}

func TestSuccessorIsFoundRegardlessOfTagsAndDomain(t *testing.T) {
	const regionalName, ec2InternalName = "ip-10-9-8-7.us-west-2.compute.internal", "ip-10-9-8-7.ec2.internal"
	for name, testCase := range map[string]struct {
		node, address string
		successor     fakeaws.Instance
	}{
		"only EKS's own tag": {regionalName, "10.9.8.7", fakeaws.Instance{PrivateDNS: regionalName, Tags: map[string]string{"aws:eks:cluster-name": testbed.ClusterName}}},
		"only a Name":        {regionalName, "10.9.8.7", fakeaws.Instance{PrivateDNS: regionalName, Tags: map[string]string{"Name": "worker"}}},
		"a custom domain":    {"ip-10-9-8-7.corp.example", "", fakeaws.Instance{PrivateDNS: ec2InternalName}},
		"a custom name":      {"worker-7", "10.9.8.7", fakeaws.Instance{PrivateDNS: ec2InternalName}},
		"a name in its tag":  {"worker-7", "10.1.1.1", fakeaws.Instance{PrivateDNS: ec2InternalName, Tags: map[string]string{"Name": "worker-7"}}},
		"an IPv6 address":    {"worker-7", "2001:db8::7", fakeaws.Instance{IPv6: "2001:db8::7"}},
		"stopped":            {regionalName, "10.9.8.7", fakeaws.Instance{PrivateDNS: regionalName, State: "stopped"}},
		"tagged for two clusters": {regionalName, "10.9.8.7", fakeaws.Instance{PrivateDNS: regionalName, Tags: map[string]string{
			"kubernetes.io/cluster/other": "shared", "kubernetes.io/cluster/" + testbed.ClusterName: "shared",
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := createDayStaleNode(t, testbed.WithTerminatedInstance(), testbed.WithNodeName(testCase.node), withAddress(testCase.address))
			env.CreatePod(t, node)
			testCase.successor.ID = env.NewInstanceID()
			env.AWS.PutInstance(testCase.successor)

			expect.Contains(t, expect.FindEntry(t, invokeAllExpectingNoWrites(t, node), report.Finding, report.NameReused).Message, testCase.successor.ID)
		})
	}
}

func TestSameNameInAnotherVPCIsNotASuccessor(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	env.AWS.PutInstance(fakeaws.Instance{ID: env.NewInstanceID(), PrivateDNS: node.Name, VPC: "vpc-0bbbbbbbbbbbbbbb2"})

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, node.Object())
}

func TestAdoptedNodeWithASlowClockIsNotModified(t *testing.T) {
	env.Reset(t)
	// EC2 does not list the successor yet, so its heartbeats are the only evidence of it.
	node := env.CreateNode(t, testbed.WithInstanceState("terminated"), testbed.WithClockSkew(-time.Hour))
	env.CreatePod(t, node)
	mark := env.GetAuditOffset(t)

	expect.FindEntry(t, sendTerminatedEvent(t, node), report.Finding, report.StillHeard)

	expect.NoWrites(t, env, mark)
}

func TestHealthyNodeWithASlowClockIsNoFinding(t *testing.T) {
	env.Reset(t)
	env.CreateNode(t, testbed.WithClockSkew(-20*time.Second))
	env.CreateNode(t, testbed.WithClockSkew(-time.Hour))

	expect.Equal(t, "entries", len(expect.DecodeResult(t, invokeSweep(t)).Entries), 0)
}

func TestTerminatedNodeWithAFastClockIsDeletedImmediately(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithClockSkew(time.Hour))

	invokeSweep(t)

	expect.NotFound(t, env, node.Object())
}

func TestLeaseRenewedBeforeTheFirstDeleteStopsTheReap(t *testing.T) {
	for _, step := range [][2]string{{"list", "pods"}, {"patch", "nodes/status"}, {"patch", "nodes"}} {
		t.Run(step[0]+" "+step[1], func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance())
			set := env.CreateStatefulSet(t, "db", node)
			runBeforeRequest(t, step[0], step[1], func() { env.SendHeartbeat(t, node) })

			expect.FindEntry(t, sendTerminatedEvent(t, node), report.Finding, report.StillHeard)

			object := node.Object()
			expect.NotDeleted(t, env, object, node.NodeClaim(), set.Pod())
			expect.False(t, "spec.unschedulable of Node "+node.Name, object.Spec.Unschedulable)
		})
	}
}

func TestLeaseIsRereadBeforeAnEmptyNodeIsDeleted(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	runBeforeRequest(t, "list", "pods", func() {
		env.SendHeartbeat(t, node)
		time.Sleep(1100 * time.Millisecond)
	})

	expect.FindEntry(t, sendTerminatedEvent(t, node), report.Finding, report.StillHeard)

	expect.NotDeleted(t, env, node.Object(), node.NodeClaim())
}

// registerNode makes one registration attempt as a kubelet does: it creates the Node, or patches an existing one with the
// same name.
func registerNode(t *testing.T, name, providerID string) error {
	nodes := env.Kube.CoreV1().Nodes()
	_, err := nodes.Create(t.Context(), &corev1.Node{Name: name, Spec: corev1.NodeSpec{ProviderID: providerID}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		annotate := `{"metadata":{"annotations":{"volumes.kubernetes.io/controller-managed-attach-detach":"true"}}}`
		_, err = nodes.Patch(t.Context(), name, types.StrategicMergePatchType, []byte(annotate), metav1.PatchOptions{}, "status")
	}
	return err
}

func TestKubeletCannotAdoptThePlaceholder(t *testing.T) {
	env.Reset(t)
	terminatedNode := env.CreateNode(t, testbed.WithTerminatedInstance())
	env.CreateStatefulSet(t, "db", terminatedNode)
	env.ForceDelete(t, terminatedNode.Object())
	providerID := "aws:///" + testbed.Zone + "/" + env.NewInstanceID()
	var mu sync.Mutex
	var placeholder *corev1.Node
	var firstAttemptErr error
	runBeforeRequest(t, "delete", "nodes", func() {
		mu.Lock()
		defer mu.Unlock()
		placeholder, firstAttemptErr = testbed.Get(t, env, terminatedNode.Object()), registerNode(t, terminatedNode.Name, providerID)
	})

	sendTerminatedEvent(t, terminatedNode)

	mu.Lock()
	defer mu.Unlock()
	_, isExcluded := placeholder.Labels[corev1.LabelNodeExcludeBalancers]
	expect.True(t, "the placeholder is unschedulable and excluded from load balancers", placeholder.Spec.Unschedulable && isExcluded)
	expect.True(t, "the kubelet's first attempt is rejected: "+fmt.Sprint(firstAttemptErr), apierrors.IsInvalid(firstAttemptErr))
	expect.Equal(t, "error of the second attempt", registerNode(t, terminatedNode.Name, providerID), nil)
	invokeSweep(t)
	node := testbed.Get(t, env, terminatedNode.Object())
	if node.Spec.ProviderID != providerID || node.Spec.Unschedulable || strings.Contains(fmt.Sprint(node.Labels), "nodemedic") {
		t.Errorf("expected a schedulable Node with the kubelet's providerID and no nodemedic label, got %+v", node)
	}
}
