//go:build bench

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// How long the replacement node takes to join, and a pod to start.
const (
	nodeLaunchTime  = 40 * time.Second
	podStartupDelay = 5 * time.Second
)

func newDowntimeGroup() group {
	contenders := []contender{lambda, karpenter}
	return group{
		title: "Seconds without a ready endpoint after a spot warning",
		description: "The time is the longest outage of any Service, by its EndpointSlices. Every pod is on a warned node, " +
			"the replacement nodes join after 40 s, and a pod takes 5 s to start. The Deployments have one replica or two, and default strategies.",
		jobs: []job{
			{name: "downtime/one-node", runCount: 1, needsControllers: true, contenders: contenders, timeout: 4 * time.Minute, setUp: newDowntimeSetup(1, 4)},
			{name: "downtime/50-nodes", runCount: 1, needsControllers: true, contenders: contenders, timeout: 6 * time.Minute, setUp: newDowntimeSetup(50, 300)},
		},
		targets: []target{{job: "downtime/one-node", metric: duration, limit: 0}, {job: "downtime/50-nodes", metric: duration, limit: 0}},
	}
}

func newDowntimeSetup(nodeCount, deploymentCount int) func(*trial) task {
	return func(t *trial) task {
		createNodePool(t)
		nodes := t.env.CreateNodes(t, scaleCount(nodeCount), withPeerTags(testbed.WithSpotInstance(), testbed.WithAge(time.Hour))...)
		workloads := make([]testbed.Workload, scaleCount(deploymentCount))
		for i := range workloads {
			workloads[i] = testbed.Workload{
				Name: fmt.Sprint("app-", i), Replicas: int32(1 + i%2), PreferredNode: nodes[i%len(nodes)], PodOptions: []testbed.PodOption{testbed.WithStartupDelay(podStartupDelay)},
			}
		}
		t.env.CreateWorkloads(t, workloads...)
		outages, warnings := t.env.WatchOutages(t, workloads...), make([][]byte, len(nodes))
		return task{
			function: testbed.Drainer, environmentCount: len(nodes), payloads: warnings, events: warnings,
			beforeStart: func() {
				for i, n := range nodes {
					warnings[i] = testbed.SpotWarningEvent(n.InstanceID, time.Now())
				}
				launch := time.AfterFunc(nodeLaunchTime, func() { t.env.CreateNodes(t, len(nodes), withPeerTags()...) })
				t.Cleanup(func() { launch.Stop() })
			},
			stopConditions: []stopCondition{{description: "Services on the new nodes", isMet: func() bool {
				return !slices.ContainsFunc(workloads, func(w testbed.Workload) bool { return !outages.HasMovedOff(w, nodes...) })
			}}},
			getDuration: func() (longest time.Duration) {
				for _, w := range workloads {
					longest = max(longest, outages.GetDowntime(w))
				}
				return longest
			},
			describeResult: func() string {
				down := slices.DeleteFunc(slices.Clone(workloads), func(w testbed.Workload) bool { return outages.GetDowntime(w) == 0 })
				return fmt.Sprintf("%d of %d Services were down", len(down), len(workloads))
			},
		}
	}
}

func newScaleInGroup() group {
	j := job{name: "scale-in/hooks", runCount: 3, hasHighLatencyVariant: true, setUp: setUpScaleIn, contenders: []contender{lambda, tunedHandler}}
	return group{
		title:       "A scale-in of 50 nodes, 30 pods each, until every lifecycle hook is completed",
		description: "Each event goes to a warm drainer of its own. An evicted pod exits at once.",
		jobs:        []job{j},
		targets:     []target{{job: j.name, metric: duration, limit: 0.5, relativeTo: resultKey{contender: tunedHandler.name}}},
	}
}

func setUpScaleIn(t *trial) task {
	const group, hook = "workers", "nodemedic"
	nodes := t.env.CreateFleet(t, scaleCount(50), withPeerTags(testbed.WithoutNodeClaim())...)
	t.env.CreateFleetPods(t, nodes, 30)
	t.env.StartKubelets(t)
	t.env.AWS.PutAutoScalingGroup(fakeaws.AutoScalingGroup{Name: group, Hooks: []fakeaws.LifecycleHook{{Name: hook}}}, testbed.InstanceIDs(nodes...)...)
	events := make([][]byte, len(nodes))
	return task{
		function: testbed.Drainer, environmentCount: len(nodes), payloads: events, events: events,
		beforeStart: func() {
			for i, n := range nodes {
				t.env.AWS.SetLifecycleState(n.InstanceID, "Terminating:Wait")
				events[i] = testbed.LifecycleEvent(n.InstanceID, group, hook)
			}
		},
		stopConditions: []stopCondition{{description: "every hook completed", isMet: func() bool {
			return !slices.ContainsFunc(t.env.AWS.ListLifecycleActions(), func(a fakeaws.LifecycleAction) bool { return a.Result != "CONTINUE" })
		}}},
	}
}
