// Package workload models the controller that a pod belongs to, and that controller's other pods.
package workload

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// Workload is a controller whose spec can be read.
type Workload interface {
	// DesiredReplicas is the replica count of the spec.
	DesiredReplicas() int
	// Selector selects the workload's pods.
	Selector() *metav1.LabelSelector
	// MinReadyDuration is how long a pod must be ready before it counts as available.
	MinReadyDuration() time.Duration
	// AllowsSurge reports whether the update strategy allows an extra pod, and that pod could start on another node.
	AllowsSurge() bool
	// CreationFailure is the API server's reason for rejecting the workload's new pods, such as a full quota, or "".
	CreationFailure() string
	// ControllerReference makes the workload the controller of a released pod.
	ControllerReference() metav1.OwnerReference
}

// Key identifies a workload. It is part of the stored drain record.
type Key struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
}

// Ref returns the reference for a report entry.
func (k Key) Ref() ref.Object {
	return ref.Object{APIVersion: k.APIVersion, Kind: k.Kind, Name: k.Namespace + "/" + k.Name}
}

func (k Key) String() string { return k.Kind + " " + k.Namespace + "/" + k.Name }

// IsDeployment reports whether the key names a Deployment.
func (k Key) IsDeployment() bool { return k.APIVersion == "apps/v1" && k.Kind == "Deployment" }

// IsLongRunning is false for a Job and for a pod with no controller, whose ready pods are not expected to be replaced.
func (k Key) IsLongRunning() bool { return k.APIVersion != "batch/v1" && k.Kind != "Pod" }

// GetKey returns the key of the pod's workload: a Deployment in preference to its ReplicaSet, and the pod itself if it
// has no controller.
func GetKey(p *corev1.Pod) Key {
	deployment := Key{APIVersion: "apps/v1", Kind: "Deployment", Namespace: p.Namespace}
	controller := metav1.GetControllerOfNoCopy(p)
	if p.Labels[pod.ReleasedLabel] != "" {
		deployment.Name = pod.GetRelease(p).Deployment
	} else if hash := p.Labels[pod.HashLabel]; hash != "" && pod.IsControlledBy(p, "apps/v1", "ReplicaSet") {
		if name, hasSuffix := strings.CutSuffix(controller.Name, "-"+hash); hasSuffix {
			deployment.Name = name
		}
	}
	if deployment.Name != "" {
		return deployment
	}
	controller = cmp.Or(controller, &metav1.OwnerReference{APIVersion: "v1", Kind: "Pod", Name: p.Name})
	return Key{APIVersion: controller.APIVersion, Kind: controller.Kind, Namespace: p.Namespace, Name: controller.Name}
}

// Snapshot is a workload and its pods at one time.
type Snapshot struct {
	// Workload is nil if the controller was deleted, or if its kind cannot be read.
	Workload Workload
	// IsDeleted is true if the controller is known not to exist.
	IsDeleted bool
	// Pods are the workload's active pods, released ones included.
	Pods []*corev1.Pod
}

// CountReadyReplicas returns the number of ready pods, up to the desired replica count.
func (s Snapshot) CountReadyReplicas() int {
	return s.LimitToDesired(len(slices.DeleteFunc(slices.Clone(s.Pods), func(p *corev1.Pod) bool { return !pod.IsReady(p) })))
}

// LimitToDesired returns count, or the desired replica count if that is known and lower.
func (s Snapshot) LimitToDesired(count int) int {
	switch {
	case s.IsDeleted:
		return 0
	case s.Workload == nil:
		return count
	}
	return min(count, s.Workload.DesiredReplicas())
}
