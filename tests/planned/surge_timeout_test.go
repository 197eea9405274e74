package planned

import (
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var shortSurgeTimeout = []string{"SURGE_TIMEOUT=3s"}

// createFailingWorkloads creates two single-replica workloads on a new node, and a spare node.
// The replacement of one workload crash-loops, and that of the other is unschedulable.
func createFailingWorkloads(t *testing.T) (node *testbed.Node, workloads []testbed.Workload, originals []*corev1.Pod) {
	node = env.CreateNode(t, testbed.WithAge(time.Hour))
	workloads = []testbed.Workload{
		{Name: "crashing"},
		{Name: "pending", PodOptions: []testbed.PodOption{draintest.WithNodeSelector(corev1.LabelHostname, node.Name)}},
	}
	env.CreateWorkloads(t, workloads...)
	env.OverrideStartup("crashing", testbed.WithCrashLoop())
	env.CreateNode(t)
	for _, w := range workloads {
		originals = append(originals, draintest.GetPodOnNode(t, env, w, node))
	}
	return node, workloads, originals
}

// assertScheduleDoesNotRetry checks that the schedule writes to no pod of node, even an hour later.
func assertScheduleDoesNotRetry(t *testing.T, node *testbed.Node) {
	t.Helper()
	function, auditOffset := startDrainer(t, shortSurgeTimeout...), env.GetAuditOffset(t)
	draintest.BackdateRecords(t, env, node.Object(), time.Hour)
	draintest.AssertNotReportedDrained(t, function.Invoke(t, testbed.ScheduledEvent()), node)
	if writes := env.ListWrites(t, auditOffset).Filter(func(r testbed.Request) bool { return r.Resource == "pods" }); len(writes) > 0 {
		t.Errorf("expected no writes to pods, got:%s", writes)
	}
}

func TestLastReadyPodIsKeptIfReplacementFailsUntilDrainIsForced(t *testing.T) {
	env.Reset(t)
	node, workloads, originals := createFailingWorkloads(t)
	outages := env.WatchOutages(t, workloads...)

	response := draintest.StartDrain(t, env, shortSurgeTimeout, node.Name).WaitForExitCode(t, draintest.ExitFindings)

	expect.Contains(t, draintest.JoinText(expect.FindEntry(t, response, report.Finding, report.SurgeFailed)), originals[0].Name, originals[1].Name, "--force")
	draintest.AssertNotReportedDrained(t, response, node)
	assertScheduleDoesNotRetry(t, node)
	for i, w := range workloads {
		draintest.AssertRestored(t, env, originals[i])
		testbed.WaitUntil(t, "the replacement pod of "+w.Name+" to be deleted", func() bool { return len(env.ListWorkloadPods(t, w)) == 1 })
	}
	draintest.AssertNoDowntime(t, outages, workloads...)

	draintest.StartDrain(t, env, shortSurgeTimeout, node.Name, "--force").WaitForExitCode(t, draintest.ExitSuccess)
	expect.NotFound(t, env, originals[0], originals[1])
}

func TestScheduleKeepsLastReadyPodAndOnlyAnOperatorRetries(t *testing.T) {
	env.Reset(t)
	node, workloads, originals := createFailingWorkloads(t)
	outages := env.WatchOutages(t, workloads...)
	// Killing the command leaves the released pods to the schedule.
	command := startDrain(t, node.Name)
	draintest.WaitForReplacements(t, env, workloads...)
	command.SendSignal(t, syscall.SIGKILL)
	command.Wait()
	for _, object := range []client.Object{node.Object(), originals[0].DeepCopy(), originals[1].DeepCopy()} {
		draintest.BackdateRecords(t, env, object, 11*time.Minute)
	}

	response := startDrainer(t).Invoke(t, testbed.ScheduledEvent())

	expect.FindEntry(t, response, report.Finding, report.SurgeFailed)
	assertScheduleDoesNotRetry(t, node)
	for i, w := range workloads {
		draintest.AssertRestored(t, env, originals[i])
		testbed.WaitUntil(t, "the replacement pod of "+w.Name+" to be deleted", func() bool { return len(env.ListWorkloadPods(t, w)) == 1 })
	}

	env.OverrideStartup("crashing", testbed.WithStartupDelay(time.Second))
	env.CreateNode(t, testbed.WithNodeLabel(corev1.LabelHostname, node.Name)) // matches the nodeSelector of "pending"
	startDrain(t, node.Name).WaitForExitCode(t, draintest.ExitSuccess)
	draintest.AssertNoDowntime(t, outages, workloads...)
}

func TestPodWithReadyReplicaElsewhereIsEvictedAfterSurgeTimeout(t *testing.T) {
	env.Reset(t)
	node, web := env.CreateNode(t), testbed.Workload{Name: "web"}
	env.CreateWorkloads(t, web)
	env.CreateNode(t)
	draintest.AddReplicaElsewhere(t, env, node, &web)
	env.OverrideStartup(web.Name, testbed.WithFailingReadinessProbe())
	original, recorder, auditOffset := draintest.GetPodOnNode(t, env, web, node), draintest.WatchReadyPods(t, env, web), env.GetAuditOffset(t)

	response := draintest.StartDrain(t, env, shortSurgeTimeout, node.Name).WaitForExitCode(t, draintest.ExitSuccess)

	pods := expect.FindEntry(t, response, report.Changed, report.Requested).Pods
	draintest.AssertPodNames(t, "evicted", pods.Evicted, original)
	draintest.AssertPodNames(t, "replaced first", pods.Replaced)
	expect.Equal(t, "released", len(draintest.ListPodPatches(t, env, auditOffset, web)) > 0, true)
	recorder.AssertMinimum(t, 1)
}

func TestDrainWithoutSpareCapacityFinishesIfOtherReplicasStayReady(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 3, testbed.WithAge(time.Hour))
	antiAffinity := testbed.Workload{Name: "anti-affinity", Replicas: 3, MaxUnavailable: 1}
	antiAffinity.PodOptions = []testbed.PodOption{draintest.WithAntiAffinity(antiAffinity.Name, corev1.LabelHostname)}
	// Only the host port keeps these pods apart, so the drainer cannot predict that the replacement is unschedulable.
	hostPort := testbed.Workload{Name: "host-port", Replicas: 3, PodOptions: []testbed.PodOption{func(p *corev1.Pod) {
		p.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}}}
	workloads := []testbed.Workload{antiAffinity, hostPort}
	env.CreateWorkloads(t, workloads...)
	recorders := []*draintest.ReadyPodRecorder{draintest.WatchReadyPods(t, env, antiAffinity), draintest.WatchReadyPods(t, env, hostPort)}
	hostPortPod := draintest.GetPodOnNode(t, env, hostPort, nodes[0])

	command := startDrain(t, nodes[0].Name)

	for _, w := range workloads {
		replacement := waitForUnschedulablePod(t, w)
		if w.Name == hostPort.Name {
			expect.NotDeleted(t, env, hostPortPod)
		}
		env.UpdateStatus(t, replacement, func() {
			replacement.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-3 * time.Minute))
		})
	}
	response := command.WaitForExitCode(t, draintest.ExitSuccess)
	expect.Equal(t, "action", expect.FindEntry(t, response, report.Changed, report.Requested).Action, report.NodeDrained)
	for _, recorder := range recorders {
		recorder.AssertMinimum(t, 2)
	}
}

// waitForUnschedulablePod returns a pod of w whose only condition is PodScheduled=False.
func waitForUnschedulablePod(t *testing.T, w testbed.Workload) (unschedulable *corev1.Pod) {
	t.Helper()
	testbed.WaitUntil(t, "an unschedulable pod of "+w.Name, func() bool {
		for _, pod := range env.ListWorkloadPods(t, w) {
			if len(pod.Status.Conditions) == 1 && pod.Status.Conditions[0].Reason == corev1.PodReasonUnschedulable {
				unschedulable = &pod
			}
		}
		return unschedulable != nil
	})
	return unschedulable
}
