package trigger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/job/settings"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// statusInterval is how often a drain checks whether its maintenance was cancelled.
	statusInterval = time.Minute
	// minMaintenanceNotice spans two polls of the schedule, so that a deferred drain always starts before its event.
	minMaintenanceNotice = 10 * time.Minute
)

// maintenance is an EC2 scheduled event.
type maintenance struct{ noCompletion }

type maintenanceState struct {
	pollTimer timeutil.Timer
	// hasStatus is true once EC2 has returned the instance's status, and isUnconfirmed while every request has failed.
	hasStatus, isUnconfirmed bool
}

func (maintenance) Kind() state.Kind         { return state.Maintenance }
func (maintenance) Accepts(input Input) bool { return hasPayload[event.Maintenance](input) }

// Validate uses a Health event only as a list of instances to check.
func (maintenance) Validate(ctx context.Context, env *Env, input Input) []Target {
	ids := input.Payload.(event.Maintenance).AffectedInstances
	statuses, err := env.AWS.DescribeInstanceStatuses(ctx, ids)
	for _, id := range ids {
		if err != nil {
			env.Report(report.Entry{Instance: id}.WithError(err))
		} else if len(statuses[id].Events) == 0 {
			env.reportRejection(id, &rejection{report.NotConfirmed, fmt.Sprintf("EC2 has no unfinished scheduled event for instance %s", id)})
		}
	}
	targets, _ := env.listMaintenanceTargets(ctx, statuses, report.FindingRaised)
	return targets
}

// PollMaintenance finds the scheduled events that are due. hasDeferred is true if the disruption limit deferred any.
func (e *Env) PollMaintenance(ctx context.Context) (targets []Target, hasDeferred bool) {
	statuses, err := e.AWS.ListScheduledMaintenance(ctx)
	if err != nil {
		e.Report(report.Entry{}.WithError(err))
	}
	return e.listMaintenanceTargets(ctx, statuses, "") // with an action, every poll would announce the same finding
}

// listMaintenanceTargets returns the drains that are due, and reports the other events as findings with findingAction.
func (e *Env) listMaintenanceTargets(ctx context.Context, statuses map[instance.ID]instance.Status, findingAction report.Action) (targets []Target, hasDeferred bool) {
	maps.DeleteFunc(statuses, func(_ instance.ID, s instance.Status) bool { return len(s.Events) == 0 || s.State != instance.Running })
	instances, err := e.describeWithRetry(ctx, slices.Collect(maps.Keys(statuses))...)
	var machines map[instance.ID]*machine.Machine
	if err == nil {
		machines, err = e.findMachines(ctx, LookupTimeout, instances, e.belongsToOtherCluster)
	}
	if err != nil {
		e.Report(report.Entry{}.WithError(err))
	}

	for id, m := range machines {
		cause, isDue := findDueMaintenance(statuses[id].Events, e.Settings.Drainer, e.Now())
		_, isStored := state.GetRecord(m.Node).Find(cause)
		switch {
		case m.IsIgnored():
			e.Report(m.IgnoredEntry())
		case !isDue:
			finding := newMaintenanceFinding(m, statuses[id].Events, e.Settings.Drainer)
			finding.Action = findingAction
			e.Report(finding)
		case !isStored:
			target := e.newTarget(m, cause, instances[id], nil)
			target.Monitor.maintenance = maintenanceState{pollTimer: timeutil.StartTimer(statusInterval), hasStatus: true}
			targets = append(targets, target)
		}
	}
	slices.SortFunc(targets, func(a, b Target) int {
		return cmp.Or(a.Cause.NotBefore.Compare(b.Cause.NotBefore), strings.Compare(a.Monitor.Node.Name, b.Monitor.Node.Name))
	})
	admitted := e.applyLimit(ctx, state.Maintenance, targets, func(cause state.Cause) bool { return isUrgent(cause, e.Settings.Drainer, e.Now()) })
	return admitted, len(admitted) < len(targets)
}

// isUrgent reports whether a maintenance drain is exempt from the disruption limit, which must not cost it its deadline.
func isUrgent(cause state.Cause, drainerSettings settings.Drainer, now time.Time) bool {
	return cause.NotBefore.Sub(now) <= max(drainerSettings.MaintenanceLead/2, minMaintenanceNotice)
}

func (maintenance) GetTraits(cause state.Cause) Traits {
	traits := Traits{
		Rules: predict.NewForcedRules(cause.At, cause.Deadline), Reason: report.MaintenanceDue, Cordon: cordon.Record{Reason: cordon.ForMaintenance},
		Description: formatScheduledEvent(cause.Name, cause.NotBefore),
	}
	traits.WaitsForExit = true
	if (instance.ScheduledEvent{Code: cause.Name}).IsRetirementOrStop() {
		traits.NodeClaimDeletion = DeleteWhenEmpty
	}
	return traits
}

func (maintenance) Refresh(ctx context.Context, monitor *Monitor, cause state.Cause) *Ending {
	if ending := monitor.refreshLifecycle(ctx, cause, anyLifecycle); ending != nil || monitor.maintenance.pollTimer.IsRunning() {
		return ending
	}
	ctx, cancel := context.WithTimeout(ctx, ec2Timeout)
	defer cancel()
	statuses, err := monitor.env.AWS.DescribeInstanceStatuses(ctx, []instance.ID{monitor.ID})
	if err != nil {
		monitor.maintenance.isUnconfirmed = !monitor.maintenance.hasStatus
		return nil
	}
	if !isStillScheduled(cause, statuses[monitor.ID]) { // the timer is not restarted, so that any other event is checked too
		return &Ending{Reason: "EC2 has completed, cancelled or rescheduled its " + cause.Name, IsCancellation: true}
	}
	monitor.maintenance = maintenanceState{pollTimer: timeutil.StartTimer(statusInterval), hasStatus: true}
	return nil
}

func (maintenance) IsExpired(cause state.Cause, observed AWSState, _ time.Time) bool {
	return !isStillScheduled(cause, observed.Status)
}

func requiresDrain(scheduled instance.ScheduledEvent, drainerSettings settings.Drainer) bool {
	return scheduled.IsRetirementOrStop() || drainerSettings.Maintenance == settings.DrainForAll
}

// findDueMaintenance returns the cause for the earliest of events that is within MAINTENANCE_LEAD of now.
func findDueMaintenance(events []instance.ScheduledEvent, drainerSettings settings.Drainer, now time.Time) (cause state.Cause, isDue bool) {
	for _, scheduled := range events {
		if !requiresDrain(scheduled, drainerSettings) || scheduled.NotBefore.Sub(now) > drainerSettings.MaintenanceLead || isDue && !scheduled.NotBefore.Before(cause.NotBefore) {
			continue
		}
		cause, isDue = state.Cause{Kind: state.Maintenance, At: now, Name: scheduled.Code, NotBefore: scheduled.NotBefore}, true
		if scheduled.NotBefore.After(now) {
			cause.Deadline = scheduled.NotBefore
		}
	}
	return cause, isDue
}

// isStillScheduled is false once the event of cause has been completed, cancelled or rescheduled.
func isStillScheduled(cause state.Cause, status instance.Status) bool {
	return slices.ContainsFunc(status.Events, func(e instance.ScheduledEvent) bool {
		return e.Code == cause.Name && e.NotBefore.Equal(cause.NotBefore)
	})
}

func formatScheduledEvent(code string, notBefore time.Time) string {
	return fmt.Sprintf("EC2 has scheduled %s for %s", code, timeutil.FormatUTC(notBefore))
}

func newMaintenanceFinding(m *machine.Machine, events []instance.ScheduledEvent, drainerSettings settings.Drainer) report.Entry {
	first := slices.MinFunc(events, func(a, b instance.ScheduledEvent) int { return a.NotBefore.Compare(b.NotBefore) })
	entry := m.Entry().WithOutcome(report.Finding, report.MaintenanceScheduled, formatScheduledEvent(first.Code, first.NotBefore))
	for _, scheduled := range events {
		line := fmt.Sprintf("the node will not be drained for %s, since MAINTENANCE is %s", scheduled.Code, drainerSettings.Maintenance)
		if requiresDrain(scheduled, drainerSettings) {
			line = fmt.Sprintf("the node will be drained for %s from %s", scheduled.Code, timeutil.FormatUTC(scheduled.NotBefore.Add(-drainerSettings.MaintenanceLead)))
		}
		entry.Evidence = append(entry.Evidence, line)
	}
	return entry
}
