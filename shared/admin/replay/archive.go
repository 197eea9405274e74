package replay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/retry"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// archiveLag is the maximum delay before an event appears in the archive.
const archiveLag = 10 * time.Minute

// maxPollInterval caps the interval between two reads of a replay's status.
const maxPollInterval = 5 * time.Second

// Window is the time range of the events to replay.
type Window struct {
	Since, Until       time.Time
	isWithinArchiveLag bool // some of its events may not have been archived yet
}

// ParseWindow parses since and until, each a timestamp with a time zone or a duration before now. An empty until means now.
func ParseWindow(since, until string, now time.Time) (w Window, err error) {
	if w.Since, err = parseTimeArgument(since, now); err != nil {
		return w, fmt.Errorf("--since: %w", err)
	}
	if w.Until = now; until != "" {
		if w.Until, err = parseTimeArgument(until, now); err != nil {
			return w, fmt.Errorf("--until: %w", err)
		}
	}
	if w.Until.After(now) {
		w.Until = now
	}
	w.Since, w.Until = w.Since.UTC().Truncate(time.Second), w.Until.UTC().Truncate(time.Second)
	if !w.Since.Before(w.Until) {
		return w, errors.New("--since must be in the past, and before --until")
	}
	w.isWithinArchiveLag = now.Sub(w.Until) < archiveLag
	return w, nil
}

var daysPattern = regexp.MustCompile(`^(\d{1,4})d$`)

func parseTimeArgument(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if match := daysPattern.FindStringSubmatch(text); match != nil {
		n, _ := strconv.Atoi(match[1])
		return now.Add(-time.Duration(n) * 24 * time.Hour), nil
	}
	if duration, err := time.ParseDuration(text); err == nil {
		return now.Add(-duration.Abs()), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if parsed, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return parsed, nil
		}
	}
	return now, fmt.Errorf("%.40q is neither a timestamp with a time zone, such as 2027-01-02T15:04:05Z, nor a duration, such as 90m or 2d", text)
}

// PlanArchive returns a planned entry with the time range and the target rules of an archive replay.
func PlanArchive(d *deployment.Deployment, w Window) report.Entry {
	entry := report.Entry{Object: report.Object{Kind: "Archive", Name: path.Base(d.ArchiveARN)}}
	if err := d.ValidateReplayTarget(); err != nil {
		return report.Entry{}.WithError(err)
	}
	entry.Evidence = []string{"from " + w.Since.Format(time.RFC3339) + " until " + w.Until.Format(time.RFC3339)}
	for _, rule := range d.RuleARNs {
		entry.Evidence = append(entry.Evidence, "to rule "+path.Base(rule))
	}
	if w.isWithinArchiveLag {
		entry.Evidence = append(entry.Evidence, "events of the last 10 minutes may not be in the archive yet")
	}
	return entry.WithOutcome(report.Planned, report.Replayed, "would replay its events to nodemedic's rules, and to no others")
}

// RunArchive starts an archive replay, and polls it until it ends. It calls progress when the status changes.
func RunArchive(ctx context.Context, d *deployment.Deployment, w Window, progress func(string)) report.Entry {
	entry := PlanArchive(d, w)
	if entry.Outcome == report.Failed {
		return entry
	}
	name := "nodemedic-" + time.Now().UTC().Format("20060102T150405Z") + "-" + rand.Text()[:6]
	if err := d.StartReplay(ctx, name, w.Since, w.Until); err != nil {
		return entry.WithError(err)
	}
	var lastLine string
	for pollIndex := 0; ; pollIndex++ {
		state, err := d.DescribeReplay(ctx, name)
		switch {
		case state.IsCompleted:
			return entry.WithOutcome(report.Changed, report.Replayed, "replay "+name+" is complete; see the functions' logs for the results")
		case state.IsTerminal:
			return entry.WithOutcome(report.Failed, report.ReplayEnded, fmt.Sprintf("replay %s ended as %s: %s", name, state.State, state.Reason))
		case err == nil:
			if line := fmt.Sprintf("Replay %s: %s, %d%%", name, strings.ToLower(state.State), w.getPercentComplete(state.LastEventTime)); line != lastLine {
				progress(line)
				lastLine = line
			}
			err = timeutil.Sleep(ctx, retry.Policy{MaxDelay: maxPollInterval}.Delay(pollIndex))
		}
		if err != nil {
			entry.Fix = "aws events describe-replay --region " + d.Region() + " --replay-name " + name
			return entry.WithOutcome(report.Failed, report.NotFollowed, fmt.Sprintf("replay %s continues, but polling its status stopped: %v", name, err))
		}
	}
}

func (w Window) getPercentComplete(reached time.Time) int {
	return int(100 * min(max(reached.Sub(w.Since).Seconds()/w.Until.Sub(w.Since).Seconds(), 0), 1))
}
