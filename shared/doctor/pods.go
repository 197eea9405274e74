package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// maxUnschedulablePodNames limits how many unschedulable pods a finding lists.
const maxUnschedulablePodNames = 5

// podSummary is the data that the checks need from the list of pods. The full objects take a gigabyte in a large cluster.
type podSummary struct {
	// hasTerminatingPod has a key for each node name that a pod is bound to. The value is true if one of those pods is being deleted.
	hasTerminatingPod map[string]bool
	// nonRunning are the pods that are Pending, or that are being deleted and are not Running.
	nonRunning []*corev1.Pod
}

func (d *diagnosis) summarizePods(ctx context.Context) (podSummary, error) {
	summary := podSummary{hasTerminatingPod: map[string]bool{}}
	err := d.Cluster.Pods().ForEachRow(ctx, [2]string{"Node", "Status"}, func(nodeName, status string) {
		// The Status column of a terminating pod is Unknown if its node is unreachable.
		summary.hasTerminatingPod[nodeName] = summary.hasTerminatingPod[nodeName] || status == "Terminating" || status == "Unknown"
	})
	if err != nil {
		return summary, err
	}
	err = d.Cluster.Pods().ForEach(ctx, kube.Query{Fields: "status.phase!=Running", Cached: true}, func(p *corev1.Pod) {
		if !pod.IsTerminal(p) || p.DeletionTimestamp != nil {
			summary.nonRunning = append(summary.nonRunning, copyCheckedFields(p))
		}
	})
	return summary, err
}

// copyCheckedFields copies the fields of p that the checks read, so that the list page that contains p can be garbage collected.
func copyCheckedFields(p *corev1.Pod) *corev1.Pod {
	copied := &corev1.Pod{
		ObjectMeta: p.ObjectMeta,
		Spec:       corev1.PodSpec{NodeName: p.Spec.NodeName},
		Status:     corev1.PodStatus{Phase: p.Status.Phase, Conditions: p.Status.Conditions},
	}
	copied.ManagedFields = nil
	for _, podVolume := range p.Spec.Volumes {
		if podVolume.PersistentVolumeClaim != nil {
			copied.Spec.Volumes = append(copied.Spec.Volumes, podVolume)
		}
	}
	return copied
}

// checkPods reports the pods that are bound to a deleted Node, and those that are stuck terminating.
func (d *diagnosis) checkPods(ctx context.Context) {
	pods, _ := d.getPods()
	nonRunningByNode := map[string][]*corev1.Pod{}
	for _, p := range pods.nonRunning {
		nonRunningByNode[p.Spec.NodeName] = append(nonRunningByNode[p.Spec.NodeName], p)
	}
	nodeNames := slices.DeleteFunc(slices.Collect(maps.Keys(pods.hasTerminatingPod)), func(name string) bool { return !machine.IsValidName(name) })
	parallel.ForEach(parallel.Unlimited, append(nodeNames, ""), func(nodeName string) { // "" selects the unscheduled pods
		if d.outageNodes.contains(nodeName) {
			return
		}
		candidates, isNodeMissing := nonRunningByNode[nodeName], d.isNodeMissing(ctx, nodeName)
		if isNodeMissing || pods.hasTerminatingPod[nodeName] {
			var err error
			candidates, err = d.Cluster.ListPodsOnNode(ctx, nodeName, kube.Cached)
			d.reportIfError(err)
		}
		for _, p := range candidates {
			if finding, isStuck := d.evaluatePod(p, isNodeMissing); isStuck {
				d.reportPod(p, finding)
			}
		}
	})
}

func (d *diagnosis) evaluatePod(p *corev1.Pod, isNodeMissing bool) (finding report.Entry, isStuck bool) {
	nodeName, deletionDeadline := p.Spec.NodeName, machine.DeletionTime(p)
	isPastDeadline := d.hasElapsed(deletionDeadline, stuckThreshold)
	hasBlockingFinalizer := p.DeletionTimestamp != nil && len(p.Finalizers) > 0
	switch {
	case kube.IsIgnored(p), d.unavailableNodes.contains(nodeName) && (!hasBlockingFinalizer || !pod.IsTerminal(p)):
		return finding, false // the cause is its node, which has a finding
	case isNodeMissing && (isPastDeadline || !pod.IsDaemonOrMirror(p) && (hasBlockingFinalizer || !pod.IsTerminal(p))):
		finding = finding.WithOutcome(report.Finding, report.PodOnMissingNode, "it is bound to Node "+nodeName+", which no longer exists")
		finding.Fix = buildForceDeleteCommand(p)
	case !isPastDeadline, d.reportedNodes.contains(nodeName) && !hasBlockingFinalizer:
		return finding, false
	default:
		finding = finding.WithOutcome(report.Finding, report.PodStuckTerminating, "its grace period ended "+d.formatAge(deletionDeadline)+" ago")
		if nodeName != "" {
			finding.Message += ", and it is still on Node " + nodeName
		}
		if kube.IsPartiallyDeleted(p) {
			finding.Evidence, finding.Fix = []string{"a forced deletion of the pod was interrupted"}, buildForceDeleteCommand(p)
		} else if !hasBlockingFinalizer {
			finding.Evidence = []string{"its kubelet has not confirmed that its containers have stopped"}
		}
	}
	if hasBlockingFinalizer {
		finding.Evidence = describeFinalizers(p.Finalizers)
		// While containers may be running, the finalizer's controller may be waiting for them correctly.
		if isNodeMissing || nodeName == "" || pod.IsTerminal(p) {
			finding.Fix = buildRemoveFinalizersCommand(p)
		}
	}
	return finding, true
}

func (d *diagnosis) reportPod(p *corev1.Pod, finding report.Entry) {
	finding.Object, finding.Related = d.Cluster.Pods().Ref(p), newNodeRefs(p.Spec.NodeName)
	if owner, hasController := kube.GetController(p); hasController {
		finding.Evidence = append(finding.Evidence, fmt.Sprintf("it belongs to %s %s", owner.Kind, owner.Name))
	}
	for _, pvcName := range pod.ListPVCNames(p) {
		finding.Evidence = append(finding.Evidence, "it mounts PersistentVolumeClaim "+pvcName)
	}
	d.Report(withDescribeFix(finding))
}

// describeUnschedulablePods returns a line of evidence that lists the pods that have been unschedulable for stuckThreshold.
// It covers the whole cluster, because no field records which pod a new node was launched for.
func (d *diagnosis) describeUnschedulablePods() []string {
	pods, _ := d.getPods()
	var descriptions []string
	for _, p := range pods.nonRunning {
		if getPodCondition(p, corev1.PodScheduled).Reason == corev1.PodReasonUnschedulable && d.hasElapsed(p.CreationTimestamp.Time, stuckThreshold) {
			descriptions = append(descriptions, health.DescribePod(p))
		}
	}
	if len(descriptions) == 0 {
		return nil
	}
	return []string{"unschedulable: " + report.JoinTruncated(descriptions, maxUnschedulablePodNames)}
}

// getPodCondition returns the condition of p with conditionType, or the zero value.
func getPodCondition(p *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range p.Status.Conditions {
		if condition.Type == conditionType {
			return condition
		}
	}
	return corev1.PodCondition{}
}
