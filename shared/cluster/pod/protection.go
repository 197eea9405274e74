package pod

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// The annotations that protect a pod from eviction: Karpenter's two, and the Cluster Autoscaler's.
const (
	DoNotDisrupt = "karpenter.sh/do-not-disrupt"
	DoNotEvict   = "karpenter.sh/do-not-evict"
	SafeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// GetProtectingAnnotation returns the key of the annotation that protects the pod at now, or "".
func GetProtectingAnnotation(p *corev1.Pod, now time.Time) string {
	value := getOwnersDoNotDisrupt(p)
	// A duration counts from the pod's start time, so it has not elapsed for a pod that has not started.
	duration, err := time.ParseDuration(value)
	isWithinDuration := err == nil && duration > 0 && (p.Status.StartTime == nil || now.Before(p.Status.StartTime.Add(duration)))
	switch {
	case value == "true", isWithinDuration:
		return DoNotDisrupt
	case p.Annotations[DoNotEvict] == "true":
		return DoNotEvict
	case p.Annotations[SafeToEvict] == "false":
		return SafeToEvict
	}
	return ""
}

// IsProtectedIndefinitely reports whether the pod has a protecting annotation that does not expire.
func IsProtectedIndefinitely(p *corev1.Pod) bool {
	return getOwnersDoNotDisrupt(p) == "true" || p.Annotations[DoNotEvict] == "true" || p.Annotations[SafeToEvict] == "false"
}

// getOwnersDoNotDisrupt returns the DoNotDisrupt value that the pod's owner set. A release overwrites it with "true"
// for Karpenter, and records the previous value. Any other value was set after the release, and takes precedence.
func getOwnersDoNotDisrupt(p *corev1.Pod) string {
	value := p.Annotations[DoNotDisrupt]
	if value == "true" && IsReleased(p) {
		return ptr.Deref(GetRelease(p).DoNotDisrupt, "")
	}
	return value
}
