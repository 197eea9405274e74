package aws

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"

	"github.com/nodemedic/nodemedic/shared/util/retry"
)

// EventSource is the source of nodemedic's own events.
const EventSource = "nodemedic"

const (
	// MaxEventsPerCall is the maximum number of entries in one PutEvents call.
	MaxEventsPerCall = 10
	// maxBytesPerCall limits the total size of the details. The rest of the 256 KB limit is for the entries' other fields.
	maxBytesPerCall    = 240_000
	maxPublishAttempts = 4
)

var errEntriesRejected = errors.New("rejected")

// Event is an EventBridge event whose source is EventSource.
type Event struct {
	DetailType string
	Detail     []byte // JSON
}

// PublishEvents sends events to bus, in as few calls as the count and size limits allow.
func (c *Client) PublishEvents(ctx context.Context, bus string, events []Event) error {
	var failures []error
	for len(events) > 0 {
		var entries []types.PutEventsRequestEntry
		for _, event := range events[:getBatchLength(events)] {
			entries = append(entries, types.PutEventsRequestEntry{
				EventBusName: &bus, Source: aws.String(EventSource), DetailType: &event.DetailType, Detail: aws.String(string(event.Detail)),
			})
		}
		failures = append(failures, IgnoreDryRunError(c.putEventsWithRetry(ctx, entries)))
		events = events[len(entries):]
	}
	return errors.Join(failures...)
}

// getBatchLength returns the number of leading events that fit in one PutEvents call. It is at least 1.
func getBatchLength(events []Event) int {
	count, size := 1, len(events[0].Detail)
	for count < min(len(events), MaxEventsPerCall) && size+len(events[count].Detail) <= maxBytesPerCall {
		size += len(events[count].Detail)
		count++
	}
	return count
}

// putEventsWithRetry sends entries and retries the failed ones, which EventBridge reports in a successful response.
func (c *Client) putEventsWithRetry(ctx context.Context, entries []types.PutEventsRequestEntry) error {
	policy := retry.Policy{
		InitialDelay: 100 * time.Millisecond, MaxAttempts: maxPublishAttempts,
		IsPermanent: func(err error) bool { return !errors.Is(err, errEntriesRejected) }, // the SDK has retried a failed call
	}
	err := policy.Do(ctx, func(ctx context.Context) error {
		output, err := c.events.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: entries})
		if err != nil {
			return err
		}
		var rejected []types.PutEventsRequestEntry
		for i, result := range output.Entries[:min(len(output.Entries), len(entries))] {
			if result.ErrorCode != nil {
				rejected = append(rejected, entries[i])
				err = fmt.Errorf("%d %w: %s: %s", len(rejected), errEntriesRejected, *result.ErrorCode, aws.ToString(result.ErrorMessage))
			}
		}
		entries = rejected
		return err
	})
	if err != nil {
		return fmt.Errorf("publish outcome events: %w", err)
	}
	return nil
}
