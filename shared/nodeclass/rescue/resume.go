package rescue

import (
	"context"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/nodeclass/heal"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
)

// Resume removes a rescue's pause from a NodePool, and reports the outcome.
func Resume(ctx context.Context, run *plan.Run, resumption *terminating.Resumption) {
	wrote, err := resumeDisruption(ctx, run, resumption.Pool)
	run.ReportWrite(resumption.Change, wrote, err)
}

// resumeWhenReady waits up to readyTimeout for class to be Ready, and then resumes its NodePools.
func resumeWhenReady(ctx context.Context, run *plan.Run, class string) error {
	if _, err := heal.WaitForReady(ctx, run.Cluster, class, time.Now().Add(readyTimeout)); err != nil {
		return err
	}
	_, err := resumeClassPools(ctx, run, class)
	return err
}

// resumeClassPools resumes the eligible NodePools of class, and returns whether any was paused.
func resumeClassPools(ctx context.Context, run *plan.Run, class string) (anyPaused bool, err error) {
	pools, err := karpenter.ListNodePoolsForClass(ctx, run.Cluster, class)
	for _, pool := range pools {
		if _, paused := terminating.GetPauseTime(pool); paused && !kube.IsIgnored(pool) {
			anyPaused = true
		}
		if resumption := terminating.PlanResumption(ctx, run, pool); resumption != nil {
			Resume(ctx, run, resumption)
		}
	}
	return anyPaused, err
}
