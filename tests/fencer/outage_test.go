package fencer

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestOutageIsOneFindingAndNoTermination(t *testing.T) {
	for name, test := range map[string]struct {
		healthyCount  int
		zones         []string // one for each unresponsive node
		expectedScope string
	}{
		"cluster": {8, []string{"us-west-2b", "us-west-2c", "us-west-2d"}, "the cluster"},
		"zone":    {30, []string{"us-west-2b", "us-west-2b"}, "zone us-west-2b"},
	} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t, test.healthyCount)
			var nodes []*testbed.Node
			var expectedNames []string
			for _, zone := range test.zones {
				node := createImpairedNode(t, inZone(zone), testbed.WithoutNodeClaim(),
					testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags["aws:autoscaling:groupName"] = "workers" }))
				nodes, expectedNames = append(nodes, node), append(expectedNames, node.Name)
			}

			findings := expect.DecodeResult(t, runSchedule(t)).FilterByOutcome(report.Finding)
			expect.FindEntry(t, startFencer(t).Invoke(t, buildFenceRequest(nodes[0])), report.Finding, report.TooManySilent)

			assertTerminated(t)
			if len(findings) != 1 || findings[0].Reason != report.TooManySilent {
				t.Fatalf("expected one TooManySilent finding, got %+v", findings)
			}
			var relatedNames []string
			for _, object := range findings[0].Related {
				relatedNames = append(relatedNames, object.Name)
			}
			slices.Sort(relatedNames)
			slices.Sort(expectedNames)
			expect.Equal(t, "related Nodes", fmt.Sprint(relatedNames), fmt.Sprint(expectedNames))
			expect.Contains(t, findings[0].Message, test.expectedScope)
		})
	}
}

func TestOfflineInstanceIsNoEvidenceOfOutage(t *testing.T) {
	for name, option := range map[string]testbed.NodeOption{
		"stopped":          testbed.WithInstanceState("stopped"),
		"stopping":         testbed.WithInstanceState("stopping"),
		"shutting-down":    testbed.WithInstanceState("shutting-down"),
		"terminated":       testbed.WithTerminatedInstance(),
		"no longer listed": testbed.WithPurgedInstance(),
		"booting":          testbed.EditInstance(func(i *fakeaws.Instance) { i.LaunchTime = time.Now() }),
	} {
		for _, trigger := range []string{"schedule", "request"} {
			t.Run(name+" with a "+trigger, func(t *testing.T) {
				resetCluster(t, 7)
				createUnresponsiveNode(t, testbed.WithHeartbeatAge(24*time.Hour), option)
				node := createImpairedNode(t)
				payload := testbed.ScheduledEvent()
				if trigger == "request" {
					payload = buildFenceRequest(node)
				}

				expect.FindEntry(t, startFencer(t).Invoke(t, payload), report.Changed, report.StatusCheckFailed)

				assertTerminated(t, node)
			})
		}
	}
}

func TestStoppedInstancesDoNotConcealOutage(t *testing.T) {
	resetCluster(t, 1)
	env.CreateNodes(t, 9, testbed.WithHeartbeatAge(24*time.Hour), testbed.WithNotReady(), testbed.WithInstanceState("stopped"))
	createImpairedNode(t)
	createImpairedNode(t)

	expect.FindEntry(t, runSchedule(t), report.Finding, report.TooManySilent)

	assertTerminated(t)
}

func TestInstanceOfUnknownStateIsEvidenceOfOutage(t *testing.T) {
	resetCluster(t, 7)
	stoppedNode := createUnresponsiveNode(t, testbed.WithHeartbeatAge(24*time.Hour), testbed.WithInstanceState("stopped"))
	node := createImpairedNode(t)
	env.AWS.SetHook("ec2:DescribeInstances", func(call *fakeaws.Call) error {
		if slices.Contains(call.ListParam("InstanceId"), stoppedNode.InstanceID) {
			return fakeaws.Deny(call)
		}
		return nil
	})

	expect.FindEntry(t, startFencer(t).Invoke(t, buildFenceRequest(node)), report.Finding, report.TooManySilent)

	assertTerminated(t)
}
