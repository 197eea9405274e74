package ami

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ownership"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
)

// Update is a validated change of a class's AMIs. It is written as one patch.
type Update struct {
	plan.Change
	Class, UpdatedClass *karpenter.NodeClass
	History             string
	NeedsFollowMarker   bool
}

// validateTarget validates names, one alias or a list of AMI IDs, against the class, and returns the resulting state.
func (e *classEvaluator) validateTarget(ctx context.Context, names []string) (amiState, error) {
	switch {
	case len(names) == 0:
		return amiState{}, newValidationError("no AMI id or alias was given")
	case !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "@") }):
		images, err := e.catalog.getAvailableImages(ctx, names)
		if err != nil {
			return amiState{}, err
		}
		err = cmp.Or(images.checkFamily(getImageFamily(e.liveSelection)), e.catalog.checkKubernetesVersions(images), e.checkIDs(images))
		return amiState{e.liveSelection.WithIDs(names), names}, err
	case len(names) > 1:
		return amiState{}, newValidationError("an alias cannot be combined with other aliases or AMI ids")
	}
	desired, err := alias.Parse(names[0])
	if err != nil {
		return amiState{}, newValidationError("%v", err)
	}
	if !isSameFamily(e.liveSelection, desired) {
		return amiState{}, newFamilyError(desired.String(), getImageFamily(e.liveSelection.WithAlias(desired.String())), getImageFamily(e.liveSelection))
	}
	found, err := e.catalog.resolveAvailableAlias(ctx, desired)
	if err != nil {
		return amiState{}, err
	}
	return amiState{e.liveSelection.WithAlias(desired.String()), found.getImageIDs()}, e.checkRelease(desired, found)
}

// getImageFamily returns the alias's family, even if amiFamily is Custom. Without an alias it returns amiFamily.
func getImageFamily(selection karpenter.AMISelection) string {
	if selection.Alias() != "" {
		selection.ExplicitFamily = ""
	}
	return selection.Family()
}

func isSameFamily(selection karpenter.AMISelection, desired alias.Alias) bool {
	family := getImageFamily(selection)
	return family == karpenter.CustomFamily || family == getImageFamily(selection.WithAlias(desired.String()))
}

// resolveAvailableAlias calls resolveAlias, and returns a validationError if an AMI of the release is not available.
func (c *Catalog) resolveAvailableAlias(ctx context.Context, desired alias.Alias) (release, error) {
	found, err := c.resolveAlias(ctx, desired)
	if err != nil {
		return nil, err
	}
	_, err = c.getAvailableImages(ctx, found.getImageIDs())
	return found, err
}

var errNoRollbackTarget = validationError("no previous AMIs are recorded for the class")

// findRollbackTarget returns the state before nodemedic's last change, or a validationError if its AMIs cannot be launched. The
// family and variant checks are skipped: the class used these AMIs before, and the change may have added an architecture.
func (e *classEvaluator) findRollbackTarget(ctx context.Context) (amiState, error) {
	rollbackTarget := e.history.getPreviousState(e.liveSelection)
	if !rollbackTarget.isKnown() {
		return rollbackTarget, errNoRollbackTarget
	}
	if previous, err := alias.Parse(rollbackTarget.selection.Alias()); err == nil {
		// After a Kubernetes upgrade the same alias resolves to other AMIs, or to none.
		found, err := e.catalog.resolveAvailableAlias(ctx, previous)
		return amiState{rollbackTarget.selection, found.getImageIDs()}, err
	}
	images, err := e.catalog.getAvailableImages(ctx, rollbackTarget.ids)
	if len(rollbackTarget.selection.PinnedIDs()) == 0 {
		rollbackTarget.ids = nil // only Karpenter resolves name, tag and ssmParameter terms
		return rollbackTarget, err
	}
	return rollbackTarget, cmp.Or(err, e.checkRollbackVersions(images))
}

// checkRollbackVersions applies checkKubernetesVersions to a rollback target. A refusal could leave the class on failing AMIs,
// so it exempts an AMI that has an initialized node, and ignores a failure to read the cluster's version.
func (e *classEvaluator) checkRollbackVersions(images imagesByID) error {
	unproven := maps.Clone(images)
	for _, nodeClaim := range e.nodeClaims.FilterInitializedOn(images.listIDs()) {
		delete(unproven, nodeClaim.ImageID)
	}
	if err := e.catalog.checkKubernetesVersions(unproven); isValidationError(err) {
		return err
	}
	return nil
}

// toRefusedProblem converts a validationError for target into an AMIRefused Problem. It returns any other error unchanged.
func toRefusedProblem(entry report.Entry, target string, err error) error {
	if !isValidationError(err) {
		return err
	}
	return plan.Problemf(entry, report.AMIRefused, "cannot set the AMIs to %.200s: %v", target, err)
}

// planUpdate returns the Update to next.Selection, and adds its diff, cost and field owners to change.
func (e *classEvaluator) planUpdate(ctx context.Context, next history, change plan.Change) *Update {
	update := &Update{Change: change, Class: e.class, UpdatedClass: new(*e.class), History: next.String()}
	update.UpdatedClass.Spec = e.class.Spec.WithAMIs(*next.Selection)
	cost := spec.PredictCost(e.class.Spec, update.UpdatedClass.Spec, e.nodeClaims, next.IDs)
	update.Entry.Diff = spec.Diff(e.class, update.UpdatedClass)
	update.Entry.Evidence = slices.Concat(update.Entry.Evidence,
		e.catalog.describeKubernetesVersions(ctx, next.Selection.IDs()),
		ownership.Describe(e.class, ownership.Write{Changed: spec.ListChangedPaths(e.class, update.UpdatedClass)}))
	e.run.AddCost(&update.Change, cost)
	update.NeedsFollowMarker, _ = e.needsFollowMarker(next) // on error, the next run retries and reports
	return update
}

// planRollback returns the Update to rollbackTarget. Its history marks the current AMIs as rejected.
func (e *classEvaluator) planRollback(ctx context.Context, rollbackTarget amiState, change plan.Change) *Update {
	next := e.history.recordChange(sourceRollback, e.history.getResultState(e.liveSelection), rollbackTarget, e.run.Now())
	next.ParameterValues, change.Action = e.history.ParameterValues, report.ClassRolledBack
	if currentFamily, targetFamily := e.liveSelection.Family(), rollbackTarget.selection.Family(); currentFamily != targetFamily {
		change.Entry.Evidence = append(change.Entry.Evidence,
			fmt.Sprintf("amiFamily reverts from %s to %s, but userData and other fields do not: if they also changed, apply the previous manifest instead", currentFamily, targetFamily))
	}
	return e.planUpdate(ctx, next, change)
}
