package trigger

import (
	"context"
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// warningMaxGracePeriod is how much of a grace period the last call reserves in a two-minute notice.
const warningMaxGracePeriod = 30 * time.Second

// The labels in which Karpenter and EKS record an instance's purchase option.
const (
	karpenterCapacityType = "karpenter.sh/capacity-type"
	eksCapacityType       = "eks.amazonaws.com/capacityType"
)

// interruption is a spot or capacity-reservation warning.
type interruption struct{ noCompletion }

func (interruption) Kind() state.Kind         { return state.Interruption }
func (interruption) Accepts(input Input) bool { return hasPayload[event.InterruptionWarning](input) }

func (interruption) Validate(ctx context.Context, env *Env, input Input) []Target {
	warning := input.Payload.(event.InterruptionWarning)
	id := warning.Instance
	cause := state.Cause{Kind: state.Interruption, At: warning.IssuedAt, Deadline: warning.Deadline, Name: warning.Action, Spot: warning.Spot}
	if env.reportRejection(id, checkWarning(warning, env.Now())) {
		return nil
	}
	describeCtx, cancel := context.WithTimeout(ctx, ec2Timeout)
	instances, describeErr := env.AWS.DescribeInstances(describeCtx, []instance.ID{id})
	cancel()
	described := instances[id]
	if timeutil.IsReached(cause.Deadline, env.Now()) {
		env.reportTooLate(ctx, id, described, cause.Deadline)
		return nil
	}
	if env.reportRejection(id, checkInstance(cause, described, getWarnedLifecycle(cause))) {
		return nil
	}
	m, err := env.findMachine(ctx, cause.Deadline.Sub(env.Now()), id, described)
	switch {
	case m == nil:
		env.reportMissingNode(id, described, err)
	case described.State == instance.Unlisted && env.reportRejection(id, checkCapacityLabels(getWarnedLifecycle(cause), m.Node.Labels)):
	case env.reportIfAdopted(ctx, m, described, describeErr):
	default:
		return []Target{env.newTarget(m, cause, described, describeErr)}
	}
	return nil
}

func (interruption) GetTraits(cause state.Cause) Traits {
	rules := predict.NewForcedRules(cause.At, cause.Deadline)
	rules.Notice.MaxGracePeriod = min(rules.Notice.MaxGracePeriod, warningMaxGracePeriod)
	return Traits{
		Rules: rules, Reason: report.Interrupted, NodeClaimDeletion: DeleteAtStart,
		Cordon:      cordon.Record{Reason: cordon.ForInterruption, Deadline: cause.Deadline},
		Description: fmt.Sprintf("EC2 will %s the instance at %s", cause.Name, timeutil.FormatUTC(cause.Deadline)),
	}
}

func (interruption) Refresh(ctx context.Context, monitor *Monitor, cause state.Cause) *Ending {
	return monitor.refreshLifecycle(ctx, cause, getWarnedLifecycle(cause))
}

func (interruption) IsExpired(cause state.Cause, observed AWSState, now time.Time) bool {
	return !now.Before(cause.Deadline.Add(blockTerminationLead)) || isRestartedAfter(cause, observed.Instance)
}

func getWarnedLifecycle(cause state.Cause) lifecycle {
	if cause.Spot {
		return spotLifecycle
	}
	return reservedLifecycle
}

// checkWarning rejects a warning regardless of the instance's state.
func checkWarning(warning event.InterruptionWarning, now time.Time) *rejection {
	switch {
	case warning.Action == "hibernate":
		return &rejection{report.Hibernating, "the action is hibernate, which has no notice period"}
	case warning.Action != "terminate" && warning.Action != "stop":
		return &rejection{report.UnknownAction, fmt.Sprintf("the action is %.40q, expected terminate or stop", warning.Action)}
	}
	return checkEventTime(warning.IssuedAt, now)
}

// checkCapacityLabels is the fallback for checkInstance when EC2 does not describe the instance.
func checkCapacityLabels(required lifecycle, labels map[string]string) *rejection {
	isSpot, karpenterType, eksType := required == spotLifecycle, labels[karpenterCapacityType], labels[eksCapacityType]
	var key string
	switch {
	case isSpot && karpenterType != "" && karpenterType != "spot", !isSpot && karpenterType != "" && karpenterType != "reserved":
		key = karpenterCapacityType
	case isSpot && eksType != "" && eksType != "SPOT", !isSpot && eksType == "SPOT":
		key = eksCapacityType
	default:
		return nil
	}
	return &rejection{report.NotInterruptible, fmt.Sprintf("EC2 did not describe the instance, and its Node has the label %s=%s", key, labels[key])}
}

// reportTooLate raises a finding if a node of this cluster was not drained because its warning arrived after deadline.
// A manual replay of an old warning is only skipped.
func (e *Env) reportTooLate(ctx context.Context, id instance.ID, described instance.Instance, deadline time.Time) {
	entry, outcome := report.Entry{Instance: id}, report.Skipped
	if !e.Mode.Manual {
		m, _ := e.findMachine(ctx, 0, id, described) // on an error, the tags decide
		if m != nil {
			entry = m.Entry()
		}
		if m != nil && hasMissedNotice(m) || m == nil && described.HasClusterTag(e.Settings.ClusterName) {
			outcome, entry.Action = report.Finding, report.FindingRaised
		}
	}
	e.Report(entry.WithOutcome(outcome, report.TooLate, "the warning's deadline passed at "+timeutil.FormatUTC(deadline)))
}

// hasMissedNotice is false for a node that has opted out, and for one that an earlier warning has drained.
func hasMissedNotice(m *machine.Machine) bool {
	record := state.GetRecord(m.Node)
	return !m.IsIgnored() && !record.HasKind(state.Interruption) && !record.HasKind(state.CapacityBlock)
}
