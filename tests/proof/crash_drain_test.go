package proof

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const drainedState = "Node exists cordoned excluded; drain finished; NodeClaim deleting; " +
	"pod deleting Running disrupted; pod deleting Running disrupted; pod deleting Running disrupted; replaced first"

// newSpotDrainTask drains a node with an unprotected pod, a protected pod, and a pod that is replaced before its eviction.
//
// The task's clock advances one minute per second, continuously across runs, until last call has passed. It stops before
// the deadline, so that the warning does not expire on a slow machine.
func newSpotDrainTask(t *testing.T, name string) task {
	node, spare := testEnv.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour)), testEnv.CreateNode(t, testbed.WithFutureHeartbeat())
	web := createUnmanagedDeployment(t, name)
	unprotectedPod, protectedPod, serving := testEnv.CreatePod(t, node), testEnv.CreatePod(t, node, testbed.WithDoNotDisrupt()), testEnv.CreatePod(t, node, web, testbed.WithGracePeriod(time.Second))
	issueTime, getStartTime := time.Now().Add(-90*time.Second), sync.OnceValue(time.Now)

	var replace sync.Once
	var replaced, evictedEarly atomic.Bool
	return task{
		// A replay drains only its own node. The tasks share a cluster, and a normal run would also resume the other
		// tasks' drains.
		payload: fmt.Appendf(nil, `{"action":"replay","event":%s}`, testbed.SpotWarningEvent(node.InstanceID, issueTime)),
		now:     func() time.Time { return issueTime.Add(min(60*time.Since(getStartTime()), 90*time.Second)) },
		onWrite: func(write string) {
			switch {
			case !strings.Contains(write, "/pods/"+serving.Name):
			case strings.HasPrefix(write, "PATCH"): // simulate the ReplicaSet controller
				replace.Do(func() { replaced.Store(testEnv.CreatePod(t, spare, web) != nil) })
			case !replaced.Load():
				evictedEarly.Store(true)
			}
		},
		describeState: func() string {
			return joinStates(describeObject(t, "Node", node.Object()), "drain "+testbed.Get(t, testEnv, node.Object()).Labels["nodemedic.io/drain"], describeObject(t, "NodeClaim", node.NodeClaim()),
				describeObject(t, "pod", unprotectedPod), describeObject(t, "pod", protectedPod), describeObject(t, "pod", serving),
				map[bool]string{false: "replaced first", true: "evicted before it was replaced"}[evictedEarly.Load()])
		},
	}
}

// createUnmanagedDeployment creates a Deployment that no controller reconciles, and returns an option that makes a pod
// belong to it.
func createUnmanagedDeployment(t *testing.T, name string) testbed.PodOption {
	labels := map[string]string{"app": name}
	testEnv.Create(t, &appsv1.Deployment{Namespace: testbed.Namespace, Name: name, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}}},
	}})
	return func(p *corev1.Pod) {
		p.Labels["app"], p.Labels[pod.HashLabel], p.OwnerReferences[0].Name = name, "abc", name+"-abc"
	}
}

func TestFortyMinuteHookDrainSurvivesTwoCrashesAndCompletesOnce(t *testing.T) {
	testEnv.Reset(t)
	testEnv.StartKubelets(t)
	var minutes atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(minutes.Load()) * time.Minute) }
	node := testEnv.CreateNode(t, testbed.WithoutNodeClaim())
	blockedPod := testEnv.CreatePod(t, node, testbed.WithAppLabel("db"))
	pdb := testEnv.CreatePDB(t, "db", 0)
	testEnv.AWS.SetAutoScalingClock(now)
	testEnv.AWS.PutAutoScalingGroup(fakeaws.AutoScalingGroup{Name: "workers", Hooks: []fakeaws.LifecycleHook{{Name: "nodemedic", Timeout: 15 * time.Minute}}}, node.InstanceID)
	testEnv.AWS.SetLifecycleState(node.InstanceID, "Terminating:Wait")
	action := func() fakeaws.LifecycleAction { return testEnv.AWS.ListLifecycleActions()[0] }

	var runs sync.WaitGroup
	var ctx context.Context
	var cancel context.CancelFunc
	invoke := func(payload []byte) {
		handler := newInProcessHandler(t, testbed.Drainer, "DRAIN_TIMEOUT=1h", "AUTO_SCALING_GROUPS=workers")
		handler.Env.Now = now
		runCtx := ctx
		runs.Go(func() { _, _ = handler.Invoke(runCtx, payload) })
	}
	ctx, cancel = context.WithCancel(t.Context())
	invoke(testbed.LifecycleEvent(node.InstanceID, "workers", "nodemedic"))
	testbed.WaitUntil(t, "Node "+node.Name+" to have the label nodemedic.io/drain=active", func() bool { return testbed.Get(t, testEnv, node.Object()).Labels["nodemedic.io/drain"] == "active" })

	for minute := int64(5); minute <= 40; minute += 5 {
		if minute == 10 || minute == 25 {
			cancel()
			runs.Wait()
			ctx, cancel = context.WithCancel(t.Context())
		}
		before := action().HeartbeatCount
		minutes.Store(minute)
		invoke(testbed.ScheduledEvent())
		testbed.WaitUntil(t, fmt.Sprint("a heartbeat at minute ", minute), func() bool { return action().HeartbeatCount > before })
	}
	defer cancel()
	expect.NotDeleted(t, testEnv, blockedPod)
	expect.Equal(t, "result after 40 minutes", action().Result, "")

	testEnv.UpdateStatus(t, pdb, func() { pdb.Status.DisruptionsAllowed = 1 })
	runs.Wait()
	invoke(testbed.ScheduledEvent())
	runs.Wait()

	expect.NotFound(t, testEnv, blockedPod)
	expect.Equal(t, "result", action().Result, "CONTINUE")
	expect.Equal(t, "completions", len(testEnv.AWS.ListCalls("autoscaling:CompleteLifecycleAction")), 1)
}
