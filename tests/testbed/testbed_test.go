package testbed_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) {
	if os.Getenv("AWS_LAMBDA_RUNTIME_API") != "" {
		serveAsLambda()
	}
	// These tests make calls under the functions' roles, which must not be recorded as the functions' usage.
	_ = os.Unsetenv("NODEMEDIC_USAGE_DIR")
	testbed.RunMain(m, &env, testbed.Options{HeartbeatInterval: 200 * time.Millisecond})
}

func TestResetDeletesObjectsWithFinalizers(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithCSIDriver(), testbed.WithProductionSize())
	set := env.CreateStatefulSet(t, "db", node)
	objects := []client.Object{
		node.Object(), node.NodeClaim(), node.Lease(), set.Pod(), env.CreateEC2NodeClass(t, "default"), env.CreateNodePool(t, "default", "default"),
		env.CreatePDB(t, "db", 0), env.CreatePod(t, node, testbed.AsMirrorPod(), testbed.WithPriorityClass("system-node-critical"), testbed.WithToleration("")),
		env.CreateNode(t, testbed.WithUnregisteredNodeClaim()).NodeClaim(), env.CreateNode(t, testbed.WithoutNodeClaim(), testbed.WithNotReady(), testbed.WithFutureHeartbeat()).Object(),
	}
	for _, object := range objects {
		testbed.Get(t, env, object)
	}

	env.Reset(t)

	for _, object := range objects {
		if env.Exists(t, object) {
			t.Errorf("%T %s still exists after Reset", object, object.GetName())
		}
	}
	if _, ok := env.AWS.GetInstance(node.InstanceID); ok || len(env.ListAttachedNodes(t, set.Volume)) > 0 {
		t.Errorf("instance %s or the VolumeAttachment of pod %s exists after Reset, expected neither", node.InstanceID, set.Pod().Name)
	}
}

func TestBackdatedObjectsKeepTheirFinalizers(t *testing.T) {
	env.Reset(t)
	const threeWeeks = 21 * 24 * time.Hour
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithAge(threeWeeks), testbed.WithDeletionAge(time.Hour))
	pod := env.CreatePod(t, node)
	env.Backdate(t, pod, threeWeeks)
	env.BackdateDeletion(t, pod, time.Hour)

	for _, object := range []client.Object{node.Object(), node.NodeClaim(), pod} {
		testbed.Get(t, env, object)
		age, deletionAge := time.Since(object.GetCreationTimestamp().Time), time.Since(object.GetDeletionTimestamp().Time)
		if age.Round(time.Hour) != threeWeeks || deletionAge.Round(time.Hour) != time.Hour {
			t.Errorf("%T was created %v ago and deleted %v ago, expected three weeks and one hour", object, age, deletionAge)
		}
		if env.ForceDelete(t, object); env.Exists(t, object) {
			t.Errorf("%T still exists after ForceDelete", object)
		}
	}
}

func TestOnlyLiveNodesSendHeartbeatsAndRemovePods(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	liveNode, stoppedNode := env.CreateNode(t), env.CreateNode(t)
	env.BackdateHeartbeats(t, time.Hour, stoppedNode)
	stuckPod, finishedPod := env.CreatePod(t, stoppedNode), env.CreatePod(t, liveNode)
	getRenewTime := func(n *testbed.Node) time.Time { return testbed.Get(t, env, n.Lease()).Spec.RenewTime.Time }
	start := time.Now()

	env.Delete(t, stuckPod)
	env.Delete(t, finishedPod)

	testbed.WaitUntil(t, "Node "+liveNode.Name+" to renew its Lease and pod "+finishedPod.Name+" to be deleted", func() bool { return getRenewTime(liveNode).After(start) && !env.Exists(t, finishedPod) })
	if time.Since(getRenewTime(stoppedNode)) < time.Hour || !env.Exists(t, stuckPod) {
		t.Errorf("stopped Node %s has renewTime %s and existence of pod %s is %t, expected at least 1h ago and true", stoppedNode.Name, getRenewTime(stoppedNode), stuckPod.Name, env.Exists(t, stuckPod))
	}
	env.RestartNode(t, stoppedNode)
	testbed.WaitUntil(t, "the restarted kubelet to delete pod "+stuckPod.Name, func() bool { return !env.Exists(t, stuckPod) })
}

func TestCreatePDBSetsAllowedDisruptions(t *testing.T) {
	env.Reset(t)
	pods := env.CreatePods(t, env.CreateNodes(t, 2), 1, testbed.WithAppLabel("web"))
	env.CreatePDB(t, "web", 1)
	evict := func(pod *corev1.Pod) error {
		eviction := &policyv1.Eviction{Namespace: pod.Namespace, Name: pod.Name}
		return env.Kube.CoreV1().Pods(pod.Namespace).EvictV1(t.Context(), eviction)
	}
	if first, second := evict(pods[0]), evict(pods[1]); first != nil || !apierrors.IsTooManyRequests(second) {
		t.Errorf("the evictions returned %v and %v, expected success and 429", first, second)
	}
}

func TestControllersMoveAStatefulSetAndItsVolume(t *testing.T) {
	controllerEnv := testbed.New(t, testbed.Options{Controllers: true})
	nodes := controllerEnv.CreateNodes(t, 2, testbed.WithCSIDriver())
	set := controllerEnv.CreateStatefulSet(t, "db", nodes[0])
	first := nodes[0].Object()
	if inUse := testbed.Get(t, controllerEnv, first).Status.VolumesInUse; len(inUse) != 1 {
		t.Fatalf("volumesInUse = %v, expected one volume", inUse)
	}

	controllerEnv.Update(t, first, func() { first.Spec.Unschedulable = true })
	controllerEnv.Delete(t, set.Pod())

	testbed.WaitUntil(t, "the volume of pod "+set.Pod().Name+" to attach to Node "+nodes[1].Name, func() bool {
		return slices.Equal(controllerEnv.ListAttachedNodes(t, set.Volume), []string{nodes[1].Name})
	})
	controllerEnv.Reset(t)
	controllerEnv.CreateStatefulSet(t, "db", controllerEnv.CreateNode(t, testbed.WithCSIDriver()))
}

func TestUsageIsWrittenOnStop(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("NODEMEDIC_USAGE_DIR", dir)
	usageEnv := testbed.New(t, testbed.Options{NoKarpenter: true})
	requireNoError(t, readNode(t, newClientset(t, usageEnv, signOperatorToken(t)), usageEnv.CreateNode(t)))

	requireNoError(t, usageEnv.Stop())

	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	if err != nil || len(files) != 1 {
		t.Fatalf("expected one usage file, got %v and error %v", files, err)
	}
	text, err := os.ReadFile(files[0])
	requireNoError(t, err)
	var usage testbed.Usage
	requireNoError(t, json.Unmarshal(text, &usage))
	operatorUsage := usage[testbed.Operator]
	if !slices.Equal(operatorUsage.AWS, []string{"eks:DescribeCluster"}) || !slices.Equal(operatorUsage.Kubernetes, []testbed.Permission{{Resource: "nodes", Verb: "get"}}) {
		t.Errorf("expected one DescribeCluster call and one Node read, got %s", text)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
