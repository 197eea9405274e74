package draintest

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// NewAppSelector returns a selector for the pods of the workload appName.
func NewAppSelector(appName string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": appName}}
}

// WithAntiAffinity allows one pod of the workload appName for each value of topologyKey.
func WithAntiAffinity(appName, topologyKey string) testbed.PodOption {
	return func(p *corev1.Pod) {
		p.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: topologyKey, LabelSelector: NewAppSelector(appName)}},
		}
	}
}

// WithNodeSelector restricts the pod to the nodes with the label key=value.
func WithNodeSelector(key, value string) testbed.PodOption {
	return func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{key: value} }
}

// SetReplicas scales the Deployment of w, as an autoscaler does, and updates w.Replicas.
func SetReplicas(t *testing.T, env *testbed.Environment, w *testbed.Workload, replicas int32) {
	t.Helper()
	deployment := w.Deployment()
	env.Update(t, deployment, func() { deployment.Spec.Replicas, w.Replicas = &replicas, replicas })
}

// AddReplicaElsewhere gives each of workloads, which have one replica on node, a second available replica on another node.
func AddReplicaElsewhere(t *testing.T, env *testbed.Environment, node *testbed.Node, workloads ...*testbed.Workload) {
	t.Helper()
	CordonNode(t, env, node)
	for _, w := range workloads {
		SetReplicas(t, env, w, 2)
	}
	for _, w := range workloads {
		testbed.WaitUntil(t, "a second replica of "+w.Name, func() bool { return testbed.Get(t, env, w.Deployment()).Status.AvailableReplicas == 2 })
	}
	UncordonNode(t, env, node)
}

// GetPodOnNode returns the only pod of w on node.
func GetPodOnNode(t *testing.T, env *testbed.Environment, w testbed.Workload, node *testbed.Node) *corev1.Pod {
	t.Helper()
	pods := slices.DeleteFunc(env.ListWorkloadPods(t, w), func(p corev1.Pod) bool { return p.Spec.NodeName != node.Name })
	if len(pods) != 1 {
		t.Fatalf("workload %s has %d pods on node %s, expected 1", w.Name, len(pods), node.Name)
	}
	return &pods[0]
}

// CountReleasedPods returns how many pods of w have the release annotation.
func CountReleasedPods(t *testing.T, env *testbed.Environment, w testbed.Workload) int {
	t.Helper()
	return len(slices.DeleteFunc(env.ListWorkloadPods(t, w), func(p corev1.Pod) bool { return p.Annotations[ReleaseAnnotation] == "" }))
}

// WaitForReplacements waits until every pod of each workload is released and its replacement exists.
func WaitForReplacements(t *testing.T, env *testbed.Environment, workloads ...testbed.Workload) {
	t.Helper()
	for _, w := range workloads {
		replicas := int(max(w.Replicas, 1))
		testbed.WaitUntil(t, w.Name+" to be released", func() bool {
			return CountReleasedPods(t, env, w) == replicas && len(env.ListWorkloadPods(t, w)) == 2*replicas
		})
	}
}

// ListPodPatches returns the successful patches to the pods of w since an audit offset.
func ListPodPatches(t *testing.T, env *testbed.Environment, since testbed.AuditOffset, w testbed.Workload) testbed.Requests {
	t.Helper()
	return env.ListWrites(t, since).FilterByVerbAndPath("patch", "pods").Filter(func(r testbed.Request) bool {
		return strings.HasPrefix(r.Name, w.Name+"-") && r.Code == http.StatusOK
	})
}

// AssertRestored checks that original, a pod as it was before its release, is not terminating and has the same labels,
// controller and do-not-disrupt annotation again.
func AssertRestored(t *testing.T, env *testbed.Environment, original *corev1.Pod) {
	t.Helper()
	if IsEvicted(t, env, original) {
		t.Errorf("pod %s was evicted, expected it to be restored", original.Name)
		return
	}
	formatMetadata := func(p *corev1.Pod) string {
		var controllerUID types.UID
		if controller := metav1.GetControllerOf(p); controller != nil {
			controllerUID = controller.UID
		}
		return fmt.Sprintf("labels=%v owners=%d controller=%s release=%q do-not-disrupt=%q",
			p.Labels, len(p.OwnerReferences), controllerUID, p.Annotations[ReleaseAnnotation], p.Annotations["karpenter.sh/do-not-disrupt"])
	}
	current := testbed.Get(t, env, &corev1.Pod{Namespace: original.Namespace, Name: original.Name})
	expect.Equal(t, "metadata of pod "+original.Name, formatMetadata(current), formatMetadata(original))
}

// AssertNoDowntime checks that the Service of each workload has always had a ready endpoint.
func AssertNoDowntime(t *testing.T, outages *testbed.OutageRecorder, workloads ...testbed.Workload) {
	t.Helper()
	for _, w := range workloads {
		if downtime := outages.GetDowntime(w); downtime > 0 {
			t.Errorf("workload %s had no ready endpoint for %s, expected no downtime", w.Name, downtime)
		}
	}
}

// CreateStatefulSet creates w as a StatefulSet with one pod on each of w.Replicas nodes, and returns the pods once they are ready.
// If pdb is not nil, it also creates a PodDisruptionBudget with that spec and the workload's selector.
func CreateStatefulSet(t *testing.T, env *testbed.Environment, w testbed.Workload, pdb *policyv1.PodDisruptionBudgetSpec) []*corev1.Pod {
	t.Helper()
	selector := NewAppSelector(w.Name)
	template := &corev1.Pod{Labels: selector.MatchLabels, Annotations: map[string]string{}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "app", Image: "example.invalid/app"}}, Affinity: &corev1.Affinity{},
	}}
	for _, option := range append(w.PodOptions, WithAntiAffinity(w.Name, corev1.LabelHostname)) {
		option(template)
	}
	statefulSet := &appsv1.StatefulSet{Namespace: testbed.Namespace, Name: w.Name, Spec: appsv1.StatefulSetSpec{
		Replicas: &w.Replicas, Selector: selector, PodManagementPolicy: appsv1.ParallelPodManagement,
		Template: corev1.PodTemplateSpec{ObjectMeta: template.ObjectMeta, Spec: template.Spec},
	}}
	env.Create(t, statefulSet)
	testbed.WaitUntil(t, w.Name+" to be available", func() bool { return testbed.Get(t, env, statefulSet).Status.AvailableReplicas == w.Replicas })
	if pdb != nil {
		object := &policyv1.PodDisruptionBudget{Namespace: testbed.Namespace, Name: w.Name, Spec: *pdb}
		object.Spec.Selector = selector
		env.Create(t, object)
		testbed.WaitUntil(t, "the PodDisruptionBudget of "+w.Name+" to count its pods", func() bool { return testbed.Get(t, env, object).Status.CurrentHealthy == w.Replicas })
	}
	var pods []*corev1.Pod
	for _, pod := range env.ListWorkloadPods(t, w) {
		pods = append(pods, &pod)
	}
	return pods
}
