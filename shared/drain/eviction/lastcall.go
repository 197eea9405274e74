package eviction

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/util/retry"
)

// ExecuteLastCall evicts p, or deletes it gracefully if that is not allowed. The instance with instanceID is about to end
// in any case, and SIGTERM is better than a power-off.
func (e *Evictor) ExecuteLastCall(ctx context.Context, p *corev1.Pod, instanceID instance.ID) {
	removal := Removal{Pod: p, IsLastCall: true}
	if annotation := pod.GetProtectingAnnotation(p, e.Now()); annotation != "" {
		removal.Overridden = "annotation " + annotation
	} else {
		evictCtx, cancel := context.WithTimeout(ctx, SlowRequestTimeout)
		removal.Overridden = e.describeBlocker(evictCtx, p, e.Evict(evictCtx, p).Err)
		cancel()
	}
	if e.GetResult(p).IsAccepted {
		return
	}

	statusWriter := e.Cluster.GuardPod(p)
	markDisrupted := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, SlowRequestTimeout)
		defer cancel()
		return statusWriter.MarkDisrupted(ctx, kube.Disruption{
			Reason: "TerminationByNodemedic", Message: "instance " + string(instanceID) + " is being interrupted", At: e.Now(),
		})
	}
	// The DisruptionTarget condition lets a Job retry the pod. A failure to set it must not delay or prevent SIGTERM.
	markErr := markDisrupted(ctx)
	if kube.IsStaleTarget(markErr) {
		e.recordResult(statusWriter, removal, markErr)
		return
	}
	// A grace period of zero would remove the pod from the API while its containers still run.
	graceSeconds := max(int64(pod.GetGracePeriod(p)/time.Second), 1)
	deleter := e.Cluster.GuardPod(statusWriter.Object)
	err := deleter.DeleteWithGracePeriod(ctx, graceSeconds)
	e.recordResult(deleter, removal, err)
	if err == nil && markErr != nil {
		_ = retry.Policy{Timeout: SlowRequestTimeout, IsPermanent: kube.IsPermanent}.Do(ctx, markDisrupted) // it also applies to a terminating pod
	}
}

// describeBlocker names what rejected the eviction of p with err. It returns "" if err is nil or a fault.
func (e *Evictor) describeBlocker(ctx context.Context, p *corev1.Pod, err error) string {
	if errors.Is(err, kube.ErrPDBViolation) {
		pdbs, _ := e.ListPDBs(ctx) // on an error, the API server's message is used
		if names := pod.ListPDBNames(p, pdbs); len(names) > 0 {
			return "PodDisruptionBudget " + strings.Join(names, " and ")
		}
	}
	if IsBlocked(err) {
		return err.Error()
	}
	return ""
}
