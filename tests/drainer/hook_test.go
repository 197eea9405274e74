package drainer

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// createGroupNodes creates count nodes in the Auto Scaling group of draintest.PutGroup.
func createGroupNodes(t *testing.T, count int, options ...testbed.NodeOption) []*testbed.Node {
	nodes := env.CreateNodes(t, count, append(options, testbed.WithoutNodeClaim())...)
	draintest.PutGroup(env, time.Hour, nodes...)
	return nodes
}

const autoScalingWrites = "autoscaling:RecordLifecycleActionHeartbeat autoscaling:CompleteLifecycleAction"

func TestHookIsCompletedAfterPodsTerminateAndVolumesDetach(t *testing.T) {
	env.Reset(t)
	node, volume := createGroupNodes(t, 1)[0], env.CreateVolume(t, "data")
	pod, tolerating := env.CreatePod(t, node, testbed.WithVolume(volume)), env.CreatePod(t, node, testbed.WithToleration(""), testbed.WithOwnerKind("StatefulSet"))
	attachment, payload := env.CreateVolumeAttachment(t, node, volume), draintest.BeginScaleIn(env, node)
	function := startDrainer(t, draintest.GroupSetting)
	done := draintest.InvokeAsync(function, payload)

	draintest.WaitForEviction(t, env, pod)
	assertNodeState(t, node, cordonedAndExcluded)
	draintest.WaitForReconciles(t, env, 1)
	expect.NotDeleted(t, env, tolerating)
	env.ForceDelete(t, pod)
	draintest.WaitForEviction(t, env, tolerating)
	env.ForceDelete(t, tolerating)
	recreatedPod := env.CreatePod(t, node, testbed.WithToleration(""), testbed.WithOwnerKind("StatefulSet"))
	draintest.WaitForReconciles(t, env, 2)
	expect.Equal(t, "completed while a volume is attached", draintest.ListCompletedHooks(env, node), "")
	env.ForceDelete(t, attachment)

	expect.FindEntry(t, <-done, report.Changed, "HookCompleted")
	expect.Equal(t, "completed", draintest.ListCompletedHooks(env, node), draintest.HookContinued)
	expect.NotDeleted(t, env, recreatedPod)

	// The instance still waits on the other hook. Neither a duplicate event nor the schedule may treat that hook as nodemedic's.
	auditOffset := env.GetAuditOffset(t)
	expect.FindEntry(t, function.Invoke(t, payload), report.Skipped, "NotConfirmed")
	function.Invoke(t, testbed.ScheduledEvent())
	expect.NoWrites(t, env, auditOffset)
	expect.Equal(t, "completions", len(env.AWS.ListCalls("autoscaling:CompleteLifecycleAction")), 1)
}

func TestHookIsCompletedAtItsDeadlineAfterALastCall(t *testing.T) {
	env.Reset(t)
	node := createGroupNodes(t, 1)[0]
	protectedPod := env.CreatePod(t, node, testbed.WithDoNotDisrupt(), testbed.WithGracePeriod(time.Minute))

	response := startDrainer(t, "DRAIN_TIMEOUT=4s").Invoke(t, draintest.BeginScaleIn(env, node))

	draintest.AssertPodNames(t, "last call", expect.FindEntry(t, response, report.Changed, "LifecycleHook").Pods.LastCall, protectedPod)
	expect.Equal(t, "grace", *testbed.Get(t, env, protectedPod).DeletionGracePeriodSeconds, 60)
	expect.FindEntry(t, response, report.Changed, "HookCompleted")
	expect.FindEntry(t, response, report.Finding, "DrainUnfinished")
}

func TestHookWaitsForTheLoadBalancers(t *testing.T) {
	env.Reset(t)
	node := createGroupNodes(t, 1)[0]
	kill := draintest.StartInvocation(startDrainer(t, "LOAD_BALANCER_HOLD=10m"), draintest.BeginScaleIn(env, node))
	draintest.WaitForDrainState(t, env, "active", node)
	draintest.WaitForReconciles(t, env, 4)
	expect.Equal(t, "completed", draintest.ListCompletedHooks(env, node), "")
	kill()

	startDrainer(t, "LOAD_BALANCER_HOLD=1s").Invoke(t, testbed.ScheduledEvent())

	expect.Equal(t, "completed", draintest.ListCompletedHooks(env, node), draintest.HookContinued)
}

func TestUnconfirmedOrUnrelatedHookEventIsSkipped(t *testing.T) {
	env.Reset(t)
	nodes := createGroupNodes(t, 4)
	liveNode, waiting, optedOut, foreign := nodes[0], nodes[1], nodes[2], nodes[3]
	env.CreatePods(t, nodes[:3], 1)
	object := optedOut.Object()
	env.Update(t, object, func() { object.Labels["nodemedic.io/ignore"] = "true" })
	env.ForceDelete(t, foreign.Object())
	env.AWS.UpdateInstance(foreign.InstanceID, func(i *fakeaws.Instance) { i.Tags = map[string]string{"Name": "database"} })
	function, auditOffset, validEvent := startDrainer(t, draintest.GroupSetting), env.GetAuditOffset(t), draintest.BeginScaleIn(env, waiting)

	for _, event := range []struct {
		reason  report.Reason
		payload []byte
	}{
		{"NotConfirmed", testbed.LifecycleEvent(liveNode.InstanceID, draintest.GroupName, "nodemedic")},
		{"OtherHook", testbed.LifecycleEvent(waiting.InstanceID, draintest.GroupName, "Terminate-LC-Hook")},
		{"OtherHook", testbed.LifecycleEvent(waiting.InstanceID, "others", "nodemedic")},
		{"Replayed", bytes.Replace(validEvent, []byte("{"), []byte(`{"replay-name":"again",`), 1)},
		{"OfNoInterest", bytes.Replace(validEvent, []byte("Instance-terminate"), []byte("Instance-launch"), 1)},
		{"Ignored", draintest.BeginScaleIn(env, optedOut)},
		{"NoNode", draintest.BeginScaleIn(env, foreign)},
	} {
		expect.FindEntry(t, function.Invoke(t, event.payload), report.Skipped, event.reason)
	}
	dryRun := startDrainer(t, draintest.GroupSetting, "DRY_RUN=true")
	expect.FindEntry(t, dryRun.Invoke(t, testbed.LifecycleEvent(liveNode.InstanceID, draintest.GroupName, "nodemedic")), report.Skipped, "NotConfirmed")
	plan := dryRun.Invoke(t, validEvent)

	expect.Equal(t, "pods planned", len(expect.FindEntry(t, plan, report.Planned, "LifecycleHook").Pods.Evicted), 1)
	expect.FindEntry(t, plan, report.Planned, "HookCompleted")
	expect.NoWrites(t, env, auditOffset)
	expect.Equal(t, "heartbeats and completions", len(env.AWS.ListCalls(strings.Fields(autoScalingWrites)...)), 0)
}

func TestScheduleDiscoversHooksWithoutEvents(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	nodes := createGroupNodes(t, 5)
	terminatingNode, warming, reimagedNode, neverJoined, unaffectedNode := nodes[0], nodes[1], nodes[2], nodes[3], nodes[4]
	env.ForceDelete(t, neverJoined.Object())
	pods, function := env.CreatePods(t, nodes[:3], 1), startDrainer(t, draintest.GroupSetting)
	for node, state := range map[*testbed.Node]string{
		terminatingNode: "Terminating:Wait", warming: "Warmed:Pending:Wait", reimagedNode: "ReplacingRootVolume:Wait", neverJoined: "Terminating:Wait",
	} {
		env.AWS.SetLifecycleState(node.InstanceID, state)
	}

	function.Invoke(t, testbed.ScheduledEvent())

	expect.NotFound(t, env, pods[0], pods[1], pods[2])
	for _, node := range nodes[:4] {
		expect.Equal(t, "completed", draintest.ListCompletedHooks(env, node), draintest.HookContinued)
	}
	assertNodeState(t, unaffectedNode, inService)

	// warming is InService and sends heartbeats, reimaged is InService with a stale heartbeat, and terminating has left the group.
	env.AWS.SetLifecycleState(warming.InstanceID, "InService")
	env.AWS.SetLifecycleState(reimagedNode.InstanceID, "InService")
	env.BackdateHeartbeats(t, time.Minute, reimagedNode)
	expect.FindEntry(t, function.Invoke(t, testbed.ScheduledEvent()), report.Changed, "CordonLapsed")
	runReaperSchedule(t)
	assertNodeState(t, warming, inService)
	assertNodeState(t, reimagedNode, cordonedAndExcluded)
	assertNodeState(t, terminatingNode, cordonedAndExcluded)
	if annotations := fmt.Sprint(testbed.Get(t, env, warming.Object()).Annotations); strings.Contains(annotations, "nodemedic.io") {
		t.Errorf("expected no nodemedic.io annotation, got %s", annotations)
	}
}

func TestSpotWarningDuringHookAdvancesLastCall(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	node := createGroupNodes(t, 1, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))[0]
	protectedPod := env.CreatePod(t, node, testbed.WithDoNotDisrupt())
	hook := draintest.InvokeAsync(startDrainer(t), draintest.BeginScaleIn(env, node))
	draintest.WaitForDrainState(t, env, "active", node)

	startDrainer(t).Invoke(t, draintest.NewWarningExpiringIn(node, 34*time.Second))
	<-hook

	expect.NotFound(t, env, protectedPod)
	expect.Equal(t, "completed", draintest.ListCompletedHooks(env, node), draintest.HookContinued)
}

func TestCheckProbesAutoScalingOnlyIfGroupsAreConfigured(t *testing.T) {
	env.Reset(t)
	createGroupNodes(t, 1)
	request := testbed.ReadSampleEvent(t, "request-check.json")
	env.AWS.SetHook("autoscaling:CompleteLifecycleAction", fakeaws.Deny)

	expect.Equal(t, "findings with no group", len(expect.DecodeResult(t, startDrainer(t).Invoke(t, request)).FilterByOutcome(report.Finding)), 0)

	findings := expect.DecodeResult(t, startDrainer(t, draintest.GroupSetting).Invoke(t, request)).FilterByOutcome(report.Finding)
	if len(findings) != 1 || findings[0].Object.Name != "autoscaling:CompleteLifecycleAction" {
		t.Errorf("expected one finding for autoscaling:CompleteLifecycleAction, got %+v", findings)
	}
}
