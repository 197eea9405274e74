package reaper

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/placeholder"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// These tests cover EC2 responses that omit an instance, and failures to list any instances.

// unlistedResponses are EC2's two responses to a query by ID for an instance that is purged or in another account.
var unlistedResponses = map[string]testbed.NodeOption{"an empty success": testbed.WithPurgedInstance(), "NotFound": testbed.WithoutInstance()}

func createDayStaleNode(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	return env.CreateNode(t, append(options, testbed.WithHeartbeatAge(24*time.Hour), testbed.WithNotReady())...)
}

func TestLongStaleNodeIsReapedOnEitherUnlistedResponse(t *testing.T) {
	withKarpenterFinalizer := testbed.EditNode(func(n *corev1.Node) { n.Finalizers = []string{karpv1.TerminationFinalizer} })
	for responseKind, unlistedNode := range unlistedResponses {
		t.Run(responseKind, func(t *testing.T) {
			env.Reset(t)
			liveNode := env.CreateNode(t)
			karpenterNode, nodeClaimOnly := createDayStaleNode(t, unlistedNode), createDayStaleNode(t, unlistedNode, testbed.WithoutNode())
			nodeGroupNode := createDayStaleNode(t, unlistedNode, testbed.WithoutNodeClaim(), testbed.WithNodeLabel("eks.amazonaws.com/nodegroup", "workers"))
			deleting := createDayStaleNode(t, unlistedNode, testbed.WithoutNodeClaim(), withKarpenterFinalizer, testbed.WithDeletionAge(time.Hour))
			set := env.CreateStatefulSet(t, "db", karpenterNode)

			result := expect.DecodeResult(t, invokeSweep(t))

			expect.Equal(t, "reaps", len(result.FilterByOutcome(report.Changed)), 4)
			expect.NotFound(t, env, karpenterNode.Object(), karpenterNode.NodeClaim(), set.Pod(), nodeClaimOnly.NodeClaim(), nodeGroupNode.Object(), deleting.Object())
			expect.NotDeleted(t, env, liveNode.Object(), liveNode.NodeClaim())
		})
	}
}

func TestEmptyResponseWithoutLiveNodesRequiresDeletionOrRequest(t *testing.T) {
	env.Reset(t)
	staleNode, deleting := createDayStaleNode(t, testbed.WithPurgedInstance()), createDayStaleNode(t, testbed.WithPurgedInstance(), testbed.WithDeletionAge(time.Hour))

	finding := expect.FindEntry(t, invokeSweep(t), report.Finding, report.AbsenceUnproven)

	expect.Contains(t, finding.Message, staleNode.InstanceID, "no node with an active heartbeat")
	expect.NotDeleted(t, env, staleNode.Object(), staleNode.NodeClaim())
	expect.NotFound(t, env, deleting.Object(), deleting.NodeClaim())

	startReaper(t).Invoke(t, newReapRequest(staleNode))
	expect.NotFound(t, env, staleNode.Object(), staleNode.NodeClaim())
}

func TestStaleNodesOfAnotherAccountAreNotModified(t *testing.T) {
	withForeignFinalizer := testbed.EditNode(func(n *corev1.Node) { n.Finalizers = []string{"example.com/audit"} })
	for responseKind, unlistedNode := range unlistedResponses {
		t.Run(responseKind, func(t *testing.T) {
			env.Reset(t)
			env.CreateNode(t)
			foreignNodes := []*testbed.Node{
				createDayStaleNode(t, unlistedNode, testbed.WithoutNodeClaim()),
				createDayStaleNode(t, unlistedNode, testbed.WithoutNodeClaim(), withForeignFinalizer, testbed.WithDeletionAge(time.Hour)),
			}
			env.CreatePods(t, foreignNodes, 1)
			function, mark := startReaper(t), env.GetAuditOffset(t)

			function.Invoke(t, testbed.TerminatedBatch(testbed.InstanceIDs(foreignNodes...)...))
			response := function.Invoke(t, testbed.ScheduledEvent())

			expect.NoWrites(t, env, mark)
			expect.Contains(t, expect.FindEntry(t, response, report.Finding, report.AbsenceUnproven).Message, "another account")

			function.Invoke(t, newReapRequest(foreignNodes[0]))
			expect.NotFound(t, env, foreignNodes[0].Object())
		})
	}
}

func TestAdoptedNodeCountsAsVisibleThroughItsSuccessor(t *testing.T) {
	env.Reset(t)
	adoptedNode, terminatedNode := env.CreateNode(t, testbed.WithPurgedInstance()), createDayStaleNode(t, testbed.WithPurgedInstance())
	env.AWS.PutInstance(fakeaws.Instance{ID: env.NewInstanceID(), PrivateDNS: adoptedNode.Name})

	invokeSweep(t)

	expect.NotFound(t, env, terminatedNode.Object())
	expect.NotDeleted(t, env, adoptedNode.Object())
}

const disruptedZone = testbed.Region + "c"

func createNodeInDisruptedZone(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	id := env.NewInstanceID()
	return env.CreateNode(t, append(options, testbed.WithInstanceID(id), testbed.WithProviderID("aws:///"+disruptedZone+"/"+id),
		testbed.EditInstance(func(i *fakeaws.Instance) { i.Zone = disruptedZone }))...)
}

func TestLongStaleTerminatedNodeIsReapedDuringAZoneDisruption(t *testing.T) {
	env.Reset(t)
	bySweep, byEvent := createDayStaleNode(t, testbed.WithTerminatedInstance()), createDayStaleNode(t, testbed.WithTerminatedInstance())
	recent := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(9*time.Minute))
	isolatedNode := createNodeInDisruptedZone(t, testbed.WithHeartbeatAge(time.Hour), testbed.WithNotReady())
	env.AWS.DisruptZone(disruptedZone)
	function := startReaper(t, "AWS_MAX_ATTEMPTS=1")

	expect.Redelivered(t, function.Invoke(t, testbed.TerminatedBatch(byEvent.InstanceID, isolatedNode.InstanceID)), "message-1")
	expect.NotFound(t, env, byEvent.Object(), byEvent.NodeClaim())

	expect.Contains(t, function.TryInvoke(testbed.ScheduledEvent()).Error, recent.Name, isolatedNode.Name)
	expect.NotFound(t, env, bySweep.Object(), bySweep.NodeClaim())
	expect.NotDeleted(t, env, recent.Object(), isolatedNode.Object())
}

func TestNodeNamedByInstanceIDNeedsNoSuccessorQuery(t *testing.T) {
	env.Reset(t)
	env.CreateNodes(t, 3, testbed.WithFutureHeartbeat())
	id := env.NewInstanceID()
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithInstanceID(id), testbed.WithNodeName(id), testbed.WithoutNodeClaim(), testbed.WithoutNameHints())
	env.AWS.DisruptZone(disruptedZone)
	mark := env.GetAuditOffset(t)

	sendTerminatedEvent(t, node)

	expect.NotFound(t, env, node.Object())
	expect.Equal(t, "lists of Nodes", len(env.ListRequests(t, mark).FilterByVerbAndPath("list", "nodes")), 0)
}

func TestFailedLookupChunkAffectsOnlyItsInstances(t *testing.T) {
	env.Reset(t)
	staleNodes := env.CreateFleet(t, 400, testbed.WithHeartbeatAge(time.Minute))
	first, middle, last := staleNodes[0], staleNodes[250], env.CreateNode(t, testbed.WithTerminatedInstance())
	env.TerminateInstance(first, middle)
	env.AWS.SetHook("ec2:DescribeInstances", func(call *fakeaws.Call) error {
		if slices.Contains(call.Filters()["instance-id"], middle.InstanceID) {
			return fakeaws.Deny(call)
		}
		return nil
	})
	request := fmt.Appendf(nil, `{"action":"reap","attended":true,"instanceIds":["%s"]}`,
		strings.Join(testbed.InstanceIDs(append(staleNodes, last)...), `","`))

	result := expect.DecodeResult(t, startReaper(t).Invoke(t, request))

	expect.NotFound(t, env, first.Object(), last.Object())
	expect.NotDeleted(t, env, middle.Object())
	expect.Equal(t, "instances that got no EC2 response", len(result.FilterByOutcome(report.Unfinished))+len(result.FilterByOutcome(report.Failed)), 200)
}

func TestEKSClusterTagAloneIdentifiesTheCluster(t *testing.T) {
	for cluster, expectedDeleted := range map[string]bool{testbed.ClusterName: true, "other": false} {
		env.Reset(t)
		node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithoutNodeClaim(),
			testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags = map[string]string{"aws:eks:cluster-name": cluster} }))

		sendTerminatedEvent(t, node)

		expect.Equal(t, "deleted, when tagged for "+cluster, !env.Exists(t, node.Object()), expectedDeleted)
	}
}

func TestOrphanedLeaseBlocksTheReapOfANodelessMachine(t *testing.T) {
	withStatusNodeName := func(name string) testbed.NodeOption {
		return testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Status.NodeName = name })
	}
	for name, c := range map[string]struct {
		options     []testbed.NodeOption
		volume      bool
		placeholder bool
	}{
		"the NodeClaim has the node name": {options: []testbed.NodeOption{testbed.WithHeartbeatAge(5 * time.Minute)}},
		"only a volume has the node name": {options: []testbed.NodeOption{testbed.WithHeartbeatAge(5 * time.Minute), withStatusNodeName("stale")}, volume: true},
		"no object has the node name":     {options: []testbed.NodeOption{testbed.WithFutureHeartbeat(), withStatusNodeName("stale")}},
		"status.nodeName is empty":        {options: []testbed.NodeOption{testbed.WithFutureHeartbeat(), withStatusNodeName("")}},
		"a placeholder has that name":     {options: []testbed.NodeOption{testbed.WithFutureHeartbeat()}, placeholder: true},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			env.CreateNode(t) // a visible live node
			hidden := env.CreateNode(t, append(c.options, testbed.WithPurgedInstance(), testbed.WithAge(time.Hour))...)
			if c.volume {
				attachment := env.CreateVolumeAttachment(t, hidden, env.CreateVolume(t, "data"))
				attachment.ResourceVersion, attachment.CreationTimestamp = "", metav1.NewTime(time.Now().Add(-time.Hour))
				expect.Equal(t, "storing an old attachment", env.PutInEtcd(attachment), nil)
				env.WaitForCacheSync(t, "VolumeAttachment.storage.k8s.io")
			}
			env.ForceDelete(t, hidden.Object())
			if c.placeholder {
				env.Create(t, placeholder.New(hidden.Name))
			}
			mark := env.GetAuditOffset(t)

			finding := expect.FindEntry(t, invokeSweep(t), report.Finding, report.AbsenceUnproven)

			expect.Contains(t, finding.Message, hidden.InstanceID, "the Lease "+hidden.Name)
			expect.NoWrites(t, env, mark)
		})
	}
}

func TestInactiveLeaseOfAnotherNodeDoesNotBlockAReap(t *testing.T) {
	env.Reset(t)
	env.CreateNode(t) // a visible live node
	env.ForceDelete(t, env.CreateNode(t, testbed.WithoutNodeClaim(), testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(2*time.Minute)).Object())
	terminatedNode := env.CreateNode(t, testbed.WithPurgedInstance(), testbed.WithHeartbeatAge(time.Hour), testbed.WithAge(2*time.Hour))
	env.ForceDelete(t, terminatedNode.Object())

	invokeSweep(t)

	expect.NotFound(t, env, terminatedNode.NodeClaim())
}
