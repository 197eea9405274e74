package job

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

const (
	// batchDelay is the maximum time that an outcome event is buffered for batching.
	batchDelay = 250 * time.Millisecond
	// announceTimeout is the timeout for pending announcements after the job has returned.
	announceTimeout = 10 * time.Second
	// responseMargin is reserved before the deadline, so that a hung announcement cannot prevent the response.
	responseMargin = time.Second
)

// announcer records each change as a Kubernetes Event and an outcome event, concurrently with the job.
type announcer struct {
	env    Env
	ctx    context.Context
	cancel context.CancelFunc
	// cancelled is closed when the run is cancelled. The timeout for pending announcements is then reportingMargin.
	cancelled <-chan struct{}
	calls     sync.WaitGroup

	// These fields are written under recorder.mu, and read after the job has returned.
	announced   []report.Entry
	disruptions disruptionIndex

	mu            sync.Mutex
	pendingEvents []aws.Event
	failures      []error
}

// startAnnouncer returns an announcer that ignores the cancellation of ctx, because changes made before an interrupt must
// still be announced.
func startAnnouncer(ctx context.Context, env Env) *announcer {
	a := &announcer{env: env, cancelled: ctx.Done(), disruptions: disruptionIndex{}}
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		a.ctx, a.cancel = context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(-min(responseMargin, time.Until(deadline)/8)))
	} else {
		a.ctx, a.cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	return a
}

// addEntry announces entry if it is a change with an action. A raised or cleared finding was already published by its job,
// and is only added to the chat notice. Other entries are not announced.
func (a *announcer) addEntry(entry report.Entry) {
	switch {
	case entry.Action.IsFindingTransition():
		a.announced = append(a.announced, entry)
	case entry.Outcome == report.Changed && entry.Action != "":
		a.calls.Go(func() {
			a.recordFailure(a.env.Cluster.RecordEvent(a.ctx, kube.Event{Object: entry.Object, Reason: toEventReason(entry.Action), Message: entry.Message, At: a.env.Now()}))
		})
		a.enqueueEvent(entry)
	}
	if entry.Outcome == report.Changed {
		a.disruptions.addChange(entry)
	}
}

// toEventReason converts action to the reason of a Kubernetes Event, which must be one word.
func toEventReason(action report.Action) string { return strings.ReplaceAll(string(action), " ", "") }

func (a *announcer) buildOutcomeEvent(entry report.Entry) (aws.Event, error) {
	detail, err := json.Marshal(report.Detail{Cluster: a.env.Settings.ClusterName, Entry: entry.Truncate()})
	return aws.Event{DetailType: string(entry.Action), Detail: detail}, err
}

func (a *announcer) publishImmediately(ctx context.Context, entry report.Entry) error {
	outcome, err := a.buildOutcomeEvent(entry)
	if err != nil {
		return err
	}
	return a.env.AWS.PublishEvents(ctx, a.env.Settings.EventBusName, []aws.Event{outcome})
}

func (a *announcer) enqueueEvent(entry report.Entry) {
	a.announced = append(a.announced, entry)
	outcome, err := a.buildOutcomeEvent(entry)
	if err != nil {
		a.recordFailure(err)
		return
	}
	a.mu.Lock()
	a.pendingEvents = append(a.pendingEvents, outcome)
	pendingCount := len(a.pendingEvents)
	a.mu.Unlock()
	switch pendingCount {
	case 1:
		time.AfterFunc(batchDelay, a.flushEvents)
	case aws.MaxEventsPerCall:
		a.flushEvents()
	}
}

func (a *announcer) flushEvents() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if batch := a.pendingEvents; len(batch) > 0 {
		a.pendingEvents = nil
		a.calls.Go(func() { a.recordFailure(a.env.AWS.PublishEvents(a.ctx, a.env.Settings.EventBusName, batch)) })
	}
}

func (a *announcer) recordFailure(err error) {
	if err == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failures = append(a.failures, err)
}

// flushAndWait sends the pending announcements, waits for them, and returns an entry for each distinct error.
func (a *announcer) flushAndWait(function event.Function) []report.Entry {
	defer a.cancel()
	a.flushEvents()
	timeout := announceTimeout
	select {
	case <-a.cancelled:
		timeout = reportingMargin
	default:
	}
	defer time.AfterFunc(timeout, a.cancel).Stop()
	entries := append(a.recordWorkloadEvents(), a.notifyChat(function)...)
	a.calls.Wait()

	seen := map[string]bool{}
	for _, err := range a.failures {
		if cause := aws.SummarizeError(err); !seen[cause] {
			seen[cause] = true
			entries = append(entries, a.newNotAnnouncedEntry(err))
		}
	}
	return entries
}

// newNotAnnouncedEntry returns a failure, or a warning in an attended run: repeating the command would make no change, and
// so announce nothing.
func (a *announcer) newNotAnnouncedEntry(err error) report.Entry {
	const prefix = "the change was made, but not announced: "
	if a.env.Mode.Attended {
		return report.Entry{Err: err}.WithOutcome(report.Warning, report.NotAnnounced, prefix+aws.SummarizeError(err))
	}
	return report.Entry{Err: err}.WithOutcome(report.Failed, report.NotAnnounced, prefix+err.Error())
}
