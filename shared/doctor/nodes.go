package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// nodeStartupTimeout is how long a new instance may take to join the cluster, or a new Node to become Ready.
// Karpenter deletes a NodeClaim that has not registered after 15 minutes, and the finding must precede that.
const nodeStartupTimeout = 10 * time.Minute

// nodeSummary is the data that the checks need from the list of Nodes.
type nodeSummary struct {
	names         sets.Set[string]
	notReadyNames []string
}

func (d *diagnosis) summarizeNodes(ctx context.Context) (nodeSummary, error) {
	summary := nodeSummary{names: sets.New[string]()}
	err := d.Cluster.Nodes().ForEachRow(ctx, [2]string{"Name", "Status"}, func(name, status string) {
		summary.names.Insert(name)
		if !strings.HasPrefix(status, string(corev1.NodeReady)) {
			summary.notReadyNames = append(summary.notReadyNames, name)
		}
	})
	return summary, err
}

// isNodeMissing reports whether no Node has name. The summary may be stale, so a GET confirms the absence.
func (d *diagnosis) isNodeMissing(ctx context.Context, name string) bool {
	if nodes, ok := d.getNodes(); !ok || nodes.names.Has(name) || !machine.IsValidName(name) {
		return false
	}
	node, err := d.Cluster.Nodes().Get(ctx, name)
	return !d.reportIfError(err) && node == nil
}

// forEachUnreportedNode calls check for each of the named Nodes that has no finding yet and has not opted out.
func (d *diagnosis) forEachUnreportedNode(ctx context.Context, names []string, check func(node *corev1.Node, lastHeartbeatTime time.Time)) {
	parallel.ForEach(parallel.Unlimited, slices.DeleteFunc(slices.Clone(names), d.reportedNodes.contains), func(name string) {
		node, err := d.Cluster.Nodes().Get(ctx, name)
		if d.reportIfError(err) || node == nil || kube.IsIgnored(node) {
			return
		}
		if lease, err := d.Cluster.NodeLeases().Get(ctx, name); !d.reportIfError(err) {
			check(node, heartbeat.LastHeartbeatTime(node, heartbeat.LeaseRenewTime(lease)))
		}
	})
}

// checkNonEC2Nodes reports the unresponsive or stuck Nodes whose providerID names no EC2 instance. The reaper never deletes those.
func (d *diagnosis) checkNonEC2Nodes(ctx context.Context, sweep health.SweepResult) {
	var names []string
	for _, object := range sweep.SearchResult.NotEC2 {
		if object.Kind == "Node" {
			names = append(names, object.Name)
		}
	}
	d.forEachUnreportedNode(ctx, names, func(node *corev1.Node, lastHeartbeatTime time.Time) {
		providerDescription := "it has no providerID"
		if node.Spec.ProviderID != "" {
			providerDescription = "its providerID " + node.Spec.ProviderID + " names no EC2 instance"
		}
		var finding report.Entry
		switch deletionTime := machine.DeletionTime(node); {
		case d.hasElapsed(lastHeartbeatTime, stuckThreshold):
			d.unavailableNodes.insert(node.Name)
			finding = finding.WithOutcome(report.Finding, report.SilentAndUnknown, fmt.Sprintf(
				"no heartbeat for %s, and %s, so the state of its machine is unknown", d.formatAge(lastHeartbeatTime), providerDescription))
		case d.hasElapsed(deletionTime, health.StuckDeletionThreshold):
			finding = finding.WithOutcome(report.Finding, report.StuckDeleting, fmt.Sprintf("deleting for %s, and %s", d.formatAge(deletionTime), providerDescription))
		default:
			return
		}
		d.reportNode(ctx, node, finding)
	})
}

// checkReadiness reports the Nodes whose kubelet sends heartbeats and whose Ready condition is not True.
func (d *diagnosis) checkReadiness(ctx context.Context) {
	nodes, _ := d.getNodes()
	d.forEachUnreportedNode(ctx, nodes.notReadyNames, func(node *corev1.Node, lastHeartbeatTime time.Time) {
		ready := kube.GetReadyCondition(node)
		notReadySince := cmp.Or(ready.LastTransitionTime, node.CreationTimestamp).Time
		isExpectedReady := node.DeletionTimestamp == nil && d.hasElapsed(node.CreationTimestamp.Time, nodeStartupTimeout)
		if isExpectedReady && heartbeat.IsActive(lastHeartbeatTime, d.Now()) && ready.Status != corev1.ConditionTrue && d.hasElapsed(notReadySince, stuckThreshold) {
			d.reportNode(ctx, node, report.Entry{}.WithOutcome(report.Finding, report.NodeNotReady,
				"its kubelet sends heartbeats, but it has not been Ready for "+d.formatAge(notReadySince)))
		}
	})
}

// reportNode reports finding for node, with the conditions of the Node and its NodeClaim and the affected pods as evidence.
func (d *diagnosis) reportNode(ctx context.Context, node *corev1.Node, finding report.Entry) {
	d.reportedNodes.insert(node.Name)
	provider, _ := instance.ParseProviderID(node.Spec.ProviderID)
	finding.Object, finding.Instance = d.Cluster.Nodes().Ref(node), provider.ID
	if ready := kube.GetReadyCondition(node); ready.Status != corev1.ConditionTrue && ready.Type != "" {
		finding.Evidence = append(finding.Evidence, formatCondition(string(ready.Type), string(ready.Status), ready.Reason, ready.Message))
	}
	if nodeClaimName := karpenter.GetOwnerNodeClaimName(node); nodeClaimName != "" {
		d.reportedNodeClaims.insert(nodeClaimName)
		nodeClaims, _ := d.getNodeClaims()
		if nodeClaim, isPending := nodeClaims.pending[nodeClaimName]; isPending {
			finding.Evidence = append(finding.Evidence, nodeClaim.describeCondition())
		}
	}
	pods, err := d.Cluster.ListPodsOnNode(ctx, node.Name, kube.Cached)
	d.reportIfError(err)
	finding.Evidence = slices.Concat(finding.Evidence, health.DescribeStatefulPods(pods, "is on this node"), d.describePodsPendingOnNode(node.Name))
	if node.DeletionTimestamp != nil {
		finding.Evidence = append(finding.Evidence, describeFinalizers(node.Finalizers)...)
	}
	d.Report(withDescribeFix(finding))
}

// formatCondition formats a status condition, and omits reason and message if they are empty.
func formatCondition(conditionType, status, reason, message string) string {
	parts := slices.DeleteFunc([]string{conditionType + " is " + status, reason, message}, func(part string) bool { return part == "" })
	return strings.Join(parts, ": ")
}

func describeFinalizers(finalizers []string) []string {
	var lines []string
	for _, finalizer := range finalizers {
		lines = append(lines, "its deletion is blocked by finalizer "+finalizer)
	}
	return lines
}
