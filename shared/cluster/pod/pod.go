// Package pod contains pure predicates on pods.
package pod

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

// The keys that opt a pod out of a part of a drain, when set to "false".
const (
	SurgeKey    = "nodemedic.io/surge"
	LastCallKey = "nodemedic.io/last-call"
)

// HasOptOut reports whether the pod sets key to "false", as an annotation or as a label.
func HasOptOut(p *corev1.Pod, key string) bool {
	return p.Annotations[key] == "false" || p.Labels[key] == "false"
}

// GetCondition returns the pod's condition of conditionType, or the zero value.
func GetCondition(p *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range p.Status.Conditions {
		if condition.Type == conditionType {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// IsReady reports whether the pod's Ready condition is true.
func IsReady(p *corev1.Pod) bool {
	return GetCondition(p, corev1.PodReady).Status == corev1.ConditionTrue
}

// IsReadyFor reports whether a ready pod has been ready for at least duration. The transition time comes from the
// kubelet's clock and is truncated to seconds, so the creation time is its lower bound, and one second is added.
func IsReadyFor(p *corev1.Pod, duration time.Duration, now time.Time) bool {
	readyTime := GetCondition(p, corev1.PodReady).LastTransitionTime.Time
	return duration == 0 || min(now.Sub(readyTime), now.Sub(p.CreationTimestamp.Time)) >= duration+time.Second
}

// IsServing reports whether the pod is ready and not terminating, and so is a ready endpoint of its Services.
func IsServing(p *corev1.Pod) bool { return IsReady(p) && IsActive(p) }

// IsActive reports whether the pod is neither terminating nor in a terminal phase.
func IsActive(p *corev1.Pod) bool { return p.DeletionTimestamp == nil && !IsTerminal(p) }

// IsEvictable reports whether an eviction would move the pod to another node.
func IsEvictable(p *corev1.Pod) bool {
	return IsActive(p) && !IsDaemonOrMirror(p) && !ToleratesCordon(p)
}

// IsTerminal reports whether the pod's phase is Succeeded or Failed.
func IsTerminal(p *corev1.Pod) bool {
	return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
}

// IsDaemonOrMirror reports whether the pod is a DaemonSet or mirror pod, whose lifetime is that of its node.
func IsDaemonOrMirror(p *corev1.Pod) bool {
	_, isMirror := p.Annotations[corev1.MirrorPodAnnotationKey]
	return isMirror || IsControlledBy(p, "apps/v1", "DaemonSet") || IsControlledBy(p, "v1", "Node")
}

// IsControlledBy reports whether the pod's controller has apiVersion and kind.
func IsControlledBy(p *corev1.Pod, apiVersion, kind string) bool {
	owner := metav1.GetControllerOfNoCopy(p)
	return owner != nil && owner.APIVersion == apiVersion && owner.Kind == kind
}

// IsUnmanaged reports whether no controller will recreate the pod. A released pod already has a replacement.
func IsUnmanaged(p *corev1.Pod) bool {
	return metav1.GetControllerOfNoCopy(p) == nil && !IsTerminal(p) && !IsReleased(p)
}

// IsCritical reports whether the pod has a system priority class. Other pods may depend on it while they terminate.
func IsCritical(p *corev1.Pod) bool {
	return p.Spec.PriorityClassName == "system-cluster-critical" || IsNodeCritical(p)
}

// IsNodeCritical reports whether the other pods of the same node may depend on the pod, as on a mount daemon.
func IsNodeCritical(p *corev1.Pod) bool { return p.Spec.PriorityClassName == "system-node-critical" }

// IsCrashLooping reports whether a container of the pod is in, or is about to enter, restart backoff.
func IsCrashLooping(p *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses), func(status corev1.ContainerStatus) bool {
		waiting, terminated := status.State.Waiting, status.State.Terminated
		return waiting != nil && waiting.Reason == "CrashLoopBackOff" || terminated != nil && terminated.ExitCode != 0 && status.RestartCount > 0
	})
}

// GetGracePeriod returns the pod's termination grace period.
func GetGracePeriod(p *corev1.Pod) time.Duration {
	if p.Spec.TerminationGracePeriodSeconds == nil {
		return corev1.DefaultTerminationGracePeriodSeconds * time.Second
	}
	const maxSeconds = 365 * 24 * 60 * 60 // exceeds any notice, and cannot overflow a Duration
	return time.Duration(min(*p.Spec.TerminationGracePeriodSeconds, maxSeconds)) * time.Second
}

// ListPVCNames returns the names of the PersistentVolumeClaims that the pod's spec references.
func ListPVCNames(p *corev1.Pod) []string {
	var names []string
	for _, volume := range p.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// HasEmptyDir reports whether the pod has an emptyDir volume, whose data an eviction deletes.
func HasEmptyDir(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Spec.Volumes, func(volume corev1.Volume) bool { return volume.EmptyDir != nil })
}

// ToleratesCordon reports whether the pod's replacement could be scheduled on the same cordoned node.
func ToleratesCordon(p *corev1.Pod) bool {
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	return slices.ContainsFunc(p.Spec.Tolerations, func(toleration corev1.Toleration) bool {
		return toleration.ToleratesTaint(klog.Background(), cordon, false)
	})
}

// IsSelectedByService reports whether service selects the pod. A Service with no selector selects none.
func IsSelectedByService(p *corev1.Pod, service *corev1.Service) bool {
	return service.Namespace == p.Namespace && len(service.Spec.Selector) > 0 &&
		MatchesSelector(&metav1.LabelSelector{MatchLabels: service.Spec.Selector}, p.Labels)
}
