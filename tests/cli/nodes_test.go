package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestReap(t *testing.T) {
	s := newShell(t)
	first, second, live := createTerminatedNode(t, 1), createTerminatedNode(t, 2), createNode(t, 3, testbed.WithFutureHeartbeat())
	testEnv.CreatePod(t, first, testbed.WithPodName("web-0"))
	s.runCommand(0, "reap")
	s.runCommand(0, "reap "+first.InstanceID+" -o json")
	s.runCommand(0, "reap "+first.InstanceID+",node/"+live.Name+" --approve")
	assertNodesDeleted(t, first)
	assertNodesExist(t, second, live)
	s.runCommand(0, "reap --approve")
	s.runCommand(0, "reap --approve")
	assertNodesDeleted(t, second)
	if published := testEnv.AWS.ListEvents("Node Reaped"); len(published) != 2 {
		t.Errorf("published %v, expected both changes", published)
	}
	s.assertGolden()
}

func TestChangeIsReportedIfPublishingFails(t *testing.T) {
	s := newShell(t)
	terminated := createTerminatedNode(t, 1)
	testEnv.AWS.SetHook("events:PutEvents", fakeaws.Deny)
	s.runCommand(0, "reap --approve")
	assertNodesDeleted(t, terminated)
	s.assertGolden()
}

func TestRemoteRunPrintsPartialResults(t *testing.T) {
	s := newShell(t)
	live := createNode(t, 1, testbed.WithFutureHeartbeat())
	deployFunctions(t, testbed.Drainer)
	auditOffset := testEnv.GetAuditOffset(t)
	s.runCommand(2, "drain "+live.Name+" no-such-node --remote --approve")
	if operatorRequests := testEnv.ListRequests(t, auditOffset, testbed.Operator); len(operatorRequests) > 0 || len(testEnv.ListWrites(t, auditOffset, testbed.Drainer)) == 0 {
		t.Errorf("expected only the drainer to call the API server; the operator's requests were:\n%s", operatorRequests)
	}
	s.runCommand(2, "reap --remote")
	testEnv.AWS.SetHook("lambda:InvokeFunction", fakeaws.Deny)
	s.runCommand(2, "drain "+live.Name+" --remote")
	testEnv.AWS.RemoveParameter("/nodemedic/demo/deployment")
	s.runCommand(2, "reap --remote")
	s.assertGolden()
}

func TestRemoteWorkMayTakeLongerThanAnyOtherAWSCall(t *testing.T) {
	s := newShell(t)
	terminated := createTerminatedNode(t, 1)
	deployFunctions(t, testbed.Reaper)
	testEnv.AWS.SetHook("lambda:InvokeFunction", func(*fakeaws.Call) error { time.Sleep(6 * time.Second); return nil })
	s.runCommand(0, "reap --remote --approve")
	assertNodesDeleted(t, terminated)
}

func TestAnInvocationThatMayHaveRunIsNotRepeated(t *testing.T) {
	s := newShell(t)
	deployFunctions(t, testbed.Reaper)
	testEnv.AWS.SetHook("lambda:InvokeFunction", fakeaws.ServerError)
	s.runCommand(2, "reap --remote --approve")
	if calls := testEnv.AWS.ListCalls("lambda:InvokeFunction"); len(calls) != 1 {
		t.Errorf("the function was invoked %d times, expected 1", len(calls))
	}
}

func TestApprovalDoesNotOverrideDryRun(t *testing.T) {
	s := newShell(t)
	terminated := createTerminatedNode(t, 1)
	testEnv.Deploy(t, map[testbed.Role]*testbed.Lambda{testbed.Reaper: testEnv.StartLambda(t, testbed.Reaper, "DRY_RUN=true")})
	assertContains(t, s.runCommand(2, "reap --remote --approve").stdout, "DRY_RUN is set")
	s.env = append(s.env, "DRY_RUN=true")
	assertContains(t, s.runCommand(2, "reap --approve").stdout, "DRY_RUN is set")
	assertNodesExist(t, terminated)
}

func TestTimedOutRunFailsWithCause(t *testing.T) {
	s := newShell(t)
	createTerminatedNode(t, 1)
	testEnv.AWS.SetHook("ec2:DescribeInstances", fakeaws.Hang)
	assertContains(t, s.runCommand(2, "reap --timeout 1s").stdout, "--timeout of 1s")
}

func TestInterruptedReapStillReportsEveryChange(t *testing.T) {
	newShell(t)
	finished, blocked := createTerminatedNode(t, 1), createTerminatedNode(t, 2)
	var output bytes.Buffer
	cmd := exec.Command(testbed.BuildBinary(t, "nodemedic"), "reap", "--approve", "-o", "json")
	waiting := make(chan struct{}, 1)
	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" && e.Name == blocked.Name {
			waiting <- struct{}{}
			<-t.Context().Done()
		}
	})
	cmd.Env, cmd.Stdout = testEnv.BuildEnv(testbed.Operator), &output
	expect.Equal(t, "error at the start", cmd.Start(), nil)
	<-waiting
	testbed.WaitUntil(t, "the first reap", func() bool { return !testEnv.Exists(t, finished.Object()) && !testEnv.Exists(t, finished.NodeClaim()) })

	_ = cmd.Process.Signal(os.Interrupt)
	_ = cmd.Wait()

	var result report.Result
	expect.Equal(t, "error in the output", json.Unmarshal(output.Bytes(), &result), nil)
	expect.Equal(t, "exit code", cmd.ProcessState.ExitCode(), 2)
	expect.Contains(t, fmt.Sprint(result.FilterByOutcome(report.Changed)), finished.Name)
	expect.Contains(t, fmt.Sprint(result.FilterByOutcome(report.Failed)), blocked.Name, string(report.Cancelled))
}
