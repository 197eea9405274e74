package inventory

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// DisruptionBlocker is a condition that prevents Karpenter from replacing a NodePool's drifted nodes.
type DisruptionBlocker struct {
	Pool     string
	NodeName string // empty if the blocker applies to the whole NodePool
	Cause    string
	// IsTemporary is set if the blocker clears without operator action.
	IsTemporary bool
}

// DisruptionBlockers is a list of blockers.
type DisruptionBlockers []DisruptionBlocker

// Blocks reports whether any of the blockers applies to nodeClaim.
func (b DisruptionBlockers) Blocks(nodeClaim NodeClaim) bool {
	return slices.ContainsFunc(b, func(blocker DisruptionBlocker) bool {
		return blocker.Pool == nodeClaim.Pool && (blocker.NodeName == "" || blocker.NodeName == nodeClaim.NodeName)
	})
}

const maxListedBlockers = 20

// FormatLines returns the causes of the first maxListedBlockers blockers.
func (b DisruptionBlockers) FormatLines() (lines []string) {
	for _, blocker := range b[:min(len(b), maxListedBlockers)] {
		lines = append(lines, blocker.Cause)
	}
	if omittedCount := len(b) - maxListedBlockers; omittedCount > 0 {
		lines = append(lines, "and "+report.FormatCount(omittedCount, "more node"))
	}
	return lines
}

// ListNodePoolBlockers returns the NodePool disruption budgets that block the replacement of nodeClaims. It reads only
// NodePools.
func (i *Inventory) ListNodePoolBlockers(nodeClaims NodeClaims) (blockers DisruptionBlockers, err error) {
	pools, err := i.Pools()
	for _, pool := range pools {
		if len(nodeClaims.FilterByPool(pool.Name)) > 0 {
			blockers = append(blockers, findNodePoolBlockers(pool)...)
		}
	}
	return blockers, err
}

func findNodePoolBlockers(pool *karpenter.NodePool) (blockers DisruptionBlockers) {
	for _, disruptionBudget := range pool.DisruptionBudgets() {
		if !disruptionBudget.BlocksDrift() {
			continue
		}
		blocker := DisruptionBlocker{Pool: pool.Name, Cause: fmt.Sprintf("NodePool %s has a disruption budget of zero", pool.Name)}
		if disruptionBudget.Schedule != "" {
			blocker.Cause += fmt.Sprintf(" for %s from each %.60q (UTC)", disruptionBudget.Duration, disruptionBudget.Schedule)
			blocker.IsTemporary = true
		}
		blockers = append(blockers, blocker)
	}
	return blockers
}

// ListDisruptionBlockers returns the NodePool, Node and pod blockers to the replacement of nodeClaims. It lists all pods unless
// nodeClaims is empty.
func (i *Inventory) ListDisruptionBlockers(nodeClaims NodeClaims) (DisruptionBlockers, error) {
	if len(nodeClaims) == 0 {
		return nil, nil
	}
	blockers, err := i.ListNodePoolBlockers(nodeClaims)
	if err != nil {
		return nil, err
	}
	protected, err := i.getProtections()
	if err != nil {
		return blockers, err
	}
	pools, _ := i.Pools()
	forcedPools := sets.New[string]() // terminationGracePeriod overrides pod-level blockers
	for _, pool := range pools {
		if pool.Spec.Template.Spec.TerminationGracePeriod != "" {
			forcedPools.Insert(pool.Name)
		}
	}
	for _, nodeClaim := range nodeClaims {
		if protected.nodes.Has(nodeClaim.NodeName) {
			blockers = append(blockers, DisruptionBlocker{
				Pool: nodeClaim.Pool, NodeName: nodeClaim.NodeName,
				Cause: fmt.Sprintf("node %s has the annotation %s", nodeClaim.NodeName, pod.DoNotDisrupt),
			})
		} else if blocker, isBlocked := protected.pods[nodeClaim.NodeName]; isBlocked && !forcedPools.Has(nodeClaim.Pool) {
			blocker.Pool, blocker.NodeName = nodeClaim.Pool, nodeClaim.NodeName
			blockers = append(blockers, blocker)
		}
	}
	return blockers, nil
}

// protections are the nodes that Karpenter may not disrupt.
type protections struct {
	nodes sets.Set[string]             // names of Nodes with the do-not-disrupt annotation
	pods  map[string]DisruptionBlocker // pod-level blockers by node name
}

func readProtections(ctx context.Context, client *kube.Client) (protections, error) {
	protected := protections{nodes: sets.New[string](), pods: map[string]DisruptionBlocker{}}
	cached := kube.Query{Cached: true}
	pdbs, err := client.PodDisruptionBudgets().List(ctx, cached)
	if err != nil {
		return protected, err
	}
	err = client.Nodes().ForEachMetadata(ctx, cached, func(node *metav1.PartialObjectMetadata) {
		if node.Annotations[pod.DoNotDisrupt] == "true" {
			protected.nodes.Insert(node.Name)
		}
	})
	if err != nil {
		return protected, err
	}
	err = client.Pods().ForEach(ctx, cached, func(p *corev1.Pod) {
		existing, known := protected.pods[p.Spec.NodeName]
		if blocker, isBlocked := findPodBlocker(p, pdbs, client.Now()); isBlocked && p.Spec.NodeName != "" && (!known || existing.IsTemporary) {
			protected.pods[p.Spec.NodeName] = blocker
		}
	})
	return protected, err
}

// findPodBlocker returns the reason, if any, that pod p prevents Karpenter from disrupting its node.
func findPodBlocker(p *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget, now time.Time) (blocker DisruptionBlocker, isBlocked bool) {
	if pod.IsTerminal(p) || p.DeletionTimestamp != nil {
		return DisruptionBlocker{}, false
	}
	podDescription := fmt.Sprintf("pod %s on node %s", kube.NamespacedName(p), p.Spec.NodeName)
	if pod.GetProtectingAnnotation(p, now) == pod.DoNotDisrupt {
		return DisruptionBlocker{Cause: podDescription + " has the annotation " + pod.DoNotDisrupt, IsTemporary: p.Annotations[pod.DoNotDisrupt] != "true"}, true
	}
	blocking := pod.FindBlockingPDBs(p, pdbs)
	if len(blocking) == 0 || pod.IsDaemonOrMirror(p) {
		return DisruptionBlocker{}, false
	}
	// A PodDisruptionBudget that waits for a replacement pod is normal during a rollout, so it is temporary.
	isRecovering := len(blocking) == 1 && slices.ContainsFunc(pdbs, func(b *policyv1.PodDisruptionBudget) bool {
		return b.Namespace == p.Namespace && b.Name == blocking[0] && b.Status.CurrentHealthy < b.Status.ExpectedPods
	})
	return DisruptionBlocker{Cause: fmt.Sprintf("%s is protected by PodDisruptionBudget %s", podDescription, strings.Join(blocking, " and ")), IsTemporary: isRecovering}, true
}
