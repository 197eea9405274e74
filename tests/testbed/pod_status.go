package testbed

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file builds the pod statuses that a kubelet reports.

// The kubelet's restart backoff doubles from initialRestartBackoff up to maxRestartBackoff. The first restart has none.
const (
	initialRestartBackoff = 10 * time.Second
	maxRestartBackoff     = 5 * time.Minute
)

// markReady reports every container as running and ready, and keeps earlier restart counts.
// Without container statuses, Kubernetes would detach a terminating pod's volumes early.
func markReady(pod *corev1.Pod) {
	markRunning(pod)
	for i := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[i].Ready = true
	}
	setConditions(pod, corev1.ConditionTrue, corev1.ContainersReady, corev1.PodReady)
}

// markRunning reports the init containers as completed, and every other container as running and unready.
func markRunning(pod *corev1.Pod) {
	resetContainerStatuses(pod, corev1.PodRunning, newRunningState())
	for i := range pod.Status.InitContainerStatuses {
		status := &pod.Status.InitContainerStatuses[i]
		status.Ready, status.State = true, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
	}
	setConditions(pod, corev1.ConditionTrue, corev1.PodInitialized)
}

// markRestarted reports the first container as running again after one failure.
func markRestarted(pod *corev1.Pod) {
	markRunning(pod)
	setRestartCount(&pod.Status.ContainerStatuses[0], 1)
}

// markInitRestarted reports an init container as running again after one failure.
func markInitRestarted(pod *corev1.Pod) {
	resetContainerStatuses(pod, corev1.PodPending, newWaitingState("PodInitializing"))
	pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "init", Started: new(true), State: newRunningState()}}
	setRestartCount(&pod.Status.InitContainerStatuses[0], 1)
	setConditions(pod, corev1.ConditionFalse, corev1.PodInitialized)
}

// markCrashLooping reports the first container as waiting for its next restart.
func markCrashLooping(pod *corev1.Pod, restartCount int32) {
	markRunning(pod)
	status := &pod.Status.ContainerStatuses[0]
	status.Started, status.State = new(false), newWaitingState("CrashLoopBackOff")
	setRestartCount(status, restartCount)
}

// markTerminated reports every container as having exited on SIGTERM without a handler.
func markTerminated(pod *corev1.Pod) {
	resetContainerStatuses(pod, corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 143, Reason: "Error", FinishedAt: metav1.Now()}})
}

// countRestarts returns the restartCount of a container that has failed on every start for elapsed.
func countRestarts(elapsed time.Duration) int32 {
	restartCount := int32(1)
	for backoff := initialRestartBackoff; elapsed >= backoff; backoff = min(2*backoff, maxRestartBackoff) {
		elapsed -= backoff
		restartCount++
	}
	return restartCount
}

// resetContainerStatuses reports an unready pod in phase, with every container in state.
func resetContainerStatuses(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	pod.Status.Phase = phase
	if pod.Status.StartTime == nil {
		pod.Status.StartTime = new(metav1.Now())
	}
	previous := pod.Status.ContainerStatuses
	pod.Status.ContainerStatuses = nil
	for i, container := range pod.Spec.Containers {
		status := corev1.ContainerStatus{Name: container.Name, Image: container.Image, Started: new(state.Running != nil), State: *state.DeepCopy()}
		if i < len(previous) {
			status.RestartCount, status.LastTerminationState = previous[i].RestartCount, previous[i].LastTerminationState
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
	setConditions(pod, corev1.ConditionTrue, corev1.PodScheduled, corev1.PodReadyToStartContainers)
	setConditions(pod, corev1.ConditionFalse, corev1.ContainersReady, corev1.PodReady)
}

func setRestartCount(status *corev1.ContainerStatus, restartCount int32) {
	status.RestartCount = restartCount
	status.LastTerminationState = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error", FinishedAt: metav1.Now()}}
}

// setConditions sets each of conditionTypes to status. A condition that already has that status keeps its transition time.
func setConditions(pod *corev1.Pod, status corev1.ConditionStatus, conditionTypes ...corev1.PodConditionType) {
	for _, conditionType := range conditionTypes {
		condition := corev1.PodCondition{Type: conditionType, Status: status, LastTransitionTime: metav1.Now()}
		index := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == conditionType })
		if index < 0 {
			pod.Status.Conditions = append(pod.Status.Conditions, condition)
		} else if pod.Status.Conditions[index].Status != status {
			pod.Status.Conditions[index] = condition
		}
	}
}

func newRunningState() corev1.ContainerState {
	return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
}

func newWaitingState(reason string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
}

func hasRunningContainer(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool { return status.State.Running != nil })
}
