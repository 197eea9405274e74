package reap

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// targets are the instances and Nodes that events or an operator's request specify.
type targets struct {
	instances           []instance.ID
	nodes               []string
	requestedByOperator bool // live instances and other clusters' instances are then assessed too
}

// reapTargets finds the objects of t, assesses them and applies the verdicts.
func (r *reaper) reapTargets(ctx context.Context, t targets) {
	byName, unknown := machine.FindByNodeNames(ctx, r.Cluster, t.nodes)
	r.Report(byName.ExclusionEntries()...)
	r.finalizeUnlaunchedNodeClaims(ctx, unknown)
	ids := sets.New(t.instances...)
	for _, m := range byName.Machines {
		ids.Delete(m.ID)
	}
	lookup := r.AWS.LookUpInstances(ctx, slices.Concat(instance.ToProviderIDs(sets.List(ids)), machine.ProviderIDs(byName.Machines)))

	relevantIDs := slices.DeleteFunc(sets.List(ids), func(id instance.ID) bool { return r.skipIfIrrelevant(id, lookup, t.requestedByOperator) })
	found := machine.FindRemainingObjects(ctx, r.Cluster, r.Now, relevantIDs, lookup.Instances)
	r.Report(found.ExclusionEntries()...)
	r.applyAndRecheck(ctx, r.assessor.Assess(ctx, slices.Concat(byName.Machines, found.Machines), health.Options{Lookup: &lookup, Requested: t.requestedByOperator}))

	if found.Err() == nil {
		missing := sets.New(relevantIDs...)
		for _, m := range found.Machines {
			missing.Delete(m.ID)
		}
		r.deleteResidualPods(ctx, sets.List(missing), lookup)
	}
}

// skipIfIrrelevant reports the instance and returns true if it needs no Kubernetes request. Events arrive for every
// instance in the account.
func (r *reaper) skipIfIrrelevant(id instance.ID, lookup instance.LookupResult, requestedByOperator bool) bool {
	entry, described := report.Entry{Instance: id}, lookup.Instances[id]
	switch {
	case lookup.Errors[id] != nil:
		r.Report(entry.WithError(lookup.Errors[id]))
	case requestedByOperator:
		return false
	case !described.MayBelongTo(r.Settings.ClusterName):
		r.Report(entry.WithOutcome(report.Skipped, report.OtherCluster, fmt.Sprintf("instance %s is not tagged for cluster %s", id, r.Settings.ClusterName)))
	case described.State.IsAlive() && described.State != instance.Stopped:
		r.Report(entry.WithOutcome(report.Skipped, report.Alive, fmt.Sprintf("instance %s is %s", id, described.State)))
	default:
		return false
	}
	return true
}

// maxPodCleanupInstances is the size of one SQS batch. For more instances, as in a long replay, one pod list for each is
// too expensive.
const maxPodCleanupInstances = 10

// deleteResidualPods handles instances that have no Node, NodeClaim or volume. If an earlier run deleted those objects and
// was interrupted, its event is redelivered, and the Name tag is the only remaining reference to its partially deleted
// pods.
func (r *reaper) deleteResidualPods(ctx context.Context, ids []instance.ID, lookup instance.LookupResult) {
	parallel.ForEach(machineConcurrency, ids, func(id instance.ID) {
		entry, described := report.Entry{Instance: id}, lookup.Instances[id]
		var pods []*corev1.Pod
		if name := described.Tags["Name"]; described.State == instance.Terminated && machine.IsValidName(name) && len(ids) <= maxPodCleanupInstances {
			var err error
			if pods, err = r.Cluster.ListPodsOnNode(ctx, name, kube.Cached); err != nil {
				r.Report(entry.WithError(err))
				return
			}
		}
		// The tag is not trusted, so only pods that were already force-deleted are selected. Completing those deletions is
		// safe on any node.
		pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return !kube.IsPartiallyDeleted(p) })
		outcome := summarizeDeletions(ctx, r.podDeleter.startDeletions(ctx, id, pods))
		r.Report(outcome.buildProblemEntries(entry)...)
		if entry.Pods, entry.Workloads = outcome.pods, outcome.workloads; outcome.changed {
			r.Report(entry.WithOutcome(r.ChangeOutcome(), report.LeftoversRemoved, fmt.Sprintf("instance %s has pods whose force deletion an earlier run did not complete", id)))
		} else if len(pods) == 0 {
			r.Report(entry.WithOutcome(report.Skipped, report.NothingLeft, fmt.Sprintf("no Node, NodeClaim or volume of instance %s was found", id)))
		}
	})
}
