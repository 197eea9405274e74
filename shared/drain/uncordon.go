package drain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// This file removes the cordons whose expiry only AWS can confirm. The reaper's sweep removes the others.

// uncordonConcurrency is how many finished drains are checked at a time.
const uncordonConcurrency = 8

// uncordonExpired uncordons those of finishedNodes that send heartbeats and whose causes have all expired.
func (r *run) uncordonExpired(ctx context.Context, finishedNodes []*corev1.Node) {
	names := parallel.Map(uncordonConcurrency, finishedNodes, func(node *corev1.Node) string {
		record, hasRecord := cordon.GetRecord(node)
		if !hasRecord && !node.Spec.Unschedulable {
			r.deleteFinishedRecord(ctx, node)
		}
		if !record.Reason.IsExpiredByDrainer() || node.DeletionTimestamp != nil {
			return ""
		}
		if lastHeartbeatTime, err := r.GetLastHeartbeatTime(ctx, node); err != nil || heartbeat.IsStale(lastHeartbeatTime, r.Now()) {
			return ""
		}
		return node.Name
	})
	result, _ := machine.FindByNodeNames(ctx, r.Cluster, slices.DeleteFunc(names, func(name string) bool { return name == "" }))
	machines := slices.DeleteFunc(result.Machines, func(m *machine.Machine) bool {
		return m.IsIgnored() || m.NodeClaimErr != nil || m.NodeClaim != nil && m.NodeClaim.DeletionTimestamp != nil
	})
	states, err := r.ReadAWSStates(ctx, machines)
	if err != nil {
		r.Report(report.Entry{}.WithError(err))
		return
	}
	parallel.ForEach(uncordonConcurrency, machines, func(m *machine.Machine) { r.uncordonIfExpired(ctx, m, states[m.ID]) })
}

func (r *run) uncordonIfExpired(ctx context.Context, m *machine.Machine, observed trigger.AWSState) {
	writer := r.Cluster.Nodes().Guard(m.Node, nil)
	err := writer.Patch(ctx, func(latest *corev1.Node) *kube.Patch {
		record, _ := cordon.GetRecord(latest)
		isSameDrain := latest.Annotations[cordon.DrainAnnotation] == m.Node.Annotations[cordon.DrainAnnotation]
		if !isSameDrain || !record.Reason.IsExpiredByDrainer() || !trigger.IsCordonExpired(state.GetRecord(latest), observed, r.Now()) {
			return nil
		}
		return cordon.Remove(latest)
	})
	if trigger.IgnoreStaleTarget(err) != nil {
		r.Report(m.Entry().WithError(err))
	} else if writer.HasWritten {
		entry := m.Entry().WithOutcome(r.ChangeOutcome(), report.CordonLapsed, "every cause of the drain has expired, and Node "+m.Node.Name+" sends heartbeats")
		entry.Action = report.NodeUncordoned
		r.Report(entry)
	}
}

// deleteFinishedRecord removes a finished drain from a Node that has no cordon record, whose removal would include it.
func (r *run) deleteFinishedRecord(ctx context.Context, node *corev1.Node) {
	err := r.Cluster.Nodes().Guard(node, nil).Patch(ctx, func(latest *corev1.Node) *kube.Patch {
		if latest.Spec.Unschedulable || latest.Labels[cordon.DrainLabel] != cordon.DrainFinished {
			return nil
		}
		return &kube.Patch{Metadata: kube.MetadataPatch{
			Labels: map[string]*string{cordon.DrainLabel: nil}, Annotations: map[string]*string{cordon.DrainAnnotation: nil},
		}}
	})
	if trigger.IgnoreStaleTarget(err) != nil {
		r.Report(report.Entry{Object: r.Cluster.Nodes().Ref(node)}.WithError(err))
	}
}
