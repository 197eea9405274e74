// Package expect has the assertions that the integration tests share.
package expect

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// DecodeResult decodes a function's response.
func DecodeResult(t *testing.T, response testbed.Response) (result report.Result) {
	t.Helper()
	response.Decode(t, &result)
	return result
}

// FindEntry returns the response's first entry with the given outcome and reason. It fails the test if there is none.
func FindEntry(t *testing.T, response testbed.Response, outcome report.Outcome, reason report.Reason) report.Entry {
	t.Helper()
	for _, entry := range DecodeResult(t, response).FilterByOutcome(outcome) {
		if entry.Reason == reason {
			return entry
		}
	}
	t.Fatalf("no entry is %s with reason %s: %s", outcome, reason, response.Body)
	return report.Entry{}
}

// ListOutcomes returns the details of the published outcome events for action.
func ListOutcomes(t *testing.T, env *testbed.Environment, action report.Action) []report.Detail {
	t.Helper()
	var details []report.Detail
	for _, event := range env.AWS.ListEvents(string(action)) {
		var detail report.Detail
		if err := json.Unmarshal([]byte(event.Detail), &detail); err != nil || event.Source != "nodemedic" {
			t.Fatalf("outcome event %+v: %v", event, err)
		}
		details = append(details, detail)
	}
	return details
}

// Redelivered checks which messages of an SQS batch were reported as failed.
func Redelivered(t *testing.T, response testbed.Response, expected ...string) {
	t.Helper()
	var batchResponse struct {
		BatchItemFailures []struct{ ItemIdentifier string }
	}
	response.Decode(t, &batchResponse)
	var actual []string
	for _, failure := range batchResponse.BatchItemFailures {
		actual = append(actual, failure.ItemIdentifier)
	}
	if batchResponse.BatchItemFailures == nil || !slices.Equal(actual, expected) {
		t.Errorf("failed messages: got %s, expected %v\n%s", response.Body, expected, response.Logs)
	}
}

// NotFound checks that none of the objects exists.
func NotFound(t *testing.T, env *testbed.Environment, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		if env.Exists(t, object) {
			t.Errorf("%T %s exists, expected it to be deleted", object, object.GetName())
		}
	}
}

// NotDeleted checks that each of the objects exists and is not being deleted.
func NotDeleted(t *testing.T, env *testbed.Environment, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		if !env.Exists(t, object) || object.GetDeletionTimestamp() != nil {
			t.Errorf("%T %s is deleted or terminating, expected it to exist", object, object.GetName())
		}
	}
}

// NoWrites checks that no function has sent a write request after the audit log offset since.
func NoWrites(t *testing.T, env *testbed.Environment, since testbed.AuditOffset) {
	t.Helper()
	if writes := env.ListWrites(t, since); len(writes) > 0 {
		t.Errorf("expected no writes, got:\n%s", writes)
	}
}

// Contains checks that text contains each of parts.
func Contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("expected %q in: %s", part, text)
		}
	}
}

// Equal checks that actual equals expected. description identifies the value in the failure message.
func Equal[T comparable](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s: got %v, expected %v", description, actual, expected)
	}
}

// True checks that condition, which description identifies, is true.
func True(t *testing.T, description string, condition bool) {
	t.Helper()
	if !condition {
		t.Errorf("%s: got false, expected true", description)
	}
}

// False checks that condition, which description identifies, is false.
func False(t *testing.T, description string, condition bool) {
	t.Helper()
	if condition {
		t.Errorf("%s: got true, expected false", description)
	}
}
