// Package ami selects and validates a class's AMIs, and monitors each change. It makes no writes.
package ami

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// classEvaluator contains a class and the inputs to the decisions about its AMIs.
type classEvaluator struct {
	launchRequirements
	run           *plan.Run
	catalog       *Catalog
	liveSelection karpenter.AMISelection
	// history is the stored history plus any external change since it was stored.
	history    history
	divergence divergence
	// historyErr is the error from parsing the stored history. If it is set, history starts empty.
	historyErr error
}

func newClassEvaluator(ctx context.Context, run *plan.Run, catalog *Catalog, class *karpenter.NodeClass) (*classEvaluator, error) {
	pools, poolsErr := run.Pools()
	nodeClaims, err := run.ListNodeClaimsForClass(class.Name)
	if err := cmp.Or(poolsErr, err); err != nil {
		return nil, err
	}
	evaluator := &classEvaluator{run: run, catalog: catalog, liveSelection: class.Spec.AMISelection()}
	evaluator.launchRequirements = launchRequirements{
		class:              class,
		nodeClaims:         nodeClaims,
		pools:              slices.DeleteFunc(slices.Clone(pools), func(pool *karpenter.NodePool) bool { return pool.ClassName() != class.Name }),
		hasUndecodablePool: slices.ContainsFunc(run.Undecodable(), func(e kube.UndecodableError) bool { return e.Object.Kind == "NodePool" }),
	}
	evaluator.history, evaluator.historyErr = parseHistory(class)
	evaluator.syncHistory(ctx)
	return evaluator, nil
}

func (e *classEvaluator) newEntry() report.Entry {
	return e.run.NewClassEntry(e.class)
}

// syncHistory updates the in-memory history with the changes to the class since the history was stored.
func (e *classEvaluator) syncHistory(ctx context.Context) {
	stored := e.history
	var ids []string
	e.divergence, ids = stored.detectDivergence(e.class)
	now := amiState{e.liveSelection, ids}
	switch e.divergence {
	case divergenceNone:
	case divergenceAMIsResolved:
		e.history.IDs = ids
	case divergenceNoHistory:
		// The AMIs of running nodes are the only record of earlier terms.
		var previous amiState
		if len(ids) > 0 {
			previous.ids = subtractIDs(e.nodeClaims.Filter(func(c inventory.NodeClaim) bool { return c.Initialized }).ImageIDs(), ids)
		}
		e.history = stored.recordChange(sourceFirstObserved, previous, now, e.run.Now())
	case divergenceTermsChanged:
		e.history = stored.recordChange(sourceExternal, e.getLastKnownGoodState(ctx, now), now, e.getTermsChangeTime())
		e.history.ParameterValues = stored.ParameterValues
	case divergenceAMIsChanged:
		e.history = stored.recordChange(sourceKarpenter, e.getLastKnownGoodState(ctx, now), now, e.run.Now())
		e.history.ParameterValues = stored.ParameterValues
	}
}

// getTermsChangeTime returns the latest managedFields time of the managers of amiSelectorTerms, or the current time.
func (e *classEvaluator) getTermsChangeTime() time.Time {
	var latest time.Time
	for _, owner := range spec.GetAMITermsOwners(e.class) {
		if owner.Time != nil && owner.Time.After(latest) {
			latest = owner.Time.Time
		}
	}
	return cmp.Or(latest, e.run.Now())
}

// getCurrentState returns the state to record as the rollback target of a new change.
func (e *classEvaluator) getCurrentState(ctx context.Context) amiState {
	current := e.history.getResultState(e.liveSelection)
	if len(current.ids) == 0 && e.history.Source == sourceFirstObserved {
		current.ids = getStatusIDs(e.class)
	}
	return e.pinLatest(ctx, current)
}

// getLastKnownGoodState returns the rollback target for an automatic or external change to next. That is the previous state if
// no node has initialized on the current AMIs and nodes still run on the previous ones. Otherwise it is the current state.
func (e *classEvaluator) getLastKnownGoodState(ctx context.Context, next amiState) amiState {
	h := e.history
	previous := h.getPreviousState(e.liveSelection)
	isUnproven := !h.Proven && h.Source != sourceFirstObserved && len(e.nodeClaims.FilterInitializedOn(h.getAddedIDs())) == 0
	if isUnproven && len(e.nodeClaims.FilterInitializedOn(subtractIDs(h.PreviousIDs, h.IDs))) > 0 && !previous.selection.Equal(next.selection) {
		return previous
	}
	return e.getCurrentState(ctx)
}

// pinLatest replaces @latest in current with the resolved version, because @latest may resolve to a newer release at rollback
// time.
func (e *classEvaluator) pinLatest(ctx context.Context, current amiState) amiState {
	if family, err := alias.Parse(current.selection.Alias()); err == nil && family.IsLatest() {
		if pinned, found := e.findOldestRelease(ctx, family, current.ids); found {
			current.selection = current.selection.WithAlias(pinned.String())
		}
	}
	return current
}

// findOldestRelease parses the release versions from the names of the AMIs in ids, and returns the oldest.
func (e *classEvaluator) findOldestRelease(ctx context.Context, family alias.Alias, ids []string) (oldest alias.Alias, found bool) {
	names := map[string]string{}
	for _, resolved := range e.class.Status.AMIs {
		names[resolved.ID] = resolved.Name
	}
	unnamed := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return names[id] != "" })
	described, _ := e.catalog.describeImages(ctx, unnamed) // on error, no release is found and the terms are unchanged
	for _, id := range ids {
		pinned, hasVersion := family.WithVersionFrom(cmp.Or(names[id], described[id].Name))
		if hasVersion && (!found || pinned.Version < oldest.Version) {
			oldest, found = pinned, true
		}
	}
	return oldest, found
}

// getPreviousTerms returns the selection that restores the AMIs from before the last change. Its Terms are empty if those are
// unknown.
func (e *classEvaluator) getPreviousTerms(ctx context.Context) karpenter.AMISelection {
	h := e.history
	if h.PreviousSelection != nil && !h.PreviousSelection.Equal(e.liveSelection) {
		return *h.PreviousSelection
	}
	if family, err := alias.Parse(e.liveSelection.Alias()); err == nil {
		if pinned, found := e.findOldestRelease(ctx, family, h.PreviousIDs); found && pinned != family {
			return e.liveSelection.WithAlias(pinned.String())
		}
	}
	return e.liveSelection.WithIDs(h.PreviousIDs)
}

// describeChangeSource returns the source of the last change, for use in a message.
func (e *classEvaluator) describeChangeSource() string {
	switch {
	case e.history.Source.isNodemedic():
		return "nodemedic's " + string(e.history.Source)
	case e.history.Source == sourceKarpenter:
		return "Karpenter"
	}
	managers := sets.New[string]()
	for _, owner := range spec.GetAMITermsOwners(e.class) {
		managers.Insert(owner.Manager)
	}
	return cmp.Or(strings.Join(sets.List(managers), " and "), "another field manager")
}

func (e *classEvaluator) buildSetAMICommand(names []string) string {
	return plan.FormatCommand(append([]string{"nodeclass", "set-ami", e.class.Name}, names...)...)
}

// buildSetAMICommandIfValid returns the set-ami command for names if they pass validation, and otherwise fallback.
func (e *classEvaluator) buildSetAMICommandIfValid(ctx context.Context, names []string, fallback string) string {
	if _, err := e.validateTarget(ctx, names); err != nil {
		return fallback
	}
	return e.buildSetAMICommand(names)
}

// buildRollbackCommand returns the command that restores the class's previous AMIs, or fallback if it would be refused.
func (e *classEvaluator) buildRollbackCommand(ctx context.Context, fallback string) string {
	if e.history.Source.isNodemedic() {
		if _, err := e.findRollbackTarget(ctx); err == nil {
			return plan.FormatCommand("nodeclass", "rollback", e.class.Name)
		}
		return fallback
	}
	previous := e.getPreviousTerms(ctx)
	return e.buildSetAMICommandIfValid(ctx, amiState{previous, previous.PinnedIDs()}.toArguments(), fallback)
}

func (e *classEvaluator) buildEditCommand() string {
	return shell.FormatCommand("kubectl", "edit", "ec2nodeclass", e.class.Name)
}
