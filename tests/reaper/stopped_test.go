package reaper

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// createStoppedDatabase creates a stopped instance with a StatefulSet pod and its volume.
func createStoppedDatabase(t *testing.T, options ...testbed.NodeOption) (*testbed.Node, testbed.StatefulSet) {
	node := env.CreateNode(t, append([]testbed.NodeOption{testbed.WithInstanceState("stopped"), testbed.WithHeartbeatAge(20 * time.Second)}, options...)...)
	return node, env.CreateStatefulSet(t, "db", node)
}

func sendStoppedEvent(t *testing.T, node *testbed.Node) testbed.Response {
	t.Helper()
	return startReaper(t).Invoke(t, testbed.StateChangeEvent(node.InstanceID, "stopped"))
}

func TestStoppedInstanceStuckPodsAreDeletedAndItsNodeIsKept(t *testing.T) {
	env.Reset(t)
	env.CreateNode(t)
	node, set := createStoppedDatabase(t)
	withAttachedVolume := func(name string) testbed.PodOption {
		volume := env.CreateVolume(t, name)
		env.CreateVolumeAttachment(t, node, volume)
		return testbed.WithVolume(volume)
	}
	local := env.CreateVolume(t, "scratch", func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/disk"}}
	})
	operatorPod := env.CreatePod(t, node, testbed.WithOwnerKind("Cluster"), withAttachedVolume("wal"))
	keptPods := []*corev1.Pod{
		env.CreatePod(t, node), // Kubernetes replaces it
		env.CreatePod(t, node, testbed.WithOwnerKind(""), withAttachedVolume("bare")),
		env.CreatePod(t, node, testbed.WithOwnerKind("DaemonSet"), withAttachedVolume("agent")),
		env.CreatePod(t, node, testbed.WithOwnerKind("StatefulSet"), testbed.WithToleration(corev1.TaintNodeUnreachable)),
		env.CreatePod(t, node, testbed.WithOwnerKind("StatefulSet"), testbed.WithVolume(local)),
		env.CreatePod(t, node, testbed.WithOwnerKind("StatefulSet"), testbed.WithPodLabel("nodemedic.io/ignore", "true")),
	}

	entry := expect.FindEntry(t, sendStoppedEvent(t, node), report.Changed, report.InstanceStopped)

	object := node.Object()
	expect.NotFound(t, env, set.Pod(), operatorPod)
	expect.NotDeleted(t, env, object, node.NodeClaim())
	for _, pod := range keptPods {
		expect.NotDeleted(t, env, pod)
	}
	expect.Equal(t, "deleted", strings.Join(entry.Pods.Deleted, " "), "default/db-0 default/"+operatorPod.Name)
	expect.Equal(t, "cordoned, and volumes in use", fmt.Sprint(object.Spec.Unschedulable, object.Status.VolumesInUse), "true []")

	env.WaitForCacheSync(t, "Pod")
	mark := env.GetAuditOffset(t)
	invokeSweep(t)
	expect.NoWrites(t, env, mark)
	expect.Equal(t, "announcements", len(expect.ListOutcomes(t, env, report.NodeFreed)), 1)
}

func TestStoppedNodeIsUncordonedAfterAHeartbeat(t *testing.T) {
	env.Reset(t)
	env.CreateNode(t)
	node, _ := createStoppedDatabase(t)
	invokeSweep(t)
	expect.True(t, "spec.unschedulable of Node "+node.Name, testbed.Get(t, env, node.Object()).Spec.Unschedulable)

	env.RestartNode(t, node)
	expect.FindEntry(t, invokeSweep(t), report.Changed, report.CordonLapsed)

	expect.False(t, "spec.unschedulable of Node "+node.Name, testbed.Get(t, env, node.Object()).Spec.Unschedulable)
}

func TestStoppedInstanceIsNotModified(t *testing.T) {
	createLiveNode := func(t *testing.T) { env.CreateNode(t) }
	for name, testCase := range map[string]struct {
		node   testbed.NodeOption
		others func(*testing.T)
	}{
		"if it hibernates":          {testbed.EditInstance(func(i *fakeaws.Instance) { i.Hibernation = true }), createLiveNode},
		"if it has opted out":       {testbed.WithNodeLabel("nodemedic.io/ignore", "true"), createLiveNode},
		"while it is only stopping": {testbed.WithInstanceState("stopping"), createLiveNode},
		"if every other instance is stopped": {testbed.WithCSIDriver(), func(t *testing.T) {
			env.CreateNodes(t, 2, testbed.WithInstanceState("stopped"), testbed.WithHeartbeatAge(time.Minute))
		}},
		"while the rest of the cluster is still stopping": {testbed.WithCSIDriver(), func(t *testing.T) { env.CreateNodes(t, 2, testbed.WithInstanceState("stopping")) }},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			testCase.others(t)
			node, _ := createStoppedDatabase(t, testCase.node)
			mark := env.GetAuditOffset(t)

			sendStoppedEvent(t, node)
			invokeAllExpectingNoWrites(t, node)

			expect.NoWrites(t, env, mark)
		})
	}
	t.Run("if it has no stuck pods or volumes", func(t *testing.T) {
		env.Reset(t)
		env.CreateNode(t)
		node := env.CreateNode(t, testbed.WithInstanceState("stopped"), testbed.WithHeartbeatAge(time.Hour))
		env.CreatePod(t, node)
		invokeAllExpectingNoWrites(t, node)
	})
}

func TestStoppedEventWaitsUntilTheHeartbeatIsStale(t *testing.T) {
	env.Reset(t)
	env.CreateNode(t)
	node, set := createStoppedDatabase(t, testbed.WithHeartbeatAge(8*time.Second))
	heartbeatTime, mark := testbed.Get(t, env, node.Lease()).Spec.RenewTime.Time, env.GetAuditOffset(t)

	sendStoppedEvent(t, node)

	expect.NotFound(t, env, set.Pod())
	expect.True(t, "heartbeat at least 15 s old at the first write", env.ListWrites(t, mark)[0].Time.Sub(heartbeatTime) >= 15*time.Second)
}

func TestRestartAbortsTheCleanup(t *testing.T) {
	for name, restart := range map[string]func(*fakeaws.Instance){
		"started":                   func(i *fakeaws.Instance) { i.State = "pending" },
		"started and stopped again": func(i *fakeaws.Instance) { i.LaunchTime = time.Now().Add(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			env.CreateNode(t)
			node, _ := createStoppedDatabase(t)
			runBeforeRequest(t, "list", "pods", func() { env.AWS.UpdateInstance(node.InstanceID, restart) })
			mark := env.GetAuditOffset(t)

			expect.FindEntry(t, sendStoppedEvent(t, node), report.Skipped, report.Alive)

			expect.NoWrites(t, env, mark)
		})
	}
}

func TestKubeletThatRestartsBeforeAnyDeleteKeepsItsPods(t *testing.T) {
	for _, step := range [][2]string{{"list", "pods"}, {"list", "leases"}, {"patch", "nodes/status"}, {"patch", "nodes"}} {
		t.Run(step[0]+" "+step[1], func(t *testing.T) {
			env.Reset(t)
			env.CreateNode(t)
			node, set := createStoppedDatabase(t)
			runBeforeRequest(t, step[0], step[1], func() { env.RestartNode(t, node) })

			sendStoppedEvent(t, node)

			object := node.Object()
			expect.NotDeleted(t, env, object, set.Pod())
			expect.False(t, "spec.unschedulable of Node "+node.Name, object.Spec.Unschedulable)
		})
	}
}

func TestNoPodIsDeletedAfterTheEC2ResponseExpires(t *testing.T) {
	env.Reset(t)
	env.CreateNode(t)
	node, set := createStoppedDatabase(t)
	proxy := env.StartAPIProxy(t)
	// Each delay is below the request timeout, and their sum exceeds the maximum age of the EC2 response.
	proxy.SetHook(func(e *testbed.Exchange) {
		if e.Verb == "patch" {
			time.Sleep(4500 * time.Millisecond)
		}
	})

	invocationError := startReaper(t).TryInvoke(testbed.StateChangeEvent(node.InstanceID, "stopped")).Error

	expect.Contains(t, invocationError, node.Name)
	expect.NotDeleted(t, env, set.Pod())
	proxy.SetHook(nil)
	sendStoppedEvent(t, node)
	expect.NotFound(t, env, set.Pod())
}

func TestPodWithAnEphemeralLocalVolumeIsKept(t *testing.T) {
	env.Reset(t)
	env.CreateNode(t)
	node, set := createStoppedDatabase(t)
	env.CreateVolume(t, "cache-0-scratch", func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/disk"}}
	})
	pod := env.CreatePod(t, node, testbed.WithPodName("cache-0"), testbed.WithOwnerKind("StatefulSet"), func(p *corev1.Pod) {
		template := &corev1.PersistentVolumeClaimTemplate{Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}}
		p.Spec.Volumes = []corev1.Volume{{Name: "scratch", Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: template}}}
	})

	sendStoppedEvent(t, node)

	expect.NotFound(t, env, set.Pod())
	expect.NotDeleted(t, env, pod)
}
