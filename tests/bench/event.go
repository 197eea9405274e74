//go:build bench

package main

import (
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// maxConstantTimeRatio is the largest ratio at which two durations of a few milliseconds count as equal.
const maxConstantTimeRatio = 1.5

// eventRunCount is high because the API server's garbage collection doubles the duration of about one run in four.
const eventRunCount = 25

func newEventGroup() group {
	newJob := func(name string, fleetSize int, setUp func(*trial) task) job {
		return job{name: name, fleetSize: fleetSize, runCount: eventRunCount, contenders: []contender{baseline, lambda}, setUp: setUp}
	}
	setUpHit := func(t *trial) task { return setUpSingleTermination(t) }
	return group{
		title: "One event in a large cluster",
		description: "The number in a job's name counts nodes. `hit`: the instance's tags name its Node. `miss`: nothing does, not even the CSI driver's annotation. " +
			"`cleaned`: the Node and the NodeClaim are already deleted, and the time is until the function returns.",
		jobs: []job{
			newJob("event/hit-50", 50, setUpHit), newJob("event/hit-5000", 5000, setUpHit),
			newJob("event/miss-5000", 5000, func(t *trial) task { return setUpSingleTermination(t, testbed.WithoutNameHints()) }),
			newJob("event/cleaned-5000", 5000, setUpAlreadyReaped),
		},
		targets: []target{
			{job: "event/hit-5000", metric: duration, limit: maxConstantTimeRatio, relativeTo: resultKey{job: "event/hit-50"}},
			{job: "event/hit-5000", metric: requests, limit: 1, relativeTo: resultKey{job: "event/hit-50"}},
			{job: "event/miss-5000", metric: duration, limit: 1},
			{job: "event/miss-5000", metric: memory, limit: 128},
			{job: "event/cleaned-5000", metric: duration, limit: 1},
			{job: "event/cleaned-5000", metric: memory, limit: 128},
		},
	}
}

// createTerminatedNode adds a terminated node to the fleet. The returned function deletes its objects.
func createTerminatedNode(t *trial, options ...testbed.NodeOption) (terminated *testbed.Node, remove func()) {
	terminated = t.env.CreateNode(t, withDeletionLabel(append(options, testbed.WithProductionSize(), testbed.WithTerminatedInstance())...)...)
	remove = func() {
		t.env.ForceDelete(t, terminated.Object())
		t.env.ForceDelete(t, terminated.NodeClaim())
		t.env.ForceDelete(t, terminated.Lease())
	}
	t.Cleanup(remove)
	return terminated, remove
}

func setUpSingleTermination(t *trial, options ...testbed.NodeOption) task {
	terminatedNode, _ := createTerminatedNode(t, options...)
	w := newTerminationTask(t, terminatedNode)
	w.runBaseline = func(b *baselineClient) {
		b.describeInstances(terminatedNode.InstanceID)
		b.deleteNodes(terminatedNode)
	}
	return w
}

func setUpAlreadyReaped(t *trial) task {
	terminatedNode, remove := createTerminatedNode(t)
	remove()
	w := newTerminationTask(t, terminatedNode)
	w.stopConditions, w.runBaseline = nil, func(b *baselineClient) { b.describeInstances(terminatedNode.InstanceID) }
	return w
}
