//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/placeholder"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func getLastHeartbeatTime(t *testing.T, node *realNode) time.Time {
	t.Helper()
	return heartbeat.LastHeartbeatTime(testbed.Get(t, env, node.Object()), heartbeat.LeaseRenewTime(testbed.Get(t, env, node.Lease())))
}

func testLastHeartbeatTime(t *testing.T) {
	node := startNode(t)
	waitUntil(t, "the Lease of node "+node.Name+" to be created", func() bool { return env.Exists(t, node.Lease()) })
	// The testbed backdates a heartbeat through the managedFields entries of the manager "kubelet".
	lease := testbed.Get(t, env, node.Lease())
	expect.Equal(t, "Lease field managers", len(lease.ManagedFields), 1)
	expect.Equal(t, "Lease field manager", lease.ManagedFields[0].Manager, "kubelet")
	expect.Equal(t, "Lease duration in seconds", *lease.Spec.LeaseDurationSeconds, 40)
	waitUntil(t, "a Lease renewal after the last status update", func() bool {
		return heartbeat.LeaseRenewTime(testbed.Get(t, env, node.Lease())).After(heartbeat.StatusUpdateTime(testbed.Get(t, env, node.Object())))
	})

	node.terminate()

	// The node controller writes the Ready condition and taints, none of which may count as a heartbeat.
	powerOffTime := time.Now()
	waitUntil(t, "the node controller to set Ready to Unknown", func() bool {
		return kube.GetReadyCondition(testbed.Get(t, env, node.Object())).Status == corev1.ConditionUnknown
	})
	// The API server's clock is this process's, and its time is rounded up to the second. A write may have been in flight.
	earliest, latest := testbed.Get(t, env, node.Lease()).Spec.RenewTime.Time, powerOffTime.Add(5*time.Second)
	if actual := getLastHeartbeatTime(t, node); actual.Before(earliest) || actual.After(latest) {
		t.Errorf("last heartbeat time is %s, expected between the last renewal at %s and %s", actual, earliest, latest)
	}
}

func testReapAfterPowerOff(t *testing.T) {
	const nodeLabel = "e2e/database"
	addLabel := func(node *realNode) {
		object := node.Object()
		env.Update(t, object, func() { object.Labels[nodeLabel] = "true" })
	}
	source, target := startNode(t), startNode(t)
	addLabel(source)
	// A StatefulSet replaces its pod only once the old one has been removed from the API.
	labels := map[string]string{"app": "database"}
	template := &corev1.Pod{Spec: corev1.PodSpec{NodeSelector: map[string]string{nodeLabel: "true"}}}
	withServer()(template)
	env.Create(t, &appsv1.StatefulSet{Namespace: testbed.Namespace, Name: "database", Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{Labels: labels, Spec: template.Spec},
	}})
	waitUntilPodRunsOn := func(node *realNode) {
		waitUntil(t, "pod database-0 to be Ready on node "+node.Name, func() bool {
			pod := &corev1.Pod{Namespace: testbed.Namespace, Name: "database-0"}
			return env.Exists(t, pod) && pod.Spec.NodeName == node.Name && isPodReady(pod)
		})
	}
	waitUntilPodRunsOn(source)
	addLabel(target)
	reaper := env.StartLambda(t, testbed.Reaper)

	source.terminate()
	reaper.Invoke(t, testbed.TerminatedEvent(source.InstanceID))

	expect.NotFound(t, env, source.Object(), source.NodeClaim())
	waitUntilPodRunsOn(target)
	expect.NotDeleted(t, env, target.Object(), target.NodeClaim())
}

func testKubeletCannotAdoptPlaceholder(t *testing.T) {
	const nodeName = "placeholder-test"
	object := placeholder.New(nodeName)
	// With its owner reference, the garbage collector would delete it before the kubelet has started.
	object.OwnerReferences = nil
	env.Create(t, object)
	placeholderUID := object.UID

	node := bootNode(t, testbed.WithNodeName(nodeName))
	waitUntil(t, "the API server to reject two of the kubelet's updates", func() bool {
		return strings.Count(node.initProcess.readLog(t), "Duplicate value") >= 2
	})
	expect.Equal(t, "kubelet version of the placeholder", testbed.Get(t, env, node.Object()).Status.NodeInfo.KubeletVersion, "")
	env.Delete(t, object)

	node.waitUntilReady(t)
	registeredNode := testbed.Get(t, env, node.Object())
	if registeredNode.UID == placeholderUID || registeredNode.Spec.Unschedulable || registeredNode.Labels[placeholder.Label] != "" {
		t.Errorf("node %s has fields of the placeholder: %+v", nodeName, registeredNode)
	}
	expect.Equal(t, "providerID", registeredNode.Spec.ProviderID, node.ProviderID)
}

func testAdoptedNodeIsNotReaped(t *testing.T) {
	original := startNode(t, testbed.WithoutNodeClaim())
	originalUID := testbed.Get(t, env, original.Object()).UID
	original.terminate()

	successor := startNode(t, testbed.WithoutNodeClaim(), testbed.WithNodeName(original.Name))
	pod := startPod(t, successor, withServer())

	adoptedNode := testbed.Get(t, env, successor.Object())
	expect.Equal(t, "UID", adoptedNode.UID, originalUID)
	expect.Equal(t, "providerID", adoptedNode.Spec.ProviderID, original.ProviderID)

	reaper, event := env.StartLambda(t, testbed.Reaper), testbed.TerminatedEvent(original.InstanceID)
	expect.FindEntry(t, reaper.Invoke(t, event), report.Finding, report.NameReused)
	// EC2 may not list a new instance for minutes. The kubelet's heartbeats are then the only evidence of it.
	env.AWS.RemoveInstance(successor.InstanceID)
	expect.FindEntry(t, reaper.Invoke(t, event), report.Finding, report.StillHeard)

	expect.NotDeleted(t, env, adoptedNode, pod)
	expect.Equal(t, "unschedulable", adoptedNode.Spec.Unschedulable, false)
}
