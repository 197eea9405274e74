package drain

import (
	"fmt"
	"slices"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// reportProgress reports to a synchronous caller what the drain waits for. In a function it logs the changes so far,
// in case the run is killed while it waits. Pods that terminate promptly need no such entry before the final one.
func (d *drain) reportProgress(status Status, activity activityTimers) {
	var message string
	switch {
	case status.CountPending() == 0:
		return
	case d.Mode.Attended:
		message = fmt.Sprintf("%s: waiting: %s", d.Node.Name, report.JoinTruncated(status.describeAll(), 1))
	case d.changes.hasChanges() && (status.CountUnevictedPods() > 0 || !activity.stallTimer.IsRunning()):
		message = "so far, " + d.changes.formatCounts(pastTense)
	}
	if message == "" || message == d.changes.lastProgress {
		return
	}
	if d.changes.lastProgress = message; d.Mode.Attended {
		d.Progress(message)
		return
	}
	entry := d.Entry().WithOutcome(d.ChangeOutcome(), report.DrainAdvanced, message)
	entry.Pods = d.changes.listPods()
	d.Report(entry)
}

// reportResult reports what this run has changed, what failed, and what remains.
func (d *drain) reportResult(status Status, err error) {
	if kube.IsStaleTarget(err) && !d.changes.hasChanges() {
		d.Report(d.Entry().WithOutcome(report.Skipped, report.Overtaken, "not drained: "+err.Error()))
		return
	}
	isUnfinished := len(d.listCauses()) > 0 && !status.IsComplete
	// A drain that waits for exits may be finished by a run that changes no pod.
	isFinishingRun := status.IsComplete && d.changes.hasFinishedRecord && trigger.NewPolicy(d.Settings.Drainer, d.changes.initialCauses).WaitsForExit
	switch {
	case d.changes.hasChanges() || isFinishingRun:
		d.Report(d.addEvidence(d.newChangeEntry(status, err), status))
	case err == nil && status.IsComplete:
		d.Report(d.addEvidence(d.Entry().WithOutcome(report.Skipped, report.AlreadyDrained, "the Node is cordoned, and has no pod to evict"), status))
	case err == nil && !isUnfinished:
		d.Report(d.addEvidence(d.Entry().WithOutcome(report.Skipped, report.DrainAdvanced, "every cause of the drain has ended"), status))
	}
	if len(d.changes.overrides) > 0 {
		d.reportEntry(report.Finding, report.DisruptionOverridden, "last call overrode the protection of "+report.FormatCount(len(d.changes.overrides), "pod"), slices.Sorted(slices.Values(d.changes.overrides)))
	}
	if len(d.nodeClaim.dataAtRisk) > 0 {
		d.reportEntry(report.Finding, report.MaintenanceDataLoss, "the node is not replaced before its scheduled maintenance, which will end the instance", d.nodeClaim.dataAtRisk)
	}
	if d.IsPoweredOffOrReplaced {
		return
	}
	_, heartbeatErr := d.GetHeartbeatStatus(d.listCauses())
	errs := []error{err, d.nodeClaim.err, heartbeatErr}
	for _, failed := range status.FailedPods {
		errs = append(errs, failed.Err)
	}
	for _, err := range errs {
		if trigger.IgnoreStaleTarget(err) != nil {
			d.Report(d.Entry().WithError(err))
		}
	}
	if d.cordonErr != nil {
		d.reportCordonFailure()
	}
	d.reportRemaining(status, isUnfinished)
}

func (d *drain) newChangeEntry(status Status, err error) report.Entry {
	cordonState, tense := "cordoned", pastTense
	if d.Mode.DryRun {
		cordonState, tense = "will be cordoned", futureTense
	} else if !d.node.Object.Spec.Unschedulable {
		cordonState = "not cordoned"
	}
	entry := d.Entry().WithOutcome(d.ChangeOutcome(), d.changes.getReason(), cordonState+"; "+d.changes.formatCounts(tense))
	entry.Pods, entry.Workloads = d.changes.listPods(), d.changes.workloads
	// A run that exits while only the scheduler's delay remains has evicted every pod, and no later run would report them.
	isSettling := err == nil && len(d.listCauses()) > 0 && status.CountPending() == 0 && d.hasBegun && !d.isQueued() && !d.getPolicy().WaitsForExit
	switch {
	case d.isCordonOnly():
	case (status.IsComplete || isSettling) && len(status.SkippedPods) == 0:
		entry.Action = report.NodeDrained
	default:
		entry.Action = report.NodeDraining
	}
	return entry
}

func (d *drain) addEvidence(entry report.Entry, status Status) report.Entry {
	entry.Evidence = d.changes.listEvidence()
	if d.NodeClaimErr != nil {
		entry.Evidence = append(entry.Evidence, "the NodeClaim was not deleted, because it could not be read: "+d.NodeClaimErr.Error())
	}
	if d.causes.storeErr != nil {
		entry.Evidence = append(entry.Evidence, "the progress was not stored, so the schedule will reconcile again: "+d.causes.storeErr.Error())
	}
	for _, decision := range status.SkippedPods {
		entry.Evidence = append(entry.Evidence, "left running: "+decision.Describe())
	}
	if d.IsPoweredOffOrReplaced {
		entry.Evidence = append(entry.Evidence, "the instance or its Node ended during the drain, so the reaper takes over")
	}
	return entry
}

func (d *drain) reportEntry(outcome report.Outcome, reason report.Reason, message string, evidence []string) {
	entry := d.Entry().WithOutcome(outcome, reason, message)
	entry.Evidence = evidence
	d.Report(entry)
}

func (d *drain) reportCordonFailure() {
	change := "cordoned"
	if d.node.Object.Spec.Unschedulable {
		change = "excluded from load balancers"
	}
	d.reportEntry(report.Finding, report.DrainNotCordoned, fmt.Sprintf("Node %s could not be %s: %v", d.Node.Name, change, d.cordonErr), nil)
}

// reportRemaining raises the findings for an unfinished drain. One that the schedule resumes is not a finding until
// it is overdue, unless its surge has failed.
func (d *drain) reportRemaining(status Status, isUnfinished bool) {
	if d.causes.isUncordoned {
		if d.Mode.Manual {
			d.reportEntry(report.Finding, report.DrainUnfinished, "Node "+d.Node.Name+" was uncordoned, so the drain was cancelled", nil)
		}
		return
	}
	var failedSurges, blocked predict.Decisions
	for _, decision := range status.listBlockedDecisions() {
		if decision.Reason == predict.SurgeFailed {
			failedSurges = append(failedSurges, decision)
		} else {
			blocked = append(blocked, decision)
		}
	}
	if len(failedSurges) > 0 {
		d.reportEntry(report.Finding, report.SurgeFailed, report.FormatCount(len(failedSurges), "pod")+" kept serving, because no replacement became ready", describeDecisions(failedSurges))
	}
	waiting, isOverdue := status.WaitingPods, isUnfinished && d.isOverdue(status)
	if isOverdue {
		blocked, waiting = append(blocked, waiting...), nil
	}
	isFinal := d.Mode.Manual || !isUnfinished && !d.causes.isCancelled || isUnfinished && !d.isStored() || isOverdue
	if isFinal && len(blocked) > 0 {
		d.reportEntry(report.Finding, report.DrainBlocked, report.FormatCount(len(blocked), "pod")+" cannot be evicted", describeDecisions(blocked))
	}
	switch pending := append(describeDecisions(waiting), status.describeOther()...); {
	case !status.LostHeartbeatTime.IsZero():
		d.reportEntry(report.Finding, report.KubeletLost, "the pods cannot finish terminating: the kubelet's last heartbeat was at "+timeutil.FormatUTC(status.LostHeartbeatTime), status.describeOther())
	case isFinal && len(pending) > 0, d.Mode.Manual && isUnfinished && status.CountPending() == 0:
		d.reportEntry(report.Finding, report.DrainUnfinished, "the node is not drained yet", pending)
	}
	if isUnfinished && d.isStored() && !d.Mode.Attended {
		d.reportEntry(report.Skipped, report.DrainInProgress, trigger.GetTraits(d.listCauses()[0]).Description, status.describeAll())
	}
}
