package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// cleanupTimeout is the timeout for deleting messages or resetting their visibility, which also happens after an interrupt.
const cleanupTimeout = 30 * time.Second

// DeadLetters is the state of one replay of the dead-letter queue.
type DeadLetters struct {
	Queue   deployment.Queue
	Send    SendFunc
	Approve bool
	// VisibilityTimeout is the maximum duration of the replay. If the process is killed, messages stay invisible for this
	// long.
	VisibilityTimeout time.Duration

	inFlight                    map[string]deployment.Message // received and not deleted, by ID
	replayedCount, deletedCount int
	entries                     []report.Entry
}

// Replay replays every visible message, and returns entries about the queue. A message is deleted only if Approve is set and
// its replay succeeded. The others stay invisible until the end, so that each is received once.
func (d *DeadLetters) Replay(ctx context.Context) []report.Entry {
	d.inFlight = map[string]deployment.Message{}
	for hasMore := true; hasMore; {
		var batch []deployment.Message
		batch, hasMore = d.receiveBatch(ctx)
		d.replayBatch(ctx, batch)
	}
	cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := d.Queue.ResetVisibility(cleanupCtx, slices.Collect(maps.Values(d.inFlight))); err != nil {
		d.entries = append(d.entries, report.Entry{}.WithOutcome(report.Warning, report.StillHidden,
			fmt.Sprintf("the remaining messages become visible again within %s: %v", d.VisibilityTimeout+cleanupTimeout, err)))
	}
	return append(d.entries, d.buildSummary())
}

func (d *DeadLetters) receiveBatch(ctx context.Context) (batch []deployment.Message, hasMore bool) {
	for len(batch) < maxEventsPerRequest {
		messages, err := d.Queue.Receive(ctx, d.VisibilityTimeout+cleanupTimeout)
		if err != nil {
			d.entries = append(d.entries, report.Entry{}.WithError(err))
		}
		if len(messages) == 0 {
			return batch, false
		}
		for _, m := range messages {
			if _, isRedelivered := d.inFlight[m.ID]; !isRedelivered {
				batch = append(batch, m)
			}
			d.inFlight[m.ID] = m // only the latest receipt handle is valid
		}
	}
	return batch, true
}

func (d *DeadLetters) replayBatch(ctx context.Context, batch []deployment.Message) {
	var events Events
	decoded := map[string]event.Event{}
	for _, m := range batch {
		entry := report.Entry{Object: report.Object{Kind: "Message", Name: m.ID}}
		switch e, err := event.DecodeEvent([]byte(m.Body)); {
		case err != nil:
			d.entries = append(d.entries, entry.WithOutcome(report.Finding, report.NotAnEvent, "left in the queue: "+err.Error()))
		case len(e.Payload.Owners()) == 0: // such as an outcome event that was not delivered to its topic
			d.entries = append(d.entries, entry.WithOutcome(report.Finding, report.OfNoInterest, fmt.Sprintf("left in the queue: no function acts on this %.100q", e.DetailType)))
		default:
			events.Add(e)
			decoded[m.ID] = e
		}
	}
	succeeded := events.Replay(ctx, d.Send)
	var replayed []deployment.Message
	for id, e := range decoded {
		if succeeded(e) {
			replayed = append(replayed, d.inFlight[id])
		}
	}
	if d.replayedCount += len(replayed); !d.Approve {
		return
	}
	cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	deleted, err := d.Queue.Delete(cleanupCtx, replayed)
	if err != nil {
		d.entries = append(d.entries, report.Entry{}.WithError(err))
	}
	d.deletedCount += len(deleted)
	for _, m := range deleted {
		delete(d.inFlight, m.ID)
	}
}

func (d *DeadLetters) buildSummary() report.Entry {
	entry := report.Entry{Object: report.Object{Kind: "Queue", Name: d.Queue.Name()}}
	receivedCount := d.deletedCount + len(d.inFlight)
	switch {
	case receivedCount == 0:
		return entry.WithOutcome(report.Skipped, report.Empty, "no message was read")
	case !d.Approve && d.replayedCount > 0:
		return entry.WithOutcome(report.Planned, report.Replayed, fmt.Sprintf("would replay and delete %d of its %d messages", d.replayedCount, receivedCount))
	case d.deletedCount > 0:
		return entry.WithOutcome(report.Changed, report.Replayed, fmt.Sprintf("replayed and deleted %d of its %d messages", d.deletedCount, receivedCount))
	}
	return entry.WithOutcome(report.Skipped, report.Kept, fmt.Sprintf("keeps every message (%d)", receivedCount))
}
