package reap

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job"
)

// podDeleteConcurrency is low enough to leave client and API server concurrency for Node requests if every pod deletion
// blocks.
const podDeleteConcurrency = 48

// podDeleter force-deletes the pods of all machines in a run, in submission order. It ignores PodDisruptionBudgets and
// do-not-disrupt, because the pods are no longer running.
type podDeleter struct {
	job.Env
	semaphore *semaphore.Weighted
	// stalled is cancelled when a deletion is slow, for example on an admission webhook. After that, no Node's deletion
	// waits for its pods.
	stalled     context.Context
	markStalled context.CancelFunc

	mu           sync.Mutex
	slowFailures map[workloadKey]error // workloads with a slow, failed deletion; their other pods are skipped
}

// workloadKey groups the pods that an admission webhook is likely to treat identically.
type workloadKey struct{ namespace, name string }

func getWorkloadKey(p *corev1.Pod) workloadKey {
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		return workloadKey{p.Namespace, string(owner.UID)}
	}
	return workloadKey{p.Namespace, p.Name}
}

func newPodDeleter(env job.Env) *podDeleter {
	d := &podDeleter{Env: env, semaphore: semaphore.NewWeighted(podDeleteConcurrency), slowFailures: map[workloadKey]error{}}
	d.stalled, d.markStalled = context.WithCancel(context.Background())
	return d
}

// podDeletion is the asynchronous deletion of one pod. Its other fields may be read after done is closed.
type podDeletion struct {
	done     chan struct{}
	original *corev1.Pod // the pod as listed, before any write
	pod      kube.GuardedPod
	err      error
}

// startDeletions starts deleting pods, and does not block.
func (d *podDeleter) startDeletions(ctx context.Context, id instance.ID, pods []*corev1.Pod) []*podDeletion {
	deletions := make([]*podDeletion, len(pods))
	for i, p := range pods {
		deletions[i] = &podDeletion{done: make(chan struct{}), original: p, pod: d.Cluster.GuardPod(p)}
		go func() {
			defer close(deletions[i].done)
			deletions[i].err = d.deleteWithLimit(ctx, id, deletions[i].pod)
		}()
	}
	return deletions
}

// waitForDeletions blocks until deletions have finished, or any deletion of the run has stalled.
func (d *podDeleter) waitForDeletions(deletions []*podDeletion) {
	for _, deletion := range deletions {
		select {
		case <-deletion.done:
		case <-d.stalled.Done():
		}
	}
}

func (d *podDeleter) deleteWithLimit(ctx context.Context, id instance.ID, p kube.GuardedPod) error {
	if err := d.semaphore.Acquire(ctx, 1); err != nil {
		return d.getSkipError(p.Object, err)
	}
	defer d.semaphore.Release(1)
	if err := d.getSkipError(p.Object, nil); err != nil {
		return err
	}
	stallTimer := time.AfterFunc(kube.SlowResponseThreshold, d.markStalled)
	err := d.forceDeletePod(ctx, id, p)
	if timedOut := !stallTimer.Stop(); timedOut && err != nil && ctx.Err() == nil && !kube.IsStaleTarget(err) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.slowFailures[getWorkloadKey(p.Object)] = err
	}
	return err
}

// getSkipError returns the reason why p is not deleted, or nil if it may be. acquireErr is the error in acquiring the
// semaphore.
func (d *podDeleter) getSkipError(p *corev1.Pod, acquireErr error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.slowFailures[getWorkloadKey(p)]; err != nil {
		return fmt.Errorf("deletion of pod %s was skipped after a slow failure for another pod of its workload: %w", kube.NamespacedName(p), err)
	}
	if acquireErr == nil {
		return nil
	}
	for _, err := range d.slowFailures {
		return fmt.Errorf("deletion of pod %s was skipped because other deletions blocked until the deadline: %w", kube.NamespacedName(p), err)
	}
	return fmt.Errorf("delete Pod %s: %w", kube.NamespacedName(p), acquireErr)
}

// needsDisruptionStatus reports whether p must get the DisruptionTarget condition and the phase Failed before it is
// deleted. ReplicaSets and StatefulSets replace any deleted pod, but other owners, especially Jobs, need the status that
// Kubernetes' pod garbage collector would set. A pod with a finalizer must be Failed, or its volumes stay attached.
func needsDisruptionStatus(p *corev1.Pod) bool {
	isReplacedOnDelete := pod.IsControlledBy(p, "apps/v1", "ReplicaSet") || pod.IsControlledBy(p, "apps/v1", "StatefulSet")
	return !isReplacedOnDelete || len(p.Finalizers) > 0
}

func (d *podDeleter) forceDeletePod(ctx context.Context, id instance.ID, p kube.GuardedPod) error {
	var markErr error
	if needsDisruptionStatus(p.Object) {
		markErr = p.MarkDisrupted(ctx, kube.Disruption{Reason: "DeletionByNodemedic", Message: "instance " + string(id) + " is terminated or stopped", At: d.Now(), SetPhaseFailed: true})
	}
	// A permanent rejection of the status patch would recur on every retry, so it must not prevent the deletion.
	if markErr != nil && !kube.IsPermanent(markErr) {
		return markErr
	}
	if err := p.DeleteWithGracePeriod(ctx, 0); err != nil {
		return err
	}
	return markErr
}
