package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/surge"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// releaseTimeout is how long a forced drain retries the reads and the patch of a release before it evicts plainly.
	releaseTimeout = 10 * time.Second
	// surgeConcurrency is how many of a node's pods are released or restored at a time.
	surgeConcurrency = 8
)

// surger releases and restores the pods of one node.
type surger struct {
	*run
	evictor *eviction.Evictor
	changes *changeLog
	// releasedCount is this node's share of Reader.ReleasedPodCount.
	releasedCount int
	// readRetryTimer runs from the first of consecutive failed observations. It is nil after a successful one.
	readRetryTimer *timeutil.Timer
}

// surgeResult is a pod's decision after its release or restore.
type surgeResult struct {
	predict.Decision
	// failure is why the pod cannot be released, or "".
	failure string
}

func (s *surger) setReleasedCount(count int) {
	s.Reader.ReleasedPodCount.Add(int64(count - s.releasedCount))
	s.releasedCount = count
}

// observePods adds the observations that initial asks for to input, and returns the complete decisions.
func (s *surger) observePods(ctx context.Context, input *predict.Input, initial predict.Decisions) predict.Decisions {
	retryTimer := cmp.Or(s.readRetryTimer, new(timeutil.StartTimer(releaseTimeout)))
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	input.Observations, s.readRetryTimer = s.Reader.Observe(ctx, *input, initial.Filter(predict.ActionObserve).ListPods()), nil
	for _, observation := range input.Observations {
		if observation.Err != nil {
			s.readRetryTimer, observation.IsRetryExhausted = retryTimer, !retryTimer.IsRunning() || trigger.IsPermanent(observation.Err)
		}
	}
	return predict.Predict(*input)
}

// releasePod releases p. Only an error that persists for releaseTimeout in a forced drain, or a rejection, fails the surge.
func (s *surger) releasePod(ctx context.Context, input predict.Input, p *corev1.Pod) surgeResult {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	writer := s.Cluster.GuardPod(p)
	err := trigger.Retry(ctx, releaseTimeout, func(ctx context.Context) error {
		return writer.Patch(ctx, func(latest *corev1.Pod) *kube.Patch {
			if surge.CheckPod(latest) != "" {
				return nil
			}
			now := s.Now()
			return input.Observations[p.UID].NewReleasePatch(latest, s.id, now, input.Policy.GetEvictBy(latest, now))
		})
	})
	s.changes.markReleaseAttempted()
	switch {
	case writer.HasWritten:
		s.changes.addPod(podReleased, p)
	case trigger.IgnoreStaleTarget(err) == nil:
	case input.Policy.IsForced || kube.IsRejected(err):
		return newFailedRelease(input, p, "its release failed: "+err.Error())
	default:
		return surgeResult{Decision: predict.Decision{Pod: p, Action: predict.ActionWait, Reason: predict.ReadFailed, Detail: err.Error()}}
	}
	return surgeResult{Decision: predict.Decision{Pod: writer.Object, Action: predict.ActionWait, Reason: predict.AwaitsReplacement}}
}

// newFailedRelease returns the decision for p as if its surge had already been recorded as failed.
func newFailedRelease(input predict.Input, p *corev1.Pod, failure string) surgeResult {
	input.Progress = input.Progress.Merge(state.Progress{FailedSurges: []state.FailedSurge{{PodUID: p.UID, Reason: failure}}})
	decisions := predict.Predict(input)
	index := slices.IndexFunc(decisions, func(decision predict.Decision) bool { return decision.Pod.UID == p.UID })
	return surgeResult{Decision: decisions[index], failure: failure}
}

// restoreFailedPod restores a pod whose surge has failed. The next reconcile evicts it or reports it as blocked.
func (s *surger) restoreFailedPod(ctx context.Context, input predict.Input, decision predict.Decision) surgeResult {
	err := s.restorePod(ctx, decision.Pod, decision.Detail)
	if err != nil && input.Policy.Force && pod.GetProtectingAnnotation(decision.Pod, input.Now) == "" {
		decision.Action = predict.ActionEvict
	}
	return surgeResult{Decision: decision}
}

// restorePod returns p to its ReplicaSet, which then deletes its least ready pod.
func (s *surger) restorePod(ctx context.Context, p *corev1.Pod, reason string) error {
	writer := s.Cluster.GuardPod(p)
	err := writer.Patch(ctx, surge.NewRestorePatch)
	if writer.HasWritten {
		s.Reader.InvalidateWorkload(workload.GetKey(p))
		s.changes.addPod(podRestored, p)
		s.changes.addNote("pod " + kube.NamespacedName(p) + " was restored to its ReplicaSet: " + reason)
	}
	return trigger.IgnoreStaleTarget(err)
}

// cancelReleases leaves none of pods released on a node that keeps running. It evicts a pod whose replacement is
// available, and restores any other.
func (s *surger) cancelReleases(ctx context.Context, pods []*corev1.Pod) error {
	for _, p := range pods {
		s.Reader.InvalidateWorkload(workload.GetKey(p))
	}
	input := predict.Input{Policy: predict.NewPolicy(s.Settings.Drainer, predict.Rules{Force: true}), Now: s.Now(), Pods: pods, IsPlan: true}
	decisions := s.Reader.ObserveAndPredict(ctx, &input)
	s.changes.markReplaced(decisions)
	return errors.Join(parallel.Map(surgeConcurrency, decisions, func(decision predict.Decision) error {
		if decision.Action == predict.ActionEvict && decision.IsReplaced && s.evictor.Evict(ctx, decision.Pod).IsAccepted {
			return nil
		}
		return s.restorePod(ctx, decision.Pod, "the drain ended before its replacement was available")
	})...)
}

// finishReleases handles the released pods of a drain whose causes have all ended.
func (d *drain) finishReleases(ctx context.Context) error {
	pods, err := d.listReleasedPods(ctx)
	if err != nil || d.causes.isCancelled || len(d.causes.ended)+len(d.causes.ending) == 0 {
		return errors.Join(err, d.surger.cancelReleases(ctx, pods))
	}
	// The instance is ending. A restore would make each ReplicaSet delete the replacement instead of the old pod.
	d.evictor.EvictAll(ctx, slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return pod.GetProtectingAnnotation(p, d.Now()) != "" }))
	return nil
}

func (d *drain) listReleasedPods(ctx context.Context) ([]*corev1.Pod, error) {
	pods, err := d.Cluster.ListPodsOnNode(ctx, d.Node.Name, kube.Consistent)
	return slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return !pod.IsReleased(p) || !pod.IsActive(p) }), err
}
