package predict

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/surge"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// decideUnreleased chooses between blocking, releasing and evicting a pod that still belongs to its controller.
func (in Input) decideUnreleased(p *corev1.Pod) Decision {
	observation := in.Observations[p.UID]
	if in.needsObservation(p) {
		if observation == nil {
			return Decision{Action: ActionObserve}
		}
		if canIgnoreErr := in.Policy.IsForced && observation.IsRetryExhausted; observation.Err != nil && !canIgnoreErr {
			return Decision{Action: ActionWait, Reason: ReadFailed, Detail: observation.Err.Error()}
		}
	}
	observation = cmp.Or(observation, &Observation{})
	if refusals := in.listRefusals(p, observation.LocalVolume); len(refusals) > 0 {
		return refusals[0]
	}
	blocker := in.findSurgeBlocker(p)
	annotation := pod.GetProtectingAnnotation(p, in.Now)
	switch {
	case blocker == "" && (annotation == "" || in.Policy.HasDeadline()):
		return Decision{Action: ActionRelease}
	case annotation != "":
		return Decision{Action: ActionBlock, Reason: Protected, Detail: annotation}
	case blocker == surge.PreviousFailure && !in.Policy.Force && observation.IsLastReady(p) && observation.LimitToDesired(1) > 0:
		failure, _ := in.Progress.FindFailedSurge(p.UID)
		return Decision{Action: ActionBlock, Reason: SurgeFailed, Detail: failure.Reason}
	case observation.ReturnedPeer != "":
		return Decision{Action: ActionWait, Reason: AwaitsReturnedPeer, Detail: observation.ReturnedPeer}
	}
	return Decision{Action: ActionEvict, SurgeBlocker: blocker}
}

// listRefusals returns a blocking decision for each loss that the eviction of p would cause and the policy does not allow.
func (in Input) listRefusals(p *corev1.Pod, localVolume string) (refusals Decisions) {
	addRefusal := func(reason Reason, detail string) {
		refusals = append(refusals, Decision{Pod: p, Action: ActionBlock, Reason: reason, Detail: detail})
	}
	if !in.Policy.Force {
		if in.Node.Annotations[pod.DoNotDisrupt] == "true" {
			addRefusal(NodeProtected, pod.DoNotDisrupt)
		}
		if pod.IsUnmanaged(p) {
			addRefusal(Unmanaged, "")
		}
		if localVolume != "" {
			addRefusal(LocalVolume, localVolume)
		}
	}
	if !in.Policy.DeleteEmptyDirData && pod.HasEmptyDir(p) {
		addRefusal(EmptyDir, "")
	}
	return refusals
}

// findSurgeBlocker returns why p is not replaced first, or "".
func (in Input) findSurgeBlocker(p *corev1.Pod) surge.Blocker {
	if blocker := in.checkSurgeCandidate(p); blocker != "" {
		return blocker
	}
	observation := in.Observations[p.UID]
	if _, hasFailed := in.Progress.FindFailedSurge(p.UID); hasFailed || observation.Err != nil {
		return surge.PreviousFailure
	}
	if blocker := observation.CheckContext(p); blocker != "" {
		return blocker
	}
	switch {
	case in.Policy.Force && observation.Workload.CreationFailure() != "":
		return surge.CreationRejected
	case !in.Policy.fitsGracePeriod(p, in.Now) && !observation.IsLastEndpoint(p) && pod.GetProtectingAnnotation(p, in.Now) == "":
		return surge.GracePeriodLong // a protected pod runs until last call in any case, so it loses no grace period
	}
	return ""
}

// checkSurgeCandidate returns the blocker that is known without an Observation, or "".
func (in Input) checkSurgeCandidate(p *corev1.Pod) surge.Blocker {
	switch blocker := surge.CheckPod(p); {
	case blocker != "":
		return blocker
	case !in.Policy.Settings.Surge:
		return surge.Disabled
	case timeutil.IsReached(in.Policy.GetLastCallTime(p), in.Now):
		return surge.GracePeriodLong
	}
	return ""
}
