package doctor

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// checkMachines reports a finding, with a command, for each assessment whose action is not ActionNone.
func (d *diagnosis) checkMachines(ctx context.Context, sweep health.SweepResult) {
	expiredCordons, cordonSearch := d.assessor.ListExpiredCordons(ctx, sweep.Snapshot)
	for _, readErr := range slices.Concat(sweep.SearchResult.ReadErrors, cordonSearch.ReadErrors) {
		d.Report(report.Entry{Object: readErr.Object}.WithError(readErr.Err))
	}
	for _, mismatch := range sweep.SearchResult.OwnerMismatches {
		d.reportedNodeClaims.insert(mismatch.NodeClaim.Name)
		d.Report(withDescribeFix(mismatch.Entry()))
	}
	for _, expired := range expiredCordons {
		if expired.Err != nil {
			d.Report(expired.Entry().WithError(expired.Err))
		} else {
			d.Report(withDefaultFix(expired.ExpiryEntry(report.Finding), plan.FormatCommand("reap")))
		}
	}

	var reapable, reportOnly []*health.Assessment
	for _, a := range sweep.Assessments {
		if a.Action == health.ActionNone {
			continue
		}
		d.markReported(a)
		switch {
		case a.Action == health.ActionUnknown:
			d.Report(a.Entry().WithError(a.Err))
		case !d.Mode.Manual && isTransient(a):
		case a.Action == health.ActionReport:
			reportOnly = append(reportOnly, a)
		default:
			reapable = append(reapable, a)
		}
	}
	reapWorkCount := len(expiredCordons) + len(reapable)
	parallel.ForEach(parallel.Unlimited, reapable, func(a *health.Assessment) { d.reportReapable(ctx, a, reapWorkCount) })
	d.reportUnhealthy(ctx, reportOnly)
}

// isTransient reports whether a's node has missed only a few heartbeats, or awaits a recheck. An operator's request
// reports such a node, and a scheduled run does not.
func isTransient(a *health.Assessment) bool {
	missedFewHeartbeats := a.Action == health.ActionReport && hasStaleHeartbeat(a) &&
		heartbeat.IsActive(a.Observation.LastHeartbeatTime, a.ObservedAt) && a.Observation.DeletionTime.IsZero()
	return missedFewHeartbeats || a.Action == health.ActionRecheck
}

func hasStaleHeartbeat(a *health.Assessment) bool {
	return a.Observation.HasNode && heartbeat.IsStale(a.Observation.LastHeartbeatTime, a.ObservedAt)
}

// markReported adds a's Node and NodeClaim to the sets that suppress later findings.
func (d *diagnosis) markReported(a *health.Assessment) {
	if a.NodeClaim != nil {
		d.reportedNodeClaims.insert(a.NodeClaim.Name)
	}
	nodeName := a.NodeName()
	if nodeName == "" {
		return
	}
	d.reportedNodes.insert(nodeName)
	if a.Action == health.ActionDelete {
		d.terminatedNodes.insert(nodeName)
	}
	if a.Action == health.ActionDelete || hasStaleHeartbeat(a) {
		d.unavailableNodes.insert(nodeName)
	}
}

// reportReapable reports a machine that the reaper would act on, and any of its objects that the reaper cannot delete.
// If reapWorkCount is over 1, the fix is one sweep instead of a command for each instance.
func (d *diagnosis) reportReapable(ctx context.Context, a *health.Assessment, reapWorkCount int) {
	nodeName := a.NodeName()
	residualFindings, isReaped := a.ListResidualFindings(d.Settings.Reaper.ExtraFinalizers)
	for _, finding := range residualFindings {
		finding.Evidence = append(finding.Evidence, d.describePodsPendingOnNode(nodeName)...)
		d.Report(withDescribeFix(finding))
	}
	if isReaped {
		return
	}
	command := plan.FormatCommand("reap", string(a.ID))
	if reapWorkCount > 1 && a.Action != health.ActionRecheck {
		command = plan.FormatCommand("reap")
	}
	finding := withDefaultFix(a.VerdictEntry(report.Finding), command)
	finding.BackgroundLineCount = len(finding.Evidence)
	if nodeName != "" {
		pods, err := d.Cluster.ListPodsOnNode(ctx, nodeName, kube.Cached)
		d.reportIfError(err)
		finding.Evidence = slices.Concat(finding.Evidence, health.DescribeStatefulPods(pods, "is down"), d.describePodsPendingOnNode(nodeName))
	}
	d.Report(finding)
}

// reportUnhealthy reports one finding for each outage among assessments, and one for each machine outside an outage.
func (d *diagnosis) reportUnhealthy(ctx context.Context, assessments []*health.Assessment) {
	outages, remaining, err := d.assessor.DetectOutages(ctx, assessments)
	d.reportIfError(err)
	for _, outage := range outages {
		finding, err := d.assessor.BuildOutageFinding(ctx, outage)
		d.reportIfError(err)
		for _, m := range outage.Machines {
			d.outageNodes.insert(m.Node.Name)
			finding.Evidence = append(finding.Evidence, d.describePodsPendingOnNode(m.Node.Name)...)
		}
		d.Report(finding)
	}
	parallel.ForEach(parallel.Unlimited, remaining, func(a *health.Assessment) {
		finding, err := d.assessor.BuildFinding(ctx, a)
		if err != nil {
			d.Report(finding.WithError(err))
		}
		finding.Evidence = slices.Concat(finding.Evidence, d.describePodsPendingOnNode(a.NodeName()), describeStateTransition(a.Instance))
		d.Report(withDefaultFix(finding, d.buildFallbackCommand(ctx, a)))
	})
}

// buildFallbackCommand returns the fix for a finding for which package health suggests no remediation.
func (d *diagnosis) buildFallbackCommand(ctx context.Context, a *health.Assessment) string {
	describeCommand := buildKubectlCommand("describe", a.Object)
	switch {
	case a.Reason == report.StuckDeleting && a.Node != nil:
		// The finding does not depend on these reads, so an error only makes the command less specific.
		pods, _ := d.Cluster.ListPodsOnNode(ctx, a.Node.Name, kube.Cached)
		pdbs, _ := d.listPDBs()
		return cmp.Or(d.buildUnblockCommand(ctx, a.Node.Name, pods, pdbs), describeCommand)
	case a.Reason == report.SilentButAlive, a.Reason == report.AbsenceUnproven, a.OrphanedVolumes != nil:
		return buildStatusCommand(d.AWS.Region(), a.ID)
	}
	return describeCommand
}
