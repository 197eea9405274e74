package status

import (
	"context"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

const (
	// maxScheduledRunAge is several times the longest schedule interval. A healthy function completes a scheduled run within
	// it.
	maxScheduledRunAge = 20 * time.Minute
	// lookbackPeriod is how far back the log is searched for a successful run if there is no recent one.
	lookbackPeriod = 24 * time.Hour
)

// runEndPattern matches the last line of a run. recentPattern also matches the entries that a status includes.
var (
	runEndCondition = "$.Failures >= 0"
	runEndPattern   = deployment.BuildOrPattern(runEndCondition)
	recentPattern   = deployment.BuildOrPattern(runEndCondition,
		`$.entry.outcome = "`+string(report.Finding)+`"`,
		`$.entry.outcome = "`+string(report.Failed)+`"`,
		`$.entry.reason = "`+string(report.DrainInProgress)+`"`)
)

// run is one invocation, reconstructed from its log lines.
type run struct {
	endedAt time.Time
	version string
	failed  bool
	entries []report.Entry
}

// runHistory contains the most recent runs of a function. A run that was not found is zero.
type runHistory struct {
	last, lastSuccessful                   run
	lastScheduled, lastSuccessfulScheduled run

	// pendingEntries has the entries of unfinished runs, by log stream. Each Lambda execution environment has its own
	// stream, and runs one invocation at a time.
	pendingEntries map[string][]report.Entry
}

func readRuns(ctx context.Context, log deployment.LogGroup, now time.Time) (runHistory, error) {
	var r runHistory
	if err := r.readLog(ctx, log, recentPattern, now.Add(-maxScheduledRunAge), time.Time{}); err != nil || !r.lastSuccessfulScheduled.endedAt.IsZero() {
		return r, err
	}
	err := r.readLog(ctx, log, runEndPattern, now.Add(-lookbackPeriod), now.Add(-maxScheduledRunAge))
	return r, err
}

func (r *runHistory) readLog(ctx context.Context, log deployment.LogGroup, pattern string, since, until time.Time) error {
	r.pendingEntries = map[string][]report.Entry{}
	for logEvent, err := range log.Search(ctx, pattern, since, until) {
		if err != nil {
			return err
		}
		r.addLogEvent(logEvent)
	}
	return nil
}

func (r *runHistory) addLogEvent(logEvent deployment.LogEvent) {
	line := report.ParseLogLine(logEvent.Text)
	if line.Entry != nil && !line.Manual {
		r.pendingEntries[logEvent.Stream] = append(r.pendingEntries[logEvent.Stream], *line.Entry)
	}
	if line.Failures == nil {
		return
	}
	finished := run{endedAt: logEvent.Time, version: report.NormalizeVersion(line.Version), failed: *line.Failures > 0, entries: r.pendingEntries[logEvent.Stream]}
	delete(r.pendingEntries, logEvent.Stream)
	scheduled := line.Sweeps != nil
	updateLatest := func(latest *run, applies bool) {
		if applies && !finished.endedAt.Before(latest.endedAt) {
			*latest = finished
		}
	}
	updateLatest(&r.last, true)
	updateLatest(&r.lastSuccessful, !finished.failed)
	updateLatest(&r.lastScheduled, scheduled)
	updateLatest(&r.lastSuccessfulScheduled, scheduled && !finished.failed)
}
