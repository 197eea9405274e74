package machine

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// NodeHeartbeat is the Node of an EC2 instance, with the time of its last heartbeat.
type NodeHeartbeat struct {
	instance.ProviderID
	Node              *corev1.Node // retaining this pointer retains the whole list page in memory
	LastHeartbeatTime time.Time
	HasLease          bool
}

// ForEachHeartbeat calls visit for every Node with an EC2 providerID. Safety guards depend on the result, so the lists are
// consistent reads.
func ForEachHeartbeat(ctx context.Context, c *kube.Client, now time.Time, visit func(NodeHeartbeat)) error {
	renewTimes, err := ListLeaseRenewTimes(ctx, c, kube.Query{})
	if err != nil {
		return err
	}
	return c.Nodes().ForEach(ctx, kube.Query{}, func(node *corev1.Node) {
		parsed, isEC2 := instance.ParseProviderID(node.Spec.ProviderID)
		lastHeartbeatTime, hasLease := renewTimes[node.Name]
		// A fresh Lease is sufficient for nearly every node, and is much cheaper than parsing the Node's managedFields.
		if heartbeat.IsStale(lastHeartbeatTime, now) {
			lastHeartbeatTime = heartbeat.LastHeartbeatTime(node, lastHeartbeatTime)
		}
		if isEC2 {
			visit(NodeHeartbeat{parsed, node, lastHeartbeatTime, hasLease})
		}
	})
}
