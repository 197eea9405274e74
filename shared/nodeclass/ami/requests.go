package ami

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
)

// PlanSetAMI plans the update of class to names, an alias or AMI IDs. If the class already has them, it reports that and
// returns nil.
func PlanSetAMI(ctx context.Context, run *plan.Run, class *karpenter.NodeClass, names []string) (*Update, error) {
	evaluator, err := newClassEvaluator(ctx, run, NewCatalog(ctx, run.AWS), class)
	if err != nil {
		return nil, err
	}
	entry := evaluator.newEntry()
	names = normalizeNames(names)
	// A write is needed for identical AMIs too, if it resets an unreadable history or resumes following after a revert.
	if slices.Equal(names, evaluator.getLiveNames()) && evaluator.historyErr == nil && !evaluator.isReverted() {
		run.Report(entry.WithOutcome(report.Skipped, report.Unchanged, "the AMIs are already "+strings.Join(names, ", ")))
		return nil, nil
	}
	target, err := evaluator.validateTarget(ctx, names)
	if err != nil {
		return nil, toRefusedProblem(entry, strings.Join(names, ", "), err)
	}
	next := evaluator.history.recordChange(sourceSetAMI, evaluator.getCurrentState(ctx), target, run.Now())
	if followed := spec.GetFollowedParameters(class); len(followed) > 0 {
		// Record the parameters' values, or the next scheduled run would revert this change.
		candidate, err := evaluator.readParameterTarget(ctx)
		if err != nil {
			return nil, err
		}
		next.ParameterValues = candidate.values
		entry.Evidence = []string{"following resumes when the value of " + strings.Join(followed, ", ") + " changes"}
		if remaining := evaluator.getRemainingSoakTime(candidate); remaining > 0 && evaluator.isPending(candidate) {
			entry.Evidence = append(entry.Evidence, fmt.Sprintf("this change cancels the pending update to %s, which has %s of soak time remaining", candidate, remaining))
		}
	}
	change := plan.Change{Entry: entry, Action: report.ClassPatched, Reason: report.AMISet, Message: "sets the AMIs to " + target.selection.String()}
	return evaluator.planUpdate(ctx, next, change), nil
}

// normalizeNames returns names sorted and deduplicated, with aliases in canonical form.
func normalizeNames(names []string) []string {
	normalized := slices.Clone(names)
	for i, name := range names {
		if parsed, err := alias.Parse(name); err == nil {
			normalized[i] = parsed.String()
		}
	}
	return sortUnique(normalized)
}

// getLiveNames returns the class's alias or pinned IDs. It is empty for other term types.
func (e *classEvaluator) getLiveNames() []string {
	return amiState{e.liveSelection, e.liveSelection.PinnedIDs()}.toArguments()
}

// PlanRollback plans a requested rollback. If the class was already rolled back, it reports that and returns nil.
func PlanRollback(ctx context.Context, run *plan.Run, class *karpenter.NodeClass) (*Update, error) {
	evaluator, err := newClassEvaluator(ctx, run, NewCatalog(ctx, run.AWS), class)
	if err != nil {
		return nil, err
	}
	entry := evaluator.newEntry()
	switch source := evaluator.history.Source; {
	case evaluator.historyErr != nil:
		return nil, plan.Problemf(entry, report.HistoryUnreadable, "%v", evaluator.historyErr)
	case source == sourceRollback: // a repeated request must not roll forward
		run.Report(entry.WithOutcome(report.Skipped, report.Unchanged, "the class was already rolled back to "+evaluator.liveSelection.String()))
		return nil, nil
	case source == sourceExternal, source == sourceKarpenter:
		entry.Evidence, entry.Fix = evaluator.formatPreviousTerms(ctx), evaluator.buildRollbackCommand(ctx, "")
		return nil, plan.Problemf(entry, report.NoWayBack,
			"%s made the last AMI change, and rollback reverts only nodemedic's changes: restore the terms in the class's manifest, or use set-ami", evaluator.describeChangeSource())
	case source == sourceFirstObserved, !evaluator.history.getPreviousState(evaluator.liveSelection).isKnown():
		return nil, plan.Problemf(entry, report.NoWayBack, "%v: specify them with set-ami, or apply the previous manifest", errNoRollbackTarget)
	}
	rollbackTarget, err := evaluator.findRollbackTarget(ctx)
	if err != nil {
		return nil, toRefusedProblem(entry, rollbackTarget.selection.String(), err)
	}
	return evaluator.planRollback(ctx, rollbackTarget, plan.Change{Entry: entry, Reason: report.RollbackRequested, Message: "rolls back to " + rollbackTarget.selection.String()}), nil
}

// ApplyResult is the effect of a manifest on a class's AMIs.
type ApplyResult struct {
	// History is the new history annotation, or "" if the AMI selection is unchanged.
	History string
	// ImageIDs are the AMIs that the class will launch, or nil if only Karpenter can resolve them.
	ImageIDs []string
	// Evidence describes the AMI IDs whose Kubernetes version is unknown or is not the cluster's.
	Evidence []string
}

// PlanApply validates desired, the AMI selection that results from a manifest. live has no UID if the class is new.
func PlanApply(ctx context.Context, run *plan.Run, catalog *Catalog, live *karpenter.NodeClass, desired karpenter.AMISelection) (ApplyResult, error) {
	previous := live.Spec.AMISelection()
	if desired.Equal(previous) {
		return ApplyResult{}, nil
	}
	if live.UID == "" {
		_, err := validateAppliedSelection(ctx, catalog, launchRequirements{class: live}, desired)
		return ApplyResult{Evidence: catalog.describeKubernetesVersions(ctx, desired.IDs())}, err
	}
	evaluator, err := newClassEvaluator(ctx, run, catalog, live)
	if err != nil {
		return ApplyResult{}, err
	}
	imageIDs, err := validateAppliedSelection(ctx, catalog, evaluator.launchRequirements, desired)
	if err != nil {
		return ApplyResult{}, err
	}
	target := amiState{desired, imageIDs}
	if pinned := desired.PinnedIDs(); len(pinned) > 0 {
		target.ids = pinned
	}
	next := evaluator.history.recordChange(sourceApply, evaluator.getCurrentState(ctx), target, run.Now())
	return ApplyResult{next.String(), imageIDs, catalog.describeKubernetesVersions(ctx, desired.IDs())}, nil
}

// validateAppliedSelection returns a validationError if desired is invalid for the class. It also returns the AMI IDs that will
// be launched, if known.
func validateAppliedSelection(ctx context.Context, catalog *Catalog, requirements launchRequirements, desired karpenter.AMISelection) ([]string, error) {
	previous := requirements.class.Spec.AMISelection()
	if desired.Alias() == "" {
		return validateAppliedIDs(ctx, catalog, requirements, desired)
	}
	parsed, err := alias.Parse(desired.Alias())
	if errors.Is(err, alias.ErrUnknownFamily) {
		return nil, nil // the API server accepted it, so a later Karpenter release defines the family
	} else if err != nil {
		return nil, newValidationError("%v", err)
	}
	found, err := catalog.resolveAvailableAlias(ctx, parsed)
	if err == nil && getImageFamily(previous) == getImageFamily(desired) { // variants differ between families
		err = requirements.checkRelease(parsed, found)
	}
	return found.getImageIDs(), err
}

// validateAppliedIDs is validateAppliedSelection for terms without an alias. Only IDs that the manifest adds must be available
// and within the version skew, so that an existing AMI does not block an unrelated change of the terms.
func validateAppliedIDs(ctx context.Context, catalog *Catalog, requirements launchRequirements, desired karpenter.AMISelection) ([]string, error) {
	previous := requirements.class.Spec.AMISelection()
	images, describeErr := catalog.describeImages(ctx, desired.IDs())
	addedImages, err := catalog.getAvailableImages(ctx, subtractIDs(desired.IDs(), previous.IDs()))
	if err := cmp.Or(describeErr, err, images.checkFamily(desired.Family()), catalog.checkKubernetesVersions(addedImages)); err != nil {
		return nil, err
	}
	pinned := desired.PinnedIDs()
	if len(pinned) > 0 && getImageFamily(previous) == desired.Family() { // variants differ between families
		if err := requirements.checkVariants(images); err != nil {
			return nil, err
		}
	}
	if len(images.groupByArchitecture()) < len(pinned) {
		return nil, nil // Karpenter chooses among AMIs of the same architecture
	}
	return pinned, nil
}

// ToProblem converts a validationError from PlanApply into an AMIRefused Problem. It returns any other error unchanged.
func ToProblem(entry report.Entry, err error) error {
	if isValidationError(err) {
		return plan.Problemf(entry, report.AMIRefused, "%v", err)
	}
	return err
}
