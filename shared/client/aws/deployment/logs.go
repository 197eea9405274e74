package deployment

import (
	"context"
	"errors"
	"iter"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

const (
	// pageTimeout is the timeout of one FilterLogEvents page, which can take much longer than other calls.
	pageTimeout = 30 * time.Second
	// The limits of one PutLogEvents call. Each line counts as its length plus lineOverheadBytes.
	maxLinesPerPut    = 10_000
	maxBytesPerPut    = 1 << 20
	lineOverheadBytes = 26
)

// LogGroup is the CloudWatch log group of one function.
type LogGroup struct {
	name             string
	client           *cloudwatchlogs.Client
	searchHTTPClient aws.HTTPClient
}

// LogEvent is one line of a log.
type LogEvent struct {
	ID, Stream string // assigned by CloudWatch Logs
	Time       time.Time
	Text       string
}

// LogGroup returns the log group of a deployed function.
func (d *Deployment) LogGroup(function event.Function) LogGroup {
	client := cloudwatchlogs.NewFromConfig(d.client.Config(), func(o *cloudwatchlogs.Options) { o.Retryer = newThrottleRetryer(o.Retryer) })
	return LogGroup{name: namePrefix + d.cluster + "/" + string(function), client: client, searchHTTPClient: d.client.LongTimeoutHTTPClient()}
}

// BuildOrPattern returns a filter pattern that matches the JSON lines for which any of comparisons is true.
func BuildOrPattern(comparisons ...string) string {
	return "{ (" + strings.Join(comparisons, ") || (") + ") }"
}

// Search yields the lines that match pattern, oldest first, and keeps one page in memory at a time. A zero until means no
// upper bound. The sequence ends after an error.
func (g LogGroup) Search(ctx context.Context, pattern string, since, until time.Time) iter.Seq2[LogEvent, error] {
	input := &cloudwatchlogs.FilterLogEventsInput{LogGroupName: &g.name, FilterPattern: &pattern, StartTime: new(max(since.UnixMilli(), 0))}
	if !until.IsZero() {
		input.EndTime = new(until.UnixMilli())
	}
	return func(yield func(LogEvent, error) bool) {
		for pages := cloudwatchlogs.NewFilterLogEventsPaginator(g.client, input); pages.HasMorePages(); {
			ctx, cancel := context.WithTimeout(ctx, pageTimeout)
			page, err := pages.NextPage(ctx, func(o *cloudwatchlogs.Options) { o.HTTPClient = g.searchHTTPClient })
			cancel()
			if err != nil {
				yield(LogEvent{}, wrapError("read log group "+g.name, err))
				return
			}
			for _, e := range page.Events {
				line := LogEvent{aws.ToString(e.EventId), aws.ToString(e.LogStreamName), time.UnixMilli(aws.ToInt64(e.Timestamp)).UTC(), aws.ToString(e.Message)}
				if !yield(line, nil) {
					return
				}
			}
		}
	}
}

// Append writes lines, which must be sorted by time, to stream. It creates the stream if it does not exist.
func (g LogGroup) Append(ctx context.Context, stream string, lines []LogEvent) error {
	_, err := g.client.CreateLogStream(ctx, &cloudwatchlogs.CreateLogStreamInput{LogGroupName: &g.name, LogStreamName: &stream})
	if _, exists := errors.AsType[*types.ResourceAlreadyExistsException](err); err != nil && !exists {
		return wrapError("write to log group "+g.name, err)
	}
	for len(lines) > 0 {
		input := &cloudwatchlogs.PutLogEventsInput{LogGroupName: &g.name, LogStreamName: &stream}
		for _, line := range lines[:getBatchLength(lines)] {
			input.LogEvents = append(input.LogEvents, types.InputLogEvent{Timestamp: new(line.Time.UnixMilli()), Message: &line.Text})
		}
		output, err := g.client.PutLogEvents(ctx, input)
		if err == nil && output.RejectedLogEventsInfo != nil {
			err = errors.New("log events were rejected for their timestamps: check the system clock")
		}
		if err != nil {
			return wrapError("write to log group "+g.name, err)
		}
		lines = lines[len(input.LogEvents):]
	}
	return nil
}

// getBatchLength returns the number of leading lines that fit in one PutLogEvents call. It is at least 1.
func getBatchLength(lines []LogEvent) int {
	var size int
	for i, line := range lines {
		if size += len(line.Text) + lineOverheadBytes; i > 0 && (size > maxBytesPerPut || i == maxLinesPerPut) {
			return i
		}
	}
	return len(lines)
}
