//go:build bench

package main

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// nodeFailure describes the state of the failed node.
type nodeFailure struct {
	heartbeatAge  time.Duration
	isNodeDeleted bool // another controller has deleted its Node
	isStopped     bool // the instance is stopped instead of terminated
}

func newVolumeGroup() group {
	newJob := func(name string, runCount int, failure nodeFailure, slowContenders ...contender) job {
		return job{
			name: name, runCount: runCount, hasHighLatencyVariant: true, needsControllers: true, timeout: 12 * time.Minute,
			contenders: []contender{baseline, lambda, cli}, slowContenders: slowContenders,
			setUp: func(t *trial) task { return setUpStuckVolume(t, failure) },
		}
	}
	const heartbeatAge = 20 * time.Second
	g := group{
		title: "From `terminated` or `stopped` until the volume attaches elsewhere",
		description: "A StatefulSet's node fails; Kubernetes' controllers use their default timings. `silent`: its last heartbeat was 20 s earlier. " +
			"`removed`: another controller has also deleted the Node. `heard`: the worst case, a heartbeat just before the termination. " +
			"The termination handler does nothing for a terminated instance.",
		jobs: []job{
			newJob("volume/silent", 5, nodeFailure{heartbeatAge: heartbeatAge}, karpenter),
			newJob("volume/removed", 3, nodeFailure{heartbeatAge: heartbeatAge, isNodeDeleted: true}),
			newJob("volume/stopped", 3, nodeFailure{heartbeatAge: heartbeatAge, isStopped: true}),
			newJob("volume/heard", 1, nodeFailure{}),
		},
	}
	for _, j := range g.jobs[:3] {
		g.targets = append(g.targets, target{job: j.name, metric: duration, limit: 1.5, relativeTo: resultKey{contender: baseline.name}})
	}
	return g
}

// createDatabase creates a StatefulSet on one node, and a second node to which its volume can be attached.
func createDatabase(t *trial) (node *testbed.Node, set testbed.StatefulSet, volumeMoved stopCondition) {
	createNodePool(t)
	node = t.env.CreateNode(t, withDeletionLabel(testbed.WithCSIDriver(), testbed.WithAge(time.Hour))...)
	set = t.env.CreateStatefulSet(t, "db", node)
	targetNode := t.env.CreateNode(t, withPeerTags(testbed.WithCSIDriver())...)
	return node, set, stopCondition{description: "volumes moved", list: &storagev1.VolumeAttachmentList{}, expectedCount: 1, matches: func(o client.Object) bool {
		attachment := o.(*storagev1.VolumeAttachment)
		return attachment.Status.Attached && attachment.Spec.NodeName == targetNode.Name
	}}
}

func setUpStuckVolume(t *trial, failure nodeFailure) task {
	terminatedNode, set, volumeMoved := createDatabase(t)
	w := newTerminationTask(t, terminatedNode)
	if failure.isStopped {
		w.payloads = [][]byte{testbed.SQSBatch(testbed.StateChangeEvent(terminatedNode.InstanceID, "stopped"))}
	}
	w.stopConditions = []stopCondition{volumeMoved}
	w.beforeStart = func() {
		if !t.contender.isPeer() {
			t.env.BackdateHeartbeats(t, failure.heartbeatAge, terminatedNode)
		} else {
			// A peer waits for the node controller, which uses its own clock and ignores a backdated Lease.
			t.env.BackdateHeartbeats(t, 0, terminatedNode)
			time.Sleep(failure.heartbeatAge)
		}
		if failure.isStopped {
			t.env.StopInstance(terminatedNode)
		} else {
			t.env.TerminateInstance(terminatedNode)
		}
		if failure.isNodeDeleted {
			t.env.ForceDelete(t, terminatedNode.Object())
		}
	}
	w.runBaseline = func(b *baselineClient) {
		if failure.isNodeDeleted {
			requireNoError(b, b.client.Create(ctx, &corev1.Node{ObjectMeta: terminatedNode.Object().ObjectMeta, Spec: corev1.NodeSpec{Unschedulable: true}}))
		} else {
			requireNoError(b, b.client.Status().Patch(ctx, terminatedNode.Object(), newMergePatch(`{"status":{"volumesInUse":null}}`)))
			b.cordonNode(terminatedNode)
		}
		b.deletePod(set.Pod().Name)
		if !failure.isStopped {
			b.deleteNodes(terminatedNode)
		}
	}
	return w
}
