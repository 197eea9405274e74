package ami

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// Assessment lists the writes that a scheduled run should make for a class's AMIs.
type Assessment struct {
	Update        *Update
	HistoryUpdate *HistoryUpdate
	// NeedsFollowMarker is set if the class has followed a parameter and its marker Secret does not exist.
	NeedsFollowMarker bool
	// SkipReadinessCheck is set if the class's conditions are stale, or the cause of their failure was already reported.
	SkipReadinessCheck bool
	// Outdated are the NodeClaims that Karpenter will replace because their AMI is not one of the class's.
	Outdated inventory.NodeClaims
}

// Assess reports the problems with class's AMIs, and plans at most one Update.
func Assess(ctx context.Context, run *plan.Run, catalog *Catalog, class *karpenter.NodeClass) Assessment {
	evaluator, err := newClassEvaluator(ctx, run, catalog, class)
	if err != nil {
		run.ReportListError(err)
		return Assessment{}
	}
	return evaluator.assessAMIs(ctx)
}

func (e *classEvaluator) assessAMIs(ctx context.Context) (assessment Assessment) {
	if e.historyErr != nil {
		e.run.ReportError(e.newEntry(), e.buildHistoryProblem(ctx))
		return assessment
	}
	// One failed AWS call can fail several steps, so errors are deduplicated.
	reported := sets.New[string]()
	reportOnce := func(err error) {
		if err != nil && !reported.Has(err.Error()) {
			reported.Insert(err.Error())
			e.run.ReportError(e.newEntry(), err)
		}
	}
	// Following takes precedence over rollback, because a newer AMI may fix a failing one.
	update, err := e.planFollow(ctx)
	reportOnce(err)
	addedAMIStatus := e.getJoinStatus(e.history.getAddedIDs())
	if update == nil {
		update, err = e.planAutomaticRollback(ctx, addedAMIStatus)
		reportOnce(err)
	}
	if update != nil {
		return Assessment{Update: update, SkipReadinessCheck: true}
	}
	assessment.HistoryUpdate, assessment.Outdated = e.planHistoryUpdate(ctx, addedAMIStatus), e.filterOutdatedNodeClaims()
	assessment.NeedsFollowMarker, err = e.needsFollowMarker(e.history)
	reportOnce(err)
	assessment.SkipReadinessCheck, err = e.checkLaunchable(ctx)
	reportOnce(err)
	return assessment
}

func (e *classEvaluator) filterOutdatedNodeClaims() inventory.NodeClaims {
	return e.nodeClaims.Filter(func(c inventory.NodeClaim) bool {
		return len(e.history.IDs) > 0 && c.ImageID != "" && !slices.Contains(e.history.IDs, c.ImageID) && c.Pool != "" && !c.Deleting
	})
}

func (e *classEvaluator) buildHistoryProblem(ctx context.Context) error {
	entry := e.newEntry()
	entry.Evidence = []string{fmt.Sprintf("%s is %.200q", spec.HistoryAnnotation, e.class.Annotations[spec.HistoryAnnotation])}
	removeCommand := shell.FormatCommand("kubectl", "annotate", "ec2nodeclass", e.class.Name, spec.HistoryAnnotation+"-")
	entry.Fix = e.buildSetAMICommandIfValid(ctx, e.getLiveNames(), removeCommand)
	return plan.Problemf(entry, report.HistoryUnreadable, "%v", e.historyErr)
}

// checkLaunchable returns true and a Problem if the class's AMIs are unavailable or do not exist.
func (e *classEvaluator) checkLaunchable(ctx context.Context) (isUnlaunchable bool, err error) {
	if e.liveSelection.Alias() != "" {
		return e.checkAlias(ctx)
	}
	if !isManaged(e.class, e.history) {
		return false, nil // Karpenter's AMIsReady condition reports this case
	}
	if _, err = e.catalog.getAvailableImages(ctx, e.liveSelection.IDs()); !isValidationError(err) {
		return false, err
	}
	entry := e.newEntry()
	entry.Evidence, entry.Fix = e.liveSelection.ToYAMLLines(), e.buildRollbackCommand(ctx, e.buildEditCommand())
	return true, plan.Problemf(entry, report.AMIUnavailable, "EC2NodeClass %s cannot launch new nodes (running nodes are unaffected): %v", e.class.Name, err)
}

// checkAlias detects a pinned alias that does not exist. The CRD accepts it, and Karpenter's conditions omit the cause.
func (e *classEvaluator) checkAlias(ctx context.Context) (isUnlaunchable bool, err error) {
	pinned, err := alias.Parse(e.liveSelection.Alias())
	switch {
	case errors.Is(err, alias.ErrUnknownFamily), pinned.IsLatest():
		return false, nil
	case err == nil:
		if _, err = e.catalog.resolveAlias(ctx, pinned); !isValidationError(err) {
			return false, err
		}
	}
	entry := e.newEntry()
	entry.Evidence = append([]string{"the class's alias is " + e.liveSelection.Alias()}, e.formatPreviousTerms(ctx)...)
	entry.Fix = e.buildRollbackCommand(ctx, e.buildRecommendedCommand(ctx, pinned))
	return true, plan.Problemf(entry, report.AliasNotFound, "Karpenter cannot resolve the alias of EC2NodeClass %s (running nodes are unaffected): %v", e.class.Name, err)
}

// buildRecommendedCommand returns the command that pins the class to AWS's recommended release of family.
func (e *classEvaluator) buildRecommendedCommand(ctx context.Context, family alias.Alias) string {
	recommended, _ := e.catalog.resolveAlias(ctx, family.Latest()) // on error, fall back to the edit command
	if pinned, assessment := e.findOldestRelease(ctx, family, recommended.getImageIDs()); assessment {
		return e.buildSetAMICommandIfValid(ctx, []string{pinned.String()}, e.buildEditCommand())
	}
	return e.buildEditCommand()
}

// ReportDisruptionBlockers reports the permanent blockers to the replacement of the outdated NodeClaims. It lists all pods, so
// the doctor calls it and the schedule does not.
func ReportDisruptionBlockers(run *plan.Run, class *karpenter.NodeClass, outdated inventory.NodeClaims) {
	blockers, err := run.ListDisruptionBlockers(outdated)
	if err != nil {
		run.ReportListError(err)
		return
	}
	blockers = slices.DeleteFunc(blockers, func(blocker inventory.DisruptionBlocker) bool { return blocker.IsTemporary })
	if len(blockers) == 0 {
		return
	}
	entry := run.NewClassEntry(class)
	entry.Related = outdated.Filter(blockers.Blocks).Refs()
	entry.Evidence, entry.Fix = blockers.FormatLines(), shell.FormatCommand("nodemedic", "nodeclass", "status", class.Name)
	run.ReportError(entry, plan.Problemf(entry, report.RollHeld,
		"replacement of %s on outdated AMIs is blocked: %s", report.FormatCount(len(outdated), "node"), blockers[0].Cause))
}
