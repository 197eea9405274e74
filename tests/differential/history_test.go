package differential

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// podState is the part of a pod that the oracle reads.
type podState struct {
	uid                     types.UID
	name, nodeName          string
	controllerKind          string // changes when the drainer releases the pod
	isReady, isCrashLooping bool
	isTerminating           bool // also true once isDeleted is
	isDeleted               bool
}

// podEvent is a change of a podState. Its time is when the watch delivered it, which is never before it happened.
type podEvent struct {
	podState
	time time.Time
}

// podEvents are the events of one workload, in resourceVersion order.
type podEvents []podEvent

// listPods returns the last state of each pod that still exists, in order of creation.
func (events podEvents) listPods() []podState {
	var pods []podState
	for _, event := range events {
		if index := slices.IndexFunc(pods, func(pod podState) bool { return pod.uid == event.uid }); index >= 0 {
			pods[index] = event.podState
		} else {
			pods = append(pods, event.podState)
		}
	}
	return slices.DeleteFunc(pods, func(pod podState) bool { return pod.isDeleted })
}

// countPods counts the pods that are not terminating and satisfy predicate.
func (events podEvents) countPods(predicate func(podState) bool) (count int) {
	for _, pod := range events.listPods() {
		if !pod.isTerminating && predicate(pod) {
			count++
		}
	}
	return count
}

func (events podEvents) countReady() int {
	return events.countPods(func(pod podState) bool { return pod.isReady })
}

// history is what was observed of one draw.
type history struct {
	events       podEvents
	setupCount   int // the first setupCount events precede the cause, and leave exactly the original pods, all ready
	drainedNode  string
	startTime    time.Time // just before the cause was sent
	cordonTime   time.Time // when the cordon was first seen
	deadline     time.Time // zero for a voluntary drain
	powerOffTime time.Time // zero for a voluntary drain
	auditLog     string    // the drainer's writes to the pods, for failure messages only
}

func (h history) formatOffset(at time.Time) string {
	if at.IsZero() {
		return "never"
	}
	return fmt.Sprintf("%+.2fs", at.Sub(h.startTime).Seconds())
}

func (h history) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "cordon %s, deadline %s, power-off %s; pod events:\n", h.formatOffset(h.cordonTime), h.formatOffset(h.deadline), h.formatOffset(h.powerOffTime))
	for i := h.setupCount; i < len(h.events); i++ {
		event := h.events[i]
		location, state := "another node", "starting"
		switch event.nodeName {
		case "":
			location = "no node"
		case h.drainedNode:
			location = "the drained node"
		}
		switch {
		case event.isDeleted:
			state = "deleted"
		case event.isTerminating:
			state = "terminating"
		case event.isReady:
			state = "ready"
		case event.isCrashLooping:
			state = "crash-looping"
		}
		fmt.Fprintf(&text, "  %s %s (%s) on %s: %s; %d ready\n", h.formatOffset(event.time), event.name, event.controllerKind, location, state, h.events[:i+1].countReady())
	}
	return text.String() + "audit log:\n" + h.auditLog
}

// podRecorder records the pod events of one namespace, by app label.
type podRecorder struct {
	mu     sync.Mutex
	events map[string]podEvents
}

// startPodRecorder uses a single watch rather than an informer, because the oracle depends on the order of events across pods.
func startPodRecorder(t *testing.T, namespace string) *podRecorder {
	pods, err := env.Kube.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	requireNoError(t, err)
	watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), pods.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return env.Kube.CoreV1().Pods(namespace).Watch(ctx, options)
		},
	})
	requireNoError(t, err)
	recorder := &podRecorder{events: map[string]podEvents{}}
	var reader sync.WaitGroup
	t.Cleanup(reader.Wait)
	reader.Go(func() {
		for event := range watcher.ResultChan() {
			if pod, isPod := event.Object.(*corev1.Pod); isPod {
				recorder.recordEvent(pod.Labels["app"], parsePodState(pod, event.Type))
			} else if t.Context().Err() == nil {
				t.Errorf("the pod watch of namespace %s failed: %v", namespace, event.Object)
			}
		}
	})
	return recorder
}

func (r *podRecorder) recordEvent(appName string, state podState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.events[appName].listPods(), state) {
		r.events[appName] = append(r.events[appName], podEvent{state, time.Now()})
	}
}

func (r *podRecorder) listEvents(d draw) podEvents {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.events[d.appName()])
}

func parsePodState(pod *corev1.Pod, eventType watch.EventType) podState {
	state := podState{uid: pod.UID, name: pod.Name, nodeName: pod.Spec.NodeName, isDeleted: eventType == watch.Deleted}
	state.isTerminating = state.isDeleted || pod.DeletionTimestamp != nil
	if controller := metav1.GetControllerOf(pod); controller != nil {
		state.controllerKind = controller.Kind
	}
	state.isReady = slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	state.isCrashLooping = slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Waiting != nil && s.State.Waiting.Reason == "CrashLoopBackOff"
	})
	return state
}
