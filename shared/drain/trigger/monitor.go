package trigger

import (
	"context"
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// describeInterval is how often a waiting drain checks that its instance still runs.
const describeInterval = 10 * time.Second

// Monitor tracks AWS's view of one machine while it is drained. Only the drain's own goroutine may use it.
type Monitor struct {
	*machine.Machine
	// Instance is EC2's latest description, which is zero if there is none.
	Instance instance.Instance
	// IsPoweredOffOrReplaced is true once the instance is powered off, or a successor has adopted its Node.
	IsPoweredOffOrReplaced bool
	// Evidence states what EC2 returned when the cause was validated, or is "".
	Evidence string

	env           *Env
	describeTimer timeutil.Timer
	maintenance   maintenanceState
	hooks         map[string]*hookState
	liveness      livenessState
}

// NewMonitor returns a Monitor that has made no request yet. It copies m, which several drains may share.
func (e *Env) NewMonitor(m *machine.Machine) *Monitor {
	return &Monitor{Machine: new(*m), env: e, hooks: map[string]*hookState{}}
}

// newTarget returns a Target whose Monitor starts from the description that validated cause.
func (e *Env) newTarget(m *machine.Machine, cause state.Cause, described instance.Instance, describeErr error) Target {
	monitor := e.NewMonitor(m)
	monitor.Instance, monitor.describeTimer = described, timeutil.StartTimer(describeInterval)
	switch {
	case describeErr != nil:
		monitor.Evidence = "DescribeInstances failed: " + describeErr.Error()
	case described.State == instance.Unlisted:
		monitor.Evidence = fmt.Sprintf("EC2 does not list instance %s", m.ID)
	default:
		monitor.Evidence = fmt.Sprintf("EC2 reports instance %s as %s", m.ID, described.State)
	}
	return Target{Monitor: monitor, Cause: cause}
}

// IsConfirmed reports whether EC2 has confirmed the causes, which an irreversible step requires.
func (m *Monitor) IsConfirmed() bool {
	return m.Instance.State != instance.Unlisted && !m.maintenance.isUnconfirmed
}

// refreshInstance describes the instance again if describeInterval has passed.
func (m *Monitor) refreshInstance(ctx context.Context) {
	if m.describeTimer.IsRunning() {
		return
	}
	described, err := m.env.instances.describeInstance(ctx, m.env.AWS, m.ID)
	m.describeTimer = timeutil.StartTimer(describeInterval)
	if err == nil {
		m.Instance = described
	}
	successor, _ := m.env.findSuccessor(ctx, m.Machine, m.Instance, err) // Validate has already checked this once
	m.IsPoweredOffOrReplaced = m.IsPoweredOffOrReplaced || isPoweredOff(m.Instance.State) || successor != ""
}

// refreshLifecycle cancels cause if EC2's description contradicts it.
func (m *Monitor) refreshLifecycle(ctx context.Context, cause state.Cause, required lifecycle) *Ending {
	m.refreshInstance(ctx)
	if rejected := checkInstance(cause, m.Instance, required); rejected != nil && !m.IsPoweredOffOrReplaced {
		return &Ending{Reason: "the drain was cancelled: " + rejected.message, IsCancellation: true}
	}
	return nil
}

// lifecycle is the purchase option that an instance must have for a cause to apply.
type lifecycle int

const (
	anyLifecycle lifecycle = iota
	spotLifecycle
	reservedLifecycle
)

// checkInstance rejects a cause that described contradicts. An instance that EC2 does not list contradicts nothing.
func checkInstance(cause state.Cause, described instance.Instance, required lifecycle) *rejection {
	isReserved := described.InCapacityReservation || described.Lifecycle == "interruptible-capacity-reservation" || described.Lifecycle == "capacity-block"
	switch {
	case described.State == instance.Unlisted:
	case isPoweredOff(described.State):
		// A live instance with the same node name may have adopted its Node by now.
		return &rejection{report.AlreadyDown, fmt.Sprintf("instance %s is already %s", described.ID, described.State)}
	case isRestartedAfter(cause, described):
		return &rejection{report.Restarted, fmt.Sprintf("instance %s was started at %s, after the event", described.ID, timeutil.FormatUTC(described.LaunchTime))}
	case required == spotLifecycle && described.Lifecycle != "spot":
		return &rejection{report.NotInterruptible, fmt.Sprintf("EC2 reports that %s is not a spot instance", described.ID)}
	case required == reservedLifecycle && !isReserved:
		return &rejection{report.NotInterruptible, fmt.Sprintf("EC2 reports that %s is not in a capacity reservation", described.ID)}
	}
	return nil
}

func isRestartedAfter(cause state.Cause, described instance.Instance) bool {
	return described.LaunchTime.After(cause.At.Add(maxClockSkew))
}

func checkEventTime(issuedAt, now time.Time) *rejection {
	if issuedAt.After(now.Add(maxClockSkew)) {
		return &rejection{report.FromTheFuture, fmt.Sprintf("the event's time is %s, and the current time is %s", timeutil.FormatUTC(issuedAt), timeutil.FormatUTC(now))}
	}
	return nil
}
