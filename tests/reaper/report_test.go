package reaper

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestAReapIsLoggedCountedAndAnnounced(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	env.CreateNode(t, testbed.WithInstanceState("stopped"), testbed.WithHeartbeatAge(time.Hour))

	logs := invokeSweep(t, "EVENT_BUS_NAME=outcomes").Logs

	expect.Contains(t, logs, `"level":"INFO","msg":"changed"`, `"level":"WARN","msg":"finding"`, "EC2 state of "+node.InstanceID+": terminated",
		`"Dimensions":[["Cluster","Function"]]`, `"Cluster":"demo","Function":"reaper"`, `"Changes":1,"Failures":0,"Findings":1,"Sweeps":1`)
	for line := range strings.Lines(logs) {
		if strings.HasPrefix(line, "{") && !json.Valid([]byte(line)) {
			t.Errorf("log line is %q, expected JSON", line)
		}
	}
	outcomes := expect.ListOutcomes(t, env, report.NodeReaped)
	if len(outcomes) != 1 || outcomes[0].Cluster != "demo" || outcomes[0].Object.Name != node.Name || env.AWS.ListEvents()[0].EventBusName != "outcomes" {
		t.Errorf("outcome events are %+v, expected one for Node %s of cluster demo on the bus outcomes", env.AWS.ListEvents(), node.Name)
	}
	events, err := env.Kube.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + node.Name})
	if err != nil || len(events.Items) != 1 || events.Items[0].Reason != "NodeReaped" {
		t.Errorf("Events of Node %s are %+v (error: %v), expected one with reason NodeReaped", node.Name, events, err)
	}
}

func TestOutcomeReportsATerminatingNodeClass(t *testing.T) {
	env.Reset(t)
	env.Delete(t, env.CreateEC2NodeClass(t, "old"))
	env.CreateEC2NodeClass(t, "new")
	autoMode := testbed.EditNodeClaim(func(c *karpv1.NodeClaim) {
		c.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "old"}
	})
	expected := map[string]report.NodeClass{
		env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.InNodePool("a", "old")).Name: {Name: "old", Terminating: true},
		env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.InNodePool("b", "new")).Name: {Name: "new"},
		env.CreateNode(t, testbed.WithTerminatedInstance(), autoMode).Name:                       {},
	}

	invokeSweep(t)

	outcomes := expect.ListOutcomes(t, env, report.NodeReaped)
	expect.Equal(t, "outcomes", len(outcomes), 3)
	for _, outcome := range outcomes {
		expect.Equal(t, "class", outcome.NodeClass, expected[outcome.Object.Name])
	}
}

func TestRejectedOutcomeEventsAreRetriedWithoutDuplicates(t *testing.T) {
	env.Reset(t)
	env.CreateNodes(t, 12, testbed.WithTerminatedInstance())
	env.AWS.FailEntries(5)

	invokeSweep(t)

	seen := map[string]bool{}
	for _, outcome := range expect.ListOutcomes(t, env, report.NodeReaped) {
		seen[outcome.Object.Name] = true
	}
	if len(seen) != 12 || len(env.AWS.ListEvents()) != 12 {
		t.Errorf("got %d events for %d nodes, expected 12 for 12", len(env.AWS.ListEvents()), len(seen))
	}
}

func TestOutcomeThatCannotBePublishedFailsTheRunAfterTheReap(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	env.AWS.SetHook("events:PutEvents", fakeaws.Deny)

	expect.Contains(t, startReaper(t).TryInvoke(testbed.TerminatedEvent(node.InstanceID)).Error, "the change was made", "PutEvents")
	expect.NotFound(t, env, node.Object())
}

func TestDryRunPlansTheSameChangesAndWritesNothing(t *testing.T) {
	env.Reset(t)
	node, removedNode := env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t, testbed.WithTerminatedInstance())
	env.CreateStatefulSet(t, "db", node)
	env.CreateStatefulSet(t, "cache", removedNode)
	env.ForceDelete(t, removedNode.Object())
	dryRunFunction, mark := startReaper(t, "DRY_RUN=true"), env.GetAuditOffset(t)

	bySetting := expect.DecodeResult(t, dryRunFunction.Invoke(t, testbed.ScheduledEvent())).FilterByOutcome(report.Planned)
	byRequest := expect.DecodeResult(t, startReaper(t).Invoke(t, testbed.ReadSampleEvent(t, "request-sweep.json"))).FilterByOutcome(report.Planned)
	expect.Contains(t, dryRunFunction.TryInvoke(newReapRequest(node)).Error, "DRY_RUN is set")
	expect.NoWrites(t, env, mark)
	expect.Equal(t, "outcome events", len(env.AWS.ListEvents()), 0)

	decisions := func(entries []report.Entry) (text string) {
		for _, entry := range entries {
			text += fmt.Sprintln(entry.Object, entry.Reason, entry.Pods)
		}
		return text
	}
	done := expect.DecodeResult(t, invokeSweep(t)).FilterByOutcome(report.Changed)
	expect.Equal(t, "changes", len(done), 2)
	expect.Equal(t, "planned under DRY_RUN", decisions(bySetting), decisions(done))
	expect.Equal(t, "planned on request", decisions(byRequest), decisions(done))
}

func TestRunStopsBeforeTheDeadlineAndReportsUnfinishedWork(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 2, testbed.WithTerminatedInstance())
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" && e.Name == nodes[1].Name {
			e.Hang()
		}
	})

	response := startReaper(t, testbed.WithTimeout(6*time.Second)).TryInvoke(testbed.ScheduledEvent())

	expect.Contains(t, response.Error, nodes[1].Name, "reached its deadline")
	expect.Contains(t, response.Logs, `"Sweeps":0`)
	expect.Equal(t, "outcome events", len(expect.ListOutcomes(t, env, report.NodeReaped)), 1)
}

func TestInvalidSettingFailsStartupWithItsName(t *testing.T) {
	env.Reset(t)
	function := startReaper(t, "DRY_RUN=perhaps")

	if function.TryInvoke(testbed.ScheduledEvent()).Error == "" {
		t.Error("expected a startup error, got none")
	}
	expect.Contains(t, function.Logs(), "setting DRY_RUN")
}
