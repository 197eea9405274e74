package heartbeat

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// serverTime returns a time on the API server's clock, at an offset in seconds.
func serverTime(second int) time.Time { return time.Date(2027, 1, 2, 12, 0, second, 0, time.UTC) }

func newManagedFieldsEntry(fields string, second int) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{Time: &metav1.Time{Time: serverTime(second)}, FieldsV1: metav1.NewFieldsV1(fields)}
}

func TestLastHeartbeatTime(t *testing.T) {
	const (
		heartbeat   = `{"f:status":{"f:conditions":{"k:{\"type\":\"Ready\"}":{"f:lastHeartbeatTime":{}}}}}`
		readyStatus = `{"f:status":{"f:conditions":{"k:{\"type\":\"Ready\"}":{"f:status":{}}}}}`
		labels      = `{"f:metadata":{"f:labels":{}}}`
	)
	type writes = []metav1.ManagedFieldsEntry
	lease := func(kubeletTime int, written writes) *coordinationv1.Lease {
		return &coordinationv1.Lease{
			ManagedFields: written, Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: serverTime(kubeletTime)}},
		}
	}
	for name, c := range map[string]struct {
		kubeletTime int // lastHeartbeatTime of the Ready condition, on the node's clock
		written     writes
		lease       *coordinationv1.Lease
		expected    int
	}{
		"a slow clock":                       {1, writes{newManagedFieldsEntry(heartbeat, 10)}, lease(2, writes{newManagedFieldsEntry("{}", 50)}), 51},
		"a fast clock":                       {900, writes{newManagedFieldsEntry(heartbeat, 10)}, lease(900, writes{newManagedFieldsEntry("{}", 50)}), 51},
		"status update after Lease renewal":  {1, writes{newManagedFieldsEntry(heartbeat, 60)}, lease(2, writes{newManagedFieldsEntry("{}", 50)}), 61},
		"other managers' writes are ignored": {10, writes{newManagedFieldsEntry(heartbeat, 10), newManagedFieldsEntry(readyStatus, 70), newManagedFieldsEntry(labels, 80)}, nil, 11},
		"no managedFields":                   {30, nil, lease(40, nil), 40},
		"a fast clock at registration":       {900, writes{newManagedFieldsEntry(labels, 20)}, nil, 21},
	} {
		node := &corev1.Node{
			ManagedFields: c.written,
			Status:        corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, LastHeartbeatTime: metav1.NewTime(serverTime(c.kubeletTime))}}},
		}
		if actual := LastHeartbeatTime(node, LeaseRenewTime(c.lease)); !actual.Equal(serverTime(c.expected)) {
			t.Errorf("%s: got %s, expected %s", name, actual, serverTime(c.expected))
		}
	}
}

func TestLastHeartbeatTimeDefaultsToCreationTime(t *testing.T) {
	node := &corev1.Node{CreationTimestamp: metav1.NewTime(serverTime(5))}
	if actual := LastHeartbeatTime(node, time.Time{}); !actual.Equal(serverTime(5)) {
		t.Errorf("got %s, expected the creation time %s", actual, serverTime(5))
	}
}
