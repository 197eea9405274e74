package history

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// maxIngestionDelay is the maximum delay between a line's timestamp and its ingestion for which polling still finds the
// line.
const maxIngestionDelay = 2 * time.Minute

// readBufferSize allows one log to be parsed while the records of another are consumed.
const readBufferSize = 64

// recordedOutcomes are the outcomes that history includes. The others mean that no action was needed.
var recordedOutcomes = []report.Outcome{report.Changed, report.Planned, report.Finding, report.Failed, report.Unfinished, report.Warning}

// filterPattern makes CloudWatch Logs exclude the lines that cannot be records.
var filterPattern = func() string {
	terms := []string{`$.entry.action = "` + string(report.FindingCleared) + `"`}
	for _, outcome := range recordedOutcomes {
		terms = append(terms, `$.entry.outcome = "`+string(outcome)+`"`)
	}
	return deployment.BuildOrPattern(terms...)
}()

// shouldRecordLine reports whether line belongs in the history. Manual dry runs and read-only requests do not.
func shouldRecordLine(line report.LogLine) bool {
	if line.Entry == nil || line.Manual && line.DryRun {
		return false
	}
	return slices.Contains(recordedOutcomes, line.Entry.Outcome) || line.Entry.Action == report.FindingCleared
}

// functionLog is one function's log and its read position.
type functionLog struct {
	group          deployment.LogGroup
	template       Record // the fields common to all its records
	since, until   time.Time
	seen           map[string]time.Time // the IDs of the lines that the next poll will return again
	lastPollFailed bool                 // the previous poll failed, and its error was reported
}

func newFunctionLog(d *deployment.Deployment, function event.Function, query Query) *functionLog {
	return &functionLog{
		group: d.LogGroup(function), template: Record{Cluster: d.Cluster(), Account: d.AccountID(), Region: d.Region(), Function: function},
		since: query.Since, until: query.Until, seen: map[string]time.Time{},
	}
}

// streamNewRecords sends the records that previous polls have not sent, and then closes the channel.
func (l *functionLog) streamNewRecords(ctx context.Context) <-chan readResult {
	results := make(chan readResult, readBufferSize)
	send := func(next readResult) {
		select {
		case results <- next:
		case <-ctx.Done():
		}
	}
	go func() {
		defer close(results)
		err := l.searchRecords(ctx, func(record Record) { send(readResult{record: record}) })
		if err != nil && !l.lastPollFailed {
			send(readResult{err: err})
		}
		l.lastPollFailed = err != nil
	}()
	return results
}

func (l *functionLog) searchRecords(ctx context.Context, visit func(Record)) error {
	watermark := time.Now().Add(-maxIngestionDelay)
	defer func() {
		maps.DeleteFunc(l.seen, func(_ string, timestamp time.Time) bool { return timestamp.Before(l.since) })
	}()
	for logEvent, err := range l.group.Search(ctx, filterPattern, l.since, l.until) {
		if err != nil {
			return err
		}
		if logEvent.Time.Before(watermark) { // advance now, so that the line is not repeated if this poll fails later
			l.since = logEvent.Time.Add(time.Millisecond)
		}
		if _, repeated := l.seen[logEvent.ID]; repeated {
			continue
		}
		if !logEvent.Time.Before(watermark) {
			l.seen[logEvent.ID] = logEvent.Time
		}
		if line := report.ParseLogLine(logEvent.Text); shouldRecordLine(line) {
			visit(l.buildRecord(logEvent.Time, line))
		}
	}
	if watermark.After(l.since) {
		l.since = watermark.Truncate(time.Millisecond).Add(time.Millisecond)
	}
	return nil
}

func (l *functionLog) buildRecord(timestamp time.Time, line report.LogLine) Record {
	record := l.template
	record.Time, record.Entry, record.manual = timestamp, line.Entry.FromWireFormat(), line.Manual
	record.Function = cmp.Or(event.Function(line.Function), record.Function)
	return record
}
