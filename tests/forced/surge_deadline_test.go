package forced

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestSurgeContinuesUntilLastCallForSlowProtectedAndLongGracePods(t *testing.T) {
	env.Reset(t)
	// With 60 s remaining, a grace period of 50 s stops fitting after 5 s, and last call is after 25 s.
	const remaining, lastCallLead = 60 * time.Second, 35 * time.Second
	longGrace := []testbed.PodOption{testbed.WithGracePeriod(300 * time.Second)}
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	slow := testbed.Workload{Name: "slow", MinAvailable: 1, PodOptions: []testbed.PodOption{testbed.WithGracePeriod(50 * time.Second)}}
	protectedWorkload := testbed.Workload{Name: "protected", PodOptions: []testbed.PodOption{testbed.WithDoNotDisrupt()}}
	lastEndpoint := testbed.Workload{Name: "last-endpoint", PodOptions: longGrace}
	neverReady := testbed.Workload{Name: "never-ready", PodOptions: longGrace}
	replicatedWorkload, noService := testbed.Workload{Name: "replicated", PodOptions: longGrace}, testbed.Workload{Name: "no-service", PodOptions: longGrace}
	env.CreateWorkloads(t, slow, protectedWorkload, lastEndpoint, neverReady, replicatedWorkload, noService)
	env.Delete(t, noService.Service())
	env.CreateNode(t)
	draintest.AddReplicaElsewhere(t, env, node, &replicatedWorkload)
	getOriginal := func(w testbed.Workload) *corev1.Pod { return draintest.GetPodOnNode(t, env, w, node) }
	slowPod, protectedPod, lastEndpointPod, neverReadyPod := getOriginal(slow), getOriginal(protectedWorkload), getOriginal(lastEndpoint), getOriginal(neverReady)
	nonSurgingPods := []*corev1.Pod{getOriginal(replicatedWorkload), getOriginal(noService)}
	env.OverrideStartup(slow.Name, testbed.WithFailingReadinessProbe())
	env.OverrideStartup(neverReady.Name, testbed.WithFailingReadinessProbe())
	env.OverrideStartup(lastEndpoint.Name, testbed.WithStartupDelay(2*time.Second))
	outages, auditOffset := env.WatchOutages(t, slow, protectedWorkload, lastEndpoint), env.GetAuditOffset(t)
	function, deadline := startDrainer(t, draintest.NoOverlap), time.Now().Add(remaining).Truncate(time.Second)

	done := draintest.InvokeAsync(function, draintest.NewWarningExpiringIn(node, remaining))

	draintest.WaitForReplacements(t, env, slow, protectedWorkload, neverReady)
	draintest.WaitForEviction(t, env, append(nonSurgingPods, lastEndpointPod)...)
	time.Sleep(time.Until(deadline.Add(-51 * time.Second))) // 4 s after the grace period of slow stopped fitting
	expect.NotDeleted(t, env, slowPod, protectedPod, neverReadyPod)
	expect.Equal(t, "patches to slow: a release and no restore", len(draintest.ListPodPatches(t, env, auditOffset, slow)), 1)
	env.OverrideStartup(slow.Name)
	response := <-done

	pods := expect.FindEntry(t, response, report.Changed, report.Interrupted).Pods
	draintest.AssertNoDowntime(t, outages, slow, protectedWorkload, lastEndpoint)
	expect.Contains(t, strings.Join(pods.Replaced, " "), slowPod.Name, lastEndpointPod.Name)
	expect.Contains(t, strings.Join(pods.LastCall, " "), protectedPod.Name)
	for _, w := range []testbed.Workload{replicatedWorkload, noService} {
		expect.Equal(t, "patches to "+w.Name, len(draintest.ListPodPatches(t, env, auditOffset, w)), 0)
	}
	for _, pod := range []*corev1.Pod{protectedPod, neverReadyPod} {
		removals := env.ListWrites(t, auditOffset).Filter(func(r testbed.Request) bool {
			return r.Name == pod.Name && (r.Verb == "delete" || r.Subresource == "eviction")
		})
		if len(removals) == 0 || removals[0].Time.Before(deadline.Add(-lastCallLead)) || removals[0].Time.After(deadline) {
			t.Errorf("expected pod %s to be removed in the %s before %s, got: %+v", pod.Name, lastCallLead, deadline, removals)
		}
	}
}

func TestOverlapAppliesToServiceBackendsWithoutReadinessGateAndYieldsToDeadline(t *testing.T) {
	env.Reset(t)
	// With 60 s remaining, this grace period stops fitting after 15 s.
	const grace = 40 * time.Second
	const gate corev1.PodConditionType = "target-health.elbv2.k8s.aws/web"
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	backend := testbed.Workload{Name: "backend", PodOptions: []testbed.PodOption{testbed.WithGracePeriod(grace)}}
	gatedWorkload := testbed.Workload{Name: "gated", PodOptions: []testbed.PodOption{func(p *corev1.Pod) {
		p.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: gate}}
	}}}
	worker := testbed.Workload{Name: "worker"}
	env.CreateWorkloads(t, backend, gatedWorkload, worker)
	env.Delete(t, worker.Service())
	env.CreateNode(t)
	backendPod, gatedPod, workerPod := draintest.GetPodOnNode(t, env, backend, node), draintest.GetPodOnNode(t, env, gatedWorkload, node), draintest.GetPodOnNode(t, env, worker, node)
	outages, auditOffset := env.WatchOutages(t, backend, gatedWorkload), env.GetAuditOffset(t)
	function, deadline := startDrainer(t, "SURGE_OVERLAP=10m"), time.Now().Add(time.Minute)

	done := draintest.InvokeAsync(function, draintest.NewWarningExpiringIn(node, time.Minute))

	draintest.WaitForEviction(t, env, gatedPod, workerPod)
	draintest.WaitForReconciles(t, env, 2)
	expect.NotDeleted(t, env, backendPod)
	pods := expect.FindEntry(t, <-done, report.Changed, report.Interrupted).Pods

	draintest.AssertPodNames(t, "replaced first", pods.Replaced, backendPod, gatedPod, workerPod)
	draintest.AssertPodNames(t, "last call", pods.LastCall)
	draintest.AssertNoDowntime(t, outages, backend, gatedWorkload)
	for _, eviction := range env.ListWrites(t, auditOffset).FilterByVerbAndPath("create", "pods/eviction") {
		if eviction.Name == backendPod.Name && eviction.Time.Add(grace).After(deadline) {
			t.Errorf("pod %s was evicted at %s, so its grace period of %s ends after the deadline %s", eviction.Name, eviction.Time, grace, deadline)
		}
	}
}
