package reap

import (
	"context"
	"errors"
	"reflect"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// newPod returns the pod default/app. An empty ownerKind gives it no controller.
func newPod(ownerKind string, finalizers ...string) *corev1.Pod {
	p := &corev1.Pod{Namespace: "default", Name: "app", Finalizers: finalizers}
	if ownerKind != "" {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, Name: "app", UID: types.UID(ownerKind), Controller: new(true)}}
	}
	return p
}

func newFinishedDeletion(p *corev1.Pod, err error) *podDeletion {
	deletion := &podDeletion{done: make(chan struct{}), original: p, err: err}
	deletion.pod.GuardedWriter = &kube.GuardedWriter[corev1.Pod, *corev1.Pod]{Object: p}
	close(deletion.done)
	return deletion
}

func TestNeedsDisruptionStatus(t *testing.T) {
	for name, testCase := range map[string]struct {
		pod      *corev1.Pod
		expected bool
	}{
		"ReplicaSet":                   {pod: newPod("ReplicaSet")},
		"StatefulSet":                  {pod: newPod("StatefulSet")},
		"StatefulSet with a finalizer": {pod: newPod("StatefulSet", "example.com/backup"), expected: true},
		"other controller":             {pod: newPod("Job"), expected: true},
		"no controller":                {pod: newPod(""), expected: true},
	} {
		if actual := needsDisruptionStatus(testCase.pod); actual != testCase.expected {
			t.Errorf("%s: got %t, expected %t", name, actual, testCase.expected)
		}
	}
}

func TestGetSkipError(t *testing.T) {
	p, sibling := newPod("ReplicaSet"), newPod("ReplicaSet")
	sibling.Name = "sibling"
	for name, testCase := range map[string]struct {
		failedPod            *corev1.Pod
		acquireErr, expected error
	}{
		"no failure":                    {},
		"failure in the same workload":  {failedPod: sibling, expected: errServer},
		"failure in another workload":   {failedPod: newPod("StatefulSet")},
		"deadline":                      {acquireErr: context.DeadlineExceeded, expected: context.DeadlineExceeded},
		"deadline after a slow failure": {failedPod: newPod("StatefulSet"), acquireErr: context.DeadlineExceeded, expected: errServer},
	} {
		deleter := newPodDeleter(job.Env{})
		if testCase.failedPod != nil {
			deleter.slowFailures[getWorkloadKey(testCase.failedPod)] = errServer
		}
		if err := deleter.getSkipError(p, testCase.acquireErr); !errors.Is(err, testCase.expected) {
			t.Errorf("%s: got error %v, expected %v", name, err, testCase.expected)
		}
	}
}

func TestSummarizeDeletions(t *testing.T) {
	names := []string{"default/app"}
	for name, testCase := range map[string]struct {
		pod             *corev1.Pod
		err             error
		expectedPods    report.Pods
		expectedEntries []entryKey
	}{
		"deleted":       {pod: newPod("ReplicaSet"), expectedPods: report.Pods{Deleted: names}},
		"no controller": {pod: newPod(""), expectedPods: report.Pods{Deleted: names, Ownerless: names}},
		"recreated":     {pod: newPod("StatefulSet"), err: kube.ErrRecreated},
		"request error": {pod: newPod("ReplicaSet"), err: errServer, expectedPods: report.Pods{Remaining: names}, expectedEntries: []entryKey{failureKey}},
		"Job finalizer": {pod: newPod("Job", batchv1.JobTrackingFinalizer), expectedPods: report.Pods{Remaining: names}},
		"foreign finalizer": {
			pod: newPod("StatefulSet", "example.com/backup"), expectedPods: report.Pods{Remaining: names},
			expectedEntries: []entryKey{{outcome: report.Finding, reason: report.PodHeld}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			summary := summarizeDeletions(t.Context(), []*podDeletion{newFinishedDeletion(testCase.pod, testCase.err)})
			if !reflect.DeepEqual(summary.pods, testCase.expectedPods) {
				t.Errorf("got pods %+v, expected %+v", summary.pods, testCase.expectedPods)
			}
			assertEntries(t, summary.buildProblemEntries(report.Entry{}), testCase.expectedEntries)
		})
	}
}

func TestFailureEntryPrefersAServerErrorToADeadline(t *testing.T) {
	for name, testCase := range map[string]struct {
		failures []error
		expected error
	}{
		"deadline first": {[]error{context.DeadlineExceeded, errServer}, errServer},
		"only deadlines": {[]error{context.DeadlineExceeded, context.DeadlineExceeded}, context.DeadlineExceeded},
	} {
		entries := podSummary{failures: testCase.failures}.buildProblemEntries(report.Entry{})
		if len(entries) != 1 || !errors.Is(entries[0].Err, testCase.expected) {
			t.Errorf("%s: got %+v, expected one entry with error %v", name, entries, testCase.expected)
		}
	}
}
