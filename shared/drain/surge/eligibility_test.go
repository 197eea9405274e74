package surge

import (
	"cmp"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
)

var webSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}

func newContext(replicas int32, pods ...*corev1.Pod) (Context, *appsv1.Deployment) {
	deployment := &appsv1.Deployment{Name: "web", Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: webSelector,
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("25%"))}},
	}}
	return Context{Snapshot: workload.Snapshot{Workload: workload.Deployment{Object: deployment}, Pods: pods}, DrainingNodes: sets.New("draining")}, deployment
}

func TestSurgeBlockers(t *testing.T) {
	type fixture struct {
		pod        *corev1.Pod
		context    *Context
		deployment *appsv1.Deployment
	}
	setPVC := func(mode corev1.PersistentVolumeAccessMode) func(fixture) {
		return func(f fixture) {
			f.context.PVCs = []*corev1.PersistentVolumeClaim{{Spec: corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{mode}}}}
		}
	}
	setAntiAffinity := func(key string, selector *metav1.LabelSelector) func(fixture) {
		return func(f fixture) {
			terms := []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: selector}}
			f.pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
		}
	}
	setSpread := func(key, siblingNode string) func(fixture) {
		return func(f fixture) {
			f.pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: key, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: webSelector}}
			f.context.Pods = append(f.context.Pods, newManagedPod("abc", time.Hour, setReady, withNode(siblingNode)))
		}
	}
	for name, test := range map[string]struct {
		change   func(fixture)
		expected Blocker
	}{
		"plain pod":                          {func(fixture) {}, ""},
		"ReadWriteMany volume":               {setPVC(corev1.ReadWriteMany), ""},
		"anti-affinity by host":              {setAntiAffinity(corev1.LabelHostname, webSelector), ""},
		"anti-affinity to another workload":  {setAntiAffinity(corev1.LabelTopologyZone, &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}), ""},
		"spread by host":                     {setSpread(corev1.LabelHostname, "other"), ""},
		"spread by zone, sibling is drained": {setSpread(corev1.LabelTopologyZone, "draining"), ""},
		"spread by zone, sibling stays":      {setSpread(corev1.LabelTopologyZone, "other"), SpreadConstrained},
		"not ready":                          {func(f fixture) { f.pod.Status.Conditions = nil }, NotReady},
		"opted out":                          {func(f fixture) { f.pod.Labels[pod.SurgeKey] = "false" }, OptedOut},
		"StatefulSet":                        {func(f fixture) { f.pod.OwnerReferences[0].Kind = "StatefulSet" }, NotDeployment},
		"deleted Deployment":                 {func(f fixture) { f.context.Workload = nil }, NotDeployment},
		"tolerates the cordon":               {func(f fixture) { f.pod.Spec.Tolerations = []corev1.Toleration{{Operator: "Exists"}} }, ToleratesCordon},
		"Recreate":                           {func(f fixture) { f.deployment.Spec.Strategy.RollingUpdate = nil }, StrategyForbids},
		"maxSurge of 0%":                     {func(f fixture) { f.deployment.Spec.Strategy.RollingUpdate.MaxSurge.StrVal = "0%" }, StrategyForbids},
		"nodeName in the template":           {func(f fixture) { f.deployment.Spec.Template.Spec.NodeName = "a" }, StrategyForbids},
		"ReadWriteOnce volume":               {setPVC(corev1.ReadWriteOnce), SingleNodeVolume},
		"named ResourceClaim": {func(f fixture) {
			f.pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{ResourceClaimName: new("gpu")}}
		}, NamedDeviceClaim},
		"anti-affinity by zone": {setAntiAffinity(corev1.LabelTopologyZone, webSelector), SelfAffinity},
		"affinity by host": {func(f fixture) {
			terms := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: webSelector}}
			f.pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
		}, SelfAffinity},
	} {
		p := newManagedPod("abc", time.Hour, setReady, withNode("draining"))
		surgeContext, deployment := newContext(2, p)
		test.change(fixture{p, &surgeContext, deployment})
		if actual := cmp.Or(CheckPod(p), surgeContext.CheckContext(p)); actual != test.expected {
			t.Errorf("%s: blocker is %q, expected %q", name, actual, test.expected)
		}
	}
}
