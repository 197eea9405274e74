package cli

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// createDeployment creates a one-replica Deployment with its ReplicaSet, and its ready pod on node.
func createDeployment(t *testing.T, name string, strategy appsv1.DeploymentStrategyType, node *testbed.Node) {
	t.Helper()
	const hash = "5d8f7c6b9"
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
	template := corev1.PodTemplateSpec{
		Labels: selector.MatchLabels, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.invalid/app"}}},
	}
	deployment := &appsv1.Deployment{
		Namespace: testbed.Namespace, Name: name,
		Spec: appsv1.DeploymentSpec{Selector: selector, Template: template, Strategy: appsv1.DeploymentStrategy{Type: strategy}},
	}
	testEnv.Create(t, deployment)
	replicaSet := &appsv1.ReplicaSet{
		Namespace: testbed.Namespace, Name: name + "-" + hash, Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: template},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
	}
	testEnv.Create(t, replicaSet)
	testEnv.CreatePod(t, node, testbed.WithPodName(replicaSet.Name+"-x7k2p"), testbed.WithAppLabel(name),
		testbed.WithPodLabel(appsv1.DefaultDeploymentUniqueLabelKey, hash), func(p *corev1.Pod) {
			p.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(replicaSet, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		})
}

func TestDrain(t *testing.T) {
	s := newShell(t)
	protected, unprotected := createNode(t, 1, testbed.WithFutureHeartbeat()), createNode(t, 2, testbed.WithFutureHeartbeat())
	testEnv.CreatePod(t, protected, testbed.WithPodName("batch-0"), testbed.WithDoNotDisrupt())
	testEnv.CreatePod(t, protected, testbed.WithPodName("web-0"))
	evicted := testEnv.CreatePod(t, unprotected, testbed.WithPodName("web-1"))
	s.runCommand(1, "drain "+protected.Name)
	s.runCommand(0, "drain "+unprotected.InstanceID+" --approve --no-wait")
	s.runCommand(1, "drain "+unprotected.InstanceID+" --approve --timeout 5s") // no kubelet finishes the pod
	if !testbed.Get(t, testEnv, unprotected.Object()).Spec.Unschedulable || testbed.Get(t, testEnv, evicted).DeletionTimestamp == nil {
		t.Error("expected the node to be cordoned and its pod to be terminating")
	}
	s.runCommand(2, "drain no-such-node")
	s.assertGolden()
}

func TestDrainPlanNamesUnavailableWorkloads(t *testing.T) {
	s := newShell(t)
	first, second := createNode(t, 1, testbed.WithFutureHeartbeat()), createNode(t, 2, testbed.WithFutureHeartbeat())
	createDeployment(t, "shop", appsv1.RollingUpdateDeploymentStrategyType, first)
	createDeployment(t, "billing", appsv1.RecreateDeploymentStrategyType, first)
	testEnv.CreateStatefulSet(t, "postgres", second)
	s.runCommand(0, "drain "+first.Name+" "+second.Name)
	s.assertGolden()
}

func TestDrainRefusalNamesTheFlag(t *testing.T) {
	s := newShell(t)
	inPool := testbed.WithNodeLabel("pool", "web")
	nodes := []*testbed.Node{createNode(t, 1, testbed.WithFutureHeartbeat(), inPool), createNode(t, 2, testbed.WithFutureHeartbeat(), inPool)}
	testEnv.CreatePod(t, nodes[0], testbed.WithPodName("web-0"))
	testEnv.CreatePod(t, nodes[1], testbed.WithPodName("debug"), testbed.WithOwnerKind(""))
	testEnv.CreatePod(t, nodes[1], testbed.WithPodName("export"), testbed.WithOwnerKind("Job"), func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{Name: "output", EmptyDir: &corev1.EmptyDirVolumeSource{}}}
	})
	auditOffset := testEnv.GetAuditOffset(t)

	s.runCommand(1, "drain -l pool=web --approve")
	s.runCommand(1, "drain -l pool=web --force --approve")
	s.runCommand(0, "drain -l pool=web --force --delete-emptydir-data")
	s.runCommand(2, "drain -l pool=web --max-unavailable 0 --approve")

	expect.NoWrites(t, testEnv, auditOffset)
	s.assertGolden()
}
