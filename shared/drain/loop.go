package drain

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/retry"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// idleTimeout is how long a run continues a drain in which nothing changes and nothing is due.
	idleTimeout = 30 * time.Second
	// scheduleLookahead is how far ahead an action must be due for the one-minute schedule to be certain to perform it.
	scheduleLookahead = 90 * time.Second
	// stallThreshold is how long pods may take to terminate before the run counts as waiting.
	stallThreshold = 5 * time.Second
	// delayPerTerminatingPod slows the polling of a node with many terminating pods, whose list is expensive.
	delayPerTerminatingPod = 50 * time.Millisecond
	// shutdownMargin is reserved at the end of a run, so that a blocked drain is reported as blocked and not as a timeout.
	shutdownMargin = time.Second
	// cleanupTimeout is how long an exiting command may take to undo its releases.
	cleanupTimeout = 10 * time.Second
)

// runDrain reconciles until the drain is finished or the run must exit, and reports the result.
func (d *drain) runDrain(ctx context.Context) {
	switch {
	case d.IsIgnored():
		d.Report(d.IgnoredEntry())
		d.cancelForOptOut(ctx)
	case d.isCordonOnly():
		d.reportResult(Status{IsComplete: true}, d.cordonNode(ctx, *d.causes.requested, startOptions{}))
	case d.Mode.DryRun:
		d.reportPlan(ctx)
	default:
		status, err := d.reconcileUntilDone(ctx)
		d.surger.setReleasedCount(0)
		if errors.Is(err, kube.ErrIgnored) {
			d.cancelForOptOut(ctx)
		}
		d.reportResult(status, errors.Join(err, d.cancelOwnReleases(ctx)))
	}
}

// reconcileUntilDone returns the status of the last successful reconcile, and the error of the last one.
func (d *drain) reconcileUntilDone(ctx context.Context) (status Status, err error) {
	heartbeatCtx, stopHeartbeats := context.WithCancel(ctx)
	defer stopHeartbeats()
	var activity activityTimers
	if d.causes.requested != nil || !d.isOverdue(status) { // an overdue drain gets one reconcile in each scheduled run
		activity.reset()
	}
	for {
		d.StartHeartbeats(heartbeatCtx, d.listCauses())
		previousCount := status.CountPending()
		latest, reconcileErr := d.reconcile(ctx)
		if kube.IsStaleTarget(reconcileErr) {
			if !d.hasBegun || errors.Is(reconcileErr, kube.ErrIgnored) {
				return status, reconcileErr
			}
			d.IsPoweredOffOrReplaced, d.causes.isNodeDeleted, reconcileErr = true, true, nil
		}
		if ctx.Err() != nil && previousCount > 0 && errors.Is(reconcileErr, ctx.Err()) {
			return status, nil
		}
		if reconcileErr == nil && len(d.listCauses()) > 0 {
			status = latest
		}
		err = errors.Join(reconcileErr, d.completeCauses(ctx, latest))
		if len(d.listCauses())+len(d.causes.ending) == 0 && (err == nil || !d.isStored()) {
			return status, err
		}

		activity.idleCount++
		if d.changes.consumeDirty() || previousCount > 0 && status.CountPending() != previousCount {
			activity.reset()
		}
		d.reportProgress(status, activity)
		if !shouldContinue(d.getLoopState(ctx, status, err, activity)) || !d.waitForNextReconcile(ctx, status, activity) {
			return status, err
		}
	}
}

// activityTimers measure the time since the drain last changed.
type activityTimers struct {
	idleTimer, stallTimer timeutil.Timer
	idleCount             int
}

func (a *activityTimers) reset() {
	*a = activityTimers{idleTimer: timeutil.StartTimer(idleTimeout), stallTimer: timeutil.StartTimer(stallThreshold)}
}

// loopState is everything that decides whether a run reconciles a drain again.
type loopState struct {
	status Status
	policy predict.Policy
	err    error
	now    time.Time
	// remainingTime is what is left of the run, less shutdownMargin.
	remainingTime time.Duration
	// isIdle is true after idleTimeout without a change.
	isIdle, isSettling, isStored, isManual, isOverdue bool
	hasReleasedPods                                   bool
	queue                                             queueState
}

// queueState is this run's state of the nodes that a queued drain waits for.
type queueState struct {
	// isStalled is true if this run has left enough of those nodes unfinished to occupy every slot.
	isStalled bool
	// hasRunningNode is true if this run is draining one of them.
	hasRunningNode bool
}

// shouldContinue reports whether the run reconciles again. If it does not, the schedule resumes a stored drain.
func shouldContinue(s loopState) bool {
	hasDeadline, untilDue := s.policy.HasDeadline(), s.status.NextDueTime.Sub(s.now)
	switch {
	case s.remainingTime <= 0:
		return false
	case trigger.IsPermanent(s.err) && !s.policy.EndsOnCompletion: // a hook still needs its heartbeats
		return false
	case s.err != nil:
		return !s.isIdle || hasDeadline && !timeutil.IsReached(s.policy.GetDeadline(), s.now)
	case s.status.Queue != nil && s.isManual:
		return s.policy.WaitsForExit && !s.queue.isStalled
	case s.status.Queue != nil:
		return !s.queue.isStalled && (!s.isIdle || s.queue.hasRunningNode)
	case s.isSettling || s.status.CountPending() == 0:
		return true
	case !hasDeadline && (!s.status.LostHeartbeatTime.IsZero() || s.status.isPermanentlyBlocked()):
		return false
	case s.status.hasOnlyToleratingPods() && untilDue > s.remainingTime && s.isStored:
		return false
	case s.isManual || !s.isStored:
		return true
	}
	return !s.isIdle || s.hasReleasedPods && !s.isOverdue || !s.status.NextDueTime.IsZero() && untilDue < scheduleLookahead
}

func (d *drain) getLoopState(ctx context.Context, status Status, err error, activity activityTimers) loopState {
	s := loopState{
		status: status, policy: d.getPolicy(), err: err, now: d.Now(), remainingTime: getRemainingTime(ctx),
		isIdle: !activity.idleTimer.IsRunning(), isSettling: d.settleTimer.IsRunning(), isStored: d.isStored(), isManual: d.Mode.Manual,
		isOverdue: d.isOverdue(status), hasReleasedPods: d.surger.releasedCount > 0,
	}
	if status.Queue != nil && d.isQueued() {
		exitedCount := 0
		for _, name := range status.Queue.Nodes {
			isRunning, hasExited := d.getDrainState(name)
			s.queue.hasRunningNode = s.queue.hasRunningNode || isRunning
			if hasExited {
				exitedCount++
			}
		}
		s.queue.isStalled = exitedCount >= d.listCauses()[0].Batch.MaxUnavailable
	}
	return s
}

// isOverdue reports whether the drain, or the last started node of its batch, began more than state.BlockedThreshold ago.
func (d *drain) isOverdue(status Status) bool {
	startTime := d.getStartTime()
	if status.Queue != nil {
		startTime = status.Queue.LastStartTime
	}
	return d.Now().Sub(startTime) >= state.BlockedThreshold
}

// getRemainingTime returns the time until the deadline of ctx, less shutdownMargin.
func getRemainingTime(ctx context.Context) time.Duration {
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		return time.Until(deadline) - shutdownMargin
	}
	return math.MaxInt64
}

// waitForNextReconcile returns false if the run has ended, or another run reconciles the drain from now on.
func (d *drain) waitForNextReconcile(ctx context.Context, status Status, activity activityTimers) bool {
	delay := max(retry.Policy{}.Delay(activity.idleCount), min(time.Duration(len(status.TerminatingPods))*delayPerTerminatingPod, time.Second))
	if untilDue := status.NextDueTime.Sub(d.Now()); untilDue > 0 {
		delay = min(delay, untilDue)
	}
	settleDelay := d.settleTimer.Remaining()
	if settleDelay > 0 && (settleDelay < delay || status.CountPending() == 0 && !d.isQueued()) {
		delay = settleDelay
	}

	var leadershipLost <-chan struct{}
	isWaiting := settleDelay == 0 && (len(status.BlockedPods)+len(status.WaitingPods) > 0 || !activity.stallTimer.IsRunning())
	if !d.Mode.Manual && d.isStored() && (isWaiting || d.isBacklogged) {
		if d.isBacklogged && !d.leadership.hasAcquired.Load() && d.hasLiveLeader(ctx) {
			return false
		}
		d.becomeLeader(ctx)
		leadershipLost = d.leadership.lost
	}
	select {
	case <-time.After(min(delay, getRemainingTime(ctx))):
		return true
	case <-leadershipLost:
	case <-ctx.Done():
	}
	return false
}

// cancelOwnReleases is for the command, which may have no deployment whose schedule would finish its surges. It leaves
// the releases of other runs, and all releases on a node that AWS is about to end.
func (d *drain) cancelOwnReleases(ctx context.Context) error {
	isLocalCommand := d.FunctionName == "" && d.Mode.Attended
	isSuperseded := d.causes.isRequestStored && d.getPolicy().HasDeadline()
	if !isLocalCommand || !d.changes.hasAttemptedRelease || !d.isStored() || d.causes.isNodeDeleted || isSuperseded {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	return trigger.Retry(ctx, cleanupTimeout, func(ctx context.Context) error {
		pods, err := d.listReleasedPods(ctx)
		return errors.Join(err, d.surger.cancelReleases(ctx, slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return pod.GetRelease(p).RunID != d.id })))
	})
}

// cancelForOptOut restores or evicts the released pods of a node that has opted out during its drain. It does not write the Node.
func (d *drain) cancelForOptOut(ctx context.Context) {
	if !d.isStored() {
		return
	}
	pods, err := d.listReleasedPods(ctx)
	if err = errors.Join(err, d.surger.cancelReleases(ctx, pods)); err != nil {
		d.Report(d.Entry().WithError(err))
	}
	if d.IsIgnored() && d.changes.consumeDirty() {
		entry := d.Entry().WithOutcome(d.ChangeOutcome(), report.DrainAdvanced, "the node has opted out, so its released pods were restored, or evicted if their replacements were available")
		entry.Evidence = d.changes.listEvidence()
		d.Report(entry)
	}
}
