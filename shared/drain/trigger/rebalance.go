package trigger

import (
	"context"
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/job/settings"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// recommendationMaxAge is how long a rebalance recommendation is valid. No API call can confirm one.
const recommendationMaxAge = 10 * time.Minute

// rebalance is an EC2 rebalance recommendation.
type rebalance struct{ noCompletion }

func (rebalance) Kind() state.Kind         { return state.Rebalance }
func (rebalance) Accepts(input Input) bool { return hasPayload[event.Rebalance](input) }

func (rebalance) Validate(ctx context.Context, env *Env, input Input) []Target {
	recommendation := input.Payload.(event.Rebalance)
	id, mode := recommendation.Instance, env.Settings.Drainer.Rebalance
	if env.reportRejection(id, checkRecommendation(recommendation, mode, env.Now())) {
		return nil
	}
	cause := state.Cause{Kind: state.Rebalance, At: recommendation.IssuedAt, CordonOnly: mode == settings.RebalanceCordon}
	instances, err := env.describeWithRetry(ctx, id)
	described := instances[id]
	switch {
	case err != nil:
		env.reportMissingNode(id, described, err)
	case described.State != instance.Running:
		env.reportRejection(id, &rejection{report.NotConfirmed, fmt.Sprintf("EC2 does not report instance %s as running", id)})
	case env.reportRejection(id, checkInstance(cause, described, spotLifecycle)):
	default:
		m, err := env.findMachine(ctx, LookupTimeout, id, described)
		if m != nil {
			return env.applyLimit(ctx, state.Rebalance, []Target{env.newTarget(m, cause, described, nil)}, func(state.Cause) bool { return false })
		}
		env.reportMissingNode(id, described, err)
	}
	return nil
}

func (rebalance) GetTraits(state.Cause) Traits {
	return Traits{Reason: report.RebalanceRecommended, Cordon: cordon.Record{Reason: cordon.ForRebalance}, Description: "EC2 recommends a rebalance"}
}

func (rebalance) Refresh(ctx context.Context, monitor *Monitor, cause state.Cause) *Ending {
	return monitor.refreshLifecycle(ctx, cause, spotLifecycle)
}

func (rebalance) IsExpired(cause state.Cause, observed AWSState, _ time.Time) bool {
	return isRestartedAfter(cause, observed.Instance)
}

// checkRecommendation rejects a recommendation regardless of the instance's state.
func checkRecommendation(recommendation event.Rebalance, mode settings.RebalanceMode, now time.Time) *rejection {
	switch {
	case mode == settings.RebalanceIgnore:
		return &rejection{report.OfNoInterest, "REBALANCE is ignore"}
	case now.Sub(recommendation.IssuedAt) > recommendationMaxAge:
		return &rejection{report.TooLate, fmt.Sprintf("the recommendation was issued at %s, more than %s ago", timeutil.FormatUTC(recommendation.IssuedAt), recommendationMaxAge)}
	}
	return checkEventTime(recommendation.IssuedAt, now)
}
