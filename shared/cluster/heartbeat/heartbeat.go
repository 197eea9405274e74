// Package heartbeat computes the time of a kubelet's last heartbeat. It makes no API calls.
//
// A node's clock can be skewed, so the times come from managedFields, where the API server timestamps each write with its
// own clock. Compare them with kube.Client.Now. A node's own timestamps are used only if managedFields has none.
package heartbeat

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

const (
	// StaleThreshold is the age at which a heartbeat is stale. A kubelet renews its Lease every 10 s.
	StaleThreshold = 15 * time.Second
	// LostThreshold is the heartbeat age at which a node is out of service. Kubernetes reports it as Ready for up to 50 s.
	LostThreshold = time.Minute
)

// IsStale reports whether lastHeartbeatTime is at least StaleThreshold before now.
func IsStale(lastHeartbeatTime, now time.Time) bool {
	return now.Sub(lastHeartbeatTime) >= StaleThreshold
}

// IsActive reports whether lastHeartbeatTime is less than LostThreshold before now.
func IsActive(lastHeartbeatTime, now time.Time) bool {
	return now.Sub(lastHeartbeatTime) < LostThreshold
}

// LastHeartbeatTime returns the later of leaseRenewTime and the kubelet's last update of the Node's status. If both are
// zero, it returns the Node's creation time.
func LastHeartbeatTime(node *corev1.Node, leaseRenewTime time.Time) time.Time {
	statusUpdateTime := StatusUpdateTime(node)
	if leaseRenewTime.After(statusUpdateTime) {
		return leaseRenewTime
	}
	if statusUpdateTime.IsZero() {
		return node.CreationTimestamp.Time
	}
	return statusUpdateTime
}

// LeaseRenewTime returns the time of the last write to lease, or the zero time if lease is nil.
func LeaseRenewTime(lease *coordinationv1.Lease) time.Time {
	if lease == nil {
		return time.Time{}
	}
	written := getLastWriteTime(lease.ManagedFields)
	if written.IsZero() && lease.Spec.RenewTime != nil {
		return lease.Spec.RenewTime.Time
	}
	return written
}

// readyHeartbeatPath is a field that only a kubelet sets, whatever its field manager is named.
var readyHeartbeatPath = fieldpath.MakePathOrDie("status", "conditions", fieldpath.KeyByFields("type", string(corev1.NodeReady)), "lastHeartbeatTime")

// StatusUpdateTime returns the time of the kubelet's last write to the Node's status, or the zero time if there was none.
func StatusUpdateTime(node *corev1.Node) time.Time {
	if written := getLastWriteTime(kube.FindFieldManagers(node, readyHeartbeatPath)); !written.IsZero() {
		return written
	}
	// The API server records no field manager for the status that a Node is created with. That status cannot be newer than
	// the last write, which bounds a skewed kubelet timestamp.
	kubeletTime := kube.GetReadyCondition(node).LastHeartbeatTime.Time
	if latest := getLastWriteTime(node.ManagedFields); !latest.IsZero() && kubeletTime.After(latest) {
		return latest
	}
	return kubeletTime
}

// HasStatusUpdateSince reports whether the kubelet wrote the Node's status between the versions earlier and later.
func HasStatusUpdateSince(earlier, later *corev1.Node) bool {
	// Two updates within one second have the same managedFields time, but differ in lastHeartbeatTime.
	earlierHeartbeat, laterHeartbeat := kube.GetReadyCondition(earlier).LastHeartbeatTime.Time, kube.GetReadyCondition(later).LastHeartbeatTime.Time
	return StatusUpdateTime(later).After(StatusUpdateTime(earlier)) || !laterHeartbeat.Equal(earlierHeartbeat)
}

// getLastWriteTime returns the latest time in entries plus one second. The API server truncates these times to seconds,
// and a heartbeat's age must never be overestimated.
func getLastWriteTime(entries []metav1.ManagedFieldsEntry) time.Time {
	var lastWriteTime time.Time
	for _, entry := range entries {
		if entry.Time != nil && entry.Time.After(lastWriteTime) {
			lastWriteTime = entry.Time.Time
		}
	}
	if lastWriteTime.IsZero() {
		return lastWriteTime
	}
	return lastWriteTime.Add(time.Second)
}
