package event

import (
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// StateChange is an EC2 instance state-change notification.
type StateChange struct {
	Instance instance.ID
	State    instance.State
}

// Owners is empty for a state that requires no action, such as running.
func (header StateChange) Owners() []Function {
	if header.State == instance.Terminated || header.State == instance.Stopped {
		return []Function{Reaper}
	}
	if header.State.IsStoppingOrShuttingDown() {
		return []Function{Drainer}
	}
	return nil
}

func (header StateChange) Instances() []instance.ID { return []instance.ID{header.Instance} }

// InterruptionWarning is the warning that EC2 will interrupt a spot or capacity reservation instance.
type InterruptionWarning struct {
	Instance instance.ID
	Spot     bool
	Action   string // terminate, stop or hibernate
	IssuedAt time.Time
	Deadline time.Time
}

func (InterruptionWarning) Owners() []Function         { return []Function{Drainer} }
func (w InterruptionWarning) Instances() []instance.ID { return []instance.ID{w.Instance} }

// Rebalance is a rebalance recommendation: a spot instance has an elevated risk of interruption.
type Rebalance struct {
	Instance instance.ID
	IssuedAt time.Time
}

func (Rebalance) Owners() []Function         { return []Function{Drainer} }
func (r Rebalance) Instances() []instance.ID { return []instance.ID{r.Instance} }

// LifecycleAction is the notification that an instance is waiting for an Auto Scaling termination hook.
type LifecycleAction struct {
	Instance    instance.ID
	Group, Hook string
}

func (LifecycleAction) Owners() []Function         { return []Function{Drainer} }
func (a LifecycleAction) Instances() []instance.ID { return []instance.ID{a.Instance} }

// Maintenance is an AWS Health event, which indicates that AffectedInstances may have scheduled EC2 events.
type Maintenance struct{ AffectedInstances []instance.ID }

// Owners is empty for a Health event that affects no instance.
func (m Maintenance) Owners() []Function {
	if len(m.AffectedInstances) == 0 {
		return nil
	}
	return []Function{Drainer}
}

func (m Maintenance) Instances() []instance.ID { return m.AffectedInstances }

// CapacityBlockExpiration is the warning that EC2 will terminate the instances of a capacity block.
type CapacityBlockExpiration struct {
	noInstances
	ReservationID string
	EndTime       time.Time
}

func (CapacityBlockExpiration) Owners() []Function { return []Function{Drainer} }

// Schedule is the event that triggers a periodic run.
type Schedule struct{ noInstances }

func (Schedule) Owners() []Function { return []Function{Reaper, Drainer, NodeClass, DoctorFunction} }

// ParameterChange is the notification that an SSM parameter changed.
type ParameterChange struct {
	noInstances
	Name string
}

func (ParameterChange) Owners() []Function { return []Function{NodeClass} }

// ImageChange is the notification that an AMI changed state.
type ImageChange struct {
	noInstances
	ImageID string
}

func (ImageChange) Owners() []Function { return []Function{NodeClass} }

// NodeReaped is the reaper's outcome event. It has an owner only if the NodeClaim blocked the deletion of an EC2NodeClass.
type NodeReaped struct {
	noInstances
	Cluster, Class   string
	ClassTerminating bool
}

func (n NodeReaped) Owners() []Function {
	if n.ClassTerminating {
		return []Function{NodeClass}
	}
	return nil
}

// Unknown is a well-formed event of a type that no function handles.
type Unknown struct{ noInstances }

func (Unknown) Owners() []Function { return nil }

type noInstances struct{}

func (noInstances) Instances() []instance.ID { return nil }
