package reap

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// uncordonExpired removes nodemedic's expired cordons from live nodes.
func (r *reaper) uncordonExpired(ctx context.Context, snapshot *machine.Snapshot) {
	expiredCordons, found := r.assessor.ListExpiredCordons(ctx, snapshot)
	r.Report(found.ExclusionEntries()...)
	parallel.ForEach(machineConcurrency, expiredCordons, func(expired health.ExpiredCordon) { r.uncordonNode(ctx, expired) })
}

func (r *reaper) uncordonNode(ctx context.Context, expired health.ExpiredCordon) {
	if expired.Err != nil {
		r.Report(expired.Entry().WithError(expired.Err))
		return
	}
	node := r.Cluster.Nodes().Guard(expired.Node, nil)
	err := node.Patch(ctx, func(latest *corev1.Node) *kube.Patch {
		if expired.DescribeExpiry(latest) == "" {
			return nil
		}
		return cordon.Remove(latest)
	})
	switch {
	case err != nil && !kube.IsStaleTarget(err):
		r.Report(expired.Entry().WithError(err))
	case node.HasWritten:
		entry := expired.ExpiryEntry(r.ChangeOutcome())
		entry.Action = report.NodeUncordoned
		r.Report(entry)
	}
}
