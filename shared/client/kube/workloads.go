package kube

import (
	"context"
	"path"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// GetController returns a reference to the controller of a namespaced object, and whether it has one.
func GetController(object metav1.Object) (controller ref.Object, found bool) {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil {
		return ref.Object{}, false
	}
	return ref.Object{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: path.Join(object.GetNamespace(), owner.Name), UID: string(owner.UID)}, true
}

// ResolveDeployment returns the controller of workload if workload is a ReplicaSet, since users manage that object. It
// returns workload unchanged for any other kind, and for a ReplicaSet that has no controller or cannot be read.
func (c *Client) ResolveDeployment(ctx context.Context, workload ref.Object) ref.Object {
	if workload.APIVersion != "apps/v1" || workload.Kind != "ReplicaSet" {
		return workload
	}
	namespace, name := workload.SplitName()
	replicaSet, err := NewCustomResource[metav1.PartialObjectMetadata](c, workload.APIVersion, workload.Kind, "replicasets").InNamespace(namespace).Get(ctx, name)
	if err != nil || replicaSet == nil {
		return workload
	}
	if controller, found := GetController(replicaSet); found {
		return controller
	}
	return workload
}

// IsNamespaceDeleted reports whether a create failed because its namespace is deleted or terminating.
func IsNamespaceDeleted(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}
