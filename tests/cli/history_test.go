package cli

import (
	"bufio"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/admin/history"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func (s *shell) runForHistory(exitCode int, line string) (records []history.Record) {
	s.t.Helper()
	for text := range strings.Lines(s.runUnrecorded(exitCode, strings.Fields(line+" -o json")...).stdout) {
		var record history.Record
		if err := json.Unmarshal([]byte(text), &record); err != nil {
			s.t.Fatal(err)
		}
		records = append(records, record)
	}
	return records
}

func TestHistoryFiltersAndFormats(t *testing.T) {
	s := newShell(t)
	s.runCommand(2, "history")
	d := createStaticDeployment(testEnv.AWS, "demo")
	d.appendLog("reaper", 13*time.Hour, formatEntryLine("changed", "InstanceTerminated", 9, "before the window"))
	for minutes := 300; minutes > 200; minutes-- {
		d.appendLog("reaper", time.Duration(minutes)*time.Minute, formatEntryLine("finding", "SilentButAlive", 1, "no heartbeat, but running", `"fix":"nodemedic doctor"`), formatSweepMetrics(0))
	}
	d.appendLog("drainer", 4*time.Hour, formatEntryLine("changed", "SpotInterruption", 2, "a pod named \u202e is gone", `"action":"Node Drained"`, `"pods":{"evicted":["shop/web-1"]}`))
	d.appendLog("reaper", 3*time.Hour, `{"type":"platform.report"}`, "not JSON", formatEntryLine("skipped", "NothingLeft", 2, "nothing is left"))
	d.appendLog("reaper", 2*time.Hour, formatEntryLine("changed", "InstanceTerminated", 2, "it is terminated", `"action":"Node Reaped"`, `"nodeClass":{"name":"gpu"}`))
	d.appendLog("reaper", time.Hour, formatEntryLine("finding", "SilentButAlive", 1, "no heartbeat again"))
	s.runCommand(0, "history --cluster demo")
	s.runCommand(0, "history node/ip-10-0-0-2 -o name")
	s.runCommand(0, "history gpu -o json")
	s.runCommand(0, "history gpu -o yaml")
	s.runCommand(0, "history shop/web-1 -o yaml")
	s.runCommand(0, "history "+formatInstanceID(9)+" --since 2d --until 12h")
	s.runCommand(0, "history unknown-name")
	s.runCommand(2, "history --follow --until 1h")
	testEnv.AWS.SetHook("logs:FilterLogEvents", func(call *fakeaws.Call) error {
		if strings.Contains(string(call.Body), "demo/reaper") {
			return fakeaws.Deny(call)
		}
		return nil
	})
	s.runCommand(2, "history")
	s.assertNormalizedGolden()
}

func TestHistoryRecordsActorAndTrigger(t *testing.T) {
	s := newShell(t)
	reaper := testEnv.StartLambda(t, testbed.Reaper)
	testEnv.Deploy(t, map[testbed.Role]*testbed.Lambda{testbed.Reaper: reaper})
	byEvent, other, local, remote, direct := createTerminatedNode(t, 1), createTerminatedNode(t, 2), createTerminatedNode(t, 3), createTerminatedNode(t, 4), createTerminatedNode(t, 5)
	spot := createNode(t, 6, testbed.WithFutureHeartbeat())
	withID := func(id string, n *testbed.Node) []byte {
		return []byte(`{"id":"` + id + `","source":"aws.ec2","detail-type":"EC2 Instance State-change Notification",` +
			`"detail":{"state":"terminated","instance-id":"` + n.InstanceID + `"}}`)
	}
	reaper.Invoke(t, testbed.SQSBatch(withID("first", byEvent), withID("second", other)))
	s.runUnrecorded(0, "reap", "--remote") // a plan is not recorded in the history
	s.runUnrecorded(0, "reap", local.Name, "--approve")
	s.runUnrecorded(0, "reap", remote.Name, "--approve", "--remote")
	reaper.Invoke(t, []byte(`{"action":"reap","nodes":["`+direct.Name+`"]}`))
	s.runUnrecorded(0, "drain", spot.Name, "--approve") // the drainer is not deployed, and so has no log

	operator, stateChangeType := fakeaws.RoleARN("operator"), "EC2 Instance State-change Notification"
	expected := map[string]report.Origin{
		byEvent.Name: {Trigger: stateChangeType, EventID: "first", Actor: "function/reaper"},
		other.Name:   {Trigger: stateChangeType, EventID: "second", Actor: "function/reaper"},
		local.Name:   {Trigger: "request: reap", Actor: operator},
		remote.Name:  {Trigger: "request: reap", Actor: operator},
		direct.Name:  {Trigger: "request: reap", Actor: "unknown caller"},
		spot.Name:    {Trigger: "request: drain", Actor: operator},
	}
	inHistory, announcedOrigins := map[string]report.Origin{}, map[string]report.Origin{}
	for _, record := range s.runForHistory(0, "history") {
		expect.Equal(t, "the outcome", record.Outcome, report.Changed)
		inHistory[record.Object.Name] = record.Origin
	}
	for _, publishedEvent := range testEnv.AWS.ListEvents() {
		var detail report.Detail
		if err := json.Unmarshal([]byte(publishedEvent.Detail), &detail); err != nil {
			t.Fatal(err)
		}
		announcedOrigins[detail.Object.Name] = detail.Origin
	}
	assertDeepEqual(t, "the history", inHistory, expected)
	assertDeepEqual(t, "the outcome events", announcedOrigins, expected)
	assertContains(t, s.runUnrecorded(0, "history", local.Name).stdout, "by "+operator+", on request: reap")
}

func TestALocalChangeThatCannotBeRecordedIsStillMade(t *testing.T) {
	s := newShell(t)
	createStaticDeployment(testEnv.AWS, "demo")
	terminatedNode := createTerminatedNode(t, 1)
	testEnv.AWS.SetHook("logs:PutLogEvents", fakeaws.Deny)
	assertContains(t, s.runCommand(0, "reap --approve").stdout, "could not be recorded", "logs:PutLogEvents")
	assertNodesDeleted(t, terminatedNode)
}

// startCommand starts the command with args, and kills it when the test ends. It returns a scanner of its standard output, and
// a function that sends SIGINT and returns the exit code.
func (s *shell) startCommand(args ...string) (*bufio.Scanner, func() int) {
	s.t.Helper()
	cmd := s.newCommand(args...)
	output, err := cmd.StdoutPipe()
	if err != nil {
		s.t.Fatal(err)
	}
	startProcess(s.t, cmd)
	interrupt := func() int {
		_ = cmd.Process.Signal(os.Interrupt)
		return waitForExitCode(cmd)
	}
	return bufio.NewScanner(output), interrupt
}

func TestFollowShowsEachNewEntryOnceEvenIfItIsLate(t *testing.T) {
	s := newShell(t)
	d := createStaticDeployment(testEnv.AWS, "demo")
	d.appendLog("reaper", time.Hour, formatEntryLine("changed", "InstanceTerminated", 1, "old"))
	d.appendLog("reaper", 0, formatEntryLine("changed", "InstanceTerminated", 2, "recent"))
	lines, interrupt := s.startCommand("history", "--follow", "-o", "json")
	assertNextMessage := func(message string) {
		t.Helper()
		lines.Scan()
		assertContains(t, lines.Text(), `"message":"`+message+`"`)
	}
	assertNextMessage("old")
	assertNextMessage("recent")
	d.appendLog("reaper", 20*time.Second, formatEntryLine("changed", "InstanceTerminated", 3, "late"))
	assertNextMessage("late")
	d.appendLog("drainer", 0, formatEntryLine("changed", "SpotInterruption", 4, "new"))
	assertNextMessage("new")
	expect.Equal(t, "the exit code", interrupt(), 0)
}

// logChanges writes count change entries, alternating between the reaper's and the drainer's log groups.
func (d staticDeployment) logChanges(count int) {
	start := time.Now().Add(-time.Hour)
	for i := range count {
		group := testbed.LogGroup(d.cluster, []testbed.Role{testbed.Reaper, testbed.Drainer}[i%2])
		d.aws.AppendLogs(group, "stream", start.Add(time.Duration(i)*time.Millisecond), formatEntryLine("changed", "InstanceTerminated", i, "it is terminated"))
	}
}

func TestALongHistoryIsStreamedInOrder(t *testing.T) {
	s := newShell(t)
	const count = 100_000
	createStaticDeployment(testEnv.AWS, "demo").logChanges(count)
	lines, _ := s.startCommand("history", "-o", "json")
	for i := range count {
		if !lines.Scan() || !strings.Contains(lines.Text(), formatInstanceID(i)) {
			t.Fatalf("record %d is %s, expected instance %s", i, lines.Text(), formatInstanceID(i))
		}
		// Each log group has about fifteen pages, and backpressure from the pipe must limit how many are fetched.
		if i == 1000 && len(testEnv.AWS.ListCalls("logs:FilterLogEvents")) > 6 {
			t.Fatalf("after %d records, %d pages were fetched, expected at most 6", i, len(testEnv.AWS.ListCalls("logs:FilterLogEvents")))
		}
	}
	expect.Equal(t, "a further record", lines.Scan(), false)
}
