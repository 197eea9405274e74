// Package draintest holds the fixtures and assertions that the drainer's test packages share.
// It imports none of the drainer's logic, and spells stored formats literally, so that the tests check them too.
package draintest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// NoOverlap is the setting that evicts a released pod as soon as its replacement is available.
const NoOverlap = "SURGE_OVERLAP=0s"

// InvokeAsync starts an invocation, and returns a channel that receives its response.
func InvokeAsync(function *testbed.Lambda, payload []byte) <-chan testbed.Response {
	done := make(chan testbed.Response, 1)
	go func() { done <- function.TryInvoke(payload) }()
	return done
}

// StartInvocation starts an invocation that is not expected to finish, and returns a function that kills it.
func StartInvocation(function *testbed.Lambda, payload []byte) (kill func()) {
	done := InvokeAsync(function, payload)
	return func() {
		function.Kill()
		<-done
	}
}

// RunScheduleUntil invokes the function's schedule once a second until condition is true.
// It returns the entries of all the invocations.
func RunScheduleUntil(t *testing.T, function *testbed.Lambda, description string, condition func() bool) (entries []report.Entry) {
	t.Helper()
	testbed.WaitUntil(t, description, func() bool {
		entries = append(entries, expect.DecodeResult(t, function.Invoke(t, testbed.ScheduledEvent())).Entries...)
		if condition() {
			return true
		}
		time.Sleep(time.Second)
		return false
	})
	return entries
}

// WaitForReconciles waits until the drainer has listed pods count more times. All but the last of those reconciles have then ended.
func WaitForReconciles(t *testing.T, env *testbed.Environment, count int) {
	t.Helper()
	auditOffset := env.GetAuditOffset(t)
	testbed.WaitUntil(t, "further reconciles", func() bool {
		lists := env.ListRequests(t, auditOffset, testbed.Drainer).FilterByVerbAndPath("list", "pods")
		return len(lists.Filter(func(r testbed.Request) bool { return r.Namespace == "" })) >= count
	})
}

// FilterByReason returns the entries that have the given reason.
func FilterByReason(entries []report.Entry, reason report.Reason) []report.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(entry report.Entry) bool { return entry.Reason != reason })
}

// AssertNoEntry checks that no entry of response has any of reasons.
func AssertNoEntry(t *testing.T, response testbed.Response, reasons ...report.Reason) {
	t.Helper()
	for _, entry := range expect.DecodeResult(t, response).Entries {
		if slices.Contains(reasons, entry.Reason) {
			t.Errorf("expected no entry with reason %s, got %+v", entry.Reason, entry)
		}
	}
}

// AssertNotReportedDrained checks that no entry of response has the action Node Drained for node.
func AssertNotReportedDrained(t *testing.T, response testbed.Response, node *testbed.Node) {
	t.Helper()
	for _, entry := range expect.DecodeResult(t, response).Entries {
		if entry.Action == report.NodeDrained && entry.Object.Name == node.Name {
			t.Errorf("expected no action %q for node %s, got %+v", entry.Action, node.Name, entry)
		}
	}
}

// JoinText returns the message, fix and evidence of entries, for checks that they name an object or a flag.
func JoinText(entries ...report.Entry) string {
	var lines []string
	for _, entry := range entries {
		lines = append(append(lines, entry.Message, entry.Fix), entry.Evidence...)
	}
	return strings.Join(lines, "\n")
}
