package drain

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// Status is what a drain still waits for after a reconcile.
type Status struct {
	// IsComplete is true if the causes are satisfied. A forced drain may still have SkippedPods.
	IsComplete bool
	// NextDueTime is the next time at which an action must not be late, or zero.
	NextDueTime time.Time

	// BlockedPods may not be evicted, or their eviction was rejected.
	BlockedPods []BlockedPod
	// FailedPods could not be evicted because of an error.
	FailedPods []FailedPod
	// WaitingPods will be evicted without an operator's help.
	WaitingPods predict.Decisions
	// SkippedPods are workload pods that a forced drain does not evict.
	SkippedPods predict.Decisions

	// These are set only for a drain that waits for its pods to exit.
	TerminatingPods     []*corev1.Pod
	AttachedVolumes     []string
	LoadBalancerHoldEnd time.Time
	// LostHeartbeatTime is the kubelet's last heartbeat, if TerminatingPods will never finish for that reason.
	LostHeartbeatTime time.Time

	// Queue is not nil while the node waits for other nodes of its batch.
	Queue *QueueStatus
}

// BlockedPod is a pod that a deliberate setting keeps on the node.
type BlockedPod struct {
	predict.Decision
	// IsPermanent is true if only an operator can unblock the pod.
	IsPermanent bool
}

// FailedPod is a pod whose eviction failed.
type FailedPod struct {
	Pod *corev1.Pod
	Err error
}

// CountUnevictedPods returns the number of pods that the drain has yet to evict.
func (s Status) CountUnevictedPods() int {
	return len(s.BlockedPods) + len(s.FailedPods) + len(s.WaitingPods)
}

// CountPending returns the number of items that the drain waits for.
func (s Status) CountPending() int {
	count := s.CountUnevictedPods() + len(s.TerminatingPods) + len(s.AttachedVolumes)
	if !s.LoadBalancerHoldEnd.IsZero() {
		count++
	}
	if s.Queue != nil {
		count += 1 + len(s.Queue.Nodes) + len(s.Queue.Workloads)
	}
	return count
}

// isPermanentlyBlocked reports whether nothing can change without an operator.
func (s Status) isPermanentlyBlocked() bool {
	// A pod that only waits for the others waits as long as they do.
	canProgress := slices.ContainsFunc(s.WaitingPods, func(waiting predict.Decision) bool { return waiting.Reason != predict.AwaitsOtherPods }) ||
		slices.ContainsFunc(s.BlockedPods, func(blocked BlockedPod) bool { return !blocked.IsPermanent }) ||
		slices.ContainsFunc(s.FailedPods, func(failed FailedPod) bool { return !eviction.IsPermanentlyBlocked(failed.Err) })
	return len(s.BlockedPods)+len(s.FailedPods) > 0 && len(s.TerminatingPods) == 0 && !canProgress
}

// hasOnlyToleratingPods reports whether all that remains is the last call of protected pods that tolerate the cordon.
func (s Status) hasOnlyToleratingPods() bool {
	count := 0
	for _, decision := range s.BlockedPods {
		if pod.ToleratesCordon(decision.Pod) && decision.Reason == predict.Protected {
			count++
		}
	}
	return count > 0 && count == s.CountPending()
}

func (s Status) listBlockedDecisions() (decisions predict.Decisions) {
	for _, blocked := range s.BlockedPods {
		decisions = append(decisions, blocked.Decision)
	}
	return decisions
}

// addDecision files a pod under its decision and the result of its last eviction. It returns true for a terminating pod.
func (s *Status) addDecision(decision predict.Decision, result eviction.Result) (isTerminating bool) {
	isAttempted := decision.Action == predict.ActionEvict || decision.Action == predict.ActionLastCall
	switch {
	case decision.Action == predict.ActionNone:
	case decision.Action == predict.ActionAwaitExit, result.IsAccepted:
		return true
	case decision.Action == predict.ActionSkip:
		s.SkippedPods = append(s.SkippedPods, decision)
	case decision.Action == predict.ActionBlock:
		isTemporary := decision.Reason == predict.PDBExhausted || decision.Reason == predict.Protected && !pod.IsProtectedIndefinitely(decision.Pod)
		s.BlockedPods = append(s.BlockedPods, BlockedPod{Decision: decision, IsPermanent: !isTemporary})
	case isAttempted && eviction.IsBlocked(result.Err):
		decision.Reason, decision.Detail = predict.EvictionRejected, result.Err.Error()
		s.BlockedPods = append(s.BlockedPods, BlockedPod{Decision: decision, IsPermanent: eviction.IsPermanentlyBlocked(result.Err)})
	case isAttempted && result.Err != nil:
		s.FailedPods = append(s.FailedPods, FailedPod{Pod: decision.Pod, Err: result.Err})
	default:
		s.WaitingPods = append(s.WaitingPods, decision)
	}
	s.NextDueTime = timeutil.Earliest(s.NextDueTime, decision.RecheckAt)
	return false
}

func (d *drain) buildStatus(ctx context.Context, decisions predict.Decisions, isSettled bool) (status Status, err error) {
	policy := d.getPolicy()
	nextHeartbeatTime, _ := d.GetHeartbeatStatus(d.listCauses())
	status.NextDueTime = timeutil.Earliest(policy.GetDeadline(), nextHeartbeatTime)
	var terminatingPods []*corev1.Pod
	for _, decision := range decisions {
		if status.addDecision(decision, d.evictor.GetResult(decision.Pod)) {
			terminatingPods = append(terminatingPods, decision.Pod)
		}
	}
	if policy.WaitsForExit {
		status.TerminatingPods, status.LoadBalancerHoldEnd = terminatingPods, d.getLoadBalancerHoldEnd()
		status.NextDueTime = timeutil.Earliest(status.NextDueTime, status.LoadBalancerHoldEnd)
		if len(terminatingPods) > 0 && !policy.HasDeadline() {
			if lastHeartbeatTime, err := d.GetLastHeartbeatTime(ctx, d.node.Object); err == nil && !heartbeat.IsActive(lastHeartbeatTime, d.Now()) {
				status.LostHeartbeatTime = lastHeartbeatTime
			}
		}
		if len(terminatingPods)+status.CountUnevictedPods() == 0 {
			status.AttachedVolumes, err = d.listVolumesToDetach(ctx, decisions.Filter(predict.ActionNone, predict.ActionSkip).ListPods())
		}
	}
	isNodeClaimPending := d.nodeClaim.err != nil && !d.nodeClaim.isDone
	status.IsComplete = isSettled && err == nil && !isNodeClaimPending && status.CountPending() == 0
	return status, err
}
