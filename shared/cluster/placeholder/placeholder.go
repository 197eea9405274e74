// Package placeholder unblocks the detachment of the volumes of a deleted Node.
//
// The attach-detach controller caches the Node's last status.volumesInUse, and waits six minutes for those volumes to be
// unmounted. Observing an empty Node with the same name, even briefly, clears that cache.
package placeholder

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// Label marks a placeholder.
const Label = "nodemedic.io/placeholder"

// unresolvableAddress is a placeholder's address. Monitoring agents send their tokens to a Node's address, so the
// admission policy allows no other value.
const unresolvableAddress = "placeholder.invalid"

// New returns a placeholder: a Node that is unschedulable, is excluded from load balancers, and cannot be adopted by a
// kubelet.
func New(name string) *corev1.Node {
	address := corev1.NodeAddress{Type: corev1.NodeHostName, Address: unresolvableAddress}
	return &corev1.Node{
		Name:   name,
		Labels: map[string]string{Label: "true", corev1.LabelNodeExcludeBalancers: kube.FieldManager},
		// The owner does not exist, so the garbage collector deletes the Node even if this process exits first.
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "nodemedic-no-such-owner", UID: uuid.NewUUID()}},
		Spec:            corev1.NodeSpec{Unschedulable: true},
		// A kubelet that finds a Node with its name patches it and does not register again, so that Node would lack its
		// providerID, labels and taints. The API server accepts a duplicate address on creation, and rejects every update
		// of such a Node. The kubelet's patch therefore fails, and it retries until it can create its own Node.
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{address, address}},
	}
}

// CreateAndDelete creates a placeholder and deletes it. It returns kube.ErrRecreated if a real Node has the name. created
// reports whether a placeholder existed for the controller to observe, even if its deletion failed.
func CreateAndDelete(ctx context.Context, cluster *kube.Client, name string) (created bool, err error) {
	node, err := cluster.Nodes().Create(ctx, New(name))
	if apierrors.IsAlreadyExists(err) {
		// The existing Node may be a placeholder from a concurrent invocation, or from this one if a response was lost.
		node, err = cluster.Nodes().Get(ctx, name)
	}
	if err != nil {
		return false, err
	}
	if node == nil {
		return true, nil
	}
	if err := checkIsPlaceholder(node); err != nil {
		return false, err
	}
	if err := cluster.Nodes().Guard(node, checkIsPlaceholder).Delete(ctx); !kube.IsStaleTarget(err) {
		return true, err
	}
	return true, nil
}

func checkIsPlaceholder(node *corev1.Node) error {
	if node.Labels[Label] != "true" || kube.GetReadyCondition(node).Status == corev1.ConditionTrue || node.Status.NodeInfo.KubeletVersion != "" {
		return kube.ErrRecreated
	}
	return nil
}
