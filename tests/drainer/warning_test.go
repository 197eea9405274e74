package drainer

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestWarningCordonsNodeAndEvictsItsPods(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	ownedPod, bare, unaffectedPod := env.CreatePod(t, node), env.CreatePod(t, node, testbed.WithOwnerKind("")), env.CreatePod(t, env.CreateNode(t))

	response := startDrainer(t).Invoke(t, draintest.NewWarning(node))

	draintest.AssertNoEntry(t, response, report.DisruptionOverridden, report.DrainRefused)
	assertNodeState(t, node, cordonedAndExcluded)
	assertTerminating(t, ownedPod, bare)
	expect.NotDeleted(t, env, unaffectedPod, node.Object())
	if nodeClaim := testbed.Get(t, env, node.NodeClaim()); nodeClaim.DeletionTimestamp == nil || len(nodeClaim.Finalizers) == 0 {
		t.Errorf("expected a NodeClaim with a deletionTimestamp and a finalizer, got %+v", nodeClaim.ObjectMeta)
	}
	outcome := expect.ListOutcomes(t, env, report.NodeDrained)[0]
	draintest.AssertPodNames(t, "evicted", outcome.Pods.Evicted, ownedPod, bare)
	draintest.AssertPodNames(t, "ownerless", outcome.Pods.Ownerless, bare)
}

func TestEveryKindOfWarningAndNodeIsDrained(t *testing.T) {
	withReservation := testbed.EditInstance(func(i *fakeaws.Instance) { i.CapacityReservationID = "cr-0123456789abcdef0" })
	newReservationWarning := func(node *testbed.Node) []byte { // the event is ten minutes old, and its termination time is a minute ahead
		return testbed.NewEvent("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", time.Now().Add(-10*time.Minute), fmt.Sprintf(
			`{"instance-id":%q,"instance-action":"terminate","instance-termination-time":%q}`, node.InstanceID, time.Now().Add(time.Minute).Format(time.RFC3339)))
	}
	newStopWarning := func(node *testbed.Node) []byte {
		return bytes.Replace(draintest.NewWarning(node), []byte(`"terminate"`), []byte(`"stop"`), 1)
	}
	for name, testCase := range map[string]struct {
		node    []testbed.NodeOption
		payload func(*testbed.Node) []byte
		ec2     fakeaws.Hook
	}{
		"a capacity reservation":   {[]testbed.NodeOption{withReservation, testbed.WithAge(time.Hour)}, newReservationWarning, nil},
		"a stop without Karpenter": {[]testbed.NodeOption{testbed.WithSpotInstance(), testbed.WithoutNodeClaim()}, newStopWarning, nil},
		"EC2 times out":            {[]testbed.NodeOption{testbed.WithSpotInstance()}, draintest.NewWarning, fakeaws.Hang},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testCase.node...)
			pod := env.CreatePod(t, node)
			env.AWS.SetHook("ec2:DescribeInstances", testCase.ec2)
			draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, startDrainer(t).Invoke(t, testCase.payload(node))).Evicted, pod)
		})
	}
}

func TestInvalidWarningIsSkippedWithReason(t *testing.T) {
	replaceInWarning := func(old, replacement string) func(*testbed.Node) []byte {
		return func(node *testbed.Node) []byte {
			return bytes.Replace(draintest.NewWarning(node), []byte(old), []byte(replacement), 1)
		}
	}
	expireIn := func(d time.Duration) func(*testbed.Node) []byte {
		return func(node *testbed.Node) []byte { return draintest.NewWarningExpiringIn(node, d) }
	}
	for reason, testCase := range map[report.Reason]struct {
		instance func(*fakeaws.Instance)
		payload  func(*testbed.Node) []byte
	}{
		"FromTheFuture":    {nil, expireIn(time.Hour)},
		"Replayed":         {nil, replaceInWarning("{", `{"replay-name":"tuesday",`)},
		"Hibernating":      {nil, replaceInWarning(`"terminate"`, `"hibernate"`)},
		"UnknownAction":    {nil, replaceInWarning(`"terminate"`, `"reboot"`)},
		"NotInterruptible": {func(i *fakeaws.Instance) { i.Lifecycle = "" }, draintest.NewWarning},
		"AlreadyDown":      {func(i *fakeaws.Instance) { i.State = "terminated" }, draintest.NewWarning},
		"Restarted":        {func(i *fakeaws.Instance) { i.LaunchTime = time.Now() }, expireIn(30 * time.Second)},
	} {
		t.Run(string(reason), func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithSpotInstance())
			env.CreatePod(t, node)
			if testCase.instance != nil {
				env.AWS.UpdateInstance(node.InstanceID, testCase.instance)
			}
			auditOffset := env.GetAuditOffset(t)
			expect.FindEntry(t, startDrainer(t).Invoke(t, testCase.payload(node)), report.Skipped, reason)
			expect.NoWrites(t, env, auditOffset)
		})
	}
}

func TestDuplicateWarningWritesNothing(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	env.CreatePod(t, node)
	function, payload := startDrainer(t), draintest.NewWarning(node)
	function.Invoke(t, payload)
	auditOffset := env.GetAuditOffset(t)

	expect.FindEntry(t, function.Invoke(t, payload), report.Skipped, "AlreadyDrained")
	expect.NoWrites(t, env, auditOffset)
}

func TestOptedOutNodeIsNotDrained(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithNodeLabel("nodemedic.io/ignore", "true"))
	env.CreatePod(t, node)
	auditOffset := env.GetAuditOffset(t)

	expect.FindEntry(t, startDrainer(t).Invoke(t, draintest.NewWarning(node)), report.Skipped, "Ignored")
	expect.NoWrites(t, env, auditOffset)
}

func TestNodeRecreatedBeforeCordonIsNotModified(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "list" && e.Resource == "pods" {
			env.ForceDelete(t, node.Object())
			env.ForceDelete(t, node.Lease())
			env.CreatePod(t, env.CreateNode(t, testbed.WithNodeName(node.Name)))
		}
	})
	auditOffset := env.GetAuditOffset(t)

	expect.FindEntry(t, startDrainer(t).Invoke(t, draintest.NewWarning(node)), report.Skipped, "Overtaken")

	assertNodeState(t, node, inService)
	expect.Equal(t, "evictions", len(env.ListWrites(t, auditOffset).FilterByVerbAndPath("", "pods/eviction")), 0)
}

func TestDryRunReportsPlanWithoutWaiting(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	evictablePod, protectedPod, blockedPod := env.CreatePod(t, node), env.CreatePod(t, node, testbed.WithDoNotDisrupt()), env.CreatePod(t, node, testbed.WithAppLabel("db"))
	env.CreatePDB(t, "db", 0)
	auditOffset := env.GetAuditOffset(t)

	plan := expect.FindEntry(t, startDrainer(t, "DRY_RUN=true", testbed.WithTimeout(30*time.Second)).Invoke(t, draintest.NewWarning(node)), report.Planned, "Interrupted")

	expect.NoWrites(t, env, auditOffset)
	draintest.AssertPodNames(t, "evicted", plan.Pods.Evicted, evictablePod)
	draintest.AssertPodNames(t, "last call", plan.Pods.LastCall, protectedPod, blockedPod)
}
