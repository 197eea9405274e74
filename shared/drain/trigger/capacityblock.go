package trigger

import (
	"context"
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// blockTerminationLead is how long before a capacity block's end time EC2 starts to terminate its instances.
	blockTerminationLead = 30 * time.Minute
	// ultraServerTerminationLead is the same for UltraServers, whose warning is correspondingly earlier.
	ultraServerTerminationLead = time.Hour
	// blockNotice is how long before the termination EC2 sends its warning.
	blockNotice = 10 * time.Minute
)

// capacityBlock is the end of a capacity block.
type capacityBlock struct{ noCompletion }

func (capacityBlock) Kind() state.Kind { return state.CapacityBlock }
func (capacityBlock) Accepts(input Input) bool {
	return hasPayload[event.CapacityBlockExpiration](input)
}

func (capacityBlock) Validate(ctx context.Context, env *Env, input Input) []Target {
	expiration := input.Payload.(event.CapacityBlockExpiration)
	var endTime time.Time
	var members []instance.Instance
	err := Retry(ctx, LookupTimeout, func(ctx context.Context) (err error) {
		if endTime, err = env.AWS.GetCapacityBlockEndTime(ctx, expiration.ReservationID); err == nil && endTime.Equal(expiration.EndTime) {
			members, err = env.AWS.DescribeInstancesByFilter(ctx, "capacity-reservation-id", []string{expiration.ReservationID})
		}
		return err
	})
	deadline := getBlockDeadline(expiration.EndTime, env.Now())
	switch {
	case err != nil:
		env.Report(report.Entry{}.WithError(err))
	case !endTime.Equal(expiration.EndTime):
		env.reportRejection("", &rejection{report.NotConfirmed, fmt.Sprintf("EC2 has no capacity block %s that ends at %s", expiration.ReservationID, timeutil.FormatUTC(expiration.EndTime))})
	case deadline.IsZero():
		env.reportRejection("", &rejection{report.NotConfirmed, fmt.Sprintf("capacity block %s does not end until %s", expiration.ReservationID, timeutil.FormatUTC(endTime))})
	default:
		return env.listBlockTargets(ctx, members, state.Cause{Kind: state.CapacityBlock, At: env.Now(), Deadline: deadline, Name: expiration.ReservationID})
	}
	return nil
}

func (e *Env) listBlockTargets(ctx context.Context, members []instance.Instance, cause state.Cause) (targets []Target) {
	running := map[instance.ID]instance.Instance{}
	for _, member := range members {
		if member.State == instance.Running {
			running[member.ID] = member
		}
	}
	machines, err := e.findMachines(ctx, LookupTimeout, running, e.belongsToOtherCluster)
	for id, described := range running {
		switch m := machines[id]; {
		case m == nil:
			e.reportMissingNode(id, described, err)
		case timeutil.IsReached(cause.Deadline, e.Now()):
			e.reportTooLate(ctx, id, described, cause.Deadline)
		default:
			targets = append(targets, e.newTarget(m, cause, described, nil))
		}
	}
	return targets
}

func (capacityBlock) GetTraits(cause state.Cause) Traits {
	return Traits{
		Rules: predict.NewForcedRules(cause.At, cause.Deadline), Reason: report.CapacityBlockEnding, NodeClaimDeletion: DeleteAtStart,
		// EC2 terminates the instances one at a time until the block's end time.
		Cordon:      cordon.Record{Reason: cordon.ForInterruption, Deadline: cause.Deadline.Add(blockTerminationLead)},
		Description: fmt.Sprintf("EC2 will terminate the instances of capacity block %s from %s", cause.Name, timeutil.FormatUTC(cause.Deadline)),
	}
}

func (capacityBlock) Refresh(ctx context.Context, monitor *Monitor, cause state.Cause) *Ending {
	return monitor.refreshLifecycle(ctx, cause, reservedLifecycle)
}

func (capacityBlock) IsExpired(cause state.Cause, observed AWSState, now time.Time) bool {
	return interruption{}.IsExpired(cause, observed, now)
}

// getBlockDeadline returns when EC2 starts to terminate the instances of a block that ends at endTime, given a warning
// that arrives at now. It is zero if no warning is due yet.
func getBlockDeadline(endTime, now time.Time) time.Time {
	if deadline := endTime.Add(-ultraServerTerminationLead); now.Before(deadline) && deadline.Sub(now) <= blockNotice+maxClockSkew {
		return deadline
	}
	if deadline := endTime.Add(-blockTerminationLead); deadline.Sub(now) <= blockNotice+maxClockSkew {
		return deadline
	}
	return time.Time{}
}
