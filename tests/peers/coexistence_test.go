//go:build peers

package peers_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// idlePeriod exceeds the period of Karpenter's disruption loop, and the backoff of its first ten retries.
const idlePeriod = 15 * time.Second

// nodemedic and Karpenter both receive every event, as in an account that runs both.
func TestReapDrainAndPatchWithKarpenter(t *testing.T) {
	for _, variable := range []string{"KARPENTER_BIN", "KARPENTER_163_BIN"} {
		t.Run(variable, func(t *testing.T) {
			env.Reset(t)
			env.StartKubelets(t)
			const queue, parameter, newImage = "interruptions", "/ami", "ami-0123456789abcdef0"
			env.AWS.PutImage(fakeaws.Image{ID: newImage})
			env.AWS.PutParameter(fakeaws.Parameter{Name: parameter, Value: testbed.DefaultImage})
			class := createUnreconciledNodeClass(t)
			patchedClass := env.CreateEC2NodeClass(t, "patched", func(c *awsv1.EC2NodeClass) {
				c.Annotations["nodemedic.io/ami-parameter"], c.Status = parameter, awsv1.EC2NodeClassStatus{}
			})
			// With a disruption budget of 100%, any unintended drift replaces a node.
			for _, name := range []string{"default", "patched"} {
				env.CreateNodePool(t, name, name, func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "100%"}} })
			}
			unaffectedNodes, terminatedNodes := env.CreateNodes(t, 2), env.CreateNodes(t, 4)
			interruptedNodes, outdatedNode := env.CreateNodes(t, 2, testbed.WithSpotInstance()), env.CreateNode(t, testbed.InNodePool("patched", "patched"))
			removedNodes := slices.Concat(terminatedNodes, interruptedNodes, []*testbed.Node{outdatedNode})
			unaffectedPods, removedPods := env.CreatePods(t, unaffectedNodes, 2), env.CreatePods(t, removedNodes, 2)
			karpenter := env.StartKarpenter(t, testbed.KarpenterOptions{Binary: os.Getenv(variable), Queue: queue})
			defer func() {
				if t.Failed() {
					t.Log(karpenter.Logs())
				}
			}()
			testbed.WaitUntil(t, "EC2NodeClasses "+class.Name+" and "+patchedClass.Name+" to be Ready", func() bool {
				return getReadyCondition(t, class).Status == "True" && getReadyCondition(t, patchedClass).Status == "True"
			})
			reaper, drainer := env.StartLambda(t, testbed.Reaper), env.StartLambda(t, testbed.Drainer)
			sendToBoth := func(function *testbed.Lambda, nodes []*testbed.Node, event func(id string) []byte) {
				var events [][]byte
				for _, node := range nodes {
					events = append(events, event(node.InstanceID))
					env.AWS.Enqueue(queue, string(event(node.InstanceID)))
				}
				expect.Redelivered(t, function.Invoke(t, testbed.SQSBatch(events...)))
			}
			terminateNodes := func(nodes ...*testbed.Node) {
				env.TerminateInstance(nodes...)
				sendToBoth(reaper, nodes, testbed.TerminatedEvent)
			}

			env.BackdateHeartbeats(t, 20*time.Second, terminatedNodes...)
			terminateNodes(terminatedNodes...)

			sendToBoth(drainer, interruptedNodes, func(id string) []byte { return testbed.SpotWarningEvent(id, time.Now()) })
			env.AWS.PutParameter(fakeaws.Parameter{Name: parameter, Value: newImage})
			patches := slices.DeleteFunc(invokeNodeClass(t, testbed.ScheduledEvent()).FilterByOutcome(report.Changed),
				func(e report.Entry) bool { return e.Reason == report.AMIRecorded })
			if len(patches) != 1 || !slices.Equal(patches[0].Replaces, []report.Replacement{{NodePool: "patched", Nodes: 1}}) {
				t.Fatalf("the scheduled run changed %+v, expected one patch that replaces one node", patches)
			}
			for _, node := range append(interruptedNodes, outdatedNode) {
				testbed.WaitUntil(t, "Karpenter to terminate "+node.Name, func() bool { return listTerminatedInstanceIDs()[node.InstanceID] })
			}
			terminateNodes(append(interruptedNodes, outdatedNode)...)

			for _, node := range removedNodes {
				testbed.WaitUntil(t, node.Name+" to be deleted", func() bool { return !env.Exists(t, node.Object()) && !env.Exists(t, node.NodeClaim()) })
			}
			for _, pod := range removedPods {
				expect.NotFound(t, env, pod)
			}
			getVersions := func() string {
				return fmt.Sprint(testbed.Get(t, env, class).ResourceVersion, testbed.Get(t, env, patchedClass).ResourceVersion, " generation ", patchedClass.Generation)
			}
			time.Sleep(idlePeriod / 3)
			auditOffset, logOffset, initialVersions := env.GetAuditOffset(t), len(karpenter.Logs()), getVersions()
			time.Sleep(idlePeriod)
			reaper.Invoke(t, testbed.ScheduledEvent())
			invokeNodeClass(t, testbed.ScheduledEvent())

			expect.NoWrites(t, env, auditOffset)
			expect.Equal(t, "resourceVersions of the EC2NodeClasses", getVersions(), initialVersions)
			expect.Equal(t, "Karpenter's errors in the idle period", len(countErrors(karpenter.Logs()[logOffset:])), 0)
			t.Logf("Karpenter's errors in the whole run: %v", countErrors(karpenter.Logs()))
			for id := range listTerminatedInstanceIDs() {
				expect.Equal(t, id+" is among the expected terminations", slices.Contains(testbed.InstanceIDs(removedNodes...), id), true)
			}
			for i, node := range unaffectedNodes {
				expect.NotDeleted(t, env, node.Object(), node.NodeClaim(), unaffectedPods[2*i], unaffectedPods[2*i+1])
				expect.Equal(t, "an unaffected node is drifted", isDrifted(t, node), false)
			}
		})
	}
}

// countErrors counts the occurrences of each distinct error in Karpenter's log.
func countErrors(log string) map[string]int {
	counts := map[string]int{}
	for line := range strings.Lines(log) {
		var entry struct{ Level, Controller, Message, Error string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Level == "ERROR" {
			counts[fmt.Sprintf("\n%s: %s: %.120s", entry.Controller, entry.Message, entry.Error)]++
		}
	}
	return counts
}

func listTerminatedInstanceIDs() map[string]bool {
	ids := map[string]bool{}
	for _, call := range env.AWS.ListCalls("ec2:TerminateInstances") {
		for _, id := range call.ListParam("InstanceId") {
			ids[id] = true
		}
	}
	return ids
}
