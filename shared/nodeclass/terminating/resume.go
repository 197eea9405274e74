package terminating

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/heal"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
)

// PausedAnnotation stores the RFC 3339 time at which a rescue added a disruption budget of zero to a NodePool.
const PausedAnnotation = "nodemedic.io/paused-at"

// maxPauseDuration is measured from the class's recreation, and covers two of Karpenter's drift checks. Drift that lasts longer
// is not transient.
const maxPauseDuration = 10 * time.Minute

// GetPauseTime returns the time in pool's PausedAnnotation, and whether the annotation exists. An invalid time is returned as
// zero.
func GetPauseTime(pool *karpenter.NodePool) (at time.Time, paused bool) {
	text, paused := pool.Annotations[PausedAnnotation]
	at, _ = time.Parse(time.RFC3339, text)
	return at, paused
}

// Resumption is the removal of a rescue's pause from a NodePool.
type Resumption struct {
	plan.Change
	Pool *karpenter.NodePool
}

// PlanResumption returns the Resumption of a paused pool once Karpenter has reconciled the recreated class. NodeClaims can be
// Drifted while their class is absent, and resuming then would replace healthy nodes. If the pool must stay paused, it reports
// that and returns nil.
func PlanResumption(ctx context.Context, run *plan.Run, pool *karpenter.NodePool) *Resumption {
	pausedAt, paused := GetPauseTime(pool)
	if !paused || kube.IsIgnored(pool) {
		return nil
	}
	entry := run.NewPoolEntry(pool)
	entry.Fix = buildRescueCommand(pool.ClassName())
	entry.Evidence = []string{fmt.Sprintf("a rescue of EC2NodeClass %s paused disruption at %s", pool.ClassName(), pausedAt.Format(time.RFC3339))}
	resumeCondition, drifted, err := getResumeCondition(ctx, run, pool, pausedAt)
	if err != nil {
		run.ReportError(entry, err)
		return nil
	}
	if resumeCondition != "" {
		entry.Fix = buildDescribeCommand("nodepool", pool.Name) // repeating the rescue does not shorten the wait
		entry.Related = drifted.Refs()
		outcome := report.Finding
		if run.IsRequested {
			outcome = report.Skipped // the requested rescue succeeded; only the resumption is pending
		}
		run.Report(entry.WithOutcome(outcome, report.DisruptionPaused,
			"disruption stays paused until "+resumeCondition+"; the next scheduled run or rescue request then resumes it"))
		return nil
	}
	entry.Diff = `- spec.disruption.budgets: {"nodes":"0"}` + "\n"
	change := plan.Change{Entry: entry, Action: report.PoolPatched, Reason: report.DisruptionResumed, Message: "resumes the disruption that a rescue paused"}
	return &Resumption{change, pool}
}

// getResumeCondition describes the unmet condition for resuming pool, or returns "". It also returns the drifted NodeClaims
// that the condition refers to.
func getResumeCondition(ctx context.Context, run *plan.Run, pool *karpenter.NodePool, pausedAt time.Time) (string, inventory.NodeClaims, error) {
	if pool.ClassName() == "" {
		return "", nil, nil
	}
	// Bypass the run's cached lists, which may predate the rescue. A viewer may list classes but not get one.
	classes, err := karpenter.NodeClasses(run.Cluster).List(ctx, kube.Query{Fields: "metadata.name=" + pool.ClassName()})
	if err != nil {
		return "", nil, err
	}
	if len(classes) == 0 {
		return "EC2NodeClass " + pool.ClassName() + " is recreated", nil, nil
	}
	switch class := classes[0]; {
	case class.DeletionTimestamp != nil && run.IsSecretListForbidden():
		return "the rescue of EC2NodeClass " + class.Name + " is finished", nil, nil
	case run.Now().Sub(class.CreationTimestamp.Time) >= maxPauseDuration:
		return "", nil, nil
	case !heal.IsReady(class):
		return "EC2NodeClass " + class.Name + " is Ready", nil, nil
	}
	nodeClaims, err := inventory.ListNodeClaims(ctx, run.Cluster)
	drifted := nodeClaims.FilterByPool(pool.Name).Filter(func(c inventory.NodeClaim) bool {
		return c.Undecodable || !c.DriftedAt.IsZero() && !c.DriftedAt.Before(pausedAt)
	})
	if len(drifted) > 0 {
		return fmt.Sprintf("the Drifted condition clears on NodeClaim %s", drifted), drifted, nil
	}
	return "", nil, err
}

// AssessRescues returns the interrupted rescues, and the NodePool resumptions of the completed ones.
func AssessRescues(ctx context.Context, run *plan.Run) (unfinished []UnfinishedRescue, resumptions []*Resumption) {
	// List NodePools before Secrets: if a pause is observed and no backup exists afterwards, its rescue is complete.
	pools, poolsErr := run.Pools()
	unfinished, err := ListUnfinishedRescues(run)
	if err := cmp.Or(poolsErr, err); err != nil {
		run.ReportListError(err)
		return nil, nil
	}
	for _, pool := range pools {
		if slices.ContainsFunc(unfinished, func(rescue UnfinishedRescue) bool { return rescue.ClassName == pool.ClassName() }) {
			continue
		}
		if resumption := PlanResumption(ctx, run, pool); resumption != nil {
			resumptions = append(resumptions, resumption)
		}
	}
	return unfinished, resumptions
}
