package predict

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/surge"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// unschedulableTimeout is how long a pod that is not the last ready one waits for an unschedulable replacement.
	unschedulableTimeout = 3 * time.Minute
	// restoreLeadTime lets the ReplicaSet delete a crash-looping replacement before the restored pod is evicted.
	// The next replacement then starts without restart backoff.
	restoreLeadTime = 3 * time.Second
)

// decideReleased chooses between keeping, evicting and restoring a released pod.
func (in Input) decideReleased(p *corev1.Pod) Decision {
	if failure, hasFailed := in.Progress.FindFailedSurge(p.UID); hasFailed {
		return Decision{Action: ActionRestore, Detail: failure.Reason}
	}
	observation, releaseTime := in.Observations[p.UID], pod.GetRelease(p).At
	if observation == nil {
		return Decision{Action: ActionObserve}
	}
	if annotation := pod.GetProtectingAnnotation(p, in.Now); annotation != "" {
		return Decision{Action: ActionBlock, Reason: Protected, Detail: annotation, IsReplaced: observation.GetReplacement(p, 0, in.Now).IsReady}
	}
	var evictBy time.Time
	if in.Policy.HasDeadline() {
		evictBy = in.Policy.GetEvictBy(p, releaseTime)
	}
	switch {
	case observation.Err != nil && timeutil.IsReached(evictBy, in.Now):
		return Decision{Action: ActionEvict}
	case observation.Err != nil:
		return Decision{Action: ActionWait, Reason: ReadFailed, Detail: observation.Err.Error(), RecheckAt: evictBy}
	case observation.IsOutdatedFor(p):
		return Decision{Action: ActionWait, Reason: AwaitsReplacement, RecheckAt: evictBy}
	case observation.Workload != nil && observation.Workload.DesiredReplicas() == 0:
		// A PodDisruptionBudget can reject this eviction indefinitely, whereas the ReplicaSet deletes a surplus pod.
		return Decision{Action: ActionRestore, Detail: "its Deployment was scaled to zero"}
	}

	overlap := observation.GetOverlap(p, in.Policy.Settings.SurgeOverlap)
	replacement := observation.GetReplacement(p, overlap, in.Now)
	switch {
	case replacement.IsAvailable:
		return Decision{Action: ActionEvict, IsReplaced: replacement.IsReady}
	case replacement.IsReady:
		// The timeout bounds the wait for a replacement on a draining node, or on a node whose clock is fast.
		timeout := in.Policy.Settings.SurgeTimeout + max(overlap, observation.Workload.MinReadyDuration())
		if timeutil.IsReached(timeutil.Earliest(evictBy, releaseTime.Add(timeout)), in.Now) {
			return Decision{Action: ActionEvict, IsReplaced: true}
		}
		return Decision{Action: ActionWait, Reason: AwaitsOverlap, IsReplaced: true, RecheckAt: evictBy}
	case replacement.CreationFailure != "":
		return Decision{Action: ActionRestore, Detail: "the API server rejects its replacement: " + replacement.CreationFailure}
	}
	return in.decideUnreplaced(p, replacement, evictBy)
}

// decideUnreplaced handles a released pod whose replacement is not ready. evictBy is zero without a deadline.
func (in Input) decideUnreplaced(p *corev1.Pod, replacement surge.Replacement, evictBy time.Time) Decision {
	observation := in.Observations[p.UID]
	isLastReady, timeoutTime := observation.IsLastReady(p), pod.GetRelease(p).At.Add(in.Policy.Settings.SurgeTimeout)
	switch {
	case !isLastReady:
		evictBy = timeutil.Earliest(evictBy, timeoutTime)
		if !replacement.UnschedulableSince.IsZero() {
			evictBy = timeutil.Earliest(evictBy, replacement.UnschedulableSince.Add(unschedulableTimeout))
		}
	case !in.Policy.HasDeadline():
		evictBy = timeoutTime
	case replacement.IsScheduled && observation.BacksService(p):
		evictBy = in.Policy.GetLastCallTime(p) // a shorter grace period costs less than an outage
	}

	failure := fmt.Sprintf("its replacement was not ready within SURGE_TIMEOUT (%s)", in.Policy.Settings.SurgeTimeout)
	if replacement.IsCrashLooping {
		failure = "its replacement is crash-looping"
		if in.Policy.HasDeadline() {
			evictBy = evictBy.Add(-restoreLeadTime)
		}
	}
	switch {
	case !timeutil.IsReached(evictBy, in.Now):
		return Decision{Action: ActionWait, Reason: AwaitsReplacement, RecheckAt: evictBy}
	case replacement.IsCrashLooping, isLastReady && !in.Policy.Force:
		return Decision{Action: ActionRestore, Detail: failure}
	}
	return Decision{Action: ActionEvict}
}
