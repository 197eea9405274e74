package fencer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestImpairedInstanceIsTerminatedRecordedAndAnnouncedOnce(t *testing.T) {
	resetCluster(t, 4)
	node := createImpairedNode(t)
	statefulSet := env.CreateStatefulSet(t, "db", node)

	response := runSchedule(t)
	runSchedule(t)

	assertTerminated(t, node)
	calls := env.AWS.ListCalls("ec2:TerminateInstances")
	expect.Equal(t, "SkipOsShutdown", calls[len(calls)-1].Params.Get("SkipOsShutdown"), "true")
	expect.Contains(t, strings.Join(expect.FindEntry(t, response, report.Changed, report.StatusCheckFailed).Evidence, "\n"), "system check is impaired", "1 of 5 in the cluster")
	expect.Contains(t, response.Logs, `"Changes":1`)
	expect.Contains(t, testbed.Get(t, env, node.Object()).Annotations["nodemedic.io/fenced"], `"reason":"StatusCheckFailed"`)
	expect.Equal(t, "announcements", len(expect.ListOutcomes(t, env, report.NodeFenced)), 1)
	expect.NotDeleted(t, env, node.Object(), statefulSet.Pod()) // the reaper deletes them once the state is terminated
}

func TestFinishedOrTimedOutRebootAllowsTermination(t *testing.T) {
	resetCluster(t, 18)
	rebootTimedOut, failedAfterReboot := createImpairedNode(t), createImpairedNode(t)
	env.MarkRebooting(t, rebootTimedOut, 21*time.Minute)
	env.MarkRebooting(t, failedAfterReboot, 10*time.Minute)
	env.MarkRebooted(t, failedAfterReboot)

	runSchedule(t)

	assertTerminated(t, rebootTimedOut, failedAfterReboot)
}

func TestHealthyClusterNeedsOneListAndNoEC2Call(t *testing.T) {
	resetCluster(t, 5)
	auditOffset := env.GetAuditOffset(t)

	expect.Equal(t, "entries", len(expect.DecodeResult(t, runSchedule(t)).Entries), 0)

	expect.Equal(t, "requests", len(env.ListRequests(t, auditOffset)), 1)
	expect.Equal(t, "DescribeInstances calls", len(env.AWS.ListCalls("ec2:DescribeInstances")), 0)
}

func TestRunWaitsForDueTimeBeforeNextRun(t *testing.T) {
	resetCluster(t, 4)
	function, node := startFencer(t), createUnresponsiveNode(t, testbed.WithHeartbeatAge(3*time.Minute))
	function.Invoke(t, testbed.ScheduledEvent())
	impairedSince := time.Now().Add(-116 * time.Second).Truncate(time.Second)
	env.AWS.SetStatusChecks(node.InstanceID, fakeaws.StatusChecks{InstanceImpairedSince: impairedSince})
	auditOffset := env.GetAuditOffset(t)

	function.Invoke(t, testbed.ScheduledEvent())

	assertTerminated(t, node)
	if elapsedTime := env.ListWrites(t, auditOffset)[0].Time.Sub(impairedSince); elapsedTime < 2*time.Minute {
		t.Errorf("the first write was %s after the check began failing, expected at least 2m", elapsedTime)
	}
}

func TestPassingStatusChecksRequireConfirmationAfterTwoMinutes(t *testing.T) {
	resetCluster(t, 9)
	node, recent := createUnresponsiveNode(t), createUnresponsiveNode(t, testbed.WithHeartbeatAge(9*time.Minute))

	expect.FindEntry(t, runSchedule(t), report.Finding, report.AwaitingSecondRun)
	backdateState(t, time.Minute)
	runSchedule(t)
	assertTerminated(t)

	backdateState(t, time.Minute)
	expect.FindEntry(t, runSchedule(t), report.Changed, report.SilentTooLong)
	assertTerminated(t, node)

	expect.Equal(t, "with a shorter FENCE_AFTER", expect.FindEntry(t, runSchedule(t, "FENCE_AFTER=5m"), report.Finding, report.AwaitingSecondRun).Object.Name, recent.Name)
}

func TestDetectionIsReset(t *testing.T) {
	for name, resetConfirmation := range map[string]func(*testing.T, *testbed.Node){
		"by a heartbeat": func(t *testing.T, node *testbed.Node) { env.BackdateHeartbeats(t, 30*time.Minute, node) },
		"by an outage": func(t *testing.T, _ *testbed.Node) {
			other := createUnresponsiveNode(t)
			expect.FindEntry(t, runSchedule(t), report.Finding, report.TooManySilent)
			env.RestartNode(t, other)
		},
	} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t, 4)
			node := createUnresponsiveNode(t)
			runSchedule(t)
			backdateState(t, time.Hour)
			resetConfirmation(t, node)

			expect.FindEntry(t, runSchedule(t), report.Finding, report.AwaitingSecondRun)

			assertTerminated(t)
		})
	}
}

func TestOperatorRequestSkipsOnlyTheConfirmation(t *testing.T) {
	resetCluster(t, 18)
	pastThreshold, belowThreshold, healthyNode := createUnresponsiveNode(t), createUnresponsiveNode(t, testbed.WithHeartbeatAge(5*time.Minute)), env.CreateNode(t)
	function := startFencer(t)

	expect.FindEntry(t, function.Invoke(t, buildFenceRequest(belowThreshold)), report.Finding, report.NotHung)
	expect.FindEntry(t, function.Invoke(t, buildFenceRequest(healthyNode)), report.Finding, report.NotHung)
	byID := fmt.Appendf(nil, `{"action":"fence","instanceIds":[%q],"nodes":[%q]}`, pastThreshold.InstanceID, pastThreshold.Name)
	expect.Equal(t, "entries", len(expect.DecodeResult(t, function.Invoke(t, byID)).Entries), 1)

	assertTerminated(t, pastThreshold)
	unknownTargets := fmt.Appendf(nil, `{"action":"fence","instanceIds":[%q],"nodes":["absent"]}`, env.NewInstanceID())
	expect.Contains(t, function.TryInvoke(unknownTargets).Error, "no such Node", "not a node of this cluster")
}

func TestDryRunPlansWithinTheLimitAndWritesNothing(t *testing.T) {
	resetCluster(t, 8)
	first := createImpairedNode(t, testbed.WithHeartbeatAge(4*time.Minute))
	createImpairedNode(t)
	auditOffset := env.GetAuditOffset(t)

	response := runSchedule(t, "DRY_RUN=true")

	expect.Equal(t, "planned", expect.FindEntry(t, response, report.Planned, report.StatusCheckFailed).Object.Name, first.Name)
	expect.FindEntry(t, response, report.Finding, report.FenceLimitReached)
	expect.NoWrites(t, env, auditOffset)
	expect.Equal(t, "TerminateInstances calls", len(env.AWS.ListCalls("ec2:TerminateInstances")), 0)
}

func TestCheckProbesFencerPermissions(t *testing.T) {
	resetCluster(t, 1)
	env.AWS.SetHook("ec2:DescribeInstanceAttribute", fakeaws.Deny)

	findings := expect.DecodeResult(t, startFencer(t).Invoke(t, []byte(`{"action":"check"}`))).FilterByOutcome(report.Finding)

	if len(findings) != 1 || findings[0].Object.Name != "ec2:DescribeInstanceAttribute" {
		t.Errorf("expected one finding, for ec2:DescribeInstanceAttribute; got %+v", findings)
	}
}
