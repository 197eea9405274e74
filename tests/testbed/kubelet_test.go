package testbed_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// podSummary is the part of a pod's status that the startup options determine.
type podSummary struct {
	phase                          corev1.PodPhase
	isReady                        bool
	waitingReason                  string
	restartCount, initRestartCount int32
}

func waitForSummary(t *testing.T, pod *corev1.Pod, expected podSummary) {
	t.Helper()
	testbed.WaitUntil(t, "the expected status of pod "+pod.Name, func() bool {
		status := testbed.Get(t, env, pod).Status
		actual := podSummary{phase: status.Phase, isReady: slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})}
		for _, container := range status.ContainerStatuses {
			actual.restartCount = min(container.RestartCount, 1)
			if container.State.Waiting != nil {
				actual.waitingReason = container.State.Waiting.Reason
			}
		}
		for _, container := range status.InitContainerStatuses {
			actual.initRestartCount = container.RestartCount
		}
		return actual == expected
	})
}

func TestKubeletReportsStartupFaultsUntilTheOverrideIsRemoved(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	node := env.CreateNode(t)
	for name, c := range map[string]struct {
		option   testbed.PodOption
		expected podSummary
	}{
		"restart":      {testbed.WithOneRestart(), podSummary{phase: corev1.PodRunning, restartCount: 1}},
		"init-restart": {testbed.WithOneInitRestart(), podSummary{phase: corev1.PodPending, waitingReason: "PodInitializing", initRestartCount: 1}},
		"crash-loop":   {testbed.WithCrashLoop(), podSummary{phase: corev1.PodRunning, waitingReason: "CrashLoopBackOff", restartCount: 1}},
		"lock":         {testbed.WithExclusiveLock(), podSummary{phase: corev1.PodRunning, waitingReason: "CrashLoopBackOff", restartCount: 1}},
		"never-ready":  {testbed.WithFailingReadinessProbe(), podSummary{phase: corev1.PodRunning}},
	} {
		t.Run(name, func(t *testing.T) {
			original := env.CreatePod(t, node, testbed.WithAppLabel(name))
			env.OverrideStartup(name, c.option, testbed.WithStartupDelay(time.Hour))

			replacement := env.CreatePod(t, node, testbed.WithAppLabel(name), func(pod *corev1.Pod) { pod.Status = corev1.PodStatus{} })

			waitForSummary(t, replacement, c.expected)
			waitForSummary(t, original, podSummary{phase: corev1.PodRunning, isReady: true})
			env.OverrideStartup(name)
			waitForSummary(t, replacement, podSummary{
				phase: corev1.PodRunning, isReady: true, restartCount: c.expected.restartCount, initRestartCount: c.expected.initRestartCount,
			})
		})
	}
}

func TestKubeletWaitsForTheShutdownDelayUpToTheGracePeriod(t *testing.T) {
	env.Reset(t)
	env.StartKubelets(t)
	node := env.CreateNode(t)
	exiting := env.CreatePod(t, node, testbed.WithShutdownDelay(time.Second), testbed.WithGracePeriod(time.Hour))
	killedPod := env.CreatePod(t, node, testbed.WithShutdownDelay(time.Hour), testbed.WithGracePeriod(time.Second))
	hung := env.CreatePod(t, node, testbed.WithShutdownDelay(time.Hour), testbed.WithGracePeriod(time.Hour))
	env.Delete(t, hung)

	for _, pod := range []*corev1.Pod{exiting, killedPod} {
		startTime := time.Now()
		env.Delete(t, pod)
		testbed.WaitUntil(t, "pod "+pod.Name+" to be removed", func() bool { return !env.Exists(t, pod) })
		if elapsedTime := time.Since(startTime); elapsedTime < time.Second {
			t.Errorf("pod %s was removed after %s, expected at least 1s", pod.Name, elapsedTime)
		}
	}

	waitForSummary(t, hung, podSummary{phase: corev1.PodRunning, isReady: true})
}
