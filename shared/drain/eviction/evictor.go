// Package eviction evicts the pods of one node at a limited rate, and gives them their last call.
package eviction

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/retry"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// minConcurrency is how many of a node's pods are evicted at a time. In a burst of interruptions each node has its own invocation,
	// and 50 invocations with 30 concurrent requests overflow the API server's queues, which takes three times as long.
	minConcurrency = 4
	// maxRounds raises the concurrency on a node with many pods, so that even if every request hangs, the last pod is
	// evicted long before its last call.
	maxRounds = 8
	// SlowRequestTimeout is how long a hanging request, such as one that waits for a webhook, occupies its slot.
	SlowRequestTimeout = 2 * time.Second
	// maxThrottledAttempts is how often a throttled eviction is sent before it frees its slot.
	maxThrottledAttempts = 4
	// deniedBackoffFactor slows the retries of an eviction that only a configuration change can unblock.
	deniedBackoffFactor = 8
)

// Evictor evicts pods, and remembers each pod's last result. It is safe for concurrent use on different pods.
type Evictor struct {
	Cluster *kube.Client
	Now     func() time.Time
	// ListPDBs returns the PodDisruptionBudgets of all namespaces.
	ListPDBs func(context.Context) ([]*policyv1.PodDisruptionBudget, error)
	// OnRemoval is called for each pod that a request of this Evictor has started to terminate.
	OnRemoval func(Removal)

	mutex   sync.Mutex
	results map[types.UID]Result
}

// Removal is an accepted eviction or last call.
type Removal struct {
	Pod        *corev1.Pod
	IsLastCall bool
	// Overridden names the PodDisruptionBudget, annotation or admission rule that a last call overrode, or is "".
	Overridden string
}

// Result is the outcome of the last request for a pod.
type Result struct {
	// IsAccepted is true if the pod is terminating or deleted.
	IsAccepted bool
	Err        error

	failureCount int
	backoff      timeutil.Timer
}

// IsBlocked reports whether err is a deliberate rejection of an eviction, rather than a fault.
func IsBlocked(err error) bool {
	return errors.Is(err, kube.ErrPDBViolation) || errors.Is(err, kube.ErrAdmissionDenied)
}

// IsPermanentlyBlocked reports whether err persists until an operator changes the configuration.
func IsPermanentlyBlocked(err error) bool {
	return errors.Is(err, kube.ErrMultiplePDBs) || kube.IsPermanent(err)
}

// GetResult returns the result for p, which is zero if no request was made.
func (e *Evictor) GetResult(p *corev1.Pod) Result {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.results[p.UID]
}

// EvictAll evicts the pods that are not in backoff. Critical pods are last, since the others may need them to terminate.
func (e *Evictor) EvictAll(ctx context.Context, pods []*corev1.Pod) {
	pods = e.filterRetryablePods(ctx, pods)
	var requests sync.WaitGroup
	for _, isCritical := range []bool{false, true} {
		group := slices.DeleteFunc(slices.Clone(pods), func(p *corev1.Pod) bool { return pod.IsCritical(p) != isCritical })
		parallel.ForEach(max(minConcurrency, len(group)/maxRounds), group, func(p *corev1.Pod) {
			if ctx.Err() != nil {
				return
			}
			slot, freeSlot := context.WithTimeout(ctx, SlowRequestTimeout)
			requests.Go(func() {
				defer freeSlot()
				e.Evict(ctx, p)
			})
			<-slot.Done()
		})
	}
	requests.Wait()
}

// filterRetryablePods omits the pods whose eviction would be rejected again. For pods that a PodDisruptionBudget has
// blocked it lists the PodDisruptionBudgets, which is one request for any number of pods.
func (e *Evictor) filterRetryablePods(ctx context.Context, pods []*corev1.Pod) []*corev1.Pod {
	getAllowance := sync.OnceValue(func() pod.PDBAllowance {
		pdbs, _ := e.ListPDBs(ctx) // on an error, every eviction is sent again
		return pod.NewPDBAllowance(pdbs)
	})
	return slices.DeleteFunc(slices.Clone(pods), func(p *corev1.Pod) bool {
		result := e.GetResult(p)
		return result.IsAccepted || result.backoff.IsRunning() || errors.Is(result.Err, kube.ErrPDBViolation) && len(getAllowance().Consume(p)) > 0
	})
}

// Evict requests the eviction of p. It retries a throttled request itself: if that freed the slot, each rejection would
// admit one more concurrent request.
func (e *Evictor) Evict(ctx context.Context, p *corev1.Pod) Result {
	writer := e.Cluster.GuardPod(p)
	isPermanent := func(err error) bool { return !kube.IsThrottled(err) }
	err := retry.Policy{MaxAttempts: maxThrottledAttempts, IsPermanent: isPermanent}.Do(ctx, writer.Evict)
	return e.recordResult(writer, Removal{Pod: p}, err)
}

func (e *Evictor) recordResult(writer kube.GuardedPod, removal Removal, err error) Result {
	result := e.GetResult(removal.Pod)
	isInterrupted := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
	switch {
	case err == nil || kube.IsStaleTarget(err):
		result = Result{IsAccepted: true}
	case !isInterrupted || result.Err == nil: // the previous rejection is more informative than an interruption
		delay := retry.Policy{}.Delay(result.failureCount)
		if errors.Is(err, kube.ErrAdmissionDenied) || IsPermanentlyBlocked(err) {
			delay *= deniedBackoffFactor
		}
		result = Result{Err: err, failureCount: result.failureCount + 1, backoff: timeutil.StartTimer(delay)}
	}
	if err == nil && writer.HasWritten {
		e.OnRemoval(removal)
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.results == nil {
		e.results = map[types.UID]Result{}
	}
	e.results[removal.Pod.UID] = result
	return result
}
