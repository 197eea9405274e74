package surge

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func withZoneSpread(appName string, action corev1.UnsatisfiableConstraintAction) testbed.PodOption {
	return func(p *corev1.Pod) {
		p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: action, LabelSelector: draintest.NewAppSelector(appName)},
		}
	}
}

func withPreferredZoneAntiAffinity(appName string) testbed.PodOption {
	return func(p *corev1.Pod) {
		p.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
			{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelTopologyZone, LabelSelector: draintest.NewAppSelector(appName)}},
		}}
	}
}

func withHostnameSelfAffinity(appName string) testbed.PodOption {
	return func(p *corev1.Pod) {
		p.Spec.Affinity.PodAffinity = &corev1.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: draintest.NewAppSelector(appName)}},
		}
	}
}

// createResourceClaim creates a ResourceClaim, and returns the option that references it by name.
// The claim requests no device, so the scheduler can allocate it without a DRA driver.
func createResourceClaim(t *testing.T) testbed.PodOption {
	resourceClaim := &resourcev1.ResourceClaim{Namespace: testbed.Namespace, Name: "device"}
	env.Create(t, resourceClaim)
	t.Cleanup(func() { env.ForceDelete(t, resourceClaim) })
	return func(p *corev1.Pod) {
		p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "device", ResourceClaimName: &resourceClaim.Name}}
	}
}

func TestDrainPreservesZoneSpread(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	otherZone := env.CreateNode(t, testbed.WithNodeLabel(corev1.LabelTopologyZone, "other-zone"))
	workloads := []testbed.Workload{
		{Name: "required", Replicas: 2, PodOptions: []testbed.PodOption{withZoneSpread("required", corev1.DoNotSchedule)}},
		{Name: "anti-affinity", Replicas: 2, PodOptions: []testbed.PodOption{withPreferredZoneAntiAffinity("anti-affinity")}},
	}
	for i := range 12 {
		name := fmt.Sprint("preferred", i)
		workloads = append(workloads, testbed.Workload{Name: name, Replicas: 2, PodOptions: []testbed.PodOption{withZoneSpread(name, corev1.ScheduleAnyway)}})
	}
	env.CreateWorkloads(t, workloads...)
	sameZone, outages, auditOffset := env.CreateNode(t), env.WatchOutages(t, workloads...), env.GetAuditOffset(t)

	expect.FindEntry(t, <-sendWarning(t, node), report.Changed, report.Interrupted)

	waitUntilMoved(t, outages, node, workloads...)
	draintest.AssertNoDowntime(t, outages, workloads...)
	expect.Equal(t, "pod patches", len(env.ListWrites(t, auditOffset).FilterByVerbAndPath("patch", "pods")), 0)
	for _, w := range workloads {
		if actual := outages.ListEndpointNodes(w); !slices.Contains(actual, sameZone.Name) || !slices.Contains(actual, otherZone.Name) {
			t.Errorf("%s runs on %v, expected one pod in each zone", w.Name, actual)
		}
	}
}

func TestExclusionAndNodeClaimDeletionWaitForLocalTrafficPolicyEndpoint(t *testing.T) {
	env.Reset(t)
	node, ingress := env.CreateNode(t, testbed.WithSpotInstance()), testbed.Workload{Name: "ingress"}
	env.CreateWorkloads(t, ingress)
	loadBalancer := &corev1.Service{Namespace: testbed.Namespace, Name: "load-balancer", Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		Selector: draintest.NewAppSelector(ingress.Name).MatchLabels, Ports: []corev1.ServicePort{{Port: 80}},
	}}
	env.Create(t, loadBalancer)
	t.Cleanup(func() { env.ForceDelete(t, loadBalancer) })
	env.CreateNode(t)
	env.OverrideStartup(ingress.Name, testbed.WithFailingReadinessProbe())
	outages := env.WatchOutages(t, ingress)

	done := sendWarning(t, node)
	draintest.WaitForReplacements(t, env, ingress)
	draintest.WaitForReconciles(t, env, 3)

	expect.Equal(t, "excluded while the node has the only ready pod", draintest.IsExcluded(t, env, node), false)
	expect.NotDeleted(t, env, node.NodeClaim())
	env.OverrideStartup(ingress.Name)
	expect.FindEntry(t, <-done, report.Changed, report.Interrupted)
	expect.Equal(t, "excluded after the replacement is ready", draintest.IsExcluded(t, env, node), true)
	expect.Equal(t, "NodeClaim deleted", testbed.Get(t, env, node.NodeClaim()).DeletionTimestamp != nil, true)
	draintest.AssertNoDowntime(t, outages, ingress)
}
