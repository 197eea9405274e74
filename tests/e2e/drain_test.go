//go:build e2e

package e2e

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	// startupDelay exceeds preStopSleep. Otherwise a plain eviction would lose no request either, because kube-proxy
	// routes to terminating pods while a Service has no ready one.
	startupDelay = 10 * time.Second
	preStopSleep = 5 * time.Second
	// trafficAfterTermination is how long requests continue after the drained node is powered off.
	trafficAfterTermination = 2 * time.Second
)

var (
	serverOptions = []testbed.PodOption{withServer("-startup-delay=" + startupDelay.String()), withPreStopSleep(preStopSleep)}

	oneReplica         = testbed.Workload{Name: "one-replica", PodOptions: serverOptions}
	twoReplicas        = testbed.Workload{Name: "two-replicas", PodOptions: serverOptions, Replicas: 2}
	oneReplicaWithPDB  = testbed.Workload{Name: "one-replica-pdb", PodOptions: serverOptions, MinAvailable: 1}
	twoReplicasWithPDB = testbed.Workload{Name: "two-replicas-pdb", PodOptions: serverOptions, Replicas: 2, MaxUnavailable: 1}

	allWorkloads = []testbed.Workload{oneReplica, twoReplicas, oneReplicaWithPDB, twoReplicasWithPDB}
)

// drainFixture is a source node that runs every pod of some workloads, an empty target node, and traffic to the workloads.
type drainFixture struct {
	source, target *realNode
	traffic        *traffic
}

func newDrainFixture(t *testing.T, workloads []testbed.Workload, sourceOptions ...testbed.NodeOption) *drainFixture {
	t.Helper()
	env.Reset(t)
	source := startNode(t, sourceOptions...)
	env.CreateWorkloads(t, workloads...)
	target := startNode(t)
	startKubeProxy(t, target)
	return &drainFixture{source: source, target: target, traffic: startTraffic(t, workloads)}
}

// terminateSource powers the source node off, stops the traffic, and returns the failed requests by workload name.
func (f *drainFixture) terminateSource(t *testing.T) map[string][]string {
	t.Helper()
	if podNames := f.source.listActivePods(t); len(podNames) > 0 {
		t.Errorf("node %s still runs the pods %v at its termination", f.source.Name, podNames)
	}
	f.source.terminate()
	time.Sleep(trafficAfterTermination)
	f.traffic.stop()

	failures, sentCount, failedCount := map[string][]string{}, 0, 0
	for name, log := range f.traffic.logs {
		for _, node := range []*realNode{f.source, f.target} {
			if log.responsesByNode[node.Name] == 0 {
				t.Errorf("workload %s answered no request from node %s; responses by node: %v", name, node.Name, log.responsesByNode)
			}
		}
		if len(log.failures) > 0 {
			failures[name] = log.failures
		}
		sentCount, failedCount = sentCount+log.sentCount, failedCount+len(log.failures)
	}
	t.Logf("%d requests sent, %d failed", sentCount, failedCount)
	return failures
}

func assertNoFailedRequests(t *testing.T, failures map[string][]string) {
	t.Helper()
	for name, messages := range failures {
		t.Errorf("%d requests to workload %s failed, expected 0\nfirst: %s\nlast: %s", len(messages), name, messages[0], messages[len(messages)-1])
	}
}

func runCommand(t *testing.T, program string, arguments ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, arguments...)
	cmd.Env = env.BuildEnv(testbed.Operator)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
}

func TestNoRequestFailsDuringSpotInterruption(t *testing.T) {
	testbed.BuildBinary(t, string(testbed.Drainer))
	fixture := newDrainFixture(t, allWorkloads, testbed.WithSpotInstance())
	drainer := env.StartLambda(t, testbed.Drainer)

	warningTime := time.Now()
	response := drainer.Invoke(t, testbed.SpotWarningEvent(fixture.source.InstanceID, warningTime))
	expect.FindEntry(t, response, report.Changed, report.Interrupted)
	// EC2 terminates the instance two minutes after the warning. An empty node need not be kept that long.
	waitUntil(t, "the node to be empty or the notice to end", func() bool {
		return len(fixture.source.listActivePods(t)) == 0 || time.Since(warningTime) >= 2*time.Minute
	})

	assertNoFailedRequests(t, fixture.terminateSource(t))
}

func TestNoRequestFailsDuringLifecycleHook(t *testing.T) {
	const groupName, hookName = "workers", "nodemedic"
	testbed.BuildBinary(t, string(testbed.Drainer))
	fixture := newDrainFixture(t, allWorkloads, testbed.WithoutNodeClaim())
	// The other drains use the default overlap. Without one, this drain relies on the preStop sleep alone.
	drainer, instanceID := env.StartLambda(t, testbed.Drainer, "SURGE_OVERLAP=0s"), fixture.source.InstanceID
	env.AWS.PutAutoScalingGroup(fakeaws.AutoScalingGroup{Name: groupName, Hooks: []fakeaws.LifecycleHook{{Name: hookName}}}, instanceID)
	env.AWS.SetLifecycleState(instanceID, "Terminating:Wait")

	drainer.Invoke(t, testbed.LifecycleEvent(instanceID, groupName, hookName))
	// A drain that outlasts one invocation is continued by the schedule.
	waitUntil(t, "the lifecycle action to be completed", func() bool {
		if env.AWS.ListLifecycleActions()[0].Result == "" {
			drainer.Invoke(t, testbed.ScheduledEvent())
		}
		return env.AWS.ListLifecycleActions()[0].Result != ""
	})

	assertNoFailedRequests(t, fixture.terminateSource(t))
	expect.Equal(t, "lifecycle action result", env.AWS.ListLifecycleActions()[0].Result, "CONTINUE")
}

func TestNoRequestFailsDuringPlannedDrain(t *testing.T) {
	nodemedic := testbed.BuildBinary(t, "nodemedic")
	fixture := newDrainFixture(t, allWorkloads)

	runCommand(t, nodemedic, "drain", fixture.source.Name, "--approve")

	assertNoFailedRequests(t, fixture.terminateSource(t))
}

// This is the control: it shows that the fixture detects failed requests.
func TestRequestsFailDuringKubectlDrain(t *testing.T) {
	// kubectl would wait forever for oneReplicaWithPDB.
	fixture := newDrainFixture(t, []testbed.Workload{oneReplica, twoReplicas, twoReplicasWithPDB})

	runCommand(t, testbed.KubernetesBinary("kubectl"), "--kubeconfig", env.Kubeconfig, "drain", fixture.source.Name)
	for _, workload := range []testbed.Workload{oneReplica, twoReplicas} {
		waitUntil(t, workload.Name+" to have a ready pod", func() bool {
			return slices.ContainsFunc(env.ListWorkloadPods(t, workload), func(pod corev1.Pod) bool { return isPodReady(&pod) })
		})
	}

	failures := fixture.terminateSource(t)
	for _, workload := range []testbed.Workload{oneReplica, twoReplicas} {
		if len(failures[workload.Name]) == 0 {
			t.Errorf("no request to workload %s failed, expected failures between SIGTERM and its replacement's startup", workload.Name)
		}
	}
}
