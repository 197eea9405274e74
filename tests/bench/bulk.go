//go:build bench

package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// maxLinearRatio limits the duration ratio for ten times the input. A linear job measures about 10, so a limit of 10 would fail on noise.
const maxLinearRatio = 12

// bulkRunCount is high because a ratio of two medians has the variance of both.
const bulkRunCount = 9

func newBulkGroup() group {
	newJob := func(name string, fleetSize int, setUp func(*trial) task) job {
		return job{name: name, fleetSize: fleetSize, runCount: bulkRunCount, contenders: []contender{baseline, lambda, cli}, timeout: 5 * time.Minute, setUp: setUp}
	}
	g := group{
		title: "`doctor`, `replay` and the nodeclass schedule",
		description: "The number in a job's name counts nodes, events or NodeClasses. `with-pods`: 5,000 nodes with 30 pods each. " +
			"`replay`: terminations, in a cluster of 500 nodes, half of them another cluster's and half already reaped. " +
			"`classes`: each has a NodePool, follows its own SSM parameter, and is up to date.",
		jobs: []job{
			newJob("doctor/500", 500, setUpDoctor), newJob("doctor/5000", 5000, setUpDoctor),
			newJob("replay/1000", 500, newReplaySetup(1000)), newJob("replay/10000", 500, newReplaySetup(10000)),
			newJob("classes/20", 0, newNodeClassSetup(20)), newJob("classes/200", 0, newNodeClassSetup(200)),
		},
	}
	for _, c := range []string{lambda.name, cli.name} {
		g.targets = append(g.targets, target{job: "doctor/5000", contender: c, metric: duration, limit: 5})
		for pair := range slices.Chunk(g.jobs, 2) {
			g.targets = append(g.targets, target{job: pair[1].name, contender: c, metric: duration, limit: maxLinearRatio, relativeTo: resultKey{job: pair[0].name}})
		}
	}
	withPods := job{name: "doctor/with-pods", fleetSize: 5000, podsPerNode: 30, runCount: 3, contenders: []contender{lambda, cli}, setUp: setUpDoctor}
	g.jobs = append(g.jobs, withPods)
	for _, c := range listNames(withPods.contenders) {
		g.targets = append(g.targets, target{job: withPods.name, contender: c, metric: duration, limit: 5},
			target{job: withPods.name, contender: c, metric: memory, limit: 256})
	}
	return g
}

func encodeRequest(t *trial, r event.Request) []byte {
	payload, err := json.Marshal(r)
	requireNoError(t, err)
	return payload
}

func buildReplayCommand(t *trial, events ...[]byte) []string {
	file := filepath.Join(t.env.Dir, "events.jsonl")
	requireNoError(t, os.WriteFile(file, bytes.Join(events, []byte("\n")), 0o600))
	return []string{"replay", "--approve", "-f", file}
}

func setUpDoctor(t *trial) task {
	return task{
		function: testbed.Doctor, payloads: [][]byte{encodeRequest(t, event.Request{Action: event.Doctor})}, command: []string{"doctor"},
		runBaseline: func(b *baselineClient) {
			forEachConcurrently(b, []func(){b.fetchSweepLists, func() { b.fetchLists(listRequest{nodeClaimsPath, asJSON}) }, func() {
				_, err := b.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{})
				requireNoError(b, err)
			}}, func(call func()) { call() })
		},
	}
}

func newReplaySetup(count int) func(*trial) task {
	return func(t *trial) task {
		ids, events := make([]string, scaleCount(count)), make([][]byte, scaleCount(count))
		for i := range ids {
			ids[i] = t.env.NewInstanceID()
			events[i] = testbed.TerminatedEvent(ids[i])
			cluster := []string{testbed.ClusterName, "other"}[i%2]
			t.env.AWS.PutInstance(fakeaws.Instance{ID: ids[i], State: "terminated", Tags: map[string]string{
				"kubernetes.io/cluster/" + cluster: "owned", "Name": "node-of-" + ids[i], "karpenter.sh/nodeclaim": "claim-of-" + ids[i],
			}})
			t.Cleanup(func() { t.env.AWS.RemoveInstance(ids[i]) })
		}
		w := task{function: testbed.Reaper, command: buildReplayCommand(t, events...), runBaseline: func(b *baselineClient) {
			b.describeInstances(ids...)
			b.fetchSweepLists()
		}}
		// `replay --remote` uses the same batch size.
		for batch := range slices.Chunk(events, 1000) {
			r := event.Request{Action: event.Replay}
			for _, e := range batch {
				r.Events = append(r.Events, e)
			}
			w.payloads = append(w.payloads, encodeRequest(t, r))
		}
		return w
	}
}

func newNodeClassSetup(count int) func(*trial) task {
	return func(t *trial) task {
		t.env.AWS.PutImage(fakeaws.Image{ID: testbed.DefaultImage})
		const first = "class-00000"
		class := t.env.CreateEC2NodeClass(t, first, func(c *awsv1.EC2NodeClass) { c.Annotations[spec.FollowAnnotation] = "/ami/" + first })
		var parameters []string
		for _, name := range t.env.CloneObjects(t, scaleCount(count), class, t.env.CreateNodePool(t, first, first)) {
			parameters = append(parameters, "/ami/"+name)
			t.env.AWS.PutParameter(fakeaws.Parameter{Name: "/ami/" + name, Value: testbed.DefaultImage})
		}
		ssmClient := ssm.NewFromConfig(t.env.AWSConfig(testbed.Operator))
		return task{
			function: testbed.NodeClass, payloads: [][]byte{testbed.ScheduledEvent()}, command: buildReplayCommand(t, testbed.ScheduledEvent()),
			runBaseline: func(b *baselineClient) {
				b.fetchLists(listRequest{"/apis/karpenter.k8s.aws/v1/ec2nodeclasses", asJSON}, listRequest{"/apis/karpenter.sh/v1/nodepools", asJSON})
				forEachConcurrently(b, slices.Collect(slices.Chunk(parameters, 10)), func(names []string) {
					_, err := ssmClient.GetParameters(ctx, &ssm.GetParametersInput{Names: names})
					requireNoError(b, err)
				})
				_, err := b.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{testbed.DefaultImage}})
				requireNoError(b, err)
			},
		}
	}
}
