package ami

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
)

const maxFailingNames = 5

// ReportStatus reports the progress of class's AMI rollout, and then its problems.
func ReportStatus(ctx context.Context, run *plan.Run, catalog *Catalog, class *karpenter.NodeClass) error {
	evaluator, err := newClassEvaluator(ctx, run, catalog, class)
	if err != nil {
		return err
	}
	roll, err := evaluator.buildRollStatus(ctx)
	if err != nil {
		return err
	}
	entry := evaluator.newEntry()
	entry.Rollout = roll
	run.Report(entry.WithOutcome(report.Passed, report.AMIStatus, "the class uses "+evaluator.describeCurrentAMIs()))
	if class.DeletionTimestamp != nil || kube.IsIgnored(class) {
		return nil
	}
	assessment := evaluator.assessAMIs(ctx)
	if assessment.Update != nil {
		run.ReportPending(assessment.Update.Change)
	}
	return nil
}

func (e *classEvaluator) buildRollStatus(ctx context.Context) (*report.Rollout, error) {
	h := e.history
	roll := &report.Rollout{
		InUse: e.liveSelection.String(), AMIs: h.IDs,
		Verified: h.Proven || len(e.getJoinStatus(h.getAddedIDs()).initialized) > 0 || len(h.IDs) > 0 && len(h.getAddedIDs()) == 0,
	}
	if previous := e.getPreviousTerms(ctx); len(previous.Terms) > 0 {
		roll.Previous = previous.String()
	}
	if h.Source != sourceFirstObserved {
		roll.ChangedBy, roll.ChangedAt = e.describeChangeSource(), h.ChangedAt.Truncate(time.Second)
	}
	if len(spec.GetFollowedParameters(e.class)) > 0 {
		// assessAMIs reports a parameter read error.
		if candidate, err := e.readParameterTarget(ctx); err == nil && e.isPending(candidate) {
			roll.Pending, roll.SoakRemainingSeconds = candidate.String(), int(e.getRemainingSoakTime(candidate).Seconds())
		}
	}
	outdated := e.filterOutdatedNodeClaims()
	blockers, err := e.run.ListDisruptionBlockers(outdated)
	if err != nil {
		return nil, err
	}
	current := e.getJoinStatus(h.IDs)
	for _, name := range e.listPoolNames() {
		pool := report.PoolRollout{
			NodePool: name,
			Old:      len(outdated.FilterByPool(name)),
			New:      len(current.initialized.FilterByPool(name)),
			Joining:  len(current.joining.FilterByPool(name)),
			Blockers: slices.DeleteFunc(slices.Clone(blockers), func(blocker inventory.DisruptionBlocker) bool { return blocker.Pool != name }).FormatLines(),
		}
		if len(h.IDs) == 0 { // the terms are not resolved yet, so every node is outdated
			pool.Old = len(e.nodeClaims.FilterByPool(name))
		}
		failing := current.failing.FilterByPool(name)
		pool.Failing = len(failing)
		for _, nodeClaim := range failing[:min(len(failing), maxFailingNames)] {
			pool.FailingNodeClaims = append(pool.FailingNodeClaims, nodeClaim.Name)
		}
		roll.Pools = append(roll.Pools, pool)
	}
	return roll, nil
}

func (e *classEvaluator) listPoolNames() []string {
	names := sets.New[string]()
	for _, pool := range e.pools {
		names.Insert(pool.Name)
	}
	for _, nodeClaim := range e.nodeClaims {
		names.Insert(nodeClaim.Pool)
	}
	return sets.List(names.Delete(""))
}
