package health

import (
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// This file has the complete rule for the action on a machine. It depends only on an Observation and the current time.

const (
	// longStaleThreshold is the minimum heartbeat age for a reap if the EC2 response alone is inconclusive.
	longStaleThreshold = 10 * time.Minute
	// minNodelessAge is the minimum age of a NodeClaim or VolumeAttachment without a Node before its unlisted instance
	// counts as nonexistent.
	minNodelessAge = 15 * time.Minute
	// StuckDeletionThreshold is how long a live instance's objects may be deleting, or a stopping or shutting-down
	// instance may send no heartbeat, before it is reported.
	StuckDeletionThreshold = 15 * time.Minute
	// scaleDownGracePeriod is how long the reaper lets Karpenter finish a scale-down. A metal instance terminates more
	// slowly.
	scaleDownGracePeriod      = 2 * time.Minute
	metalScaleDownGracePeriod = 13 * time.Minute
)

// Observation is the complete input of a verdict. Its times are on the API server's clock.
type Observation struct {
	instance.ProviderID
	Region             string         // the region of the EC2 query
	State              instance.State // from a complete, successful response
	HibernationEnabled bool

	HasNode           bool
	Ready             bool
	LastHeartbeatTime time.Time // of the Node or, for an unlisted instance without one, of the Lease OrphanedLeaseName
	OrphanedLeaseName string    // a Lease that has no Node and may belong to this instance
	CreationTime      time.Time // of the newest NodeClaim or VolumeAttachment of the instance; used only without a Node
	DeletionTime      time.Time // the earlier deletionTimestamp of the Node and the NodeClaim, or zero
	NodeDeleting      bool      // the Node is being deleted, and is Karpenter's or a managed node group's or has a removable finalizer
	Provisioned       bool      // a NodeClaim or a managed node group's label shows that the instance was launched in this account
	Requested         bool      // an operator requested the machine by name
	IsRecheck         bool      // this is the second assessment, after ActionRecheck

	// These fields are collected only if they could change the verdict. Their zero values permit no write.
	ScaleDown ScaleDown
	Successor Successor
	Absence   Absence
	Stop      Stop
}

// ScaleDown describes Karpenter's termination of a node that has no workload pod and no volume.
type ScaleDown struct {
	StartTime time.Time // zero if there is no scale-down
	IsMetal   bool
}

// Successor is the result of the search for a live instance that may have adopted the Node.
type Successor struct {
	ConfirmedAbsent bool
	Instance        instance.ID // the live instance that has the Node's name or address
}

// Absence is the evidence that an unlisted instance does not exist, as opposed to being new, hidden or in another account.
type Absence struct {
	QueriedByID           bool          // a query by instance ID did not return the instance either
	NotFound              bool          // that query returned InvalidInstanceID.NotFound, instead of omitting the instance
	VisibleLiveNodeCount  int           // nodes with an active heartbeat whose instances EC2 lists
	UnlistedLiveInstances []instance.ID // instances that EC2 does not list although their nodes have an active heartbeat
}

// Stop is the additional evidence about a stopped instance.
type Stop struct {
	HasStuckResources bool // it has pods or volumes that Kubernetes does not move automatically
	HasOtherLiveNode  bool // another running node has a fresh heartbeat
}

// Action is what the reaper may do to a machine.
type Action int

// The actions.
const (
	ActionNone          Action = iota // the machine needs no action
	ActionReport                      // report a finding, and write nothing
	ActionUnknown                     // a required read failed
	ActionRecheck                     // assess again when the last heartbeat has become stale
	ActionDetachVolumes               // the instance is stopped: detach its volumes, delete its stuck pods, and keep its Node
	ActionDelete                      // delete the Node, the NodeClaim and the pods
)

// Verdict is an action with its reason.
type Verdict struct {
	Action  Action
	Reason  report.Reason
	Message string
}

// Evaluate returns the verdict for observation o at time now.
func Evaluate(o Observation, now time.Time) Verdict {
	switch {
	case o.State == instance.Stopped && o.Stop.HasStuckResources && o.Stop.HasOtherLiveNode && !o.HibernationEnabled:
		return evaluateStopped(o, now)
	case o.State.IsAlive():
		return evaluateAlive(o, now)
	case o.isInScaleDownGracePeriod(now):
		return Verdict{ActionNone, report.ScaleDown, fmt.Sprintf("Karpenter is terminating instance %s, which has no workload pods or volumes", o.ID)}
	case o.Successor.Instance != "":
		return Verdict{ActionReport, report.NameReused, fmt.Sprintf(
			"live instance %s has this Node's name or address, so its kubelet may be using the Node", o.Successor.Instance)}
	case o.State == instance.Terminated:
		return evaluateTerminated(o, now)
	}
	return evaluateUnlisted(o, now)
}

func (o Observation) isInScaleDownGracePeriod(now time.Time) bool {
	gracePeriod := scaleDownGracePeriod
	if o.ScaleDown.IsMetal {
		gracePeriod = metalScaleDownGracePeriod
	}
	return !o.Requested && !o.ScaleDown.StartTime.IsZero() && now.Sub(o.ScaleDown.StartTime) < gracePeriod
}

func evaluateAlive(o Observation, now time.Time) Verdict {
	isShutdownInProgress := o.State.IsStoppingOrShuttingDown() && now.Sub(o.LastHeartbeatTime) < StuckDeletionThreshold
	switch {
	case !o.DeletionTime.IsZero() && now.Sub(o.DeletionTime) >= StuckDeletionThreshold:
		return Verdict{ActionReport, report.StuckDeleting, fmt.Sprintf("deleting for %s, but instance %s is %s", formatAge(o.DeletionTime, now), o.ID, o.State)}
	case o.HasNode && heartbeat.IsStale(o.LastHeartbeatTime, now) && !isShutdownInProgress:
		return Verdict{ActionReport, report.SilentButAlive, fmt.Sprintf("no heartbeat for %s, but instance %s is %s", formatAge(o.LastHeartbeatTime, now), o.ID, o.State)}
	}
	return Verdict{ActionNone, report.Alive, fmt.Sprintf("instance %s is %s", o.ID, o.State)}
}

func evaluateStopped(o Observation, now time.Time) Verdict {
	switch {
	case heartbeat.IsStale(o.LastHeartbeatTime, now):
		return Verdict{ActionDetachVolumes, report.InstanceStopped, fmt.Sprintf("instance %s is stopped, so it cannot write to its volumes", o.ID)}
	case o.IsRecheck:
		return UnexpectedHeartbeatVerdict(o.ID)
	}
	return Verdict{ActionRecheck, report.JustStopped, fmt.Sprintf("instance %s is stopped, and its Node's last heartbeat was %s ago", o.ID, formatAge(o.LastHeartbeatTime, now))}
}

func evaluateTerminated(o Observation, now time.Time) Verdict {
	isLongStale := o.HasNode && now.Sub(o.LastHeartbeatTime) >= longStaleThreshold
	switch {
	case !o.Successor.ConfirmedAbsent && !isLongStale:
		return Verdict{Action: ActionUnknown}
	case !o.HasNode || heartbeat.IsStale(o.LastHeartbeatTime, now):
		return Verdict{ActionDelete, report.InstanceTerminated, fmt.Sprintf("instance %s is terminated", o.ID)}
	case o.IsRecheck:
		return UnexpectedHeartbeatVerdict(o.ID)
	}
	return Verdict{ActionRecheck, report.JustTerminated, fmt.Sprintf("instance %s is terminated, and its Node's last heartbeat was %s ago", o.ID, formatAge(o.LastHeartbeatTime, now))}
}

// UnexpectedHeartbeatVerdict returns the verdict for a terminated or stopped instance whose Node has received a new
// heartbeat.
func UnexpectedHeartbeatVerdict(id instance.ID) Verdict {
	return Verdict{ActionReport, report.StillHeard, fmt.Sprintf("instance %s is not running, but its Node received a heartbeat after it was assessed", id)}
}

func evaluateUnlisted(o Observation, now time.Time) Verdict {
	failedGuard := checkClusterAbsenceGuards(o, now)
	if failedGuard == "" && (!o.Successor.ConfirmedAbsent || !o.Absence.QueriedByID) {
		return Verdict{Action: ActionUnknown}
	}
	if failedGuard == "" {
		failedGuard = checkEC2AbsenceGuards(o)
	}
	if failedGuard == "" {
		return Verdict{ActionDelete, report.InstanceDoesNotExist, fmt.Sprintf("instance %s no longer exists", o.ID)}
	}
	unproven := Verdict{ActionReport, report.AbsenceUnproven, fmt.Sprintf("EC2 does not list instance %s, but %s", o.ID, failedGuard)}
	if o.HasNode && !heartbeat.IsStale(o.LastHeartbeatTime, now) || !o.HasNode && now.Sub(o.CreationTime) < minNodelessAge {
		unproven.Action = ActionNone // probably a newly launched instance
	}
	return unproven
}

// checkClusterAbsenceGuards returns the first reason in the Kubernetes objects why an unlisted instance may exist, or "".
func checkClusterAbsenceGuards(o Observation, now time.Time) string {
	switch {
	case o.HasNode && o.Ready:
		return "its Node is Ready"
	case o.HasNode && now.Sub(o.LastHeartbeatTime) < longStaleThreshold:
		return "its Node's last heartbeat was less than 10 minutes ago"
	case now.Sub(o.LastHeartbeatTime) < longStaleThreshold && !o.HasNode:
		return fmt.Sprintf("the Lease %s, which has no Node and may belong to this instance, was renewed less than 10 minutes ago", o.OrphanedLeaseName)
	case !o.HasNode && now.Sub(o.CreationTime) < minNodelessAge:
		return "it may have been launched less than 15 minutes ago"
	case !o.IsInRegion(o.Region):
		return fmt.Sprintf("its zone %q is not in region %s", o.Zone, o.Region)
	case o.HasNode && !o.Provisioned && !o.NodeDeleting && !o.Requested:
		// EC2 responds identically for another account's instance and for a purged one.
		return "it has no NodeClaim and no managed node group, so it may run in another account"
	}
	return ""
}

// checkEC2AbsenceGuards returns the first reason why EC2 might omit an instance that exists, or "".
func checkEC2AbsenceGuards(o Observation) string {
	switch {
	case len(o.Absence.UnlistedLiveInstances) > 0:
		return fmt.Sprintf("it does not list %s either, whose node has an active heartbeat", o.Absence.UnlistedLiveInstances[0])
	case !o.Absence.NotFound && o.Absence.VisibleLiveNodeCount == 0 && !o.NodeDeleting && !o.Requested:
		return "the response only omits it, and no node with an active heartbeat confirms that this cluster's instances are visible"
	}
	return ""
}
