package drainer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestIdleScheduleListsOnceAndRateLimitsEC2Polling(t *testing.T) {
	env.Reset(t)
	env.CreateNodes(t, 3)
	function, auditOffset := startDrainer(t), env.GetAuditOffset(t)

	function.Invoke(t, testbed.ScheduledEvent())
	function.Invoke(t, testbed.ScheduledEvent())

	requests := env.ListRequests(t, auditOffset, testbed.Drainer)
	expect.Equal(t, "requests", len(requests), 2)
	expect.Contains(t, requests[0].URI, "/nodes?labelSelector=nodemedic.io%2Fdrain")
	expect.Equal(t, "polls", len(env.AWS.ListCalls("ec2:DescribeInstanceStatus")), 1)
	expect.Equal(t, "other calls", len(env.AWS.ListCalls("ec2:DescribeInstances", "autoscaling:DescribeAutoScalingGroups")), 0)
}

func TestScheduleRunsLastCallOfKilledInvocation(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	protectedPod := env.CreatePod(t, node, testbed.WithDoNotDisrupt())
	kill := draintest.StartInvocation(startDrainer(t), draintest.NewWarningExpiringIn(node, 39*time.Second))
	draintest.WaitForDrainState(t, env, "active", node)
	kill()

	startDrainer(t).Invoke(t, testbed.ScheduledEvent())

	assertTerminating(t, protectedPod)
	draintest.WaitForDrainState(t, env, "finished", node)
}

func TestTwoEnvironmentsDrainEightNodes(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 8, testbed.WithSpotInstance())
	evictablePods, protectedPods := env.CreatePods(t, nodes, 1), env.CreatePods(t, nodes, 1, testbed.WithDoNotDisrupt())
	var warnings [][]byte
	for _, node := range nodes {
		warnings = append(warnings, draintest.NewWarning(node))
	}
	functions, done := env.StartLambdaPool(t, 2, testbed.Drainer), make(chan []testbed.Response, 1)
	go func() { done <- functions.TryInvoke(warnings...) }()

	draintest.WaitForEviction(t, env, evictablePods...)

	// No schedule runs in this test, so the one remaining invocation must be reconciling all eight drains.
	for _, pod := range protectedPods {
		expect.NotDeleted(t, env, pod)
		env.Update(t, pod, func() { pod.Annotations = nil })
	}
	for _, response := range <-done {
		expect.Equal(t, "error", response.Error, "")
	}
	assertTerminating(t, protectedPods...)
}

func TestExpiredWarningIsAFindingOnlyForUndrainedNode(t *testing.T) {
	env.Reset(t)
	missedNode, warnedNode := env.CreateNode(t, testbed.WithSpotInstance()), env.CreateNode(t, testbed.WithSpotInstance())
	unknown, function := &testbed.Node{InstanceID: env.NewInstanceID()}, startDrainer(t)
	env.CreatePod(t, missedNode)
	function.Invoke(t, draintest.NewWarning(warnedNode))
	auditOffset := env.GetAuditOffset(t)

	expect.FindEntry(t, function.Invoke(t, draintest.NewWarningExpiringIn(missedNode, -time.Second)), report.Finding, "TooLate")
	expect.FindEntry(t, function.Invoke(t, draintest.NewWarningExpiringIn(warnedNode, -time.Second)), report.Skipped, "TooLate")
	expect.FindEntry(t, function.Invoke(t, draintest.NewWarningExpiringIn(unknown, -time.Second)), report.Skipped, "TooLate")
	expect.NoWrites(t, env, auditOffset)
}

// withStoredDrain cordons the Node and sets its cordon and drain annotations to the given JSON. An empty drain stores none.
func withStoredDrain(cordon, drain string) testbed.NodeOption {
	return testbed.EditNode(func(n *corev1.Node) {
		n.Spec.Unschedulable, n.Annotations[draintest.CordonAnnotation] = true, cordon
		if drain != "" {
			n.Labels["nodemedic.io/drain"], n.Annotations["nodemedic.io/drain"] = "active", drain
		}
	})
}

func TestScheduleResumesPlannedDrainUntilNodeIsUncordoned(t *testing.T) {
	env.Reset(t)
	const timestamp = "2026-01-02T15:04:05Z"
	withPlannedDrain := withStoredDrain(`{"reason":"planned-drain","at":"`+timestamp+`"}`, `{"causes":[{"kind":"operator","at":"`+timestamp+`"}]}`)
	node, uncordonedNode := env.CreateNode(t, withPlannedDrain), env.CreateNode(t, withPlannedDrain)
	evictablePod, protectedPod, unaffectedPod := env.CreatePod(t, node, shortGrace), env.CreatePod(t, node, testbed.WithDoNotDisrupt()), env.CreatePod(t, uncordonedNode)
	draintest.UncordonNode(t, env, uncordonedNode)
	env.StartKubelets(t)

	response := startDrainer(t).Invoke(t, testbed.ScheduledEvent())

	expect.NotFound(t, env, evictablePod)
	expect.NotDeleted(t, env, protectedPod, unaffectedPod)
	draintest.WaitForDrainState(t, env, "finished", uncordonedNode)
	inProgress := expect.FindEntry(t, response, report.Skipped, "DrainInProgress")
	expect.Contains(t, inProgress.Object.Name+strings.Join(inProgress.Evidence, "\n"), node.Name, protectedPod.Name)
	expect.FindEntry(t, response, report.Finding, "DrainBlocked")
}

func TestCordonRecordsOfFirstVersionAreStillRead(t *testing.T) {
	env.Reset(t)
	plannedNode := env.CreateNode(t, testbed.WithSpotInstance(), withStoredDrain(`{"reason":"planned-drain","at":"2026-01-02T15:04:05Z"}`, ""))
	warnedNode := env.CreateNode(t, testbed.WithoutNodeClaim(), withStoredDrain(`{"reason":"interruption","at":"2026-01-02T15:04:05Z","deadline":"2026-01-02T15:06:05Z"}`, ""))
	pod, function, auditOffset := env.CreatePod(t, plannedNode), startDrainer(t), env.GetAuditOffset(t)

	function.Invoke(t, testbed.ScheduledEvent())
	expect.NoWrites(t, env, auditOffset)
	function.Invoke(t, draintest.NewWarning(plannedNode))
	expiryEntry := expect.FindEntry(t, runReaperSchedule(t), report.Changed, "CordonLapsed")

	assertTerminating(t, pod)
	expect.Equal(t, "uncordoned node", expiryEntry.Object.Name, warnedNode.Name)
	expect.Contains(t, fmt.Sprint(testbed.Get(t, env, plannedNode.Object()).Annotations), `{"reason":"planned-drain","at":"2026-01-02T15:04:05Z"}`)
}
