//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// realNode is an instance of the AWS stand-in whose Node belongs to a real kubelet.
type realNode struct {
	*testbed.Node
	ip          string
	initProcess *process
}

var nodeCount atomic.Int32

// startNode is bootNode, followed by a wait until the node accepts pods.
func startNode(t *testing.T, options ...testbed.NodeOption) *realNode {
	t.Helper()
	node := bootNode(t, options...)
	node.waitUntilReady(t)
	return node
}

// bootNode creates an instance and its NodeClaim, and runs containerd and a kubelet for it in new namespaces until the test ends.
func bootNode(t *testing.T, options ...testbed.NodeOption) *realNode {
	t.Helper()
	imageArchive, err := buildImage()
	requireNoError(t, err)
	kubeconfig, err := exposeAPIServer()
	requireNoError(t, err)
	cniDirectory, err := findCNIDirectory()
	requireNoError(t, err)

	index := nodeCount.Add(1)
	node := &realNode{Node: env.CreateNode(t, append(options, testbed.WithoutNode())...), ip: fmt.Sprintf(nodeIPFormat, index)}
	podCIDR := fmt.Sprintf(podCIDRFormat, index)
	cmd := exec.Command("sh", "testdata/node.sh", "--kubeconfig="+kubeconfig, "--provider-id="+node.ProviderID)
	cmd.Env = append(os.Environ(), "NODE_NAME="+node.Name, "NODE_IP="+node.ip, "POD_CIDR="+podCIDR,
		"IMAGE_ARCHIVE="+imageArchive, "CNI_DIRECTORY="+cniDirectory, "KUBELET="+testbed.KubernetesBinary("kubelet"))
	cmd.SysProcAttr = newNamespaceAttributes()
	stdin, err := cmd.StdinPipe()
	requireNoError(t, err)
	node.initProcess = startProcess(t, node.Name, cmd)

	runIP(t, fmt.Sprintf("link add node%d up master %s type veth peer name eth0 netns %d", index, bridgeName, cmd.Process.Pid))
	runIP(t, fmt.Sprintf("route add %s via %s", podCIDR, node.ip))
	_, err = fmt.Fprintln(stdin)
	requireNoError(t, err)
	return node
}

// waitUntilReady waits until this node's own kubelet has reported Ready. If the node has a NodeClaim, it then adds the
// labels and the finalizer that Karpenter would.
func (n *realNode) waitUntilReady(t *testing.T) {
	t.Helper()
	object := n.Object()
	waitUntil(t, "node "+n.Name+" to be Ready", func() bool {
		object = n.Object()
		return env.Exists(t, object) && kube.GetReadyCondition(object).Status == corev1.ConditionTrue && len(object.Spec.Taints) == 0 &&
			slices.Contains(object.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: n.ip})
	})
	if n.NodeClaimName == "" {
		return
	}
	nodeClaim := testbed.Get(t, env, n.NodeClaim())
	env.Update(t, object, func() {
		object.Finalizers = []string{karpv1.TerminationFinalizer}
		object.Labels[karpv1.NodeRegisteredLabelKey], object.Labels[karpv1.NodeInitializedLabelKey] = "true", "true"
		for _, key := range []string{karpv1.NodePoolLabelKey, karpv1.CapacityTypeLabelKey, corev1.LabelTopologyZone} {
			object.Labels[key] = nodeClaim.Labels[key]
		}
	})
}

// terminate kills every process of the node at once, as a power-off does, and sets the instance's state to terminated.
func (n *realNode) terminate() {
	n.initProcess.kill()
	env.TerminateInstance(n.Node)
}

// listActivePods returns the names of the pods on the node whose containers have not all exited.
func (n *realNode) listActivePods(t *testing.T) (names []string) {
	t.Helper()
	var pods corev1.PodList
	requireNoError(t, env.Client.List(t.Context(), &pods, client.MatchingFields{"spec.nodeName": n.Name}))
	for _, pod := range pods.Items {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			names = append(names, pod.Name)
		}
	}
	return names
}
