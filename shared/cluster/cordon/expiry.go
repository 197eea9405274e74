package cordon

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// survivalThreshold is how long after its deadline an interrupted node must send a heartbeat to count as having survived.
const survivalThreshold = time.Minute

// ExplainExpiry returns why nodemedic's cordon on node has expired, or "".
func ExplainExpiry(node *corev1.Node, lastHeartbeatTime, now time.Time) string {
	record, found := GetRecord(node)
	heartbeatClause := "sent a heartbeat at " + timeutil.FormatUTC(lastHeartbeatTime)
	switch {
	case !found, node.DeletionTimestamp != nil, heartbeat.IsStale(lastHeartbeatTime, now):
		return ""
	case !node.Spec.Unschedulable:
		return "the Node was uncordoned, so its load-balancer exclusion no longer applies"
	case IsDraining(node):
		return ""
	case record.Reason == ForStop && lastHeartbeatTime.After(record.At):
		return "the Node was cordoned for a stopped instance, and " + heartbeatClause
	case record.Reason == ForShutdown && lastHeartbeatTime.After(record.At.Add(survivalThreshold)):
		return "the Node was cordoned for a shutdown, and " + heartbeatClause
	case record.Reason == ForReaping && lastHeartbeatTime.After(record.At):
		return "the Node was cordoned for deletion, and " + heartbeatClause
	case record.Reason == ForInterruption && lastHeartbeatTime.After(record.Deadline.Add(survivalThreshold)):
		return "the Node was cordoned for an interruption at " + timeutil.FormatUTC(record.Deadline) + ", and " + heartbeatClause
	}
	return ""
}
