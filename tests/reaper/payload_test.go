package reaper

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestEverySampleReaps(t *testing.T) {
	for _, sample := range []string{"instance-terminated", "sqs-batch", "on-failure-record", "scheduled", "request-reap", "request-replay"} {
		t.Run(sample, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithInstanceID("i-0123456789abcdef0"))
			startReaper(t).Invoke(t, testbed.ReadSampleEvent(t, sample+".json"))
			expect.NotFound(t, env, node.Object(), node.NodeClaim())
		})
	}
}

func TestOperatorCanNameANode(t *testing.T) {
	env.Reset(t)
	terminatedNode, liveNode, other := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNameHints()), env.CreateNode(t), env.CreateNode(t, testbed.WithTerminatedInstance())

	response := startReaper(t).Invoke(t, fmt.Appendf(nil, `{"action":"reap","nodes":[%q,%q,"typo"]}`, terminatedNode.Name, liveNode.Name))

	expect.NotFound(t, env, terminatedNode.Object())
	expect.NotDeleted(t, env, liveNode.Object(), other.Object())
	expect.Equal(t, "live Node", expect.FindEntry(t, response, report.Skipped, report.Alive).Object.Name, liveNode.Name)
	expect.Equal(t, "unknown Node", expect.FindEntry(t, response, report.Skipped, report.NothingLeft).Object.Name, "typo")
}

func TestMalformedMessageDoesNotFailTheBatch(t *testing.T) {
	env.Reset(t)
	node, orphan := env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t, testbed.WithTerminatedInstance())

	response := startReaper(t).Invoke(t, testbed.SQSBatch(
		[]byte("{broken"), testbed.TerminatedEvent(node.InstanceID), testbed.TerminatedEvent("i-*"),
		[]byte(`{"action":"sweep"}`), testbed.StateChangeEvent(orphan.InstanceID, "running")))

	expect.Redelivered(t, response, "message-0", "message-2", "message-3")
	expect.Contains(t, response.Logs, "not JSON", "is not an instance id", "only as the whole payload")
	expect.NotFound(t, env, node.Object())
	expect.NotDeleted(t, env, orphan.Object())
	for _, call := range env.AWS.ListCalls("ec2:DescribeInstances") {
		if slices.Contains(call.Filters()["instance-id"], "i-*") {
			t.Errorf("DescribeInstances has the instance-id filter %q, expected no wildcard", call.Filters()["instance-id"])
		}
	}
}

func TestOnlyTheFailedMessageIsRedelivered(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 2, testbed.WithTerminatedInstance())
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" && e.Name == nodes[1].Name {
			e.Respond(403, "denied")
		}
	})

	expect.Redelivered(t, startReaper(t).Invoke(t, testbed.TerminatedBatch(testbed.InstanceIDs(nodes...)...)), "message-1")
}

func TestRequestForAnotherFunctionIsAnError(t *testing.T) {
	env.Reset(t)
	expect.Contains(t, startReaper(t).TryInvoke(testbed.ReadSampleEvent(t, "request-drain.json")).Error, "send that request to the drainer")
}

func TestBatchOfTenCostsTwoEC2CallsAndNoList(t *testing.T) {
	env.Reset(t)
	nodes, mark := env.CreateNodes(t, 10, testbed.WithTerminatedInstance()), env.GetAuditOffset(t)

	expect.Redelivered(t, startReaper(t).Invoke(t, testbed.TerminatedBatch(testbed.InstanceIDs(nodes...)...)))

	expect.Equal(t, "reaped", len(expect.ListOutcomes(t, env, report.NodeReaped)), 10)
	expect.Equal(t, "EC2 calls", len(env.AWS.ListCalls("ec2:DescribeInstances")), 2)
	expect.Equal(t, "lists of Nodes", len(env.ListRequests(t, mark).FilterByVerbAndPath("list", "nodes")), 0)
}

func TestLongReplayReadsOnlyTheObjectsThatExist(t *testing.T) {
	env.Reset(t)
	remaining := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithCSIDriver())
	cleanedNodes := env.CreateNodes(t, 150, testbed.WithTerminatedInstance(), testbed.WithoutNode(), testbed.WithoutNodeClaim(),
		testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags["Name"], i.Tags["karpenter.sh/nodeclaim"] = i.PrivateDNS, i.ID }))
	mark := env.GetAuditOffset(t)

	expect.Redelivered(t, startReaper(t).Invoke(t, testbed.TerminatedBatch(testbed.InstanceIDs(append(cleanedNodes, remaining)...)...)))

	expect.NotFound(t, env, remaining.Object(), remaining.NodeClaim())
	expect.Equal(t, "objects read", len(env.ListRequests(t, mark).FilterByVerbAndPath("get", "")), 3)
}

func TestUnrelatedInstancesCauseNoKubernetesRequest(t *testing.T) {
	env.Reset(t)
	ids := make([]string, 2000)
	for i := range ids {
		ids[i] = env.NewInstanceID()
		env.AWS.PutInstance(fakeaws.Instance{ID: ids[i], State: "terminated", Tags: map[string]string{"Name": "batch-worker"}})
	}
	function, mark := startReaper(t), env.GetAuditOffset(t)

	function.Invoke(t, testbed.StateChangeEvent(ids[0], "running"))
	function.Invoke(t, testbed.ReadSampleEvent(t, "spot-interruption.json"))
	expect.Equal(t, "AWS calls for irrelevant events", len(env.AWS.ListCalls()), 0)
	for batch := range slices.Chunk(ids, 10) {
		expect.Redelivered(t, function.Invoke(t, testbed.TerminatedBatch(batch...)))
	}

	expect.Equal(t, "AWS calls", len(env.AWS.ListCalls()), 200)
	expect.Equal(t, "Kubernetes requests", len(env.ListRequests(t, mark)), 0)
}

func TestUntaggedInstanceIsFound(t *testing.T) {
	withoutTags := testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags = nil })
	for name, options := range map[string][]testbed.NodeOption{
		"by its stale heartbeat": {withoutTags}, "by its CSI annotation": {withoutTags, testbed.WithCSIDriver()}, "by its NodeClaim": {withoutTags, testbed.WithoutNode()},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			env.CreateNodes(t, 25, testbed.WithFutureHeartbeat())
			node := env.CreateNode(t, append(options, testbed.WithTerminatedInstance())...)
			sendTerminatedEvent(t, node)
			expect.NotFound(t, env, node.Object(), node.NodeClaim())
		})
	}
}

func TestDuplicateEventAndHealthySweepListOnlyNodeMetadata(t *testing.T) {
	env.Reset(t)
	env.CreateNodes(t, 30, testbed.WithFutureHeartbeat(), testbed.WithCSIDriver())
	cleanedNode := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNode(), testbed.WithoutNodeClaim(), testbed.WithoutNameHints())
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Resource == "nodes" && e.Verb == "list" {
			expect.Contains(t, e.HTTP.Header.Get("Accept"), "PartialObjectMetadataList")
		}
	})
	mark := env.GetAuditOffset(t)

	expect.Equal(t, "a healthy sweep's entries", len(expect.DecodeResult(t, invokeSweep(t)).Entries), 0)
	expect.Equal(t, "its EC2 calls", len(env.AWS.ListCalls("ec2:DescribeInstances")), 0)
	expect.FindEntry(t, sendTerminatedEvent(t, cleanedNode), report.Skipped, report.NothingLeft)
	expect.NoWrites(t, env, mark)
}
