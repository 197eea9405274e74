package doctor

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

var scheduledEvent = testbed.ScheduledEvent()

func assertAnnouncements(t *testing.T, raised, cleared int) {
	t.Helper()
	expect.Equal(t, "findings raised", len(expect.ListOutcomes(t, env, report.FindingRaised)), raised)
	expect.Equal(t, "findings cleared", len(expect.ListOutcomes(t, env, report.FindingCleared)), cleared)
}

func assertRunFails(t *testing.T, doctor *testbed.Lambda) {
	t.Helper()
	if response := doctor.TryInvoke(scheduledEvent); response.Error == "" {
		t.Errorf("expected the run to fail, got %s", response.Body)
	}
}

func newRecordConfigMap(text string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Namespace: "nodemedic", Name: "doctor", Data: map[string]string{"findings.json": text}}
}

func TestFindingIsRaisedOnceAndClearedOnce(t *testing.T) {
	resetCluster(t)
	doctor := env.StartLambda(t, testbed.Doctor, "CHAT_TOPIC_ARN=arn:aws:sns:us-west-2:"+testbed.Account+":chat")
	node := createUnresponsiveNode(t)
	database := env.CreateStatefulSet(t, "db", node)
	auditOffset := env.GetAuditOffset(t)

	doctor.Invoke(t, scheduledEvent)
	doctor.Invoke(t, scheduledEvent)

	assertAnnouncements(t, 1, 0)
	raisedFindings := expect.ListOutcomes(t, env, report.FindingRaised)[0]
	expect.Contains(t, formatFinding(raisedFindings.Entry)+raisedFindings.Cluster+raisedFindings.Actor, node.Name, "default/db-0", "demofunction/doctor")
	writes := env.ListWrites(t, auditOffset)
	if len(writes) != 2 || len(writes.Filter(func(r testbed.Request) bool { return r.Resource == "configmaps" })) != 2 {
		t.Errorf("expected one write to lock the record, one to unlock it, and no other:\n%s", writes)
	}

	env.ForceDelete(t, database.Pod())
	env.RestartNode(t, node)
	doctor.Invoke(t, scheduledEvent)
	doctor.Invoke(t, scheduledEvent)

	assertAnnouncements(t, 1, 1)
	expect.Equal(t, "object of the cleared finding", expect.ListOutcomes(t, env, report.FindingCleared)[0].Object.Name, node.Name)
	expect.Equal(t, "chat notices", len(env.AWS.ListEvents("Chat Notice")), 2)
}

func TestNoAnnouncementForMissedHeartbeatRequestOrDryRun(t *testing.T) {
	resetCluster(t)
	node := createUnresponsiveNode(t)
	auditOffset := env.GetAuditOffset(t)
	assertSingleFinding(t, report.SilentButAlive)
	env.StartLambda(t, testbed.Doctor, "DRY_RUN=true").Invoke(t, scheduledEvent)
	doctor := env.StartLambda(t, testbed.Doctor)
	env.BackdateHeartbeats(t, 16*time.Second, node)
	doctor.Invoke(t, scheduledEvent)

	assertAnnouncements(t, 0, 0)
	expect.NoWrites(t, env, auditOffset)
}

func TestNextRunRetriesOnlyFailedAnnouncements(t *testing.T) {
	resetCluster(t)
	doctor := env.StartLambda(t, testbed.Doctor)
	pods := env.CreatePods(t, []*testbed.Node{deletedNode}, 3)
	env.AWS.SetHook("events:PutEvents", fakeaws.ForFirstCalls(1, fakeaws.Deny))
	assertRunFails(t, doctor)
	assertAnnouncements(t, 2, 0)
	doctor.Invoke(t, scheduledEvent)
	assertAnnouncements(t, 3, 0)

	for _, p := range pods {
		env.ForceDelete(t, p)
	}
	env.AWS.FailEntries(1000)
	assertRunFails(t, doctor)
	assertAnnouncements(t, 3, 0)
	env.AWS.FailEntries(0)
	doctor.Invoke(t, scheduledEvent)
	assertAnnouncements(t, 3, 3)
}

func TestRunAnnouncesNothingWhileRecordIsLocked(t *testing.T) {
	resetCluster(t)
	createUnresponsiveNode(t)
	first, second := env.StartLambda(t, testbed.Doctor), env.StartLambda(t, testbed.Doctor)
	env.AWS.SetHook("events:PutEvents", fakeaws.ForFirstCalls(1, func(*fakeaws.Call) error {
		second.TryInvoke(scheduledEvent)
		return nil
	}))

	first.Invoke(t, scheduledEvent)

	assertAnnouncements(t, 1, 0)
}

func TestRunAnnouncesNothingAfterRecordConflict(t *testing.T) {
	resetCluster(t)
	createUnresponsiveNode(t)
	env.Create(t, newRecordConfigMap(`{"findings":[]}`))
	concurrentRun := env.StartLambda(t, testbed.Doctor)
	var hasStarted atomic.Bool
	env.AWS.SetHook("ec2:DescribeInstances", func(*fakeaws.Call) error {
		if !hasStarted.Swap(true) {
			concurrentRun.TryInvoke(scheduledEvent)
		}
		return nil
	})

	expect.FindEntry(t, env.StartLambda(t, testbed.Doctor).Invoke(t, scheduledEvent), report.Skipped, report.AnotherRunAnnounces)

	assertAnnouncements(t, 1, 0)
}

func TestFailedScopeClearsNoFindings(t *testing.T) {
	resetCluster(t)
	var isDenying atomic.Bool
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if isDenying.Load() && e.Resource == "pods" {
			e.Respond(http.StatusForbidden, "no pods")
		}
	})
	doctor := env.StartLambda(t, testbed.Doctor)
	env.CreatePod(t, deletedNode)
	class := env.CreateEC2NodeClass(t, "old")
	env.BackdateDeletion(t, class, staleAge)
	doctor.Invoke(t, scheduledEvent)
	assertAnnouncements(t, 2, 0)

	env.ForceDelete(t, class)
	isDenying.Store(true)
	assertRunFails(t, doctor)
	assertAnnouncements(t, 2, 1)
	expect.Equal(t, "object of the cleared finding", expect.ListOutcomes(t, env, report.FindingCleared)[0].Object.Name, "old")

	isDenying.Store(false)
	doctor.Invoke(t, scheduledEvent)
	assertAnnouncements(t, 2, 1)
}

func TestStoredRecordIsRead(t *testing.T) {
	const stored = `{"heldUntil":"2026-01-01T00:01:30Z","findings":[{"reason":"PodOnMissingNode",` +
		`"object":{"apiVersion":"v1","kind":"Pod","name":"default/%s"},"area":"nodes","since":"2026-01-01T00:00:00Z","raised":true}]}`
	for name, test := range map[string]struct {
		record          string
		raised, cleared int
	}{
		"same finding and expired lock": {fmt.Sprintf(stored, "db-0"), 0, 0},
		"different finding":             {fmt.Sprintf(stored, "db-1"), 1, 1},
		"invalid JSON":                  {"{", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t)
			env.CreatePod(t, deletedNode, testbed.WithPodName("db-0"))
			env.Create(t, newRecordConfigMap(test.record))

			env.StartLambda(t, testbed.Doctor).Invoke(t, scheduledEvent)

			assertAnnouncements(t, test.raised, test.cleared)
		})
	}
}

func TestOtherFunctionsRejectDoctorRequest(t *testing.T) {
	env.Reset(t)
	for _, role := range []testbed.Role{testbed.Reaper, testbed.NodeClass} {
		expect.Contains(t, env.StartLambda(t, role).TryInvoke([]byte(`{"action":"doctor"}`)).Error, "send that request to the doctor function")
	}
}
