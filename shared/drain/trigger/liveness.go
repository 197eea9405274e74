package trigger

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/limit"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// livenessInterval is how often a drain for a hook reads the node's Lease.
const livenessInterval = 5 * time.Second

type livenessState struct {
	pollTimer timeutil.Timer
	// confirmTimer starts when a read first shows the heartbeat as lost. It is nil while the heartbeat is not lost.
	confirmTimer *timeutil.Timer
}

// GetLastHeartbeatTime returns when the kubelet of node last renewed its Lease or updated its status.
func (e *Env) GetLastHeartbeatTime(ctx context.Context, node *corev1.Node) (time.Time, error) {
	lease, err := e.Cluster.NodeLeases().Get(ctx, node.Name)
	return heartbeat.LastHeartbeatTime(node, heartbeat.LeaseRenewTime(lease)), err
}

// checkHostFailure reports whether the node has sent no heartbeat for heartbeat.LostThreshold through a fault of its
// own. After an outage of the API server or of the network, the Leases of live nodes are just as old.
func (m *Monitor) checkHostFailure(ctx context.Context) (lastHeartbeatTime time.Time, isFailed bool) {
	if m.liveness.pollTimer.IsRunning() {
		return time.Time{}, false
	}
	m.liveness.pollTimer = timeutil.StartTimer(livenessInterval)
	ctx, cancel := context.WithTimeout(ctx, 2*ec2Timeout)
	defer cancel()
	lastHeartbeatTime, err := m.env.GetLastHeartbeatTime(ctx, m.Node)
	if err != nil || heartbeat.IsActive(lastHeartbeatTime, m.env.Now()) {
		m.liveness.confirmTimer = nil
		return time.Time{}, false
	}
	if m.liveness.confirmTimer == nil {
		m.liveness.confirmTimer = new(timeutil.StartTimer(heartbeat.StaleThreshold))
	}
	// The node controller has not seen the loss either, so the kubelet gets one heartbeat period to reconnect.
	if kube.GetReadyCondition(m.Node).Status == corev1.ConditionTrue && m.liveness.confirmTimer.IsRunning() {
		return time.Time{}, false
	}
	return lastHeartbeatTime, !m.env.isPossibleOutage(ctx) || m.isImpaired(ctx)
}

// isPossibleOutage reports whether too many nodes have lost their heartbeats for a host failure, or that is unknown.
func (e *Env) isPossibleOutage(ctx context.Context) bool {
	leases, err := e.nodeLeases.Get(livenessInterval, func() ([]*coordinationv1.Lease, error) {
		return e.Cluster.NodeLeases().List(ctx, kube.Query{Cached: true})
	})
	lostCount := 0
	for _, lease := range leases {
		if !heartbeat.IsActive(heartbeat.LeaseRenewTime(lease), e.Now()) {
			lostCount++
		}
	}
	return err != nil || limit.IsOutage(lostCount, len(leases))
}

// isImpaired reports whether an EC2 status check of the instance has failed.
func (m *Monitor) isImpaired(ctx context.Context) bool {
	statuses, err := m.env.AWS.DescribeInstanceStatuses(ctx, []instance.ID{m.ID})
	return err == nil && (statuses[m.ID].System.IsImpaired() || statuses[m.ID].Instance.IsImpaired())
}
