//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

const serverPort = 8080

// withServer makes ./server the pod's container, with a readiness probe and the given flags.
func withServer(flags ...string) testbed.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.DNSPolicy = corev1.DNSDefault
		pod.Spec.Containers = []corev1.Container{{
			Name: "server", Image: imageName, ImagePullPolicy: corev1.PullNever,
			Args: append([]string{fmt.Sprint("-port=", serverPort)}, flags...),
			Env:  []corev1.EnvVar{{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}},
			ReadinessProbe: &corev1.Probe{
				HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(serverPort)}, PeriodSeconds: 1, TimeoutSeconds: 10,
			},
		}}
	}
}

// withPreStopSleep must follow withServer.
func withPreStopSleep(duration time.Duration) testbed.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(duration.Seconds())}}}
	}
}

// startPod creates a pod without a controller on node, and waits until it is Ready.
func startPod(t *testing.T, node *realNode, options ...testbed.PodOption) *corev1.Pod {
	t.Helper()
	// The kubelet writes the status, so the one that the testbed would write is cleared.
	pod := env.CreatePod(t, node.Node, append(options, func(pod *corev1.Pod) { pod.Status = corev1.PodStatus{} })...)
	waitUntil(t, "pod "+pod.Name+" to be Ready", func() bool { return isPodReady(testbed.Get(t, env, pod)) })
	return pod
}

func isPodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
}
