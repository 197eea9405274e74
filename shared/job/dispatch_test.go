package job

import (
	"context"
	"testing"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// newOfflineEnv returns an Env whose AWS endpoint is unusable. Tests that use it must make no API call.
func newOfflineEnv(t *testing.T) Env {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_PROFILE": "", "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": "http://127.0.0.1:0",
	} {
		t.Setenv(name, value)
	}
	env, err := Connect(t.Context(), []string{"CLUSTER_NAME=demo"}, aws.Options{Region: "us-west-2"})
	if err != nil {
		t.Fatal(err)
	}
	return env
}

func TestUnsupportedWorkIsFailedOrSkipped(t *testing.T) {
	reaper := Job{Name: event.Reaper, HandleEvents: func(_ context.Context, _ Env, events []event.Event) {
		t.Errorf("the reaper's HandleEvents received %+v, expected no call", events)
	}}
	warning := event.Event{Payload: event.InterruptionWarning{}}
	for name, test := range map[string]struct {
		work    event.Work
		outcome report.Outcome
		reason  report.Reason
	}{
		"owned request without a handler":      {event.Work{Request: &event.Request{Action: event.Sweep}}, report.Failed, report.Unhandled},
		"request for another function":         {event.Work{Request: &event.Request{Action: event.Drain}}, report.Failed, report.WrongFunction},
		"replayed event for another function":  {event.Work{Mode: event.Mode{Manual: true}, Events: []event.Event{warning}}, report.Failed, report.WrongFunction},
		"delivered event for another function": {event.Work{Events: []event.Event{warning}}, report.Skipped, report.OfNoInterest},
		"event without an owner":               {event.Work{Events: []event.Event{{Payload: event.Unknown{}}}}, report.Skipped, report.OfNoInterest},
	} {
		entries := Runner{Job: reaper, Env: newOfflineEnv(t)}.Run(t.Context(), test.work).Entries
		if len(entries) != 1 || entries[0].Outcome != test.outcome || entries[0].Reason != test.reason {
			t.Errorf("%s: got %+v, expected %s %s", name, entries, test.outcome, test.reason)
		}
	}
}
