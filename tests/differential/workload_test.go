package differential

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// This file converts a draw to Kubernetes objects.

// Node labels that pods select.
const (
	scenarioLabel = "differential/scenario" // the scenario's namespace
	capacityLabel = "differential/capacity" // a capacityKind; noCapacity on the drained node
)

func (d draw) buildSelector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": d.appName()}}
}

func (d draw) buildObjects(namespace string) []client.Object {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: d.appName()}
	objects := []client.Object{d.buildController(meta)}
	if d.HasService {
		objects = append(objects, &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
			ClusterIP: corev1.ClusterIPNone, Selector: d.buildSelector().MatchLabels, Ports: []corev1.ServicePort{{Port: 80}},
		}})
	}
	return objects
}

func (d draw) buildPDB(namespace string) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{Namespace: namespace, Name: d.appName(), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector: d.buildSelector(), MinAvailable: parseIntOrPercent(d.PDB.MinAvailable), MaxUnavailable: parseIntOrPercent(d.PDB.MaxUnavailable),
	}}
}

func (d draw) buildController(meta metav1.ObjectMeta) client.Object {
	replicas, selector, template := new(int32(d.Replicas)), d.buildSelector(), d.buildPodTemplate(meta.Namespace)
	newDeployment := func(strategy appsv1.DeploymentStrategy) client.Object {
		return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: replicas, Selector: selector, Template: template, Strategy: strategy}}
	}
	newStatefulSet := func(policy appsv1.PodManagementPolicyType) client.Object {
		return &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Replicas: replicas, Selector: selector, Template: template, PodManagementPolicy: policy}}
	}
	zero, one := parseIntOrPercent("0"), parseIntOrPercent("1")
	switch d.Kind {
	case surgeOnlyDeployment:
		return newDeployment(appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: one, MaxUnavailable: zero}})
	case noSurgeDeployment:
		return newDeployment(appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: zero, MaxUnavailable: one}})
	case recreateDeployment:
		return newDeployment(appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType})
	case orderedStatefulSet:
		return newStatefulSet(appsv1.OrderedReadyPodManagement)
	case parallelStatefulSet:
		return newStatefulSet(appsv1.ParallelPodManagement)
	case bareReplicaSet:
		return &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Replicas: replicas, Selector: selector, Template: template}}
	default:
		return newDeployment(appsv1.DeploymentStrategy{})
	}
}

func (d draw) buildPodTemplate(namespace string) corev1.PodTemplateSpec {
	pod := &corev1.Pod{Labels: d.buildSelector().MatchLabels, Annotations: map[string]string{}, Spec: corev1.PodSpec{
		Containers:   []corev1.Container{{Name: "app", Image: "example.invalid/app"}},
		NodeSelector: map[string]string{scenarioLabel: namespace},
		Affinity:     &corev1.Affinity{NodeAffinity: d.buildNodeAffinity()},
	}}
	testbed.WithGracePeriod(d.GracePeriod)(pod)
	testbed.WithShutdownDelay(d.ShutdownDelay)(pod)
	if key, value, found := strings.Cut(string(d.Annotation), "="); found {
		pod.Annotations[key] = value
	}
	if key, found := map[tolerationKind]string{toleratesCordon: corev1.TaintNodeUnschedulable, toleratesAll: ""}[d.Toleration]; found {
		testbed.WithToleration(key)(pod)
	}
	if d.Startup == initRestartsOnce {
		pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "example.invalid/init"}}
	}
	if action, found := map[spreadKind]corev1.UnsatisfiableConstraintAction{softZoneSpread: corev1.ScheduleAnyway, hardZoneSpread: corev1.DoNotSchedule}[d.Spread]; found {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: action, LabelSelector: d.buildSelector()},
		}
	}
	if key, found := map[spreadKind]string{hostAntiAffinity: corev1.LabelHostname, zoneAntiAffinity: corev1.LabelTopologyZone}[d.Spread]; found {
		pod.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: d.buildSelector()}},
		}
	}
	return corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
}

// buildNodeAffinity admits the drained node and the nodes of d.Capacity.
func (d draw) buildNodeAffinity() *corev1.NodeAffinity {
	newTerm := func(values ...string) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: capacityLabel, Operator: corev1.NodeSelectorOpIn, Values: values}}}
	}
	affinity := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{newTerm(string(noCapacity), string(d.Capacity))},
	}}
	if d.PrefersDrainedNode {
		affinity.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: newTerm(string(noCapacity))}}
	}
	return affinity
}

// listStartupOptions returns the kubelet behavior of the replacement pods.
func (d draw) listStartupOptions() []testbed.PodOption {
	options := []testbed.PodOption{testbed.WithStartupDelay(d.StartupDelay)}
	if fault, found := map[startupKind]testbed.PodOption{
		restartsOnce: testbed.WithOneRestart(), initRestartsOnce: testbed.WithOneInitRestart(), needsLock: testbed.WithExclusiveLock(),
		crashLoops: testbed.WithCrashLoop(), neverReady: testbed.WithFailingReadinessProbe(),
	}[d.Startup]; found {
		options = append(options, fault)
	}
	return options
}
