package health

import (
	"context"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/placeholder"
)

// A kubelet can keep renewing its Lease after its Node is deleted. If EC2 omits its instance, that Lease is the only
// evidence that it runs. A Lease has no instance ID, and a NodeClaim's status.nodeName can be outdated or empty, so the
// Lease may belong to any machine without a Node.

// observeOrphanedLeases attributes the Leases that have no Node to the unlisted machines in nodeless.
func (a *Assessor) observeOrphanedLeases(ctx context.Context, nodeless []*Assessment) error {
	if len(nodeless) == 0 {
		return nil
	}
	orphanedLeases, err := a.listOrphanedLeases(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(orphanedLeases)) {
		for _, m := range nodeless {
			// A Lease can persist long after its Node is deleted, so one with a different name counts only while it is
			// active.
			matchesName := name == m.NodeName() || m.NodeClaim != nil && name == m.NodeClaim.Status.NodeName
			mayBelongToMachine := matchesName || heartbeat.IsActive(orphanedLeases[name], m.ObservedAt)
			if mayBelongToMachine && orphanedLeases[name].After(m.Observation.LastHeartbeatTime) {
				m.Observation.LastHeartbeatTime, m.Observation.OrphanedLeaseName = orphanedLeases[name], name
			}
		}
	}
	return nil
}

// listOrphanedLeases returns the renew time of each Lease that has no Node. Leases are listed first, because a kubelet
// creates its Node before its Lease.
func (a *Assessor) listOrphanedLeases(ctx context.Context) (map[string]time.Time, error) {
	renewTimes, err := machine.ListLeaseRenewTimes(ctx, a.env.Cluster, kube.Query{})
	if err != nil {
		return nil, err
	}
	realNodes := kube.Query{Labels: "!" + placeholder.Label}
	err = a.env.Cluster.Nodes().ForEachMetadata(ctx, realNodes, func(node *metav1.PartialObjectMetadata) { delete(renewTimes, node.Name) })
	return renewTimes, err
}
