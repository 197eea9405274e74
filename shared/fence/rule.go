package fence

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/limit"
	"github.com/nodemedic/nodemedic/shared/cluster/veto"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// This file and package veto are the complete rule for terminating an instance. Both are pure functions of their arguments.

const (
	// minUnresponsiveDuration is the minimum time without a heartbeat before any termination.
	minUnresponsiveDuration = 2 * time.Minute
	// minImpairedDuration is the minimum time for which a status check must have been failing.
	minImpairedDuration = 2 * time.Minute
	// confirmationDelay is the minimum interval between the two runs that must find a node unresponsive when no status
	// check is failing. After an outage the nodes reconnect one at a time, and the last ones need this long.
	confirmationDelay = 2 * time.Minute
)

// Observation is the complete input of Evaluate. Its zero values permit no termination.
type Observation struct {
	veto.Target
	FenceAfter        time.Duration
	IsOperatorRequest bool // an operator's request replaces the confirmation by a second run
	IsOptedOut        bool

	// RebootDeadline is when Karpenter stops waiting for the node, if it has rebooted the instance.
	RebootDeadline time.Time
	// LastHeartbeatTime is the latest of all Nodes that name the instance. It is zero if the Node has no Lease or no zone.
	LastHeartbeatTime time.Time
	// FirstDetectionTime is when a run first found the node unresponsive for FenceAfter, outside an outage.
	FirstDetectionTime time.Time

	ZoneName      string
	Cluster, Zone NodeCounts

	// Status, like Target.Blockers, takes additional API calls, so it is read only if the verdict is ActionUnknown without it.
	Status *instance.Status
}

// Action is what the fencer may do with an instance.
type Action int

// The actions.
const (
	ActionUnknown           Action = iota // the observation is incomplete
	ActionNone                            // the instance is not running, or has not been unresponsive for long enough
	ActionReportOutage                    // too many nodes are unresponsive to attribute the failure to this instance
	ActionRefuse                          // the instance is unresponsive, and a veto applies
	ActionAwaitConfirmation               // the instance is terminated if a later run confirms the detection
	ActionTerminate
)

// Verdict is the result of Evaluate.
type Verdict struct {
	Action  Action
	Reason  report.Reason
	Message string
	// DueTime is when a failing status check will qualify the instance for termination. It is set only with ActionNone.
	DueTime time.Time
	// OutageZone is the zone of an ActionReportOutage, or "" if the outage is cluster-wide.
	OutageZone string
}

// UnresponsiveSince is the later of LastHeartbeatTime and LaunchTime, so the time for which an instance was stopped does not count.
func (o Observation) UnresponsiveSince() time.Time { return maxTime(o.LastHeartbeatTime, o.LaunchTime) }

// Evaluate returns the verdict on one instance at the time now.
func Evaluate(o Observation, now time.Time) Verdict {
	switch {
	case o.IsOptedOut:
		return Verdict{Action: ActionNone, Reason: report.Ignored, Message: "skipped: its Node or NodeClaim has opted out"}
	case o.State != instance.Running:
		return Verdict{Action: ActionNone, Reason: report.NotHung, Message: "EC2 does not list the instance as running, so it needs no fencing"}
	case now.Before(o.RebootDeadline):
		return Verdict{Action: ActionNone, Reason: report.NotHung, Message: fmt.Sprintf(
			"Karpenter is rebooting instance %s, and the reboot times out in %s", o.ID, duration.HumanDuration(o.RebootDeadline.Sub(now)))}
	case o.LastHeartbeatTime.IsZero() || o.LaunchTime.IsZero():
		return Verdict{Action: ActionUnknown}
	case heartbeat.IsActive(o.UnresponsiveSince(), now), isExpectedOffline(o.Instance, o.LastHeartbeatTime, now):
		return newNotDueVerdict(o, now, time.Time{})
	case o.Zone.Total == 0:
		return Verdict{Action: ActionUnknown}
	case limit.IsOutage(o.Cluster.Unresponsive, o.Cluster.Total):
		return newOutageVerdict(o.Cluster, "")
	case limit.IsOutage(o.Zone.Unresponsive, o.Zone.Total):
		return newOutageVerdict(o.Zone, o.ZoneName)
	case o.Status == nil:
		return Verdict{Action: ActionUnknown}
	}
	verdict := evaluateDurations(o, now)
	if verdict.Action == ActionNone {
		return verdict
	}
	if refusal, isVetoed := veto.Find(o.Target); isVetoed {
		return Verdict{Action: ActionRefuse, Reason: report.NotFenceable, Message: fmt.Sprintf(
			"no heartbeat for %s, but %s", formatAge(o.UnresponsiveSince(), now), refusal.Message)}
	}
	if o.Blockers == nil {
		return Verdict{Action: ActionUnknown}
	}
	return verdict
}

func newOutageVerdict(counts NodeCounts, zone string) Verdict {
	scope := "the cluster"
	if zone != "" {
		scope = "zone " + zone
	}
	return Verdict{Action: ActionReportOutage, Reason: report.TooManySilent, OutageZone: zone, Message: fmt.Sprintf(
		"%d of %d nodes in %s are unresponsive, which indicates a network or control plane outage, so none is terminated",
		counts.Unresponsive, counts.Total, scope)}
}

// evaluateDurations compares the age of the heartbeat, of a failing status check and of the first detection with their thresholds.
func evaluateDurations(o Observation, now time.Time) Verdict {
	var dueTime time.Time
	impairedSince := getImpairedSince(*o.Status)
	if !impairedSince.IsZero() {
		dueTime = maxTime(impairedSince.Add(minImpairedDuration), o.UnresponsiveSince().Add(minUnresponsiveDuration))
	}
	exceedsFenceAfter := now.Sub(o.UnresponsiveSince()) >= max(o.FenceAfter, minUnresponsiveDuration)
	isConfirmed := !o.FirstDetectionTime.IsZero() && now.Sub(o.FirstDetectionTime) >= confirmationDelay
	heartbeatAge := formatAge(o.UnresponsiveSince(), now)
	switch {
	case !dueTime.IsZero() && !now.Before(dueTime):
		return Verdict{Action: ActionTerminate, Reason: report.StatusCheckFailed, Message: fmt.Sprintf(
			"no heartbeat for %s, and an EC2 status check has been failing for %s", heartbeatAge, formatAge(impairedSince, now))}
	case !exceedsFenceAfter:
		return newNotDueVerdict(o, now, dueTime)
	case isConfirmed || o.IsOperatorRequest:
		return Verdict{Action: ActionTerminate, Reason: report.SilentTooLong, Message: fmt.Sprintf(
			"no heartbeat for %s, while instance %s is running", heartbeatAge, o.ID)}
	}
	return Verdict{Action: ActionAwaitConfirmation, Reason: report.AwaitingSecondRun, Message: fmt.Sprintf(
		"no heartbeat for %s: instance %s will be terminated if a run confirms this at least 2m after the first detection", heartbeatAge, o.ID)}
}

func newNotDueVerdict(o Observation, now, dueTime time.Time) Verdict {
	return Verdict{Action: ActionNone, Reason: report.NotHung, DueTime: dueTime, Message: fmt.Sprintf(
		"the last heartbeat or instance start was %s ago: fencing requires %s without a heartbeat, or 2m with a status check that has been failing for 2m",
		formatAge(o.UnresponsiveSince(), now), duration.HumanDuration(o.FenceAfter))}
}

// getImpairedSince returns the earliest ImpairedSince of the checks that are failing, or the zero time if EC2 reports none.
func getImpairedSince(status instance.Status) time.Time {
	var earliest time.Time
	for _, check := range []instance.Check{status.System, status.Instance} {
		if check.IsImpaired() && !check.ImpairedSince.IsZero() && (earliest.IsZero() || check.ImpairedSince.Before(earliest)) {
			earliest = check.ImpairedSince
		}
	}
	return earliest
}

func formatAge(start, now time.Time) string { return duration.HumanDuration(max(now.Sub(start), 0)) }

func maxTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
