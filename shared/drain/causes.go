package drain

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// causeSet is a drain's causes and progress, as far as they differ from the stored record.
type causeSet struct {
	// requested is the cause that started this drain, until it is stored. An operator's request is kept to the end, so
	// that the command verifies the drain itself even if the schedule has marked it as done.
	requested *state.Cause
	// isRequestStored is true once the record contains requested, and not only an earlier cause for the same event.
	isRequestStored bool
	// ending have ended, but their completion has not succeeded yet. ended are complete.
	ending []endingCause
	ended  []state.Cause

	unstoredProgress state.Progress
	storeErr         error

	// isCancelled is true if the last cause that ended was cancelled, and isUncordoned if an uncordon cancelled one.
	isCancelled, isUncordoned bool
	// isNodeDeleted is true if the Node was deleted or recreated during the drain.
	isNodeDeleted bool
}

type endingCause struct {
	state.Cause
	reason string
}

// listActive returns the unfinished causes of record and the requested one, without those that have ended.
func (s *causeSet) listActive(record state.Record) []state.Cause {
	causes := trigger.ListActive(record)
	if s.requested != nil {
		requested := *s.requested
		// The stored batch state is current. A batch member that another run has finished is not queued again.
		if stored, isStored := record.Find(requested); isStored && s.isRequestStored {
			if requested.Batch = stored.Batch; stored.Done {
				requested.Batch = nil
			}
		}
		causes = append(slices.DeleteFunc(causes, requested.IsSameEvent), requested)
	}
	return slices.DeleteFunc(causes, func(cause state.Cause) bool {
		return slices.ContainsFunc(s.ended, cause.IsSameEvent) || slices.ContainsFunc(s.ending, func(e endingCause) bool { return cause.IsSameEvent(e.Cause) })
	})
}

func (s *causeSet) markEnding(cause state.Cause, ending trigger.Ending) {
	s.ending, s.isCancelled = append(s.ending, endingCause{cause, ending.Reason}), ending.IsCancellation
}

// refreshCauses ends the causes that no longer apply, so that no pod is moved for them.
func (d *drain) refreshCauses(ctx context.Context) {
	d.Node = d.node.Object
	for _, cause := range d.listCauses() {
		ending := trigger.Find(cause.Kind).Refresh(ctx, d.Monitor, cause)
		if ending == nil && cause.Deadline.IsZero() && !d.node.Object.Spec.Unschedulable && d.cordonErr == nil {
			ending, d.causes.isUncordoned = &trigger.Ending{Reason: "the Node was uncordoned, so the drain was cancelled", IsCancellation: true}, true
		}
		// An instance that has outlived its deadline gets no late last call, unless completing the cause is what ends it.
		if ending == nil && timeutil.IsReached(cause.Deadline, d.Now()) && !trigger.GetTraits(cause).EndsOnCompletion {
			ending = new(newDeadlineEnding(cause))
		}
		if ending != nil {
			d.causes.markEnding(cause, *ending)
			d.changes.addNote(ending.Reason)
		}
	}
}

func newDeadlineEnding(cause state.Cause) trigger.Ending {
	return trigger.Ending{Reason: "the deadline passed at " + timeutil.FormatUTC(cause.Deadline)}
}

// completeCauses completes the causes that have ended, are satisfied or have timed out, and stores the progress.
func (d *drain) completeCauses(ctx context.Context, status Status) error {
	for _, cause := range d.listCauses() {
		switch {
		case d.IsPoweredOffOrReplaced:
			d.causes.markEnding(cause, trigger.Ending{Reason: "the instance or its Node no longer exists"})
		case status.IsComplete:
			d.causes.markEnding(cause, trigger.Ending{Reason: "the node is drained"})
		case timeutil.IsReached(cause.Deadline, d.Now()): // also while the API server is unavailable
			d.causes.markEnding(cause, newDeadlineEnding(cause))
		}
	}
	var errs []error
	d.causes.ending = slices.DeleteFunc(d.causes.ending, func(ending endingCause) bool {
		err := trigger.Find(ending.Kind).Complete(ctx, d.Monitor, ending.Cause, ending.reason)
		if errs = append(errs, err); err == nil {
			d.causes.ended = append(d.causes.ended, ending.Cause)
		}
		return err == nil
	})
	if !d.isStored() || d.causes.isNodeDeleted {
		return errors.Join(errs...)
	}
	// The stored drain stays unfinished until no released pod is left.
	if !status.IsComplete && len(d.listCauses()) == 0 {
		if err := d.finishReleases(ctx); err != nil {
			return errors.Join(append(errs, err)...)
		}
	}
	d.storeProgress(ctx)
	return errors.Join(errs...)
}

// storeProgress writes what a later run needs. A failure only costs that run one more reconcile, so it does not stop this one.
func (d *drain) storeProgress(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, cordonTimeout)
	defer cancel()
	writeCount := d.node.WriteCount
	err := d.node.Patch(ctx, func(node *corev1.Node) *kube.Patch {
		record := state.GetRecord(node).WithDone(d.causes.ended)
		record.Progress = record.Merge(d.causes.unstoredProgress)
		return addRecordToPatch(nil, node, record)
	})
	if d.causes.storeErr = trigger.IgnoreStaleTarget(err); err == nil {
		d.causes.unstoredProgress = state.Progress{}
	}
	d.changes.hasFinishedRecord = d.changes.hasFinishedRecord || d.node.WriteCount > writeCount && !d.isStored()
}

// addRecordToPatch labels the Node as draining while record has an active cause.
func addRecordToPatch(patch *kube.Patch, node *corev1.Node, record state.Record) *kube.Patch {
	if len(trigger.ListActive(record)) > 0 {
		return record.AddToPatch(patch, node, cordon.DrainActive)
	}
	return record.AddToPatch(patch, node, cordon.DrainFinished)
}
