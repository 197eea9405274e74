//go:build bench

package main

import (
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func newSweepGroup() group {
	contenders := []contender{baseline, lambda, cli}
	newIdleJob := func(name string, function testbed.Role) job {
		return job{name: name, fleetSize: 5000, runCount: 5, contenders: []contender{lambda}, setUp: func(*trial) task {
			return task{function: function, payloads: [][]byte{testbed.ScheduledEvent()}}
		}}
	}
	g := group{
		title: "Each schedule on a healthy cluster",
		description: "The number in a job's name counts nodes, with the images, labels and managed fields of real ones. " +
			"Each run of the drainer is an environment's first, so it also polls EC2 for scheduled maintenance.",
		jobs: []job{
			{name: "sweep/500", fleetSize: 500, runCount: 5, contenders: contenders, setUp: setUpSweep},
			{name: "sweep/5000", fleetSize: 5000, runCount: 5, contenders: contenders, setUp: setUpSweep},
			newIdleJob("sweep/drainer", testbed.Drainer), newIdleJob("sweep/fencer", testbed.Fencer),
		},
		targets: []target{
			{job: "sweep/5000", metric: ec2Calls, limit: 0},
			{job: "sweep/5000", metric: duration, limit: 10, relativeTo: resultKey{job: "sweep/500"}},
			{job: "sweep/drainer", metric: requests, limit: 1},
		},
	}
	for _, j := range g.jobs[1:] {
		g.targets = append(g.targets, target{job: j.name, metric: writes, limit: 0},
			target{job: j.name, metric: duration, limit: 1}, target{job: j.name, metric: memory, limit: 128})
	}
	return g
}

func setUpSweep(*trial) task {
	return task{function: testbed.Reaper, payloads: [][]byte{testbed.ScheduledEvent()},
		command: []string{"reap", "--approve"}, runBaseline: (*baselineClient).fetchSweepLists}
}

func (b *baselineClient) fetchSweepLists() {
	b.fetchLists(
		listRequest{"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", asProtobuf}, listRequest{"/apis/storage.k8s.io/v1/volumeattachments", asProtobuf},
		listRequest{"/api/v1/nodes", asMetadata}, listRequest{nodeClaimsPath, asMetadata},
	)
}
