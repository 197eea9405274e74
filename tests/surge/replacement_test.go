package surge

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestRestartOrUnrelatedCrashLoopDoesNotEndSurge(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	restart, initRestart, badRevision := testbed.Workload{Name: "restart"}, testbed.Workload{Name: "init-restart"}, testbed.Workload{Name: "bad-revision", PodOptions: slowStart}
	env.CreateWorkloads(t, restart, initRestart, badRevision)
	spare, outages := env.CreateNode(t), env.WatchOutages(t, restart, initRestart, badRevision)
	env.OverrideStartup(restart.Name, testbed.WithOneRestart(), testbed.WithStartupDelay(4*time.Second))
	env.OverrideStartup(initRestart.Name, testbed.WithOneInitRestart(), testbed.WithStartupDelay(4*time.Second))
	deployment := badRevision.Deployment()
	env.Update(t, deployment, func() {
		template := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
		testbed.WithCrashLoop()(template)
		draintest.WithNodeSelector(corev1.LabelHostname, spare.Name)(template)
		deployment.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	})
	testbed.WaitUntil(t, "a pod of "+badRevision.Name+" to have a restartCount above 0", func() bool {
		return slices.ContainsFunc(env.ListWorkloadPods(t, badRevision), func(p corev1.Pod) bool {
			return len(p.Status.ContainerStatuses) > 0 && p.Status.ContainerStatuses[0].RestartCount > 0
		})
	})

	pods := expect.FindEntry(t, <-sendWarning(t, node), report.Changed, report.Interrupted).Pods

	waitUntilMoved(t, outages, node, restart, initRestart, badRevision)
	draintest.AssertNoDowntime(t, outages, restart, initRestart, badRevision)
	expect.Equal(t, "pods replaced first", len(pods.Replaced), 3)
}

func TestScaleUpDuringSurgeDoesNotDelayEviction(t *testing.T) {
	env.Reset(t)
	node, web := env.CreateNode(t, testbed.WithSpotInstance()), testbed.Workload{Name: "web"}
	env.CreateWorkloads(t, web)
	original, outages := draintest.GetPodOnNode(t, env, web, node), env.WatchOutages(t, web)
	done := sendWarning(t, node)
	draintest.WaitForReplacements(t, env, web)

	draintest.SetReplicas(t, env, &web, 2)
	testbed.WaitUntil(t, web.Name+" to have 3 pods", func() bool { return len(env.ListWorkloadPods(t, web)) == 3 })
	// The new node fits one pod, so the second replica never becomes available.
	env.CreateNode(t, testbed.EditNode(func(n *corev1.Node) { n.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("1") }))

	draintest.WaitForEviction(t, env, original)
	draintest.AssertPodNames(t, "replaced first", expect.FindEntry(t, <-done, report.Changed, report.Interrupted).Pods.Replaced, original)
	draintest.AssertNoDowntime(t, outages, web)
}

func TestEvictionWaitsForOverlapAfterReplacementIsReady(t *testing.T) {
	env.Reset(t)
	const overlap = 4 * time.Second
	node, web := env.CreateNode(t, testbed.WithSpotInstance()), testbed.Workload{Name: "web"}
	env.CreateWorkloads(t, web)
	env.OverrideStartup(web.Name, slowStart...)
	spare, auditOffset := env.CreateNode(t), env.GetAuditOffset(t)

	pods := expect.FindEntry(t, <-sendWarning(t, node, "SURGE_OVERLAP="+overlap.String()), report.Changed, report.Interrupted).Pods

	expect.Equal(t, "pods replaced first", len(pods.Replaced), 1)
	conditions := draintest.GetPodOnNode(t, env, web, spare).Status.Conditions
	readyTime := conditions[slices.IndexFunc(conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })].LastTransitionTime.Time
	if evictionTime := env.ListWrites(t, auditOffset).FilterByVerbAndPath("create", "pods/eviction")[0].Time; evictionTime.Sub(readyTime) < overlap {
		t.Errorf("pod was evicted at %s, less than %s after its replacement became ready at %s", evictionTime, overlap, readyTime)
	}
}
