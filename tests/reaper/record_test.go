package reaper

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// These tests check that the logs, the outcome events and the response match the changes that were made.

// parseLoggedChanges returns the names of the objects that logs reports as changed.
func parseLoggedChanges(logs string) map[string]bool {
	changedObjects := map[string]bool{}
	for line := range strings.Lines(logs) {
		var logged struct{ Entry report.Entry }
		if json.Unmarshal([]byte(line), &logged) == nil && logged.Entry.Outcome == report.Changed {
			changedObjects[logged.Entry.Object.Name] = true
		}
	}
	return changedObjects
}

func TestEveryChangeIsLoggedAtTheDeadline(t *testing.T) {
	env.Reset(t)
	env.CreateFleet(t, 1000, testbed.WithTerminatedInstance())
	proxy, function, mark := env.StartAPIProxy(t), startReaper(t, testbed.WithTimeout(25*time.Second)), env.GetAuditOffset(t)
	proxy.SetHook(func(e *testbed.Exchange) {
		if e.IsWrite() {
			time.Sleep(400 * time.Millisecond)
		}
	})

	response := function.TryInvoke(testbed.ScheduledEvent())

	expect.Contains(t, response.Error, "reached its deadline")
	loggedChanges, deletes := parseLoggedChanges(response.Logs), env.ListWrites(t, mark).FilterByVerbAndPath("delete", "nodes")
	for _, request := range deletes {
		if request.Code < 300 && !loggedChanges[request.Name] {
			t.Errorf("Node %s was deleted, but the log has no change entry for it", request.Name)
		}
	}
	t.Logf("%d Nodes were deleted in time", len(deletes))
}

func TestRunReturnsIfEventBridgeHangs(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 25, testbed.WithTerminatedInstance())
	env.AWS.SetHook("events:PutEvents", fakeaws.Hang)

	response := startReaper(t, testbed.WithTimeout(10*time.Second)).TryInvoke(testbed.ScheduledEvent())

	expect.Equal(t, "changes in the log", len(parseLoggedChanges(response.Logs)), len(nodes))
	expect.Contains(t, response.Logs, `"Changes":25`)
}

func TestNodeWithForeignFinalizerAndNewPodsIsAnnouncedOnce(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.EditNode(func(n *corev1.Node) { n.Finalizers = append(n.Finalizers, "example.com/audit") }))
	function := startReaper(t)

	for range 3 {
		pod := env.CreatePod(t, node, testbed.WithToleration(""))
		expect.FindEntry(t, function.Invoke(t, testbed.ScheduledEvent()), report.Finding, report.ForeignFinalizer)
		expect.NotFound(t, env, pod)
	}

	expect.Equal(t, "announcements", len(expect.ListOutcomes(t, env, report.NodeReaped)), 1)
}

func TestAttachmentThatNeverDetachesIsAnnouncedOnceAndIsThenAFinding(t *testing.T) {
	for name, removedByOthers := range map[string]bool{"after a reap": false, "after another client deleted the Node": true} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNodeClaim())
			attachment := env.CreateVolumeAttachment(t, node, env.CreateVolume(t, "data"))
			if removedByOthers {
				env.ForceDelete(t, node.Object())
			}
			function := startReaper(t)
			function.Invoke(t, testbed.ScheduledEvent())
			env.WaitForCacheSync(t, "VolumeAttachment.storage.k8s.io", "Node")
			mark := env.GetAuditOffset(t)

			finding := expect.FindEntry(t, function.Invoke(t, testbed.ScheduledEvent()), report.Finding, report.VolumeNotDetached)

			expect.Contains(t, finding.Fix, attachment.Name)
			expect.NoWrites(t, env, mark)
			expect.Equal(t, "announcements", len(expect.ListOutcomes(t, env, report.NodeReaped)), 1)
		})
	}
}

func TestPodWithAFinalizerIsFailedAndReportedAsRemaining(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	set := env.CreateStatefulSet(t, "db", node, func(p *corev1.Pod) { p.Finalizers = []string{"example.com/backup"} })

	response := sendTerminatedEvent(t, node)

	pods := expect.FindEntry(t, response, report.Changed, report.InstanceTerminated).Pods
	expect.Equal(t, "deleted, and remaining", fmt.Sprint(pods.Deleted, pods.Remaining), "[] [default/db-0]")
	expect.Contains(t, strings.Join(expect.FindEntry(t, response, report.Finding, report.PodHeld).Evidence, "\n"), "default/db-0", "example.com/backup")
	expect.Equal(t, "its phase", testbed.Get(t, env, set.Pod()).Status.Phase, corev1.PodFailed)
}

func TestResponseAboutManyStuckNodesFitsLambdasLimit(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateFleet(t, 400, testbed.WithFutureHeartbeat(), testbed.WithDeletionAge(time.Hour))
	env.Create(t, &corev1.Namespace{Name: strings.Repeat("n", 60)})
	env.CreateFleetPods(t, nodes, 60, testbed.WithDoNotDisrupt(), testbed.InNamespace(strings.Repeat("n", 60)),
		testbed.WithPodAnnotation("karpenter.sh/do-not-evict", "true"))

	response := invokeSweep(t)

	expect.Equal(t, "findings", len(expect.DecodeResult(t, response).FilterByOutcome(report.Finding)), len(nodes))
	for line := range strings.Lines(response.Logs) {
		if len(line) > 256<<10 || len(response.Body) > 6<<20 {
			t.Fatalf("a log line has %d bytes and the response %d, expected at most 256 KiB and 6 MiB", len(line), len(response.Body))
		}
	}
}

// withTerminatingCondition adds the condition that Karpenter sets when it requests the instance's termination, with the
// age since.
func withTerminatingCondition(since time.Duration) testbed.NodeOption {
	return testbed.EditNodeClaim(func(c *karpv1.NodeClaim) {
		c.Status.Conditions = append(c.Status.Conditions, status.Condition{
			Type: karpv1.ConditionTypeInstanceTerminating, Status: metav1.ConditionTrue, Reason: "InstanceTerminating",
			LastTransitionTime: metav1.NewTime(time.Now().Add(-since)),
		})
	})
}

func TestKarpenterScaleDownCausesNoWriteOrFinding(t *testing.T) {
	for name, stage := range map[string][]testbed.NodeOption{
		"shutting down":                 {testbed.WithInstanceState("shutting-down"), testbed.WithHeartbeatAge(5 * time.Minute), testbed.WithDeletionAge(6 * time.Minute)},
		"just terminated":               {testbed.WithTerminatedInstance(), testbed.WithDeletionAge(time.Minute)},
		"terminated after a long drain": {testbed.WithTerminatedInstance(), testbed.WithDeletionAge(10 * time.Minute), withTerminatingCondition(time.Minute)},
		"Node deleted":                  {testbed.WithTerminatedInstance(), testbed.WithoutNode(), testbed.WithDeletionAge(time.Minute), withTerminatingCondition(time.Minute)},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, stage...)
			env.CreatePod(t, node, testbed.WithOwnerKind("DaemonSet"))
			function, mark := startReaper(t), env.GetAuditOffset(t)

			event := function.Invoke(t, testbed.TerminatedEvent(node.InstanceID))
			sweepResponse := function.Invoke(t, testbed.ScheduledEvent())

			expect.Equal(t, "findings of the event", len(expect.DecodeResult(t, event).FilterByOutcome(report.Finding)), 0)
			expect.Contains(t, sweepResponse.Logs, `"Changes":0,"Failures":0,"Findings":0`)
			expect.NoWrites(t, env, mark)
			expect.Equal(t, "outcome events", len(env.AWS.ListEvents()), 0)
		})
	}
}

func TestOverdueOrNonEmptyScaleDownIsReaped(t *testing.T) {
	env.Reset(t)
	slow := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithDeletionAge(3*time.Minute), withTerminatingCondition(3*time.Minute))
	withPod, withVolume := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithDeletionAge(time.Second)), env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithDeletionAge(time.Second))
	env.CreatePod(t, withPod)
	env.CreateVolumeAttachment(t, withVolume, env.CreateVolume(t, "data"))

	invokeSweep(t)

	expect.NotFound(t, env, slow.Object(), withPod.Object(), withVolume.Object())
}
