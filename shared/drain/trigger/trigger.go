// Package trigger has one type for each kind of cause. It validates the cause's event against AWS, keeps the cause
// current while the drain lasts, and completes it.
package trigger

import (
	"context"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/job/settings"
)

// triggers has every kind of cause.
var triggers = []Trigger{interruption{}, capacityBlock{}, lifecycleHook{}, maintenance{}, rebalance{}, operator{}}

// Trigger is one kind of cause.
type Trigger interface {
	Kind() state.Kind
	// Accepts reports whether input is this kind's event or request.
	Accepts(input Input) bool
	// Validate returns the drains that input justifies, and reports why it justifies no others.
	Validate(ctx context.Context, env *Env, input Input) []Target
	// GetTraits returns how a node is drained for cause.
	GetTraits(cause state.Cause) Traits
	// Refresh returns why cause no longer applies, or nil. It is called in every reconcile, and limits its own requests.
	Refresh(ctx context.Context, monitor *Monitor, cause state.Cause) *Ending
	// Complete notifies AWS that the drain for cause has ended, for the given reason.
	Complete(ctx context.Context, monitor *Monitor, cause state.Cause, reason string) error
	// IsExpired reports whether a finished cause no longer justifies its cordon.
	IsExpired(cause state.Cause, observed AWSState, now time.Time) bool
}

// Input is an event's payload, or an operator's request.
type Input struct {
	Payload event.Payload
	Request *event.Request
}

// Target is a validated cause for one machine.
type Target struct {
	Monitor *Monitor
	Cause   state.Cause
}

// Traits are the properties of one cause.
type Traits struct {
	predict.Rules
	// Description states the cause, for evidence.
	Description string
	Reason      report.Reason
	// Cordon is the cordon record, without its time.
	Cordon            cordon.Record
	NodeClaimDeletion NodeClaimDeletion
	// IsRequest is true for an operator's cause, which replaces a stored cause of its kind.
	IsRequest bool
}

// NodeClaimDeletion specifies the phase in which a drain deletes the node's NodeClaim, so that Karpenter replaces the node.
type NodeClaimDeletion int

// The values of NodeClaimDeletion, in order of precedence.
const (
	DeleteNever NodeClaimDeletion = iota
	// DeleteWhenEmpty waits until every pod is evicted, since Karpenter would end the instance long before AWS does.
	DeleteWhenEmpty
	DeleteAtStart
)

// Ending is why a cause has ended.
type Ending struct {
	Reason string
	// IsCancellation is true if the instance is expected to keep running.
	IsCancellation bool
}

// Validate passes input to the trigger that accepts it. isAccepted is false if none does.
func Validate(ctx context.Context, env *Env, input Input) (targets []Target, isAccepted bool) {
	index := slices.IndexFunc(triggers, func(trigger Trigger) bool { return trigger.Accepts(input) })
	if index < 0 {
		return nil, false
	}
	return triggers[index].Validate(ctx, env, input), true
}

// Find returns the trigger for kind, or nil if a later version defined kind.
func Find(kind state.Kind) Trigger {
	if index := slices.IndexFunc(triggers, func(trigger Trigger) bool { return trigger.Kind() == kind }); index >= 0 {
		return triggers[index]
	}
	return nil
}

// GetTraits returns the traits of a cause of a known kind.
func GetTraits(cause state.Cause) Traits { return Find(cause.Kind).GetTraits(cause) }

// ListActive returns the unfinished causes of record whose kinds are known.
func ListActive(record state.Record) []state.Cause {
	return slices.DeleteFunc(record.ListUnfinished(), func(cause state.Cause) bool { return Find(cause.Kind) == nil })
}

// NewPolicy combines the rules of causes, whose kinds must be known.
func NewPolicy(drainerSettings settings.Drainer, causes []state.Cause) predict.Policy {
	rules := make([]predict.Rules, len(causes))
	for i, cause := range causes {
		rules[i] = GetTraits(cause).Rules
	}
	return predict.NewPolicy(drainerSettings, rules...)
}

// noCompletion implements Trigger.Complete for the kinds that AWS does not wait for.
type noCompletion struct{}

func (noCompletion) Complete(context.Context, *Monitor, state.Cause, string) error { return nil }

func hasPayload[T event.Payload](input Input) bool {
	_, matches := input.Payload.(T)
	return matches
}
