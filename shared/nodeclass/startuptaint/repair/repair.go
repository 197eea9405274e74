// Package repair makes the changes that package startuptaint has planned.
package repair

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/startuptaint"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// Sweep is the scheduled run.
func Sweep(ctx context.Context, run *plan.Run) {
	declarations, removals := startuptaint.NewAssessor(ctx, run).Assess(ctx)
	parallel.ForEach(plan.Concurrency, declarations, func(declaration *startuptaint.Declaration) {
		if run.CheckAutomaticChange(declaration.Change) {
			declareTaint(ctx, run, declaration)
		}
	})
	parallel.ForEach(plan.Concurrency, removals, func(removal *startuptaint.Removal) {
		if run.CheckAutomaticChange(removal.Change) {
			removeTaint(ctx, run, removal)
		}
	})
}

// TaintPool declares a driver's startup taint on a pool, at an operator's request.
func TaintPool(ctx context.Context, env job.Env, request event.Request) {
	run := plan.NewRequestRun(ctx, env)
	if declaration := startuptaint.NewAssessor(ctx, run).PlanDeclaration(ctx, request.NodePool, request.Driver); declaration != nil {
		declareTaint(ctx, run, declaration)
	}
}

// RemoveTaints removes stuck startup taints from request.Nodes.
func RemoveTaints(ctx context.Context, env job.Env, request event.Request) {
	run := plan.NewRequestRun(ctx, env)
	removals := startuptaint.NewAssessor(ctx, run).PlanRemovals(ctx, request.Nodes, request.Driver)
	parallel.ForEach(plan.Concurrency, removals, func(removal *startuptaint.Removal) { removeTaint(ctx, run, removal) })
}

func declareTaint(ctx context.Context, run *plan.Run, declaration *startuptaint.Declaration) {
	writer := karpenter.NodePools(run.Cluster).Guard(declaration.Pool, declaration.CheckPreconditions)
	err := writer.Patch(ctx, func(pool *karpenter.NodePool) *kube.Patch { return declaration.BuildPatch(pool, run.Now()) })
	run.ReportWrite(declaration.Change, writer.HasWritten, err)
}

func removeTaint(ctx context.Context, run *plan.Run, removal *startuptaint.Removal) {
	if err := checkNodeClaimOptOut(ctx, run, removal.Node); err != nil {
		run.ReportWrite(removal.Change, false, err)
		return
	}
	writer := run.Cluster.Nodes().Guard(removal.Node, nil)
	err := writer.Patch(ctx, func(node *corev1.Node) *kube.Patch { return removal.BuildPatch(node, run.Now()) })
	run.ReportWrite(removal.Change, writer.HasWritten, err)
}

// checkNodeClaimOptOut returns an error if the node's NodeClaim has opted out, or cannot be read.
func checkNodeClaimOptOut(ctx context.Context, run *plan.Run, node *corev1.Node) error {
	name := karpenter.GetOwnerNodeClaimName(node)
	if name == "" {
		return nil
	}
	nodeClaim, err := karpenter.NodeClaims(run.Cluster).Get(ctx, name)
	if nodeClaim != nil && kube.IsIgnored(nodeClaim) {
		return fmt.Errorf("NodeClaim %s: %w", name, kube.ErrIgnored)
	}
	return err
}
