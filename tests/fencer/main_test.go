// Package fencer tests the fencer's real binary against a real API server.
package fencer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{}) }

// resetCluster starts a test with healthyCount nodes that send heartbeats.
func resetCluster(t *testing.T, healthyCount int) {
	env.Reset(t)
	env.CreateNodes(t, healthyCount, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim())
}

func startFencer(t *testing.T, settings ...string) *testbed.Lambda {
	return env.StartLambda(t, testbed.Fencer, append(settings, "AWS_MAX_ATTEMPTS=1")...)
}

func runSchedule(t *testing.T, settings ...string) testbed.Response {
	t.Helper()
	return startFencer(t, settings...).Invoke(t, testbed.ScheduledEvent())
}

func buildFenceRequest(node *testbed.Node) []byte {
	return fmt.Appendf(nil, `{"action":"fence","attended":true,"nodes":[%q]}`, node.Name)
}

// createUnresponsiveNode creates a node whose last heartbeat was an hour ago, on a running instance whose status checks pass.
func createUnresponsiveNode(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	return env.CreateNode(t, append([]testbed.NodeOption{testbed.WithHeartbeatAge(time.Hour), testbed.WithNotReady()}, options...)...)
}

// createImpairedNode creates a node whose last heartbeat was three minutes ago, and whose system check has been failing since.
func createImpairedNode(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	node := createUnresponsiveNode(t, append([]testbed.NodeOption{testbed.WithHeartbeatAge(3 * time.Minute)}, options...)...)
	env.AWS.SetStatusChecks(node.InstanceID, fakeaws.StatusChecks{SystemImpairedSince: time.Now().Add(-3 * time.Minute)})
	return node
}

func inZone(zone string) testbed.NodeOption {
	return testbed.EditNode(func(n *corev1.Node) { n.Spec.ProviderID = strings.Replace(n.Spec.ProviderID, testbed.Zone, zone, 1) })
}

// assertTerminated checks that EC2 terminated exactly the instances of expected. Calls with DryRun do not count.
func assertTerminated(t *testing.T, expected ...*testbed.Node) {
	t.Helper()
	expect.Equal(t, "terminated instances", fmt.Sprint(listTerminatedIDs()), fmt.Sprint(slices.Sorted(slices.Values(testbed.InstanceIDs(expected...)))))
}

func listTerminatedIDs() []string {
	var ids []string
	for _, call := range env.AWS.ListCalls("ec2:TerminateInstances") {
		if instance, _ := env.AWS.GetInstance(call.ListParam("InstanceId")[0]); instance.State == "shutting-down" && !call.Params.Has("DryRun") {
			ids = append(ids, instance.ID)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

func newStateLease() *coordinationv1.Lease {
	return &coordinationv1.Lease{Namespace: "nodemedic", Name: "fencer"}
}

var stateTimePattern = regexp.MustCompile(`"at":"([^"]+)"`)

// backdateState subtracts age from the time of each reservation and detection in the fencer's stored state.
func backdateState(t *testing.T, age time.Duration) {
	lease := newStateLease()
	env.Update(t, lease, func() {
		lease.Annotations["nodemedic.io/fencer"] = stateTimePattern.ReplaceAllStringFunc(lease.Annotations["nodemedic.io/fencer"], func(field string) string {
			timestamp, err := time.Parse(time.RFC3339, stateTimePattern.FindStringSubmatch(field)[1])
			expect.Equal(t, "error parsing a stored time", err, nil)
			return fmt.Sprintf(`"at":%q`, timestamp.Add(-age).Format(time.RFC3339))
		})
	})
}
