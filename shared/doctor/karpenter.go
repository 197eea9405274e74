package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

const (
	// karpenterPodSelector matches the label that Karpenter's Helm chart sets on its pods, in any namespace.
	karpenterPodSelector = "app.kubernetes.io/name=karpenter"
	autoModeAPIGroup     = "eks.amazonaws.com"
)

var karpenterController = report.Object{Kind: "Controller", Name: "Karpenter"}

// checkKarpenter reports whether a Karpenter controller is available to launch nodes.
func (d *diagnosis) checkKarpenter(ctx context.Context) {
	pods, err := d.Cluster.Pods().List(ctx, kube.Query{Labels: karpenterPodSelector, Cached: true})
	if d.reportIfError(err) {
		return
	}
	pods = slices.DeleteFunc(pods, pod.IsTerminal)
	if len(pods) == 0 {
		if nodeClaims, ok := d.getNodeClaims(); ok {
			d.Report(d.diagnoseMissingController(ctx, nodeClaims))
		}
		return
	}
	if !slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return !d.outageNodes.contains(p.Spec.NodeName) }) {
		return // the outage is the cause, and already has a finding
	}
	finding := newKarpenterDownFinding()
	for _, p := range pods {
		cause, err := d.explainUnavailability(ctx, p)
		if d.reportIfError(err) {
			return
		}
		if cause == "" {
			d.Report(report.Entry{Object: karpenterController}.WithOutcome(report.Passed, report.KarpenterRunning, "running"))
			return
		}
		finding.Evidence = append(finding.Evidence, "pod "+kube.NamespacedName(p)+" "+cause)
		finding.Related = append(finding.Related, newNodeRefs(p.Spec.NodeName)...)
	}
	if !slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return p.Spec.NodeName != "" && !d.terminatedNodes.contains(p.Spec.NodeName) }) {
		finding.Evidence = append(finding.Evidence, "it cannot launch a node for itself: run it on a node group or on Fargate")
	}
	finding.Fix = shell.FormatCommand("kubectl", "describe", "pods", "-n", pods[0].Namespace, "-l", karpenterPodSelector)
	d.Report(finding)
}

func newKarpenterDownFinding() report.Entry {
	return report.Entry{Object: karpenterController}.WithOutcome(report.Finding, report.KarpenterDown, "Karpenter is down, so nothing will replace lost nodes")
}

// explainUnavailability returns why p is unavailable, or "" if it is available. A pod's status goes stale when its
// node fails, so the node's heartbeat is checked too.
func (d *diagnosis) explainUnavailability(ctx context.Context, p *corev1.Pod) (string, error) {
	nodeName := p.Spec.NodeName
	if nodeName == "" {
		return "has no node: " + cmp.Or(getPodCondition(p, corev1.PodScheduled).Message, "it has not been scheduled"), nil
	}
	if d.terminatedNodes.contains(nodeName) {
		return "is on Node " + nodeName + ", whose instance is terminated", nil
	}
	node, err := d.Cluster.Nodes().Get(ctx, nodeName)
	if node == nil {
		return "is on Node " + nodeName + ", which no longer exists", err
	}
	requestTime := d.Now()
	lease, err := d.Cluster.NodeLeases().Get(ctx, nodeName)
	switch {
	case !heartbeat.IsActive(heartbeat.LastHeartbeatTime(node, heartbeat.LeaseRenewTime(lease)), requestTime):
		return "is on Node " + nodeName + ", which is unresponsive", err
	case p.DeletionTimestamp != nil:
		return "is being deleted", err
	case !pod.IsReady(p):
		return "is not Ready" + formatWaitingReason(p), err
	}
	return "", err
}

// formatWaitingReason returns ": " and the reason of the first waiting container of p, or "".
func formatWaitingReason(p *corev1.Pod) string {
	for _, container := range p.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return ": " + waiting.Reason
		}
	}
	return ""
}

// diagnoseMissingController distinguishes an uninstalled Karpenter from one that was never installed, and from Auto Mode's,
// which runs outside the cluster. Only the open-source Karpenter has EC2NodeClasses.
func (d *diagnosis) diagnoseMissingController(ctx context.Context, nodeClaims nodeClaimSummary) report.Entry {
	classCount := 0
	err := karpenter.NodeClassMetadata(d.Cluster).ForEachMetadata(ctx, kube.Query{Cached: true}, func(*metav1.PartialObjectMetadata) { classCount++ })
	if err != nil {
		return report.Entry{}.WithError(err)
	}
	isAutoMode, err := d.AWS.IsAutoMode(ctx)
	isAutoMode = isAutoMode || nodeClaims.countByClassGroup[autoModeAPIGroup] > 0
	entry := report.Entry{Object: karpenterController}
	switch nodeClaimCount := nodeClaims.countByClassGroup[karpenter.ClassGroup]; {
	case nodeClaimCount > 0 || classCount > 0 && !isAutoMode:
		finding := newKarpenterDownFinding()
		finding.Evidence = []string{
			"no pod has the label " + karpenterPodSelector,
			fmt.Sprintf("objects without a controller: EC2NodeClasses %d, NodeClaims %d", classCount, nodeClaimCount),
		}
		finding.Fix = shell.FormatCommand("kubectl", "get", "deployments", "-A", "-l", karpenterPodSelector)
		return finding
	case isAutoMode:
		return entry.WithOutcome(report.Passed, report.AutoMode, "run by EKS Auto Mode")
	case err != nil:
		return report.Entry{}.WithError(err)
	}
	return entry.WithOutcome(report.Passed, report.KarpenterNotInstalled, "not installed, and nothing needs it")
}
