package reap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// podSummary is the result of one machine's pod deletions.
type podSummary struct {
	pods              report.Pods
	workloads         []report.Object // of the deleted pods
	changed           bool
	finalizerBlockers []string // one line for each pod whose deletion a finalizer blocks
	failures          []error
}

// summarizeDeletions waits for deletions. A pod counts as deleted only if it no longer exists.
func summarizeDeletions(ctx context.Context, deletions []*podDeletion) podSummary {
	var s podSummary
	for _, d := range deletions {
		<-d.done
		s.addDeletion(ctx, d)
	}
	for _, names := range [][]string{s.pods.Deleted, s.pods.Remaining, s.pods.Ownerless, s.finalizerBlockers} {
		slices.Sort(names)
	}
	return s
}

func (s *podSummary) addDeletion(ctx context.Context, d *podDeletion) {
	name := kube.NamespacedName(d.pod.Object)
	s.changed = s.changed || d.pod.HasWritten
	if kube.IsStaleTarget(d.err) {
		return
	}
	if d.err != nil {
		s.failures = append(s.failures, d.err)
	}
	isDeleted := d.err == nil && len(d.pod.Object.Finalizers) == 0
	if !isDeleted && d.pod.HasWritten {
		// Its controller may have removed the finalizer since, and a delete request whose response was lost may have
		// succeeded.
		err := d.pod.Revalidate(ctx)
		isDeleted = errors.Is(err, kube.ErrDeleted) || errors.Is(err, kube.ErrRecreated)
	}
	if !isDeleted {
		s.pods.Remaining = append(s.pods.Remaining, name)
		// The Job controller removes its own finalizer as soon as it has counted the pod.
		if finalizers := kube.FinalizersExcept(d.pod.Object, batchv1.JobTrackingFinalizer); len(finalizers) > 0 && d.err == nil {
			s.finalizerBlockers = append(s.finalizerBlockers, fmt.Sprintf("pod %s has finalizer %s", name, strings.Join(finalizers, ", ")))
		}
		return
	}
	s.pods.Deleted = append(s.pods.Deleted, name)
	s.workloads = append(s.workloads, pod.ListWorkloads(d.original)...)
	if pod.IsUnmanaged(d.original) {
		s.pods.Ownerless = append(s.pods.Ownerless, name)
	}
}

// buildProblemEntries returns one failure for the pods whose deletion failed, and one finding for those that a finalizer
// blocks.
func (s podSummary) buildProblemEntries(base report.Entry) []report.Entry {
	var entries []report.Entry
	if len(s.failures) > 0 {
		// Prefer an error from the API server, which is more informative than a deadline error.
		causeIndex := slices.IndexFunc(s.failures, func(err error) bool { return !errors.Is(err, context.DeadlineExceeded) })
		cause := s.failures[max(causeIndex, 0)]
		if otherCount := len(s.failures) - 1; otherCount > 0 {
			cause = fmt.Errorf("%w (and %s)", cause, report.FormatCount(otherCount, "more pod"))
		}
		entries = append(entries, base.WithError(cause))
	}
	if len(s.finalizerBlockers) > 0 {
		finding := base.WithOutcome(report.Finding, report.PodHeld, fmt.Sprintf(
			"%s deleted and marked Failed, which allows the volumes to detach, but blocked by a finalizer", report.FormatCount(len(s.finalizerBlockers), "pod")))
		finding.Evidence = s.finalizerBlockers
		entries = append(entries, finding)
	}
	return entries
}
