// Package replay sends events from a file, the dead-letter queue or the archive to the functions that own them. An event
// only identifies the objects to evaluate, so a replay is as safe as the original delivery.
package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// The limits of one request. They keep it within Lambda's payload limit and the reaper's one-minute timeout.
const (
	maxEventsPerRequest = 1000
	maxBytesPerRequest  = 4 << 20
)

// SendFunc sends a replay request to function, and returns the entries of its result.
type SendFunc func(ctx context.Context, function event.Function, request event.Request) []report.Entry

// Events is a collection of events to replay. Events with the same key are sent once. The zero value is empty.
type Events struct {
	Count int // including duplicates

	distinct       []savedEvent
	seen           map[eventKey]bool
	ownerlessCount int            // events of a known type that require no action, such as an instance start
	unknownCounts  map[string]int // by detail-type
}

// eventKey contains the parts of an event that determine a function's work: the payload's type and values.
type eventKey struct{ kind, values string }

// savedEvent contains only the parts of an event that a replay needs.
type savedEvent struct {
	eventKey
	payload event.Payload
	raw     json.RawMessage
}

func getEventKey(e event.Event) eventKey {
	return eventKey{fmt.Sprintf("%T", e.Payload), fmt.Sprint(e.Account, " ", e.Region, " ", e.Payload)}
}

// Add adds an event.
func (e *Events) Add(added event.Event) {
	e.Count++
	if e.seen == nil {
		e.seen, e.unknownCounts = map[eventKey]bool{}, map[string]int{}
	}
	switch key := getEventKey(added); {
	case added.Payload == event.Unknown{}:
		e.unknownCounts[added.DetailType]++
	case len(added.Payload.Owners()) == 0:
		e.ownerlessCount++
	case !e.seen[key]:
		e.seen[key] = true
		e.distinct = append(e.distinct, savedEvent{key, added.Payload, added.Raw})
	}
}

// ReportUnowned returns entries for the events that no function handles. An unknown event type is a finding, because it may
// be a typo.
func (e *Events) ReportUnowned() []report.Entry {
	var entries []report.Entry
	if e.ownerlessCount > 0 {
		entries = append(entries, report.Entry{}.WithOutcome(report.Skipped, report.OfNoInterest,
			fmt.Sprintf(`%d of the events require no action, such as a state other than "terminated"`, e.ownerlessCount)))
	}
	for _, detailType := range slices.Sorted(maps.Keys(e.unknownCounts)) {
		entries = append(entries, report.Entry{}.WithOutcome(report.Finding, report.UnknownEvent, fmt.Sprintf(
			`not replayed (%d): no function handles the "detail-type" %+.100q from that "source"`, e.unknownCounts[detailType], detailType)))
	}
	return entries
}

// Replay sends the events in batches, and returns a predicate that reports whether the replay of an event succeeded.
func (e *Events) Replay(ctx context.Context, send SendFunc) (succeeded func(event.Event) bool) {
	failed := map[eventKey]bool{}
	for _, function := range e.listOwners() {
		for _, batch := range e.splitIntoBatches(function) {
			request := event.Request{Action: event.Replay}
			for _, item := range batch {
				request.Events = append(request.Events, item.raw)
			}
			hasFailed := report.Result{Entries: send(ctx, function, request)}.NewFailureMatcher()
			for _, item := range batch {
				if hasFailed(item.payload.Instances()) {
					failed[item.eventKey] = true
				}
			}
		}
	}
	return func(item event.Event) bool { return e.seen[getEventKey(item)] && !failed[getEventKey(item)] }
}

// listOwners returns the functions to send events to, in order. The drainer is first, because only its events have
// deadlines. The reaper is second, because deleting a NodeClaim can unblock an EC2NodeClass.
func (e *Events) listOwners() []event.Function {
	owners := []event.Function{event.Drainer, event.Reaper}
	for _, item := range e.distinct {
		for _, owner := range item.payload.Owners() {
			if !slices.Contains(owners, owner) {
				owners = append(owners, owner)
			}
		}
	}
	return owners
}

// splitIntoBatches puts each payload type in separate batches: in a batch with a schedule event, a termination would be
// handled only by the sweep.
func (e *Events) splitIntoBatches(function event.Function) [][]savedEvent {
	owned := slices.DeleteFunc(slices.Clone(e.distinct), func(item savedEvent) bool { return !slices.Contains(item.payload.Owners(), function) })
	slices.SortStableFunc(owned, func(a, b savedEvent) int { return strings.Compare(a.kind, b.kind) })
	var batches [][]savedEvent
	start, size := 0, 0
	for i, item := range owned {
		size += len(item.raw)
		if next := i + 1; next == len(owned) || owned[next].kind != item.kind || next-start == maxEventsPerRequest || size+len(owned[next].raw) > maxBytesPerRequest {
			batches = append(batches, owned[start:next])
			start, size = next, 0
		}
	}
	return batches
}
