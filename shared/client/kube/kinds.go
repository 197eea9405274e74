package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Nodes returns the Node resource.
func (c *Client) Nodes() Resource[corev1.Node, *corev1.Node] {
	return newBuiltInResource[corev1.Node, corev1.NodeList](c, "v1", "Node", "nodes")
}

// Pods returns the Pod resource for all namespaces.
func (c *Client) Pods() Resource[corev1.Pod, *corev1.Pod] {
	return newBuiltInResource[corev1.Pod, corev1.PodList](c, "v1", "Pod", "pods")
}

// NodeLeases returns the resource for the kubelets' heartbeat Leases. Each Lease has the name of its Node.
func (c *Client) NodeLeases() Resource[coordinationv1.Lease, *coordinationv1.Lease] {
	return newBuiltInResource[coordinationv1.Lease, coordinationv1.LeaseList](c, "coordination.k8s.io/v1", "Lease", "leases").InNamespace(corev1.NamespaceNodeLease)
}

// VolumeAttachments returns the VolumeAttachment resource.
func (c *Client) VolumeAttachments() Resource[storagev1.VolumeAttachment, *storagev1.VolumeAttachment] {
	return newBuiltInResource[storagev1.VolumeAttachment, storagev1.VolumeAttachmentList](c, "storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
}

// PodDisruptionBudgets returns the PodDisruptionBudget resource for all namespaces.
func (c *Client) PodDisruptionBudgets() Resource[policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudget] {
	return newBuiltInResource[policyv1.PodDisruptionBudget, policyv1.PodDisruptionBudgetList](c, "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
}

// DaemonSets returns the DaemonSet resource for all namespaces.
func (c *Client) DaemonSets() Resource[appsv1.DaemonSet, *appsv1.DaemonSet] {
	return newBuiltInResource[appsv1.DaemonSet, appsv1.DaemonSetList](c, "apps/v1", "DaemonSet", "daemonsets")
}

// CSINodes returns the CSINode resource, which lists the CSI drivers registered on each Node.
func (c *Client) CSINodes() Resource[storagev1.CSINode, *storagev1.CSINode] {
	return newBuiltInResource[storagev1.CSINode, storagev1.CSINodeList](c, "storage.k8s.io/v1", "CSINode", "csinodes")
}

// OwnNamespace contains only nodemedic's state, so a permission on its Secrets exposes no other Secrets.
const OwnNamespace = "nodemedic"

// OwnSecrets returns the Secret resource in OwnNamespace.
func (c *Client) OwnSecrets() Resource[corev1.Secret, *corev1.Secret] {
	return newBuiltInResource[corev1.Secret, corev1.SecretList](c, "v1", "Secret", "secrets").InNamespace(OwnNamespace)
}

func newBuiltInResource[T, L any, P Object[T], PL interface {
	*L
	runtime.Object
}](c *Client, apiVersion, kind, plural string) Resource[T, P] {
	resource := NewCustomResource[T, P](c, apiVersion, kind, plural)
	resource.newList = func() runtime.Object { return PL(new(L)) }
	return resource
}

// NewCustomResource returns a resource that is encoded as JSON. If its CRD is not installed, a list is empty.
func NewCustomResource[T any, P Object[T]](c *Client, apiVersion, kind, plural string) Resource[T, P] {
	return Resource[T, P]{client: c, apiVersion: apiVersion, kind: kind, plural: plural}
}
