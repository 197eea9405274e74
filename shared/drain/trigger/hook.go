package trigger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/aws/scaling"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// hookConcurrency keeps a scale-in that the schedule finds within Auto Scaling's rate limit.
	hookConcurrency = 8
	// hookLookupTimeout, together with the schedule's own retries, spans the minute until the next scheduled run.
	hookLookupTimeout = 45 * time.Second
)

// lifecycleHook is an Auto Scaling termination hook.
type lifecycleHook struct{}

func (lifecycleHook) Kind() state.Kind         { return state.LifecycleHook }
func (lifecycleHook) Accepts(input Input) bool { return hasPayload[event.LifecycleAction](input) }

func (lifecycleHook) Validate(ctx context.Context, env *Env, input Input) []Target {
	action := input.Payload.(event.LifecycleAction)
	id, configured := action.Instance, env.Settings.Drainer
	if !slices.Contains(configured.Hooks, action.Hook) || len(configured.Groups) > 0 && !slices.Contains(configured.Groups, action.Group) {
		env.reportRejection(id, &rejection{report.OtherHook, fmt.Sprintf("hook %.100q of group %.100q is not in LIFECYCLE_HOOKS and AUTO_SCALING_GROUPS", action.Hook, action.Group)})
		return nil
	}
	var members map[instance.ID]scaling.Member
	err := Retry(ctx, LookupTimeout, func(ctx context.Context) (err error) {
		members, err = scaling.New(env.AWS).DescribeMembers(ctx, []instance.ID{id})
		return err
	})
	switch member := members[id]; {
	case err != nil:
		env.Report(report.Entry{Instance: id}.WithError(err))
	case member.Group != action.Group || !member.IsWaiting():
		env.reportRejection(id, &rejection{report.NotConfirmed, fmt.Sprintf("instance %s is not in a wait state of Auto Scaling group %.100q", id, action.Group)})
	default:
		return env.listHookTargets(ctx, []scaling.Member{member}, []string{action.Hook})
	}
	return nil
}

// PollHooks finds the waiting instances whose event was lost. It skips those whose hook is stored on one of nodes.
func (e *Env) PollHooks(ctx context.Context, nodes []*corev1.Node) []Target {
	members, err := scaling.New(e.AWS).ListWaitingMembers(ctx, e.Settings.Drainer.Groups)
	if err != nil {
		e.Report(report.Entry{}.WithError(err))
	}
	for _, node := range nodes {
		provider, _ := instance.ParseProviderID(node.Spec.ProviderID)
		if (state.Record{Causes: state.GetRecord(node).ListUnfinished()}).HasKind(state.LifecycleHook) {
			members = slices.DeleteFunc(members, func(member scaling.Member) bool { return member.ID == provider.ID })
		}
	}
	return e.listHookTargets(ctx, members, e.Settings.Drainer.Hooks)
}

// listHookTargets returns a Target for each hook in hookNames that one of members waits on.
func (e *Env) listHookTargets(ctx context.Context, members []scaling.Member, hookNames []string) []Target {
	ids := make([]instance.ID, len(members))
	for i, member := range members {
		ids[i] = member.ID
	}
	var instances map[instance.ID]instance.Instance
	var machines map[instance.ID]*machine.Machine
	lookupErr := e.runWithHeartbeats(ctx, func(context.Context) []scaling.Member { return members }, func() (err error) {
		if instances, err = e.describeWithRetry(ctx, ids...); err == nil {
			machines, err = e.findMachines(ctx, hookLookupTimeout, instances, e.belongsToOtherCluster)
		}
		return err
	})
	return slices.Concat(parallel.Map(hookConcurrency, members, func(member scaling.Member) (targets []Target) {
		m, described := machines[member.ID], instances[member.ID]
		switch {
		// The other clusters of the account get the same event, so without a Node only the tags prove ownership.
		case m == nil && (lookupErr != nil || !described.HasClusterTag(e.Settings.ClusterName)):
			e.reportMissingNode(member.ID, described, lookupErr)
		case m != nil && m.IsIgnored():
			e.Report(m.IgnoredEntry())
		default:
			if err := Retry(ctx, LookupTimeout, func(ctx context.Context) (err error) {
				targets, err = e.confirmHooks(ctx, member, m, described, hookNames)
				return err
			}); err != nil {
				e.Report(report.Entry{Instance: member.ID}.WithError(err))
			}
		}
		return targets
	})...)
}

// confirmHooks returns a Target for each hook that member waits on. m is nil if the instance has no Node.
func (e *Env) confirmHooks(ctx context.Context, member scaling.Member, m *machine.Machine, described instance.Instance, hookNames []string) (targets []Target, err error) {
	client := scaling.New(e.AWS)
	hooks, err := e.hooks.Get(member.Group, predict.CacheTTL, func() ([]scaling.Hook, error) { return client.ListTerminationHooks(ctx, member.Group) })
	if err != nil {
		return nil, err
	}
	hasActiveHook := false
	for _, hook := range hooks {
		if !slices.Contains(hookNames, hook.Name) {
			continue
		}
		// The instance may wait on another tool's hook. Only a successful heartbeat proves that it waits on this one.
		if err := client.RecordHeartbeat(ctx, hook.Group, hook.Name, member.ID); errors.Is(err, scaling.ErrNoLifecycleAction) {
			continue
		} else if err != nil {
			return targets, err
		}
		hasActiveHook = true
		cause := newHookCause(hook, e.Settings.Drainer.Timeout, e.Now())
		if m == nil || isPoweredOff(described.State) || e.reportIfAdopted(ctx, m, described, nil) {
			if err := e.completeHook(ctx, report.Entry{Instance: member.ID}, cause, "the instance has no running node to drain"); err != nil {
				return targets, err
			}
			continue
		}
		target := e.newTarget(m, cause, described, nil)
		target.Monitor.getHookState(cause).lastHeartbeatTime = e.Now()
		targets = append(targets, target)
	}
	if !hasActiveHook {
		e.reportRejection(member.ID, &rejection{report.NotConfirmed, fmt.Sprintf("instance %s waits on none of the hooks %v", member.ID, hookNames)})
	}
	return targets, nil
}

// newHookCause sets the deadline to Auto Scaling's global timeout, less one heartbeat timeout that may have passed
// already. drainTimeout, if not nil, can only shorten it.
func newHookCause(hook scaling.Hook, drainTimeout *time.Duration, now time.Time) state.Cause {
	notice := hook.GlobalTimeout - hook.HeartbeatTimeout
	if drainTimeout != nil {
		notice = min(notice, *drainTimeout)
	}
	return state.Cause{
		Kind: state.LifecycleHook, At: now, Deadline: now.Add(notice).UTC().Truncate(time.Second),
		Name: hook.Name, Group: hook.Group, HeartbeatSeconds: int(hook.HeartbeatTimeout.Seconds()),
	}
}

func (lifecycleHook) GetTraits(cause state.Cause) Traits {
	rules := predict.NewForcedRules(cause.At, cause.Deadline)
	rules.WaitsForExit, rules.EndsOnCompletion = true, true
	return Traits{
		Rules: rules, Reason: report.LifecycleHook, Cordon: cordon.Record{Reason: cordon.ForLifecycleHook},
		Description: fmt.Sprintf("the instance waits on lifecycle hook %s of group %s until %s at the latest", cause.Name, cause.Group, timeutil.FormatUTC(cause.Deadline)),
	}
}

func (lifecycleHook) Refresh(ctx context.Context, monitor *Monitor, cause state.Cause) *Ending {
	if !monitor.getHookState(cause).sendHeartbeatIfDue(ctx, monitor.env, cause, monitor.ID) {
		return &Ending{Reason: "the instance no longer waits on lifecycle hook " + cause.Name}
	}
	monitor.refreshInstance(ctx)
	// The pods of a failed host never terminate, and only the instance's termination detaches their volumes.
	if lastHeartbeatTime, isFailed := monitor.checkHostFailure(ctx); isFailed {
		return &Ending{Reason: fmt.Sprintf("node %s has sent no heartbeat since %s", monitor.Node.Name, timeutil.FormatUTC(lastHeartbeatTime))}
	}
	return nil
}

func (lifecycleHook) Complete(ctx context.Context, monitor *Monitor, cause state.Cause, reason string) error {
	if !monitor.getHookState(cause).isActive() {
		return nil
	}
	return monitor.env.completeHook(ctx, monitor.Entry(), cause, reason)
}

func (lifecycleHook) IsExpired(_ state.Cause, observed AWSState, _ time.Time) bool {
	return observed.Member.Group == "" || observed.Member.IsInService()
}

// completeHook lets Auto Scaling continue with the instance of entry. It reports nothing if another run was first.
func (e *Env) completeHook(ctx context.Context, entry report.Entry, cause state.Cause, reason string) error {
	err := scaling.New(e.AWS).CompleteLifecycleAction(ctx, cause.Group, cause.Name, entry.Instance)
	if errors.Is(err, scaling.ErrNoLifecycleAction) {
		return nil
	}
	verb := "completed"
	if e.Mode.DryRun {
		verb = "will complete"
	}
	if err == nil {
		e.Report(entry.WithOutcome(e.ChangeOutcome(), report.HookCompleted, fmt.Sprintf("%s lifecycle hook %s of group %s: %s", verb, cause.Name, cause.Group, reason)))
	}
	return err
}
