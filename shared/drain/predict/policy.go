package predict

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job/settings"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// deadlineMargin is reserved after a pod's grace period, for the request and for the kubelet to act on it.
	deadlineMargin = 5 * time.Second
	// criticalPodMargin schedules a node-critical pod's last call just after the latest last call of any other pod.
	criticalPodMargin = deadlineMargin - time.Second
)

// Rules are what one cause allows and requires. The zero value is a voluntary drain that permits no loss.
type Rules struct {
	// Force allows the eviction of unmanaged pods, of pods with local volumes, and of last ready pods whose surge failed.
	Force bool
	// DeleteEmptyDirData allows the eviction of pods with emptyDir volumes.
	DeleteEmptyDirData bool
	// IsForced is true if AWS ends the instance whether or not the node is empty.
	IsForced bool
	// WaitsForExit is true if the drain lasts until the pods have terminated and their volumes are detached.
	WaitsForExit bool
	// EndsOnCompletion is true if the instance ends as soon as the drain is complete.
	EndsOnCompletion bool
	// Notice is zero if the cause has no deadline.
	Notice Notice
}

// Notice is the interval from a cause to its deadline.
type Notice struct {
	Start, Deadline time.Time
	// MaxGracePeriod is how much of a pod's grace period the last call reserves.
	MaxGracePeriod time.Duration
}

// NewForcedRules returns the rules for a cause that AWS enforces at deadline, which may be zero. At most half of the
// notice is reserved for grace periods, so PodDisruptionBudgets apply for the other half.
func NewForcedRules(start, deadline time.Time) Rules {
	rules := Rules{IsForced: true, Force: true, DeleteEmptyDirData: true}
	if !deadline.IsZero() {
		rules.Notice = Notice{Start: start, Deadline: deadline, MaxGracePeriod: max(deadline.Sub(start)/2, 0)}
	}
	return rules
}

// Policy is the union of the rules of a node's causes.
type Policy struct {
	Settings settings.Drainer

	Force, DeleteEmptyDirData, IsForced, WaitsForExit, EndsOnCompletion bool

	notices []Notice
}

// NewPolicy combines the rules of all causes.
func NewPolicy(drainerSettings settings.Drainer, causes ...Rules) Policy {
	policy := Policy{Settings: drainerSettings}
	for _, rules := range causes {
		policy.Force = policy.Force || rules.Force
		policy.DeleteEmptyDirData = policy.DeleteEmptyDirData || rules.DeleteEmptyDirData
		policy.IsForced = policy.IsForced || rules.IsForced
		policy.WaitsForExit = policy.WaitsForExit || rules.WaitsForExit
		policy.EndsOnCompletion = policy.EndsOnCompletion || rules.EndsOnCompletion
		if !rules.Notice.Deadline.IsZero() {
			policy.notices = append(policy.notices, rules.Notice)
		}
	}
	return policy
}

// HasDeadline reports whether any cause has a deadline.
func (p Policy) HasDeadline() bool { return len(p.notices) > 0 }

// GetDeadline returns the earliest deadline, or zero.
func (p Policy) GetDeadline() time.Time {
	return p.findEarliest(func(notice Notice) time.Time { return notice.Deadline })
}

// HasLastCall reports whether target is deleted before the deadline if it cannot be evicted.
func (p Policy) HasLastCall(target *corev1.Pod) bool {
	return p.Settings.LastCall && p.HasDeadline() && !pod.HasOptOut(target, pod.LastCallKey)
}

// GetLastCallTime returns when the last call for target is due, or zero without a deadline. It ignores opt-outs.
func (p Policy) GetLastCallTime(target *corev1.Pod) time.Time {
	return p.findEarliest(func(notice Notice) time.Time {
		return notice.Deadline.Add(-min(pod.GetGracePeriod(target), notice.MaxGracePeriod) - deadlineMargin)
	})
}

// GetEvictBy returns when target, released at releaseTime, stops waiting for a replacement that has not been scheduled:
// when its whole grace period just fits before the deadline, or at last call if that never fitted.
func (p Policy) GetEvictBy(target *corev1.Pod, releaseTime time.Time) time.Time {
	switch {
	case !p.HasDeadline():
		return releaseTime.Add(p.Settings.SurgeTimeout)
	case p.fitsGracePeriod(target, releaseTime):
		return p.getFullGraceTime(target)
	}
	return p.GetLastCallTime(target)
}

func (p Policy) fitsGracePeriod(target *corev1.Pod, now time.Time) bool {
	return !timeutil.IsReached(p.getFullGraceTime(target), now)
}

// getFullGraceTime returns the latest eviction time that leaves target its whole grace period, or zero.
func (p Policy) getFullGraceTime(target *corev1.Pod) time.Time {
	return p.findEarliest(func(notice Notice) time.Time {
		return notice.Deadline.Add(-pod.GetGracePeriod(target) - deadlineMargin)
	})
}

// getToleratingStartTime returns when pods that tolerate the cordon stop waiting for the other pods: after a quarter of
// the notice, so that they have time to move within their PodDisruptionBudgets. It is zero without a deadline.
func (p Policy) getToleratingStartTime() time.Time {
	return p.findEarliest(func(notice Notice) time.Time { return notice.Start.Add(notice.Deadline.Sub(notice.Start) / 4) })
}

func (p Policy) findEarliest(getTime func(Notice) time.Time) (earliest time.Time) {
	for _, notice := range p.notices {
		earliest = timeutil.Earliest(earliest, getTime(notice))
	}
	return earliest
}
