package draintest

import (
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// ReadyPodRecorder records the minimum number of ready pods that a workload has had. It reads every event of one watch,
// so it cannot miss a short drop.
type ReadyPodRecorder struct {
	name        string
	minimum     atomic.Int64
	watchClosed atomic.Bool
}

// WatchReadyPods records the pods of w from now until the test ends.
func WatchReadyPods(t *testing.T, env *testbed.Environment, w testbed.Workload) *ReadyPodRecorder {
	t.Helper()
	pods, options := env.Kube.CoreV1().Pods(testbed.Namespace), metav1.ListOptions{LabelSelector: "app=" + w.Name}
	list, err := pods.List(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	options.ResourceVersion = list.ResourceVersion
	watcher, err := pods.Watch(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	readyUIDs := sets.New[types.UID]()
	for _, pod := range list.Items {
		if isReady(&pod) {
			readyUIDs.Insert(pod.UID)
		}
	}
	recorder := &ReadyPodRecorder{name: w.Name}
	recorder.minimum.Store(int64(readyUIDs.Len()))
	go func() {
		defer recorder.watchClosed.Store(true)
		for event := range watcher.ResultChan() {
			pod, isPod := event.Object.(*corev1.Pod)
			switch {
			case !isPod:
				return
			case event.Type != watch.Deleted && isReady(pod):
				readyUIDs.Insert(pod.UID)
			default:
				readyUIDs.Delete(pod.UID)
				recorder.minimum.Store(min(recorder.minimum.Load(), int64(readyUIDs.Len())))
			}
		}
	}()
	return recorder
}

// AssertMinimum checks that the lowest number of ready pods so far equals expected.
func (r *ReadyPodRecorder) AssertMinimum(t *testing.T, expected int) {
	t.Helper()
	if r.watchClosed.Load() {
		t.Fatalf("the watch of the pods of %s closed early", r.name)
	}
	expect.Equal(t, "minimum number of ready pods of "+r.name, int(r.minimum.Load()), expected)
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
