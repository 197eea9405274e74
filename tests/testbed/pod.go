package testbed

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// PodOption modifies a pod, including its status, before it is created.
type PodOption = func(*corev1.Pod)

// CreatePod creates a running, Ready pod on node, owned by a nonexistent ReplicaSet. With Options.Controllers it has
// no owner, because the garbage collector would delete a pod whose owner does not exist.
func (env *Environment) CreatePod(t TB, node *Node, options ...PodOption) *corev1.Pod {
	t.Helper()
	return env.CreatePods(t, []*Node{node}, 1, options...)[0]
}

// CreatePods concurrently creates podsPerNode pods on each node.
func (env *Environment) CreatePods(t TB, nodes []*Node, podsPerNode int, options ...PodOption) []*corev1.Pod {
	t.Helper()
	return buildConcurrently(t, len(nodes)*podsPerNode, func(i int) (*corev1.Pod, error) {
		pod := &corev1.Pod{
			Namespace: Namespace, Name: fmt.Sprintf("pod-%d", env.idCounter.Add(1)), Labels: map[string]string{}, Annotations: map[string]string{},
			Spec: newPodSpec(),
		}
		pod.Spec.NodeName = nodes[i/podsPerNode].Name
		markReady(pod)
		if !env.options.Controllers {
			WithOwnerKind("ReplicaSet")(pod)
		}
		return pod, env.createObject(applyEdits(pod, options))
	})
}

func newPodSpec() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.invalid/app"}}}
}

// WithPodName sets the pod's name.
func WithPodName(name string) PodOption { return func(p *corev1.Pod) { p.Name = name } }

// InNamespace sets the pod's namespace, which must exist.
func InNamespace(name string) PodOption { return func(p *corev1.Pod) { p.Namespace = name } }

// WithOwnerKind sets a reference to a nonexistent controller of kind, such as "ReplicaSet",
// "StatefulSet", "DaemonSet" or "Job". An empty kind removes the owner.
func WithOwnerKind(kind string) PodOption {
	return func(p *corev1.Pod) {
		version := map[string]string{"Job": "batch/v1", "Node": "v1"}[kind]
		if version == "" {
			version = "apps/v1"
		}
		p.OwnerReferences = nil
		if kind != "" {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: "owner", UID: types.UID("uid-of-" + kind), Controller: new(true)}}
		}
	}
}

// AsMirrorPod marks the pod as the mirror of a static pod.
func AsMirrorPod() PodOption {
	return func(p *corev1.Pod) { p.Annotations[corev1.MirrorPodAnnotationKey], p.OwnerReferences = "static", nil }
}

// WithPodAnnotation adds an annotation to the pod.
func WithPodAnnotation(key, value string) PodOption {
	return func(p *corev1.Pod) { p.Annotations[key] = value }
}

// WithDoNotDisrupt sets karpenter.sh/do-not-disrupt to "true".
func WithDoNotDisrupt() PodOption { return WithPodAnnotation("karpenter.sh/do-not-disrupt", "true") }

// WithPodLabel adds a label to the pod.
func WithPodLabel(key, value string) PodOption { return func(p *corev1.Pod) { p.Labels[key] = value } }

// WithAppLabel sets the label app=name, which CreatePDB selects.
func WithAppLabel(name string) PodOption { return WithPodLabel("app", name) }

// WithToleration tolerates taints with key. An empty key tolerates every taint.
func WithToleration(key string) PodOption {
	return func(p *corev1.Pod) {
		p.Spec.Tolerations = append(p.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
}

// WithPriorityClass sets the priority class, such as "system-cluster-critical".
func WithPriorityClass(class string) PodOption {
	return func(p *corev1.Pod) { p.Spec.PriorityClassName = class }
}

// WithGracePeriod sets the termination grace period.
func WithGracePeriod(gracePeriod time.Duration) PodOption {
	return func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(gracePeriod.Seconds())) }
}

// WithStartTimeAgo sets status.startTime to age ago.
func WithStartTimeAgo(age time.Duration) PodOption {
	return func(p *corev1.Pod) { p.Status.StartTime = new(timeAgo(age)) }
}

// WithPhase sets status.phase, and clears the conditions and container statuses.
func WithPhase(phase corev1.PodPhase) PodOption {
	return func(p *corev1.Pod) { p.Status = corev1.PodStatus{Phase: phase, StartTime: p.Status.StartTime} }
}

// CreatePDB creates a PodDisruptionBudget that selects app=appName and allows allowedDisruptions.
// Without Options.Controllers its status is set here, and only evictions change it afterwards.
func (env *Environment) CreatePDB(t TB, appName string, allowedDisruptions int32) *policyv1.PodDisruptionBudget {
	t.Helper()
	selector := map[string]string{"app": appName}
	pods, err := env.Kube.CoreV1().Pods(Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + appName})
	requireNoError(t, err)
	healthyCount := max(int32(len(pods.Items)), allowedDisruptions+1)
	if env.options.Controllers {
		healthyCount = max(int32(len(pods.Items)), allowedDisruptions)
	}
	pdb := &policyv1.PodDisruptionBudget{
		Namespace: Namespace, Name: fmt.Sprintf("%s-%d", appName, env.idCounter.Add(1)),
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: selector}, MinAvailable: new(intstr.FromInt32(healthyCount - allowedDisruptions))},
		Status: policyv1.PodDisruptionBudgetStatus{
			ObservedGeneration: 1, DisruptionsAllowed: allowedDisruptions, CurrentHealthy: healthyCount, DesiredHealthy: healthyCount - allowedDisruptions, ExpectedPods: healthyCount,
		},
	}
	env.Create(t, pdb)
	return pdb
}
