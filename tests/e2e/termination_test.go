//go:build e2e

package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// exitCodeSIGKILL is the exit code of a container that was killed at the end of its grace period.
const exitCodeSIGKILL = 137

// withFinalizer keeps a deleted pod in the API, so that its final status can be read.
func withFinalizer(pod *corev1.Pod) { pod.Finalizers = []string{"nodemedic.io/e2e"} }

// evictPod returns a time just before the eviction.
func evictPod(t *testing.T, pod *corev1.Pod) time.Time {
	t.Helper()
	requestTime := time.Now()
	requireNoError(t, env.Client.SubResource("eviction").Create(t.Context(), pod, &policyv1.Eviction{}))
	return requestTime
}

// waitForKubeletDeletion waits for the kubelet's own delete of pod, which has a grace period of 0. It returns the
// final state of the container, and when the container received SIGTERM.
func waitForKubeletDeletion(t *testing.T, pod *corev1.Pod) (state *corev1.ContainerStateTerminated, sigtermTime time.Time) {
	t.Helper()
	waitUntil(t, "the kubelet to delete pod "+pod.Name, func() bool { return *testbed.Get(t, env, pod).DeletionGracePeriodSeconds == 0 })
	if state = pod.Status.ContainerStatuses[0].State.Terminated; state == nil {
		t.Fatalf("the kubelet deleted pod %s before its container had terminated: %+v", pod.Name, pod.Status)
	}
	sigtermTime, err := time.Parse(time.RFC3339Nano, state.Message)
	if err != nil {
		t.Fatalf("pod %s recorded no SIGTERM: %v", pod.Name, err)
	}
	return state, sigtermTime
}

// assertElapsedAtLeast allows one second less than minimum, because a pod's status has times in whole seconds.
func assertElapsedAtLeast(t *testing.T, description string, elapsed, minimum time.Duration) {
	t.Helper()
	if elapsed < minimum-time.Second {
		t.Errorf("%s after %s, expected at least %s", description, elapsed, minimum)
	}
}

func testPodTermination(t *testing.T) {
	node := startNode(t)

	for name, testCase := range map[string]struct {
		exitCodeFlag  string
		expectedPhase corev1.PodPhase
	}{
		"exit code 0 ends the grace period early":   {"-exit-code=0", corev1.PodSucceeded},
		"exit code 143 ends the grace period early": {"-exit-code=143", corev1.PodFailed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pod := startPod(t, node, withServer(testCase.exitCodeFlag), testbed.WithGracePeriod(24*time.Hour), withFinalizer)

			evictPod(t, pod)

			waitForKubeletDeletion(t, pod)
			expect.Equal(t, "phase", pod.Status.Phase, testCase.expectedPhase)
			expect.Equal(t, "Ready", isPodReady(pod), false)
		})
	}

	t.Run("SIGKILL follows the grace period", func(t *testing.T) {
		t.Parallel()
		const gracePeriod = 8 * time.Second
		pod := startPod(t, node, withServer("-ignore-sigterm"), testbed.WithGracePeriod(gracePeriod), withFinalizer)

		evictionTime := evictPod(t, pod)

		state, _ := waitForKubeletDeletion(t, pod)
		expect.Equal(t, "exit code", state.ExitCode, exitCodeSIGKILL)
		expect.Equal(t, "phase", pod.Status.Phase, corev1.PodFailed)
		assertElapsedAtLeast(t, "SIGKILL", state.FinishedAt.Sub(evictionTime), gracePeriod)
	})

	t.Run("SIGTERM follows the preStop sleep", func(t *testing.T) {
		t.Parallel()
		pod := startPod(t, node, withServer(), withPreStopSleep(preStopSleep), withFinalizer)

		evictionTime := evictPod(t, pod)

		_, sigtermTime := waitForKubeletDeletion(t, pod)
		assertElapsedAtLeast(t, "SIGTERM", sigtermTime.Sub(evictionTime), preStopSleep)
	})

	t.Run("a terminating pod stays Ready until it exits", func(t *testing.T) {
		t.Parallel()
		pod := startPod(t, node, withServer("-ignore-sigterm"), testbed.WithGracePeriod(24*time.Hour))

		evictPod(t, pod)
		time.Sleep(5 * time.Second)

		expect.Equal(t, "phase", testbed.Get(t, env, pod).Status.Phase, corev1.PodRunning)
		expect.Equal(t, "Ready", isPodReady(pod), true)
	})

	t.Run("a delete overrides the grace period of the spec", func(t *testing.T) {
		t.Parallel()
		pod := startPod(t, node, withServer("-ignore-sigterm"), testbed.WithGracePeriod(24*time.Hour), withFinalizer)

		env.Delete(t, pod, client.GracePeriodSeconds(3))

		state, _ := waitForKubeletDeletion(t, pod)
		expect.Equal(t, "exit code", state.ExitCode, exitCodeSIGKILL)
	})

	t.Run("a second delete does not shorten the grace period", func(t *testing.T) {
		t.Parallel()
		const gracePeriod = 15 * time.Second
		pod := startPod(t, node, withServer("-ignore-sigterm"), testbed.WithGracePeriod(gracePeriod), withFinalizer)
		evictionTime := evictPod(t, pod)
		waitUntil(t, "a Killing Event for pod "+pod.Name, func() bool { return hasEvent(t, pod, "Killing") })

		env.Delete(t, pod, client.GracePeriodSeconds(1))

		state, _ := waitForKubeletDeletion(t, pod)
		assertElapsedAtLeast(t, "SIGKILL", state.FinishedAt.Sub(evictionTime), gracePeriod)
	})

	t.Run("the end of the grace period interrupts a preStop sleep", func(t *testing.T) {
		t.Parallel()
		const gracePeriod = 5 * time.Second
		pod := startPod(t, node, withServer(), withPreStopSleep(time.Hour), testbed.WithGracePeriod(24*time.Hour), withFinalizer)
		deletionTime := time.Now()

		env.Delete(t, pod, client.GracePeriodSeconds(int64(gracePeriod.Seconds())))

		_, sigtermTime := waitForKubeletDeletion(t, pod)
		assertElapsedAtLeast(t, "SIGTERM", sigtermTime.Sub(deletionTime), gracePeriod)
	})
}

func hasEvent(t *testing.T, pod *corev1.Pod, reason string) bool {
	t.Helper()
	var events corev1.EventList
	requireNoError(t, env.Client.List(t.Context(), &events, client.MatchingFields{"involvedObject.uid": string(pod.UID), "reason": reason}))
	return len(events.Items) > 0
}
