package health

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Evidence formats the observation as the evidence lines of a report entry.
func (o Observation) Evidence(now time.Time) []string {
	lines := []string{fmt.Sprintf("EC2 state of %s: %s", o.ID, o.State)}
	if o.State == instance.Unlisted {
		lines = []string{fmt.Sprintf("EC2 state of %s: not listed in %s", o.ID, o.Region)}
	}
	switch {
	case !o.HasNode:
		lines = append(lines, "no Node references the instance")
	case o.Ready:
		lines = append(lines, fmt.Sprintf("the Node is Ready; last heartbeat %s ago", formatAge(o.LastHeartbeatTime, now)))
	default:
		lines = append(lines, fmt.Sprintf("the Node is not Ready; last heartbeat %s ago", formatAge(o.LastHeartbeatTime, now)))
	}
	if !o.DeletionTime.IsZero() {
		lines = append(lines, "deletion requested "+formatAge(o.DeletionTime, now)+" ago")
	}
	switch {
	case !o.HasNode || o.State.IsAlive() || o.Successor.Instance != "" || o.isInScaleDownGracePeriod(now):
	case o.Successor.ConfirmedAbsent:
		lines = append(lines, "no live instance of this cluster has the Node's name")
	default:
		lines = append(lines, "EC2 accepts only queries by instance ID, so reuse of the Node's name was not checked")
	}
	return append(append(lines, o.Absence.formatEvidence()...), o.formatStopEvidence()...)
}

func (a Absence) formatEvidence() []string {
	if !a.QueriedByID {
		return nil
	}
	lines := []string{"DescribeInstances by ID succeeded and omitted the instance"}
	if a.NotFound {
		lines = []string{"DescribeInstances by ID returned InvalidInstanceID.NotFound"}
	}
	if a.VisibleLiveNodeCount > 0 && len(a.UnlistedLiveInstances) == 0 {
		lines = append(lines, fmt.Sprintf("EC2 lists the instance of every node with an active heartbeat (%s)", report.FormatCount(a.VisibleLiveNodeCount, "node")))
	}
	return lines
}

// formatStopEvidence returns the reason why a stopped instance's volumes are not detached, if there is one.
func (o Observation) formatStopEvidence() []string {
	switch {
	case o.State != instance.Stopped:
	case o.HibernationEnabled:
		return []string{"hibernation is enabled, so the instance may resume with its volumes mounted"}
	case o.Stop.HasStuckResources && !o.Stop.HasOtherLiveNode:
		return []string{"no other running node has a fresh heartbeat, so the pods cannot be rescheduled"}
	}
	return nil
}

func formatAge(startTime, now time.Time) string {
	return duration.HumanDuration(max(now.Sub(startTime), 0))
}
