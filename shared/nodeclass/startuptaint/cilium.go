package startuptaint

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// ciliumTaint is reported and never written. Cilium has no CSINode entry that shows that removal is safe, and its DaemonSet does
// not show whether cilium-operator removes the taint.
const ciliumTaint = "node.cilium.io/agent-not-ready"

func isCiliumTaint(taint corev1.Taint) bool { return taint.Key == ciliumTaint }

// checkCiliumDeclared returns a Problem for a pool whose nodes start with Cilium's taint, and that does not declare it.
func (a *Assessor) checkCiliumDeclared(pool *karpenter.NodePool, class karpenter.ClassSpec, taintedNodes []*corev1.Node) error {
	// cilium-operator also taints a running node whose agent has stopped. That is not a startup taint, so those nodes are excluded.
	startingNodes := slices.DeleteFunc(slices.Clone(taintedNodes), func(node *corev1.Node) bool {
		return node.Labels["karpenter.sh/initialized"] == "true" && a.Now().Sub(node.CreationTimestamp.Time) >= stuckTaintThreshold
	})
	undeclared := findUndeclaredTaints(ciliumTaint, pool, class, startingNodes)
	if len(undeclared.evidence) == 0 {
		return nil
	}
	nodeClaims, err := a.NodeClaims()
	if err != nil {
		return err
	}
	cost := nodeClaims.FilterByPool(pool.Name).ComputeCost()
	entry := a.NewPoolEntry(pool)
	entry.Evidence, entry.Replaces, entry.Diff = undeclared.evidence, cost.Replacements, undeclared.formatDiff()
	entry.Related = undeclared.nodeRefs
	entry.Fix = shell.FormatCommand("kubectl", "edit", "nodepool", pool.Name)
	return plan.Problemf(entry, report.StartupTaintUndeclared,
		"the NodePool does not declare the startup taint %s, so Karpenter launches duplicate nodes: add it to startupTaints, and %s", ciliumTaint, cost)
}

// checkCiliumStuck returns a Problem if node has had Cilium's taint for at least stuckTaintThreshold.
func (a *Assessor) checkCiliumStuck(node *corev1.Node) error {
	age := getTaintAge(node, ciliumTaint, a.Now())
	if age < stuckTaintThreshold {
		return nil
	}
	entry := a.newTaintEntry(node, ciliumTaint, age)
	entry.Fix = buildListPodsCommand(node, "k8s-app=cilium")
	return plan.Problemf(entry, report.CiliumNotReady, "Cilium has not removed its startup taint from node %s, so pods cannot be scheduled: check the node's cilium pod and cilium-operator", node.Name)
}
