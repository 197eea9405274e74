package drainer

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func addToNow(d time.Duration) time.Time { return time.Now().Add(d) }

func filterCordoned(t *testing.T, nodes []*testbed.Node) []*testbed.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *testbed.Node) bool { return !testbed.Get(t, env, n.Object()).Spec.Unschedulable })
}

func TestDistantMaintenanceOrRebootIsOnlyReported(t *testing.T) {
	env.Reset(t)
	node, function := env.CreateNode(t), startDrainer(t)
	env.CreatePod(t, node)
	auditOffset := env.GetAuditOffset(t)
	assertReported := func(payload []byte, evidence string) {
		expect.Contains(t, strings.Join(expect.FindEntry(t, function.Invoke(t, payload), report.Finding, "MaintenanceScheduled").Evidence, "\n"), evidence)
	}

	expect.FindEntry(t, function.Invoke(t, testbed.HealthEvent(node.InstanceID, env.NewInstanceID())), report.Skipped, "NotConfirmed")
	expect.FindEntry(t, function.Invoke(t, draintest.ScheduleMaintenance(env, node, "instance-retirement", addToNow(time.Minute), "[Canceled] Degraded hardware")), report.Skipped, "NotConfirmed")
	assertReported(draintest.ScheduleMaintenance(env, node, "instance-retirement", addToNow(14*24*time.Hour), "Degraded hardware"), "will be drained")
	assertReported(draintest.ScheduleMaintenance(env, node, "system-reboot", addToNow(time.Minute), "Scheduled reboot"), "will not be drained")
	dryRun := startDrainer(t, "DRY_RUN=true").Invoke(t, draintest.ScheduleMaintenance(env, node, "instance-stop", addToNow(time.Minute), "Degraded hardware"))

	expect.FindEntry(t, dryRun, report.Planned, "MaintenanceDue")
	expect.NoWrites(t, env, auditOffset)
}

func TestRetirementDrainsRespectTheConcurrencyLimit(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	nodes := env.CreateNodes(t, 11)
	retiring := nodes[:3]
	pods := env.CreatePods(t, retiring, 1)
	for i, node := range retiring {
		draintest.ScheduleMaintenance(env, node, "instance-retirement", addToNow(time.Duration(55+i)*time.Minute), "Degraded hardware")
	}

	response := startDrainer(t).Invoke(t, testbed.ScheduledEvent())

	expect.Equal(t, "node over the limit", expect.FindEntry(t, response, report.Skipped, "DrainLimitReached").Object.Name, retiring[2].Name)
	expect.NotFound(t, env, pods[0], pods[1])
	expect.NotDeleted(t, env, pods[2], retiring[2].NodeClaim())
	expect.Equal(t, "NodeClaim deleted", testbed.Get(t, env, retiring[0].NodeClaim()).DeletionTimestamp != nil, true)

	startDrainer(t).Invoke(t, testbed.ScheduledEvent())
	expect.NotFound(t, env, pods[2])
	expect.Equal(t, "cordoned", len(filterCordoned(t, nodes)), 3)
}

func TestCordonExpiresAfterReboot(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	node, function, at := env.CreateNode(t), startDrainer(t, "MAINTENANCE=all"), addToNow(20*time.Minute)
	pod := env.CreatePod(t, node)

	function.Invoke(t, draintest.ScheduleMaintenance(env, node, "system-reboot", at, "Scheduled reboot"))
	function.Invoke(t, testbed.ScheduledEvent())
	runReaperSchedule(t)
	expect.NotFound(t, env, pod)
	expect.NotDeleted(t, env, node.NodeClaim())
	assertNodeState(t, node, cordonedAndExcluded)

	draintest.ScheduleMaintenance(env, node, "system-reboot", at, "[Completed] Scheduled reboot")
	expect.FindEntry(t, function.Invoke(t, testbed.ScheduledEvent()), report.Changed, "CordonLapsed")
	assertNodeState(t, node, inService)
}

func TestCanceledMaintenanceEndsActiveDrain(t *testing.T) {
	env.Reset(t)
	node, at := env.CreateNode(t, testbed.WithoutNodeClaim()), addToNow(20*time.Minute)
	protectedPod := env.CreatePod(t, node, testbed.WithDoNotDisrupt())
	kill := draintest.StartInvocation(startDrainer(t), draintest.ScheduleMaintenance(env, node, "instance-stop", at, "Degraded hardware"))
	draintest.WaitForDrainState(t, env, "active", node)
	kill()
	draintest.ScheduleMaintenance(env, node, "instance-stop", at, "[Canceled] Degraded hardware")
	function := startDrainer(t)

	function.Invoke(t, testbed.ScheduledEvent())
	function.Invoke(t, testbed.ScheduledEvent())

	assertNodeState(t, node, inService)
	expect.NotDeleted(t, env, protectedPod)
}

func TestRebalanceFollowsItsSetting(t *testing.T) {
	for mode, expected := range map[string]struct {
		state   nodeState
		evicted bool
	}{
		"REBALANCE=":                            {state: inService},
		"REBALANCE=cordon":                      {state: cordonedOnly},
		"REBALANCE=drain":                       {state: cordonedOnly, evicted: true},
		"REBALANCE=drain LOAD_BALANCER_HOLD=1s": {state: cordonedAndExcluded, evicted: true},
		"REBALANCE=drain DRY_RUN=true":          {state: inService},
	} {
		t.Run(mode, func(t *testing.T) {
			env.Reset(t)
			node, function := env.CreateNode(t, testbed.WithSpotInstance()), startDrainer(t, strings.Fields(mode)...)
			pod, protectedPod := env.CreatePod(t, node), env.CreatePod(t, node, testbed.WithDoNotDisrupt())

			function.TryInvoke(testbed.RebalanceEvent(node.InstanceID, time.Now()))

			assertNodeState(t, node, expected.state)
			expect.Equal(t, "evicted", testbed.Get(t, env, pod).DeletionTimestamp != nil, expected.evicted)
			expect.NotDeleted(t, env, protectedPod, node.NodeClaim())
		})
	}
}

func TestInvalidRebalanceIsSkipped(t *testing.T) {
	env.Reset(t)
	spot, onDemand, nodeless := env.CreateNode(t, testbed.WithSpotInstance()), env.CreateNode(t), env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithoutNode())
	function, auditOffset := startDrainer(t, "REBALANCE=drain"), env.GetAuditOffset(t)
	for reason, payload := range map[report.Reason][]byte{
		"TooLate":          testbed.RebalanceEvent(spot.InstanceID, addToNow(-time.Hour)),
		"FromTheFuture":    testbed.RebalanceEvent(spot.InstanceID, addToNow(time.Hour)),
		"NotInterruptible": testbed.RebalanceEvent(onDemand.InstanceID, time.Now()),
		"NoNode":           testbed.RebalanceEvent(nodeless.InstanceID, time.Now()),
		"NotConfirmed":     testbed.RebalanceEvent(env.NewInstanceID(), time.Now()),
	} {
		expect.FindEntry(t, function.Invoke(t, payload), report.Skipped, reason)
	}
	expect.NoWrites(t, env, auditOffset)
}

func TestConcurrentRebalancesCordonTenPercentOfNodes(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 20, testbed.WithSpotInstance(), testbed.WithFutureHeartbeat())
	var events [][]byte
	for _, node := range nodes {
		events = append(events, testbed.RebalanceEvent(node.InstanceID, time.Now()))
	}

	env.StartLambdaPool(t, 2, testbed.Drainer, "REBALANCE=cordon").TryInvoke(testbed.SQSBatch(events[:10]...), testbed.SQSBatch(events[10:]...))

	expect.Equal(t, "cordoned", len(filterCordoned(t, nodes)), 2)
}

func TestCapacityBlockIsDrainedOnlyIfEC2ConfirmsEndTime(t *testing.T) {
	env.Reset(t)
	const block, laterBlock = "cr-0123456789abcdef0", "cr-0123456789abcdef1"
	createBlockNode := func(id string) *testbed.Node {
		return env.CreateNode(t, testbed.EditInstance(func(i *fakeaws.Instance) { i.Lifecycle, i.CapacityReservationID = "capacity-block", id }))
	}
	node, other, end, tomorrow := createBlockNode(block), createBlockNode(laterBlock), addToNow(40*time.Minute), addToNow(24*time.Hour)
	pod, unaffectedPod := env.CreatePod(t, node), env.CreatePod(t, other)
	env.AWS.PutCapacityBlock(block, end)
	env.AWS.PutCapacityBlock(laterBlock, tomorrow)
	function, auditOffset := startDrainer(t), env.GetAuditOffset(t)

	for _, unconfirmed := range [][]byte{
		testbed.CapacityBlockEvent(laterBlock, end), testbed.CapacityBlockEvent(laterBlock, tomorrow), testbed.CapacityBlockEvent("cr-0123456789abcdef2", end),
	} {
		expect.FindEntry(t, function.Invoke(t, unconfirmed), report.Skipped, "NotConfirmed")
	}
	expect.NoWrites(t, env, auditOffset)
	entry := expect.FindEntry(t, function.Invoke(t, testbed.CapacityBlockEvent(block, end)), report.Changed, "CapacityBlockEnding")

	draintest.AssertPodNames(t, "evicted", entry.Pods.Evicted, pod)
	expect.Contains(t, entry.Evidence[0], end.Add(-30*time.Minute).UTC().Format(time.RFC3339))
	expect.Equal(t, "NodeClaim deleted", testbed.Get(t, env, node.NodeClaim()).DeletionTimestamp != nil, true)
	expect.NotDeleted(t, env, unaffectedPod)
}

func TestShuttingDownInstanceIsOnlyCordoned(t *testing.T) {
	for _, state := range []string{"stopping", "shutting-down"} {
		t.Run(state, func(t *testing.T) {
			env.Reset(t)
			node, function := env.CreateNode(t), startDrainer(t)
			pod, event := env.CreatePod(t, node), testbed.StateChangeEvent(node.InstanceID, state)

			expect.FindEntry(t, function.Invoke(t, event), report.Skipped, "NotConfirmed")
			assertNodeState(t, node, inService)

			env.AWS.SetInstanceState(node.InstanceID, state)
			expect.FindEntry(t, function.Invoke(t, event), report.Changed, "GoingDown")
			assertNodeState(t, node, cordonedAndExcluded)
			expect.NotDeleted(t, env, pod, node.NodeClaim())

			backdateCordon(t, node, "shutdown")
			env.RestartNode(t, node)
			runReaperSchedule(t)
			assertNodeState(t, node, inService)
		})
	}
}
