package testbed

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Workload is a Deployment with a Service of the same name. Only Name is required. It requires Options.Controllers.
type Workload struct {
	Name     string
	Replicas int32 // defaults to 1
	// PreferredNode is the target of the pods' preferred node affinity.
	PreferredNode *Node
	Strategy      appsv1.DeploymentStrategy
	PodOptions    []PodOption
	// A nonzero MinAvailable or MaxUnavailable adds a PodDisruptionBudget.
	MinAvailable, MaxUnavailable int32
}

// Deployment returns a Deployment with only its namespace and name set.
func (w Workload) Deployment() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: w.objectMeta()}
}

// Service returns a Service with only its namespace and name set.
func (w Workload) Service() *corev1.Service { return &corev1.Service{ObjectMeta: w.objectMeta()} }

func (w Workload) objectMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Namespace, Name: w.Name}
}

// CreateWorkloads creates workloads, and returns once all their pods are available and counted in their PodDisruptionBudgets.
func (env *Environment) CreateWorkloads(t TB, workloads ...Workload) {
	t.Helper()
	for _, w := range workloads {
		env.Create(t, w.buildObjects()...)
		// Reset does not delete Services, because the API server owns the "kubernetes" Service.
		env.resetCleanups.push(func() error { return client.IgnoreNotFound(env.Client.Delete(ctx, w.Service())) })
	}
	for _, w := range workloads {
		replicas, pdb := max(w.Replicas, 1), &policyv1.PodDisruptionBudget{ObjectMeta: w.objectMeta()}
		WaitUntil(t, w.Name+" to be available", func() bool {
			return Get(t, env, w.Deployment()).Status.AvailableReplicas == replicas && (!env.Exists(t, pdb) || pdb.Status.CurrentHealthy == replicas)
		})
	}
}

func (w Workload) buildObjects() []client.Object {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": w.Name}}
	template := &corev1.Pod{Labels: map[string]string{"app": w.Name}, Annotations: map[string]string{}, Spec: newPodSpec()}
	template.Spec.Affinity = &corev1.Affinity{}
	if w.PreferredNode != nil {
		template.Spec.Affinity = newPreferredAffinity(w.PreferredNode)
	}
	applyEdits(template, w.PodOptions)
	deployment, service := w.Deployment(), w.Service()
	deployment.Spec = appsv1.DeploymentSpec{
		Replicas: new(max(w.Replicas, 1)), Selector: selector, Strategy: w.Strategy,
		Template: corev1.PodTemplateSpec{ObjectMeta: template.ObjectMeta, Spec: template.Spec},
	}
	service.Spec = corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: selector.MatchLabels, Ports: []corev1.ServicePort{{Port: 80}}}
	pdb := &policyv1.PodDisruptionBudget{ObjectMeta: w.objectMeta(), Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector}}
	switch {
	case w.MinAvailable > 0:
		pdb.Spec.MinAvailable = new(intstr.FromInt32(w.MinAvailable))
	case w.MaxUnavailable > 0:
		pdb.Spec.MaxUnavailable = new(intstr.FromInt32(w.MaxUnavailable))
	default:
		return []client.Object{deployment, service}
	}
	return []client.Object{deployment, service, pdb}
}

// ListWorkloadPods returns the workload's pods in any state.
func (env *Environment) ListWorkloadPods(t TB, w Workload) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	requireNoError(t, env.Client.List(ctx, &pods, client.InNamespace(Namespace), client.MatchingLabels{"app": w.Name}))
	return pods.Items
}

func newPreferredAffinity(node *Node) *corev1.Affinity {
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: corev1.NodeSelectorTerm{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}}},
		}}},
	}}
}
