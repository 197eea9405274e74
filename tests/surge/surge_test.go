package surge

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestSurgeAvoidsDowntimeIfDeploymentAllowsExtraPod(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	hashSelector := testbed.Workload{Name: "hash-selector", PodOptions: slowStart}
	surging := []testbed.Workload{
		hashSelector,
		{Name: "spread", PodOptions: append(slices.Clone(slowStart), withZoneSpread("spread", corev1.DoNotSchedule))},
		{Name: "soft-anti-affinity", PodOptions: append(slices.Clone(slowStart), withPreferredZoneAntiAffinity("soft-anti-affinity"))},
		{Name: "one", PodOptions: slowStart},
		{Name: "two", PodOptions: slowStart, Replicas: 2},
		{Name: "min-available", PodOptions: slowStart, MinAvailable: 1},
		{Name: "max-unavailable", PodOptions: slowStart, Replicas: 2, MaxUnavailable: 1},
		{Name: "anti-affinity", PodOptions: append(slices.Clone(slowStart), draintest.WithAntiAffinity("anti-affinity", corev1.LabelHostname))},
	}
	noExtraPod := &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1))}
	nonSurging := []testbed.Workload{
		{Name: "recreate", Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}},
		{Name: "nosurge", Strategy: appsv1.DeploymentStrategy{RollingUpdate: noExtraPod}},
		{Name: "disk", PodOptions: []testbed.PodOption{testbed.WithVolume(env.CreateVolume(t, "disk"))}},
		{Name: "optout", PodOptions: []testbed.PodOption{testbed.WithPodAnnotation("nodemedic.io/surge", "false")}},
		{Name: "zonal", PodOptions: []testbed.PodOption{draintest.WithAntiAffinity("zonal", corev1.LabelTopologyZone)}},
		{Name: "resource-claim", PodOptions: []testbed.PodOption{createResourceClaim(t)}},
	}
	// The scheduler may not retry this workload's replacement for five minutes, so the test does not wait for it.
	selfAffinity := testbed.Workload{Name: "self-affinity", PodOptions: []testbed.PodOption{withHostnameSelfAffinity("self-affinity")}}
	all := slices.Concat(surging, nonSurging)
	env.CreateWorkloads(t, append(all, selfAffinity)...)
	service := hashSelector.Service()
	env.Update(t, service, func() {
		service.Spec.Selector[appsv1.DefaultDeploymentUniqueLabelKey] = env.ListWorkloadPods(t, hashSelector)[0].Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	})
	env.CreateNode(t)
	outages, auditOffset := env.WatchOutages(t, all...), env.GetAuditOffset(t)

	entry := expect.FindEntry(t, <-sendWarning(t, node), report.Changed, "Interrupted")

	waitUntilMoved(t, outages, node, all...)
	draintest.AssertNoDowntime(t, outages, surging...)
	expect.Equal(t, "evicted, replaced first, last call, ownerless",
		fmt.Sprint(len(entry.Pods.Evicted), len(entry.Pods.Replaced), len(entry.Pods.LastCall), len(entry.Pods.Ownerless)), "17 10 0 0")
	for _, w := range append(nonSurging, selfAffinity) {
		expect.Equal(t, "patches to "+w.Name, len(draintest.ListPodPatches(t, env, auditOffset, w)), 0)
	}
	for _, w := range all {
		expect.Equal(t, "generation of "+w.Name, testbed.Get(t, env, w.Deployment()).Generation, 1)
	}
	nodeClaimDeletionTime := env.ListWrites(t, auditOffset).FilterByVerbAndPath("delete", "nodeclaims")[0].Time
	late := env.ListWrites(t, auditOffset).FilterByVerbAndPath("patch", "pods").Filter(func(r testbed.Request) bool { return r.Time.After(nodeClaimDeletionTime) })
	expect.Equal(t, "releases after the NodeClaim's deletion", len(late), 0)
}

func TestPodIsEvictedWithoutSurgeIfDisabledOrReleaseIsRejected(t *testing.T) {
	env.Reset(t)
	disabledNode, rejectingNode := env.CreateNode(t, testbed.WithSpotInstance()), env.CreateNode(t, testbed.WithSpotInstance())
	first, second := testbed.Workload{Name: "first", PreferredNode: disabledNode}, testbed.Workload{Name: "second", PreferredNode: rejectingNode}
	env.CreateWorkloads(t, first, second)
	env.CreateNode(t)
	outages, auditOffset := env.WatchOutages(t, first, second), env.GetAuditOffset(t)

	<-sendWarning(t, disabledNode, "SURGE=false")
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "patch" && e.Resource == "pods" {
			e.Respond(http.StatusForbidden, `admission webhook "labels.example.com" denied the request`)
		}
	})
	entry := expect.FindEntry(t, <-sendWarning(t, rejectingNode), report.Changed, "Interrupted")

	waitUntilMoved(t, outages, disabledNode, first)
	waitUntilMoved(t, outages, rejectingNode, second)
	expect.Contains(t, strings.Join(entry.Evidence, "\n"), "labels.example.com")
	expect.Equal(t, "patches", len(env.ListWrites(t, auditOffset).FilterByVerbAndPath("patch", "pods")), 0)
}

func TestPodIsRestoredIfReplacementCannotRunConcurrently(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	singleton := testbed.Workload{Name: "singleton", PodOptions: []testbed.PodOption{testbed.WithExclusiveLock()}}
	limitedWorkload := testbed.Workload{Name: "limited", PodOptions: []testbed.PodOption{func(p *corev1.Pod) {
		p.Spec.PriorityClassName = "system-cluster-critical"
	}}}
	env.CreateWorkloads(t, singleton, limitedWorkload)
	quota := &corev1.ResourceQuota{Namespace: testbed.Namespace, Name: "full", Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")},
		ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{
			{ScopeName: corev1.ResourceQuotaScopePriorityClass, Operator: corev1.ScopeSelectorOpExists},
		}},
	}}
	env.Create(t, quota)
	t.Cleanup(func() { env.Delete(t, quota) })
	testbed.WaitUntil(t, "ResourceQuota "+quota.Name+" to count 1 pod", func() bool { return testbed.Get(t, env, quota).Status.Used.Pods().Value() == 1 })
	env.CreateNode(t)
	outages, auditOffset := env.WatchOutages(t, singleton, limitedWorkload), env.GetAuditOffset(t)
	singletonPod, limitedPod := draintest.GetPodOnNode(t, env, singleton, node), draintest.GetPodOnNode(t, env, limitedWorkload, node)
	function := startDrainer(t)

	// With 50 s remaining, the grace period of 30 s stops fitting after 15 s. A crash loop must not end the surge earlier.
	done := draintest.InvokeAsync(function, draintest.NewWarningExpiringIn(node, 50*time.Second))
	draintest.WaitForEviction(t, env, limitedPod)
	draintest.WaitForReconciles(t, env, 2)
	expect.NotDeleted(t, env, singletonPod)
	entry := expect.FindEntry(t, <-done, report.Changed, "Interrupted")

	waitUntilMoved(t, outages, node, singleton, limitedWorkload)
	expect.Contains(t, strings.Join(entry.Evidence, "\n"), "exceeded quota")
	expect.Equal(t, "evicted and ownerless", fmt.Sprint(len(entry.Pods.Evicted), len(entry.Pods.Ownerless)), "2 0")
	expect.Equal(t, "patches: a release and a restore each", len(draintest.ListPodPatches(t, env, auditOffset, singleton))+len(draintest.ListPodPatches(t, env, auditOffset, limitedWorkload)), 4)
}

func TestDeploymentChangesWhileItsPodsAreReleased(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	rolledWorkload, scaledUp := testbed.Workload{Name: "rolled"}, testbed.Workload{Name: "scaled-up", MinAvailable: 1}
	scaledDown, scaledToZero, deletedWorkload := testbed.Workload{Name: "scaled-down", Replicas: 3}, testbed.Workload{Name: "scaled-to-zero", MinAvailable: 1}, testbed.Workload{Name: "deleted"}
	env.CreateWorkloads(t, rolledWorkload, scaledUp, scaledDown, scaledToZero, deletedWorkload)
	outages := env.WatchOutages(t, rolledWorkload, scaledUp, scaledDown)
	done := sendWarning(t, node)
	draintest.WaitForReplacements(t, env, rolledWorkload, scaledUp, scaledDown, scaledToZero, deletedWorkload)

	draintest.SetReplicas(t, env, &scaledUp, 3)
	draintest.SetReplicas(t, env, &scaledDown, 1)
	draintest.SetReplicas(t, env, &scaledToZero, 0)
	deployment := rolledWorkload.Deployment()
	env.Update(t, deployment, func() { deployment.Spec.Template.Spec.Containers[0].Image = "example.invalid/app:2" })
	env.Delete(t, deletedWorkload.Deployment())
	testbed.WaitUntil(t, "0 pods of "+scaledToZero.Name+" and "+deletedWorkload.Name+", and 1 released pod of "+scaledDown.Name, func() bool {
		return len(env.ListWorkloadPods(t, scaledToZero))+len(env.ListWorkloadPods(t, deletedWorkload)) == 0 && draintest.CountReleasedPods(t, env, scaledDown) == 1
	})
	env.CreateNode(t)

	expect.Equal(t, "last calls", len(expect.FindEntry(t, <-done, report.Changed, "Interrupted").Pods.LastCall), 0)
	waitUntilMoved(t, outages, node, rolledWorkload, scaledUp, scaledDown)
	draintest.AssertNoDowntime(t, outages, rolledWorkload, scaledUp, scaledDown)
}

func TestReplacementNodeIsAlsoInterrupted(t *testing.T) {
	env.Reset(t)
	first, web := env.CreateNode(t, testbed.WithSpotInstance()), testbed.Workload{Name: "web", PodOptions: slowStart}
	env.CreateWorkloads(t, web)
	second, outages := env.CreateNode(t, testbed.WithSpotInstance()), env.WatchOutages(t, web)
	firstDone := sendWarning(t, first)
	testbed.WaitUntil(t, "a pod of web to be scheduled on Node "+second.Name, func() bool {
		return slices.ContainsFunc(env.ListWorkloadPods(t, web), func(p corev1.Pod) bool { return p.Spec.NodeName == second.Name })
	})
	secondDone := sendWarning(t, second)
	testbed.WaitUntil(t, "Node "+second.Name+" to be cordoned", func() bool { return testbed.Get(t, env, second.Object()).Spec.Unschedulable })
	third := env.CreateNode(t)

	<-firstDone
	<-secondDone

	testbed.WaitUntil(t, "the endpoints of web to be only on Node "+third.Name, func() bool { return slices.Equal(outages.ListEndpointNodes(web), []string{third.Name}) })
	draintest.AssertNoDowntime(t, outages, web)
}

func TestPodWithLateReplacementGetsFullGracePeriod(t *testing.T) {
	env.Reset(t)
	const grace = 100 * time.Second
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	web := testbed.Workload{Name: "web", PodOptions: []testbed.PodOption{testbed.WithGracePeriod(grace)}}
	env.CreateWorkloads(t, web)
	env.StopKubelet(node) // keeps the evicted pod in Terminating for the assertions
	function := startDrainer(t)
	old, deadline := &env.ListWorkloadPods(t, web)[0], time.Now().Add(grace+9*time.Second).Truncate(time.Second)

	entry := expect.FindEntry(t, <-draintest.InvokeAsync(function, testbed.SpotWarningEvent(node.InstanceID, deadline.Add(-2*time.Minute))), report.Changed, "Interrupted")

	expect.Equal(t, "evicted, replaced first, ownerless", fmt.Sprint(len(entry.Pods.Evicted), len(entry.Pods.Replaced), len(entry.Pods.Ownerless)), "1 0 0")
	if killTime := testbed.Get(t, env, old).DeletionTimestamp; killTime.After(deadline) || *old.DeletionGracePeriodSeconds != 100 {
		t.Errorf("grace period of %d s ends at %s; expected 100 s, ending by the deadline %s", *old.DeletionGracePeriodSeconds, killTime, deadline)
	}
}
