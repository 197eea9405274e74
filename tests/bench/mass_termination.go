//go:build bench

package main

import (
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func newMassTerminationGroup() group {
	return group{
		title: "500 of 1,000 nodes terminated, until their Nodes and NodeClaims are deleted",
		description: "The terminated Nodes are already NotReady, without which Karpenter would wait. `pods`: with 30 pods on every node, which Karpenter does not delete. " +
			"The termination handler does not delete Nodes.",
		jobs: []job{
			{name: "storm/bare", runCount: 5, hasHighLatencyVariant: true, isConcurrent: true, contenders: []contender{baseline, lambda, cli, karpenter}, timeout: 5 * time.Minute,
				setUp: func(t *trial) task { return setUpMassTermination(t, 0) }},
			{name: "storm/pods", runCount: 1, hasHighLatencyVariant: true, isConcurrent: true, contenders: []contender{baseline, lambda, karpenter}, timeout: 5 * time.Minute,
				setUp: func(t *trial) task { return setUpMassTermination(t, 30) }},
		},
		targets: []target{
			{job: "storm/bare", metric: duration, limit: 1.3, relativeTo: resultKey{contender: baseline.name}},
			{job: "storm/bare", metric: duration, limit: 1.0 / 3, relativeTo: resultKey{contender: karpenter.name}},
			{job: "storm/bare", metric: ec2Calls, limit: 100},
			{job: "storm/bare", metric: usedEC2Tokens, limit: 49},
		},
	}
}

func setUpMassTermination(t *trial, podsPerNode int) task {
	createNodePool(t)
	terminatedNodes := t.env.CreateFleet(t, scaleCount(500), withDeletionLabel(testbed.WithHeartbeatAge(55*time.Second), testbed.WithNotReady())...)
	liveNodes := t.env.CreateFleet(t, scaleCount(500), withPeerTags(testbed.WithFutureHeartbeat())...)

	w := newTerminationTask(t, terminatedNodes...)
	w.beforeStart = func() { t.env.TerminateInstance(terminatedNodes...) }
	var pods []string
	if podsPerNode > 0 {
		pods = t.env.CreateFleetPods(t, terminatedNodes, podsPerNode, testbed.WithPodLabel(deletionLabel, "true"))
		t.env.CreateFleetPods(t, liveNodes, podsPerNode)
		w.describeResult = func() string {
			remaining := newMetadataList("v1", "Pod")
			requireNoError(t, t.env.Client.List(ctx, remaining, client.HasLabels{deletionLabel}))
			return fmt.Sprintf("%d pods remain on terminated nodes", len(remaining.Items))
		}
	}
	w.runBaseline = func(b *baselineClient) {
		forEachConcurrently(b, pods, b.deletePod)
		b.deleteNodes(terminatedNodes...)
	}
	return w
}
