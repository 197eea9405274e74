package startuptaint

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
)

// Assessor assesses startup taints for one run. It lists each resource lazily.
type Assessor struct {
	*plan.Run
	daemonSets func() ([]*appsv1.DaemonSet, error)
	csiNodes   func() ([]*storagev1.CSINode, error)
}

// NewAssessor returns an Assessor. It makes no API calls.
func NewAssessor(ctx context.Context, run *plan.Run) *Assessor {
	return &Assessor{
		Run:        run,
		daemonSets: run.Cluster.DaemonSets().ListOnce(ctx, kube.Query{}),
		csiNodes:   run.Cluster.CSINodes().ListOnce(ctx, kube.Query{}),
	}
}

// Assess checks every NodePool and Node. It reports the problems, and returns the pending changes.
func (a *Assessor) Assess(ctx context.Context) (declarations []*Declaration, removals []*Removal) {
	pools, err := a.Pools()
	if err != nil {
		a.ReportListError(err)
		return nil, nil
	}
	taintedNodes, err := a.listTaintedNodes(ctx, "")
	if err != nil {
		a.ReportListError(err)
		return nil, nil
	}
	for _, pool := range pools {
		declarations = append(declarations, a.assessPool(pool, taintedNodes)...)
	}
	for _, node := range taintedNodes {
		removals = append(removals, a.assessNode(node)...)
	}
	return declarations, removals
}

// Diagnose reports startup taint problems and pending repairs as findings. It needs only read access.
func Diagnose(ctx context.Context, env job.Env) {
	run := plan.NewViewerRun(ctx, env)
	declarations, removals := NewAssessor(ctx, run).Assess(ctx)
	for _, declaration := range declarations {
		run.ReportPending(declaration.Change)
	}
	for _, removal := range removals {
		run.ReportPending(removal.Change)
	}
}

// listTaintedNodes returns the nodes that match selector and have a startup taint. Taints are not available to selectors or
// metadata lists, so it pages through full Nodes from the watch cache and retains only the matches.
func (a *Assessor) listTaintedNodes(ctx context.Context, selector string) (taintedNodes []*corev1.Node, err error) {
	isMonitored := func(taint corev1.Taint) bool { return isStartupTaint(taint) || isCiliumTaint(taint) }
	err = a.Cluster.Nodes().ForEach(ctx, kube.Query{Labels: selector, Cached: true}, func(node *corev1.Node) {
		if node.DeletionTimestamp == nil && !isAutoModeNode(node) && slices.ContainsFunc(node.Spec.Taints, isMonitored) {
			trimmed := &corev1.Node{ObjectMeta: node.ObjectMeta, Spec: node.Spec} // copied, so that the page can be garbage-collected
			taintedNodes = append(taintedNodes, trimmed)
		}
	})
	return taintedNodes, err
}

func isAutoModeNode(node *corev1.Node) bool {
	return node.Labels["eks.amazonaws.com/compute-type"] == "auto"
}
