package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func newTerminatedEvent(t *testing.T, n int, padding string) event.Event {
	t.Helper()
	e, err := event.DecodeEvent(fmt.Appendf(nil, `{"id":%q,"source":"aws.ec2","detail-type":"EC2 Instance State-change Notification",
		"detail":{"instance-id":"i-%08d","state":"terminated"}}`, padding, n))
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestBatchesFitPayloadLimitAndAreDeduplicated(t *testing.T) {
	var events Events
	for n := range 1500 {
		events.Add(newTerminatedEvent(t, n, strings.Repeat("x", 10_000)))
		events.Add(newTerminatedEvent(t, n, ""))
	}
	sentCount := 0
	replaySucceeded := events.Replay(t.Context(), func(_ context.Context, _ event.Function, request event.Request) []report.Entry {
		data, _ := json.Marshal(request)
		payload, err := event.Decode(data)
		if err != nil {
			t.Fatal(err)
		}
		sentCount += len(payload.Events)
		return []report.Entry{{Outcome: report.Failed, Instance: "i-00000007"}}
	})
	if sentCount != 1500 || events.Count != 3000 {
		t.Errorf("sent %d of %d events, expected 1500 of 3000", sentCount, events.Count)
	}
	for n, expected := range map[int]bool{6: true, 7: false, 1500: false} {
		if replaySucceeded(newTerminatedEvent(t, n, "")) != expected {
			t.Errorf("event %d: expected succeeded to be %t", n, expected)
		}
	}
}

func TestParseWindow(t *testing.T) {
	now := time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)
	for since, expected := range map[string]time.Duration{
		"90m": 90 * time.Minute, "-2h": 2 * time.Hour, "2d": 48 * time.Hour,
		"2027-01-02T14:00:00Z": time.Hour, "2027-01-02 15:00+02:00": 2 * time.Hour, "2027-01-02T14:00:00.250Z": time.Hour,
		"2027-01-02T14:00:00": 0, "01/02/2027": 0, "2027-01-03T00:00:00Z": 0, "0": 0,
	} {
		w, err := ParseWindow(since, "2028-01-01T00:00:00Z", now)
		if (err != nil) != (expected == 0) || err == nil && (now.Sub(w.Since) != expected || !w.Until.Equal(now)) {
			t.Errorf("--since %s: got window %+v and error %v, expected a window of %s (0s: an error)", since, w, err, expected)
		}
	}
}
