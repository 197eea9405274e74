package surge

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// A new pod does not record which pod it replaces, so the rule counts: a released pod is replaced once the workload has
// the replica count of the release without it. Counting over the whole workload also covers a rollout and a scale-down.

// Replacement is the state of a released pod's replacement.
type Replacement struct {
	// IsAvailable is true if the workload no longer needs the released pod.
	IsAvailable bool
	// IsReady is true if a new pod is ready, although it may not be available yet.
	IsReady bool
	// IsScheduled is true if a new pod has been bound to a node that is not draining.
	IsScheduled bool
	// IsCrashLooping is true if a new pod of the released pod's own ReplicaSet is in restart backoff.
	IsCrashLooping bool
	// UnschedulableSince is when the scheduler first rejected a new pod that is still unscheduled, or zero.
	UnschedulableSince time.Time
	// CreationFailure is the API server's reason for rejecting the replacement, or "".
	CreationFailure string
}

// podCounts counts the pods that the workload's ReplicaSets control.
type podCounts struct{ created, scheduled, ready, available int }

// GetReplacement returns the state of the replacement for target, a released pod. A new pod becomes available when it
// has been ready for overlap, and for the workload's minReadySeconds.
func (c Context) GetReplacement(target *corev1.Pod, overlap time.Duration, now time.Time) Replacement {
	releasedPods := c.listReleasedPods()
	// Every run ranks the released pods in the same order, so two nodes never count the same replacement.
	rank := slices.IndexFunc(releasedPods, func(p *corev1.Pod) bool { return p.UID == target.UID })
	if c.Workload == nil || rank < 0 { // the workload was deleted, or target is not ready
		return Replacement{IsAvailable: true}
	}
	firstReleaseTime := now
	for _, p := range releasedPods {
		firstReleaseTime = timeutil.Earliest(firstReleaseTime, pod.GetRelease(p).At)
	}

	var replacement Replacement
	var counts podCounts
	hasNewReadyPod, release := false, pod.GetRelease(target)
	for _, p := range c.Pods {
		isNew := !p.CreationTimestamp.Time.Before(firstReleaseTime)
		isOwnRevision := pod.IsControlledBy(p, "apps/v1", "ReplicaSet") && metav1.GetControllerOfNoCopy(p).Name == release.ReplicaSet
		isUsable := p.Spec.NodeName != "" && (!isNew || !c.DrainingNodes.Has(p.Spec.NodeName))
		// An old pod that is not ready was not part of the recorded replica count, and is not a replacement.
		if pod.IsReleased(p) || !isNew && !pod.IsReady(p) {
			continue
		}
		counts.created++
		if isUsable {
			counts.scheduled++
		}
		if pod.IsReady(p) {
			counts.ready++
			hasNewReadyPod = hasNewReadyPod || isNew
			wasReady := !isNew && !pod.GetCondition(p, corev1.PodReady).LastTransitionTime.After(firstReleaseTime)
			if isUsable && (wasReady || pod.IsReadyFor(p, max(overlap, c.Workload.MinReadyDuration()), now)) {
				counts.available++
			}
			continue
		}
		replacement.IsCrashLooping = replacement.IsCrashLooping || isOwnRevision && pod.IsCrashLooping(p)
		if scheduled := pod.GetCondition(p, corev1.PodScheduled); scheduled.Reason == corev1.PodReasonUnschedulable && p.Spec.NodeName == "" {
			replacement.UnschedulableSince = timeutil.Earliest(replacement.UnschedulableSince, scheduled.LastTransitionTime.Time)
		}
	}

	requiredCount := c.LimitToDesired(cmp.Or(release.Replicas, math.MaxInt))
	isSufficient := func(count int) bool { return rank < count+len(releasedPods)-requiredCount }
	if isSufficient(counts.ready) {
		return Replacement{IsAvailable: isSufficient(counts.available), IsReady: hasNewReadyPod, IsScheduled: true}
	}
	replacement.IsScheduled = isSufficient(counts.scheduled)
	if !isSufficient(counts.created) {
		replacement.CreationFailure = c.Workload.CreationFailure()
	}
	return replacement
}

// listReleasedPods returns the workload's released pods that are ready, the most urgent first.
func (c Context) listReleasedPods() []*corev1.Pod {
	releasedPods := slices.DeleteFunc(slices.Clone(c.Pods), func(p *corev1.Pod) bool { return !pod.IsReleased(p) || !pod.IsReady(p) })
	slices.SortFunc(releasedPods, func(a, b *corev1.Pod) int {
		return cmp.Or(pod.GetRelease(a).EvictBy.Compare(pod.GetRelease(b).EvictBy), strings.Compare(a.Name, b.Name))
	})
	return releasedPods
}

// GetOverlap returns how long p must keep serving after its replacement is ready. Load balancers register a pod some
// time after it becomes ready, unless a readiness gate delays readiness until then.
func (c Context) GetOverlap(p *corev1.Pod, configured time.Duration) time.Duration {
	if !c.BacksService(p) || len(p.Spec.ReadinessGates) > 0 {
		return 0
	}
	return configured
}
