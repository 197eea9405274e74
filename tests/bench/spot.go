//go:build bench

package main

import (
	"strconv"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func newSpotGroup() group {
	j := job{name: "spot/warnings", runCount: 5, hasHighLatencyVariant: true, isConcurrent: true, setUp: setUpSpotWarnings,
		contenders: []contender{baseline, lambda, cli, karpenter}, slowContenders: []contender{handler, tunedHandler}}
	return group{
		title: "50 spot warnings, 30 pods each, until all are evicted",
		description: "Each warning goes to a warm drainer of its own. A run ends with the two minutes' notice. " +
			"The termination handler waits for evicted pods to exit, so for it they exit at once; for the others they stay Terminating.",
		jobs:    []job{j},
		targets: []target{{job: j.name, metric: duration, limit: 1.25, relativeTo: resultKey{contender: baseline.name}}},
	}
}

func setUpSpotWarnings(t *trial) task {
	createNodePool(t)
	nodes := t.env.CreateFleet(t, scaleCount(50), withPeerTags(testbed.WithSpotInstance(), testbed.WithAge(time.Hour))...)
	pods := t.env.CreateFleetPods(t, nodes, 30)
	warnings := make([][]byte, len(nodes))
	return task{
		function: testbed.Drainer, environmentCount: len(nodes), payloads: warnings, events: warnings,
		command: append([]string{"drain", "--approve", "--no-wait", "--max-unavailable", strconv.Itoa(len(nodes))}, testbed.InstanceIDs(nodes...)...),
		beforeStart: func() {
			for i, n := range nodes {
				warnings[i] = testbed.SpotWarningEvent(n.InstanceID, time.Now())
			}
		},
		stopConditions: []stopCondition{{description: "pods not evicted", list: newMetadataList("v1", "Pod"),
			matches: func(o client.Object) bool { return o.GetDeletionTimestamp() == nil }}},
		runBaseline: func(b *baselineClient) {
			forEachConcurrently(b, nodes, b.cordonNode)
			forEachConcurrently(b, pods, func(name string) {
				requireNoError(b, b.client.SubResource("eviction").Create(ctx, newPodReference(name), &policyv1.Eviction{}))
			})
		},
	}
}
