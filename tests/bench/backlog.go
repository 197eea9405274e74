//go:build bench

package main

import (
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func newBacklogGroup() group {
	newJob := func(name string, conditions ...stopCondition) job {
		return job{name: name, runCount: 1, contenders: []contender{lambda, cli}, setUp: func(t *trial) task {
			createTerminatedFleet(t)
			w := setUpSweep(t)
			w.stopConditions = conditions
			return w
		}}
	}
	volumePodsDeleted := stopCondition{description: "remaining pods with volumes", list: newMetadataList("v1", "Pod"), labels: client.MatchingLabels{deletionLabel: "true"}}
	g := group{
		title:       "A sweep of 200 terminated nodes, 30 pods each",
		description: "`volumes`: until the 40 pods that mount a volume are deleted. `all`: until the sweep ends.",
		jobs:        []job{newJob("backlog/volumes", volumePodsDeleted), newJob("backlog/all")},
	}
	for _, c := range []string{lambda.name, cli.name} {
		g.targets = append(g.targets, target{job: "backlog/volumes", contender: c, metric: duration, limit: 0.25, relativeTo: resultKey{job: "backlog/all"}})
	}
	return g
}

func createTerminatedFleet(t *trial) {
	terminatedNodes := t.env.CreateFleet(t, scaleCount(200), testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(time.Minute))
	t.env.CreateFleetPods(t, terminatedNodes, 30)
	for i := len(terminatedNodes) - 1; i >= 0; i -= 5 {
		t.env.CreatePod(t, terminatedNodes[i], testbed.WithVolume(t.env.CreateVolume(t, fmt.Sprint("data-", i))),
			testbed.WithOwnerKind("StatefulSet"), testbed.WithPodLabel(deletionLabel, "true"))
	}
}
