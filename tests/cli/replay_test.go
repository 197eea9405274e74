package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func wrapInFailureRecord(event []byte) string {
	return fmt.Sprintf(`{"version":"1.0","requestContext":{"condition":"RetriesExhausted"},"requestPayload":%s}`, event)
}

func encodeJSONLines(events ...[]byte) []byte {
	var text bytes.Buffer
	for _, event := range events {
		_ = json.Compact(&text, event)
		text.WriteByte('\n')
	}
	return text.Bytes()
}

func TestReplaySendsEachEventInAFileToItsOwner(t *testing.T) {
	s := newShell(t)
	terminated, spot := createTerminatedNode(t, 1), createNode(t, 2, testbed.WithFutureHeartbeat(), testbed.WithSpotInstance())
	testEnv.CreateEC2NodeClass(t, "default")
	saved := encodeJSONLines(testbed.TerminatedEvent(terminated.InstanceID), testbed.TerminatedEvent(terminated.InstanceID), testbed.TerminatedEvent(spot.InstanceID),
		testbed.SpotWarningEvent(spot.InstanceID, time.Now().Add(-longDuration)), testbed.StateChangeEvent(spot.InstanceID, "running"), testbed.ReadSampleEvent(t, "parameter-change.json"))
	s.writeFile("events.jsonl", saved)
	plan := s.runCommand(0, "replay -f events.jsonl")
	s.writeFile("broken.jsonl", append(slices.Clone(saved), `{"source":"aws.ec2",}`...))
	s.runCommand(2, "replay -f broken.jsonl --approve")
	assertNodesExist(t, terminated)
	s.writeFile("mistyped.json", bytes.Replace(testbed.TerminatedEvent(terminated.InstanceID), []byte("State-change"), []byte("State Change"), 1))
	s.runCommand(1, "replay -f mistyped.json")

	s.stdin = encodeUTF16(t, string(saved))
	deployFunctions(t, testbed.Reaper, testbed.Drainer, testbed.NodeClass)
	if diff := cmp.Diff(plan.stdout, s.runUnrecorded(0, "replay", "-f", "-", "--remote").stdout); diff != "" {
		t.Errorf("the remote plan for UTF-16 input differs from the local plan:\n%s", diff)
	}
	s.runCommand(0, "replay -f events.jsonl --approve")
	assertNodesDeleted(t, terminated)
	assertNodesExist(t, spot)
	s.assertGolden()
}

func TestTenThousandTerminationsAreBatched(t *testing.T) {
	s := newShell(t)
	const count = 10_000
	terminated, events := createTerminatedNode(t, count), make([][]byte, count)
	for i := range events {
		events[i] = testbed.TerminatedEvent(formatInstanceID(i + 1))
	}
	s.writeFile("terminations.jsonl", encodeJSONLines(events...))
	deployFunctions(t, testbed.Reaper)
	auditOffset := testEnv.GetAuditOffset(t)
	got := s.runForReport(0, "replay -f terminations.jsonl --remote --approve")
	assertNodesDeleted(t, terminated)
	if got.Count(report.Changed) != 1 || got.Count(report.Skipped) != count-1 {
		t.Errorf("got %d changed and %d skipped entries, expected 1 changed and the rest skipped", got.Count(report.Changed), got.Count(report.Skipped))
	}
	invocations, ec2, kubernetes := len(testEnv.AWS.ListCalls("lambda:InvokeFunction")), len(testEnv.AWS.ListCalls("ec2:DescribeInstances")), len(testEnv.ListRequests(t, auditOffset))
	if invocations != 10 || ec2 > 60 || kubernetes > 150 {
		t.Errorf("%d invocations, %d EC2 calls and %d Kubernetes requests, expected 10, at most 60 and at most 150", invocations, ec2, kubernetes)
	}
}

func assertDeadLetters(t *testing.T, expected ...string) {
	t.Helper()
	if diff := cmp.Diff(expected, testEnv.AWS.ListMessages(testbed.DeadLetterQueue)); diff != "" {
		t.Errorf("the queue (-expected +got):\n%s", diff)
	}
}

func TestReplayDeletesADeadLetterOnlyAfterItSucceeded(t *testing.T) {
	s := newShell(t)
	first, second := createTerminatedNode(t, 1), createTerminatedNode(t, 2)
	deployFunctions(t, testbed.Reaper, testbed.NodeClass)
	s.runCommand(0, "replay --dlq")
	manualRequest, notice := `{"action":"sweep"}`, string(testbed.NewEvent("nodemedic", "Node Drained", time.Now(), "{}"))
	deadLetters := []string{
		string(testbed.TerminatedEvent(first.InstanceID)), wrapInFailureRecord(testbed.TerminatedEvent(second.InstanceID)),
		string(testbed.TerminatedEvent(first.InstanceID)), manualRequest, notice,
	}
	testEnv.AWS.Enqueue(testbed.DeadLetterQueue, deadLetters...)
	s.runCommand(1, "replay --dlq")
	assertDeadLetters(t, deadLetters...)

	testEnv.AWS.SetHook("ec2:DescribeInstances", fakeaws.Deny)
	s.runUnrecorded(2, "replay", "--dlq", "--remote", "--approve")
	assertDeadLetters(t, deadLetters...)

	testEnv.AWS.ClearFaults()
	s.runCommand(1, "replay --dlq --remote --approve")
	assertDeadLetters(t, manualRequest, notice)
	assertNodesDeleted(t, first, second)
	s.assertGolden()
}

func TestFailedDeadLetterDoesNotBlockOthers(t *testing.T) {
	s := newShell(t)
	blocked, unblocked := createTerminatedNode(t, 1), createTerminatedNode(t, 2)
	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" && e.Name == blocked.Name {
			e.Respond(403, "a webhook denied the request")
		}
	})
	deployFunctions(t, testbed.Reaper)
	failedEvent, warning := string(testbed.TerminatedEvent(blocked.InstanceID)), string(testbed.SpotWarningEvent(unblocked.InstanceID, time.Now()))
	testEnv.AWS.Enqueue(testbed.DeadLetterQueue, failedEvent, string(testbed.TerminatedEvent(unblocked.InstanceID)), warning)
	assertContains(t, s.runCommand(2, "replay --dlq --remote --approve").stdout, "a webhook denied", "drainer function is disabled", "deleted 1 of its 3")
	assertDeadLetters(t, failedEvent, warning)
}

func TestAScheduleIsReplayedToThoseOfItsOwnersThatAreDeployed(t *testing.T) {
	s := newShell(t)
	terminated := createTerminatedNode(t, 1)
	deployFunctions(t, testbed.Reaper)
	testEnv.AWS.Enqueue(testbed.DeadLetterQueue, slices.Repeat([]string{wrapInFailureRecord(testbed.ScheduledEvent())}, 25)...)
	s.runCommand(0, "replay --dlq --remote --approve")
	assertDeadLetters(t)
	assertNodesDeleted(t, terminated)
	if calls := testEnv.AWS.ListCalls("lambda:InvokeFunction"); len(calls) != 1 {
		t.Errorf("%d sweeps, expected one", len(calls))
	}
}

func TestReplayOfTheArchiveReachesOnlyOurRules(t *testing.T) {
	s := newShell(t)
	deployed := testEnv.Deploy(t, nil)
	const line = "replay --archive --since 2019-05-01T10:00:00+02:00 --until 2019-05-01T09:30Z"
	s.runCommand(0, line)
	if started := testEnv.AWS.ListReplays(); len(started) > 0 {
		t.Fatalf("the plan started the replays %+v, expected none", started)
	}
	s.runCommand(0, line+" --approve")
	started, since := testEnv.AWS.ListReplays()[0], time.Date(2019, 5, 1, 8, 0, 0, 0, time.UTC).Unix()
	if !slices.Equal(started.Destination.FilterArns, []string{deployed.RuleARNs[0], deployed.RuleARNs[2]}) || started.EventSourceArn != deployed.ArchiveARN ||
		started.EventStartTime != float64(since) || started.EventEndTime != float64(since+90*60) {
		t.Errorf("started the replay %+v, expected the deployment's archive and rules, and the requested window", started)
	}
	testEnv.AWS.FailReplays("the archive was deleted")
	s.runCommand(2, line+" --approve")

	testEnv.Deploy(t, nil, func(d *testbed.Deployment) { d.RuleARNs = []string{""} })
	s.runCommand(2, line+" --approve")
	if len(testEnv.AWS.ListReplays()) != 2 {
		t.Error("a replay was started without a rule filter")
	}
	s.assertGolden()
	testEnv.Deploy(t, nil)
	if plan := s.runCommand(0, "replay --archive --since 2d").stdout; !strings.Contains(plan, "may not be in the archive yet") {
		t.Errorf("the plan does not mention the archive's delay:\n%s", plan)
	}
}

func TestReplayReadsDirectoryOfMixedFormats(t *testing.T) {
	s := newShell(t)
	inSNS, inLog, inQueue := createTerminatedNode(t, 1), createTerminatedNode(t, 2), createTerminatedNode(t, 3)
	formatEvent := func(n *testbed.Node) string {
		return strings.TrimSpace(string(encodeJSONLines(testbed.TerminatedEvent(n.InstanceID))))
	}
	var export bytes.Buffer
	zipped := gzip.NewWriter(&export)
	fmt.Fprintln(zipped, "2027-01-02T08:00:00.000Z", formatEvent(inLog))
	if err := errors.Join(zipped.Close(), os.MkdirAll(filepath.Join(s.dir, "saved", "export"), 0o700)); err != nil {
		t.Fatal(err)
	}
	s.writeFile("saved/export/000000.gz", export.Bytes())
	s.writeFile("saved/sns.json", fmt.Appendf(nil, `{"Type":"Notification","Message":%q}`, formatEvent(inSNS)))
	s.writeFile("saved/queue.json", fmt.Appendf(nil, `{"Messages":[{"Body":"{\"hello\":1}"},{"Body":%q},{"Body":"{\"action\":\"sweep\"}"}]}`, formatEvent(inQueue)))
	s.writeFile("saved/notes.md", []byte("# What happened"))
	s.writeFile("saved/.DS_Store", []byte{0, 1})
	unselected := createTerminatedNode(t, 4)
	s.runCommand(1, "replay -f saved --approve")
	assertNodesDeleted(t, inSNS, inLog, inQueue)
	s.writeFile("order.json", []byte(`{"action":"sweep"}`))
	s.runCommand(2, "replay -f order.json --approve")
	assertNodesExist(t, unselected)
	s.assertGolden()
}

func TestReplayedNoticesActOnlyIfAWSStillConfirmsThem(t *testing.T) {
	s := newShell(t)
	waiting, serving := createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim()), createNode(t, 2, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim())
	testEnv.AWS.PutAutoScalingGroup(fakeaws.AutoScalingGroup{Name: "workers", Hooks: []fakeaws.LifecycleHook{{Name: "nodemedic"}}}, waiting.InstanceID, serving.InstanceID)
	testEnv.AWS.SetLifecycleState(waiting.InstanceID, "Terminating:Wait")
	s.writeFile("notices.jsonl", encodeJSONLines(
		testbed.LifecycleEvent(waiting.InstanceID, "workers", "nodemedic"), testbed.LifecycleEvent(serving.InstanceID, "workers", "nodemedic"),
		testbed.HealthEvent(serving.InstanceID), testbed.RebalanceEvent(serving.InstanceID, time.Now()),
		testbed.StateChangeEvent(serving.InstanceID, "shutting-down"), testbed.ReadSampleEvent(t, "capacity-block-expiration.json"),
	))
	getHookResult := func() string { return testEnv.AWS.ListLifecycleActions()[0].Result }

	s.runCommand(0, "replay -f notices.jsonl")
	expect.Equal(t, "the hook's result after a plan", getHookResult(), "")
	result := s.runForReport(0, "replay -f notices.jsonl --approve")

	expect.Equal(t, "the hook's result", getHookResult(), "CONTINUE")
	expect.Equal(t, "events that did nothing", result.Count(report.Skipped), 5)
	expect.Equal(t, "the serving node's cordon", testbed.Get(t, testEnv, serving.Object()).Spec.Unschedulable, false)
}
