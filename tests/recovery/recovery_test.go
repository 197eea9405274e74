// Package recovery tests repairs against Kubernetes' real controllers and scheduler, with their default timings.
//
// Without the reaper, an orphaned volume takes six minutes to reattach, so reattachment within the test's timeout shows
// that the repair worked. The benchmarks measure its latency.
package recovery

import (
	"slices"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{Controllers: true}) }

func TestVolumeReattachesIfAnotherClientDeletesTheNodeAtAnyStep(t *testing.T) {
	for _, deletionPoint := range []string{
		"never", "before the event", "before the sweep", "get nodes", "get leases", "list pods", "patch nodes/status", "patch nodes", "delete pods", "delete nodes",
	} {
		t.Run(deletionPoint, func(t *testing.T) {
			env.Reset(t)
			terminatedNode := env.CreateNode(t, testbed.WithCSIDriver())
			set := env.CreateStatefulSet(t, "db", terminatedNode)
			spare := env.CreateNode(t, testbed.WithCSIDriver())
			env.TerminateInstance(terminatedNode)
			env.BackdateHeartbeats(t, 20*time.Second, terminatedNode)

			payload, remove := testbed.TerminatedEvent(terminatedNode.InstanceID), sync.OnceFunc(func() { env.ForceDelete(t, terminatedNode.Object()) })
			switch deletionPoint {
			case "before the sweep":
				payload = testbed.ScheduledEvent()
				remove()
			case "before the event":
				remove()
			}
			env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if e.Verb+" "+e.Path() == deletionPoint {
					remove()
				}
			})
			env.StartLambda(t, testbed.Reaper).Invoke(t, payload)

			testbed.WaitUntil(t, "the volume of pod "+set.Pod().Name+" to attach to Node "+spare.Name, func() bool {
				return slices.Equal(env.ListAttachedNodes(t, set.Volume), []string{spare.Name})
			})
			expect.NotFound(t, env, terminatedNode.Object(), terminatedNode.NodeClaim())
			expect.NotDeleted(t, env, spare.Object())
		})
	}
}

func TestVolumeOfAStoppedInstanceReattachesAndItsNodeIsUncordoned(t *testing.T) {
	env.Reset(t)
	stoppedNode := env.CreateNode(t, testbed.WithCSIDriver())
	set := env.CreateStatefulSet(t, "db", stoppedNode)
	spare, reaper := env.CreateNode(t, testbed.WithCSIDriver()), env.StartLambda(t, testbed.Reaper)
	env.StopInstance(stoppedNode)
	env.BackdateHeartbeats(t, 20*time.Second, stoppedNode)

	reaper.Invoke(t, testbed.StateChangeEvent(stoppedNode.InstanceID, "stopped"))

	testbed.WaitUntil(t, "the volume of pod "+set.Pod().Name+" to attach to Node "+spare.Name, func() bool { return slices.Equal(env.ListAttachedNodes(t, set.Volume), []string{spare.Name}) })
	expect.NotDeleted(t, env, stoppedNode.Object(), stoppedNode.NodeClaim())
	testbed.WaitUntil(t, "Node "+stoppedNode.Name+" to be uncordoned", func() bool {
		env.RestartNode(t, stoppedNode)
		reaper.Invoke(t, testbed.ScheduledEvent())
		return !testbed.Get(t, env, stoppedNode.Object()).Spec.Unschedulable
	})
}

func TestPlaceholderIsGarbageCollectedIfTheReaperCrashes(t *testing.T) {
	env.Reset(t)
	terminatedNode := env.CreateNode(t, testbed.WithCSIDriver())
	env.CreateStatefulSet(t, "db", terminatedNode)
	env.TerminateInstance(terminatedNode)
	env.ForceDelete(t, terminatedNode.Object())
	proxy, function, creationResults := env.StartAPIProxy(t), env.StartLambda(t, testbed.Reaper), make(chan int, 1)
	proxy.SetHook(func(e *testbed.Exchange) {
		if e.Verb == "create" && e.Resource == "nodes" {
			e.Forward()
			function.Kill()
			creationResults <- e.Code
		}
	})

	function.TryInvoke(testbed.TerminatedEvent(terminatedNode.InstanceID))

	expect.Equal(t, "the placeholder's creation", <-creationResults, 201)
	testbed.WaitUntil(t, "placeholder Node "+terminatedNode.Name+" to be deleted", func() bool { return !env.Exists(t, terminatedNode.Object()) })
}

func TestJobThatIgnoresDisruptionsRetriesAfterAReap(t *testing.T) {
	env.Reset(t)
	terminatedNode := env.CreateNode(t)
	job := createProtectedJob(t)
	spare := env.CreateNode(t)
	env.TerminateInstance(terminatedNode)
	env.BackdateHeartbeats(t, 20*time.Second, terminatedNode)

	env.StartLambda(t, testbed.Reaper).Invoke(t, testbed.TerminatedEvent(terminatedNode.InstanceID))

	waitForJobRetry(t, job, spare)
}

// After the volume has reattached, only the NodeClaim references the deleted Node, and the reaper deletes no pod based on
// its status.nodeName.
func TestJobRetriesIfTheReaperCrashesAfterDetachingAnOrphanedVolume(t *testing.T) {
	const quarantine = 40 * time.Second // the pod garbage collector's delay before it deletes the pods of a missing Node
	env.Reset(t)
	terminatedNode := env.CreateNode(t, testbed.WithCSIDriver())
	job, set := createProtectedJob(t), env.CreateStatefulSet(t, "db", terminatedNode)
	spare := env.CreateNode(t, testbed.WithCSIDriver())
	env.TerminateInstance(terminatedNode)
	env.BackdateHeartbeats(t, 20*time.Second, terminatedNode)
	env.ForceDelete(t, terminatedNode.Object())
	proxy, function := env.StartAPIProxy(t), env.StartLambda(t, testbed.Reaper)
	proxy.SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" && e.Resource == "pods" {
			e.Forward()
			function.Kill()
		}
	})

	function.TryInvoke(testbed.TerminatedEvent(terminatedNode.InstanceID))
	testbed.WaitUntil(t, "the volume of pod "+set.Pod().Name+" to attach to Node "+spare.Name, func() bool { return slices.Equal(env.ListAttachedNodes(t, set.Volume), []string{spare.Name}) })
	env.StartLambda(t, testbed.Reaper).Invoke(t, testbed.TerminatedEvent(terminatedNode.InstanceID))

	expect.NotFound(t, env, terminatedNode.NodeClaim())
	time.Sleep(quarantine)
	waitForJobRetry(t, job, spare)
}

func TestBlockedPodAndProtectedJobStopAtLastCallAndTheJobRetries(t *testing.T) {
	env.Reset(t)
	terminatedNode := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	job, set := createProtectedJob(t), env.CreateStatefulSet(t, "db", terminatedNode)
	env.CreatePDB(t, "db", 0)
	spare := env.CreateNode(t)

	// With 30 s of grace, last call is 35 s before the deadline.
	response := env.StartLambda(t, testbed.Drainer).Invoke(t, testbed.SpotWarningEvent(terminatedNode.InstanceID, time.Now().Add(-82*time.Second)))

	if pods := expect.FindEntry(t, response, report.Changed, report.Interrupted).Pods; len(pods.LastCall) != 2 || len(pods.Evicted) != 0 {
		t.Errorf("the entry's pods are %+v, expected 2 in LastCall and 0 in Evicted", pods)
	}
	waitForJobRetry(t, job, spare)
	testbed.WaitUntil(t, "the volume of pod "+set.Pod().Name+" to attach to Node "+spare.Name, func() bool { return slices.Equal(env.ListAttachedNodes(t, set.Volume), []string{spare.Name}) })
}

// createProtectedJob creates a do-not-disrupt Job that fails permanently at its first pod failure, unless that is a
// disruption. It returns when the Job's pod is running.
func createProtectedJob(t *testing.T) *batchv1.Job {
	job := &batchv1.Job{
		Namespace: testbed.Namespace, GenerateName: "report-",
		Spec: batchv1.JobSpec{
			BackoffLimit: new(int32(0)),
			PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
				Action:          batchv1.PodFailurePolicyActionIgnore,
				OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
			}}},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"}},
				Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main", Image: "report"}}},
			},
		},
	}
	env.Create(t, job)
	testbed.WaitUntil(t, "the pod of Job "+job.Name+" to be scheduled", func() bool { return getJobNodeName(t, job) != "" })
	return job
}

func waitForJobRetry(t *testing.T, job *batchv1.Job, node *testbed.Node) {
	testbed.WaitUntil(t, "the pod of Job "+job.Name+" to run on Node "+node.Name, func() bool { return getJobNodeName(t, job) == node.Name })
	expect.Equal(t, "failures counted against the Job", testbed.Get(t, env, job).Status.Failed, 0)
}

func getJobNodeName(t *testing.T, job *batchv1.Job) (node string) {
	pods, err := env.Kube.CoreV1().Pods(job.Namespace).List(t.Context(),
		metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + job.Name, FieldSelector: "status.phase=Running"})
	if err != nil {
		t.Fatal(err)
	}
	for _, pod := range pods.Items {
		node = pod.Spec.NodeName
	}
	return node
}
