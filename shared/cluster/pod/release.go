package pod

import (
	"encoding/json"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A released pod no longer belongs to its ReplicaSet, which therefore creates a replacement while the pod still serves.
// These are stored formats: later versions must continue to read them.
const (
	// ReleaseAnnotation contains a Release as JSON.
	ReleaseAnnotation = "nodemedic.io/release"
	// ReleasedLabel marks a pod that version 0.2.0 released by removing its HashLabel, and contains that label's value.
	ReleasedLabel = "nodemedic.io/released"
)

// HashLabel identifies the revision of a Deployment's pod.
const HashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// Release contains what is needed to finish a surge, or to restore its pod.
type Release struct {
	At            time.Time `json:"at"`
	EvictBy       time.Time `json:"evictBy"`
	Deployment    string    `json:"deployment"`
	ReplicaSet    string    `json:"replicaSet"`
	ReplicaSetUID types.UID `json:"replicaSetUid"`
	// DoNotDisrupt is the value of the DoNotDisrupt annotation before the release, or nil.
	DoNotDisrupt *string `json:"doNotDisrupt,omitempty"`
	// Replicas is the number of ready replicas at the release. It is zero in a record of version 0.2.0.
	Replicas int `json:"replicas,omitempty"`
	// RunID identifies the run that released the pod.
	RunID string `json:"runId,omitempty"`
}

// IsReleased reports whether a drain has released the pod. Kubernetes never makes a Deployment a pod's controller, so
// the controller reference is evidence even if another tool has removed the annotation.
func IsReleased(p *corev1.Pod) bool {
	return IsControlledBy(p, "apps/v1", "Deployment") || p.Labels[ReleasedLabel] != ""
}

// GetRelease returns the record of the pod's release, or the zero value if it is missing or malformed.
func GetRelease(p *corev1.Pod) Release {
	var release Release
	if json.Unmarshal([]byte(p.Annotations[ReleaseAnnotation]), &release) != nil {
		return Release{}
	}
	return release
}
