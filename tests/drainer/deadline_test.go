package drainer

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestHookOfNodeWithoutHeartbeatIsCompletedImmediately(t *testing.T) {
	env.Reset(t)
	nodes := createGroupNodes(t, 2, testbed.WithAge(time.Hour), testbed.WithNotReady())
	env.CreateNodes(t, 8, testbed.WithFutureHeartbeat()) // two failed hosts of ten are not an outage
	failedBefore, failedDuring := nodes[0], nodes[1]
	for i, node := range nodes {
		env.CreateStatefulSet(t, fmt.Sprint("db", i), node)
		env.CreatePDB(t, fmt.Sprint("db", i), 0)
	}
	env.BackdateHeartbeats(t, 65*time.Second, failedBefore)
	env.BackdateHeartbeats(t, 20*time.Second, failedDuring)
	function := startDrainer(t, testbed.WithTimeout(40*time.Second))

	expect.FindEntry(t, function.Invoke(t, draintest.BeginScaleIn(env, failedBefore)), report.Changed, report.HookCompleted)
	expect.Equal(t, "hook after 65 s without a heartbeat", draintest.ListCompletedHooks(env, failedBefore), draintest.HookContinued)

	done := draintest.InvokeAsync(function, draintest.BeginScaleIn(env, failedDuring))
	draintest.WaitForReconciles(t, env, 3)
	expect.Equal(t, "hook after 20 s without a heartbeat", draintest.ListCompletedHooks(env, failedDuring), "")
	env.BackdateHeartbeats(t, 65*time.Second, failedDuring)
	expect.FindEntry(t, <-done, report.Changed, report.HookCompleted)
}

func TestHookStaysOpenIfMostNodesLoseTheirHeartbeats(t *testing.T) {
	env.Reset(t)
	node := createGroupNodes(t, 3, testbed.WithHeartbeatAge(5*time.Minute), testbed.WithNotReady())[0]
	pod := env.CreatePod(t, node, testbed.WithAppLabel("db"))
	env.CreatePDB(t, "db", 0)
	auditOffset := env.GetAuditOffset(t)

	done := draintest.InvokeAsync(startDrainer(t, testbed.WithTimeout(40*time.Second)), draintest.BeginScaleIn(env, node))
	testbed.WaitUntil(t, "three reconciles or a completed hook", func() bool {
		return len(env.ListRequests(t, auditOffset, testbed.Drainer).FilterByVerbAndPath("list", "pods")) >= 3 || draintest.ListCompletedHooks(env, node) != ""
	})

	expect.Equal(t, "hook while the status checks pass", draintest.ListCompletedHooks(env, node), "")
	expect.NotDeleted(t, env, pod)
	env.AWS.SetStatusChecks(node.InstanceID, fakeaws.StatusChecks{SystemImpairedSince: addToNow(-time.Minute)})
	expect.FindEntry(t, <-done, report.Changed, report.HookCompleted)
	expect.Equal(t, "hook after a status check failed", draintest.ListCompletedHooks(env, node), draintest.HookContinued)
}

func TestLastCallCountsAtMostHalfOfTheNoticeAsGracePeriod(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithAge(time.Hour))
	pod := env.CreatePod(t, node, testbed.WithAppLabel("db"), testbed.WithGracePeriod(30*time.Minute))
	env.CreatePDB(t, "db", 0)
	// Last call of a 50-minute notice is 25 minutes and 5 s before the deadline.
	kill := draintest.StartInvocation(startDrainer(t), draintest.ScheduleRetirement(env, node, 50*time.Minute))
	draintest.WaitForDrainState(t, env, "active", node)
	kill()
	advanceTime := func(step time.Duration) {
		draintest.BackdateRecords(t, env, node.Object(), step)
		notBefore := regexp.MustCompile(`"notBefore":"([^"]+)"`).FindStringSubmatch(testbed.Get(t, env, node.Object()).Annotations[draintest.DrainKey])
		startTime, err := time.Parse(time.RFC3339, notBefore[1])
		expect.Equal(t, "error", err, nil)
		draintest.ScheduleMaintenance(env, node, "instance-retirement", startTime, "Degraded hardware")
	}

	advanceTime(23 * time.Minute)
	startDrainer(t, testbed.WithTimeout(6*time.Second)).Invoke(t, testbed.ScheduledEvent())
	expect.NotDeleted(t, env, pod)

	advanceTime(2 * time.Minute)
	response := startDrainer(t, testbed.WithTimeout(6*time.Second)).Invoke(t, testbed.ScheduledEvent())
	expect.FindEntry(t, response, report.Finding, report.DisruptionOverridden)
	assertTerminating(t, pod)
}

func TestConcurrencyLimitDoesNotDelayDrainPastItsDeadline(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	nodes := env.CreateNodes(t, 2) // the limit is one drain
	protectedPod, pod := env.CreatePod(t, nodes[0], testbed.WithDoNotDisrupt()), env.CreatePod(t, nodes[1])
	kill := draintest.StartInvocation(startDrainer(t), draintest.ScheduleRetirement(env, nodes[0], 4*time.Minute))
	draintest.WaitForDrainState(t, env, "active", nodes[0])
	kill()

	// The schedule polls EC2 every five minutes, so its next poll would be too late for this node.
	draintest.ScheduleRetirement(env, nodes[1], 5*time.Minute)
	draintest.StartInvocation(startDrainer(t), testbed.ScheduledEvent())

	draintest.WaitForEviction(t, env, pod)
	expect.NotDeleted(t, env, protectedPod)
}

func TestMaintenanceKeepsNodeClaimOfNodeWithLocalVolumeOrDoNotDisrupt(t *testing.T) {
	for name, createNode := range map[string]func(*testing.T) (node *testbed.Node, evidence string){
		"local volume": func(t *testing.T) (*testbed.Node, string) {
			node := env.CreateNode(t)
			env.CreatePod(t, node, testbed.WithVolume(createLocalVolume(t, node)))
			return node, localVolumeName
		},
		"do-not-disrupt": func(t *testing.T) (*testbed.Node, string) {
			node := env.CreateNode(t, withNodeDoNotDisrupt)
			env.CreatePod(t, node)
			return node, doNotDisrupt
		},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node, evidence := createNode(t)
			env.StartKubelets(t)
			function := startDrainer(t, testbed.WithTimeout(8*time.Second))

			response := function.Invoke(t, draintest.ScheduleMaintenance(env, node, "instance-stop", addToNow(30*time.Minute), "Degraded hardware"))
			function.Invoke(t, testbed.ScheduledEvent())

			finding := expect.FindEntry(t, response, report.Finding, report.MaintenanceDataLoss)
			expect.Equal(t, "node", finding.Object.Name, node.Name)
			expect.Contains(t, draintest.JoinText(finding), evidence)
			expect.NotDeleted(t, env, node.NodeClaim())
			diagnosis := expect.DecodeResult(t, env.StartLambda(t, testbed.Doctor).Invoke(t, testbed.ReadSampleEvent(t, "request-doctor.json")))
			if !slices.ContainsFunc(diagnosis.FilterByOutcome(report.Finding), func(entry report.Entry) bool {
				return entry.Object.Name == node.Name && (entry.Reason == report.MaintenanceDataLoss || entry.Reason == report.MaintenanceScheduled)
			}) {
				t.Errorf("expected the doctor to report the maintenance of node %s, got %+v", node.Name, diagnosis.Entries)
			}
		})
	}
}

func TestTwoEnvironmentsBeginTwoHundredDrainsBeforeTheirDeadline(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateFleet(t, 200, testbed.WithSpotInstance(), testbed.WithFutureHeartbeat())
	env.CreateFleetPods(t, nodes, 1)
	// The drain of a node with a protected pod lasts until last call, so it could occupy an environment.
	env.CreateFleetPods(t, nodes[:20], 1, testbed.WithDoNotDisrupt())
	var warnings [][]byte
	for _, node := range nodes {
		warnings = append(warnings, draintest.NewWarning(node))
	}
	functions, startTime := env.StartLambdaPool(t, 2, testbed.Drainer), time.Now()
	go functions.TryInvoke(warnings...)

	startedCount := 0
	err := wait.PollUntilContextTimeout(t.Context(), time.Second, 2*time.Minute, false, func(ctx context.Context) (bool, error) {
		drainingNodes, err := env.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: draintest.DrainKey})
		if err == nil {
			startedCount = len(drainingNodes.Items)
		}
		return startedCount == len(nodes), err
	})

	if err != nil {
		t.Fatalf("%d of %d drains began before the deadline: %v", startedCount, len(nodes), err)
	}
	t.Logf("all %d drains began within %s", len(nodes), time.Since(startTime).Round(time.Second))
}
