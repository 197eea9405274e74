package doctor

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// checkDrains reports the drains whose surge has failed, or that have had pods to evict for state.BlockedThreshold.
func (d *diagnosis) checkDrains(ctx context.Context) {
	nodes, err := d.Cluster.Nodes().List(ctx, kube.Query{Labels: cordon.ActiveDrainSelector, Cached: true})
	if d.reportIfError(err) {
		return
	}
	for _, node := range nodes {
		record, startTime := state.GetRecord(node), getDrainStartTime(node)
		isOverdue := !startTime.IsZero() && d.hasElapsed(startTime, state.BlockedThreshold)
		if !isOverdue && len(record.FailedSurges) == 0 || !node.Spec.Unschedulable || kube.IsIgnored(node) || d.reportedNodes.contains(node.Name) {
			continue
		}
		pods, err := d.Cluster.ListPodsOnNode(ctx, node.Name, kube.Cached)
		pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return !pod.IsActive(p) || pod.IsDaemonOrMirror(p) })
		if d.reportIfError(err) || len(pods) == 0 {
			continue
		}
		if !d.reportFailedSurges(ctx, node, record, pods) && isOverdue {
			d.reportBlockedDrain(ctx, node, startTime, pods)
		}
	}
}

// getDrainStartTime returns when the drain on node began to move pods. It is zero while the node is queued in a batch.
func getDrainStartTime(node *corev1.Node) (startTime time.Time) {
	cordonRecord, _ := cordon.GetRecord(node)
	for _, cause := range state.GetRecord(node).ListUnfinished() {
		if cause.Batch != nil {
			startTime = timeutil.Earliest(startTime, cause.Batch.StartedAt)
		} else {
			startTime = timeutil.Earliest(startTime, timeutil.Earliest(cordonRecord.At, cause.At))
		}
	}
	return startTime
}

// reportFailedSurges returns true, and reports, if a voluntary drain keeps some of pods because no replacement became ready.
func (d *diagnosis) reportFailedSurges(ctx context.Context, node *corev1.Node, record state.Record, pods []*corev1.Pod) bool {
	if len(record.FailedSurges) == 0 || slices.ContainsFunc(record.ListUnfinished(), func(c state.Cause) bool { return c.Force || !c.Deadline.IsZero() }) {
		return false
	}
	finding := report.Entry{Object: d.Cluster.Nodes().Ref(node), Fix: plan.FormatCommand("drain", node.Name)}
	for _, decision := range d.predictDrain(ctx, node, pods, predict.Rules{DeleteEmptyDirData: true}, record.Progress) {
		if decision.Reason == predict.SurgeFailed {
			finding.Evidence = append(finding.Evidence, decision.Describe())
		}
	}
	if len(finding.Evidence) > 0 {
		d.reportNode(ctx, node, finding.WithOutcome(report.Finding, report.SurgeFailed,
			"the drain has stopped, because no replacement became ready for "+report.FormatCount(len(finding.Evidence), "pod")))
	}
	return len(finding.Evidence) > 0
}

func (d *diagnosis) reportBlockedDrain(ctx context.Context, node *corev1.Node, startTime time.Time, pods []*corev1.Pod) {
	pdbs, err := d.listPDBs()
	d.reportIfError(err)
	finding := report.Entry{Object: d.Cluster.Nodes().Ref(node), Evidence: health.DescribePodBlockers(pods, pdbs, d.Now())}
	finding.Fix = d.buildUnblockCommand(ctx, node.Name, pods, pdbs)
	d.reportNode(ctx, node, finding.WithOutcome(report.Finding, report.DrainBlocked,
		"the drain began "+d.formatAge(startTime)+" ago, and has yet to move "+report.FormatCount(len(pods), "pod")))
}

// predictDrain returns the eventual decisions of a voluntary drain with rules for pods.
func (d *diagnosis) predictDrain(ctx context.Context, node *corev1.Node, pods []*corev1.Pod, rules predict.Rules, progress state.Progress) predict.Decisions {
	input := predict.Input{Policy: predict.NewPolicy(d.Settings.Drainer, rules), Now: d.Now(), Node: node, Pods: pods, Progress: progress, IsPlan: true}
	return predict.NewReader(d.Cluster).ObserveAndPredict(ctx, &input)
}

// buildUnblockCommand returns the command that unblocks the first of pods that cannot be evicted, or "".
func (d *diagnosis) buildUnblockCommand(ctx context.Context, nodeName string, pods []*corev1.Pod, pdbs []*policyv1.PodDisruptionBudget) string {
	for _, p := range pods {
		if !pod.IsEvictable(p) {
			continue
		}
		if annotation := pod.GetProtectingAnnotation(p, d.Now()); annotation != "" {
			return buildKubectlCommand("annotate", d.Cluster.Pods().Ref(p), annotation+"-")
		}
		names := pod.FindBlockingPDBs(p, pdbs)
		if len(names) == 0 {
			continue
		}
		if len(names) == 1 && d.canSurge(ctx, nodeName, p) { // the replacement raises the PodDisruptionBudget's allowance
			return plan.FormatCommand("drain", nodeName)
		}
		return buildKubectlCommand("edit", report.Object{Kind: "pdb", Name: p.Namespace + "/" + names[0]})
	}
	return ""
}

// canSurge reports whether `nodemedic drain` would release p. It is false after a failed read.
func (d *diagnosis) canSurge(ctx context.Context, nodeName string, p *corev1.Pod) bool {
	decisions := d.predictDrain(ctx, &corev1.Node{Name: nodeName}, []*corev1.Pod{p}, predict.Rules{DeleteEmptyDirData: true}, state.Progress{})
	return len(decisions.Filter(predict.ActionRelease)) > 0
}

// checkReleasedPods reports the pods that a drain has released, and has then neither evicted nor restored.
func (d *diagnosis) checkReleasedPods(ctx context.Context) {
	pods, err := d.listReleasedPods(ctx)
	if d.reportIfError(err) {
		return
	}
	for _, p := range pods {
		release := pod.GetRelease(p)
		if !release.EvictBy.IsZero() && !d.hasElapsed(release.EvictBy, stuckThreshold) {
			continue
		}
		finding := report.Entry{
			Object: d.Cluster.Pods().Ref(p), Fix: plan.FormatCommand("drain", p.Spec.NodeName),
			Related: []report.Object{d.Cluster.Nodes().Ref(&corev1.Node{Name: p.Spec.NodeName})},
		}
		if release.Deployment != "" {
			finding.Evidence = []string{"the pod belongs to Deployment " + release.Deployment + ", and its eviction was due " + d.formatAge(release.EvictBy) + " ago"}
		}
		d.Report(finding.WithOutcome(report.Finding, report.ReleasedPodLeft, "a drain of Node "+p.Spec.NodeName+" released the pod from its ReplicaSet, and has neither evicted nor restored it"))
	}
}

// listReleasedPods returns the active released pods. No selector matches a controller reference, so it lists the pods
// of each Node that has a drain record, and those with the label of a release by version 0.2.0.
func (d *diagnosis) listReleasedPods(ctx context.Context) ([]*corev1.Pod, error) {
	pods, err := d.Cluster.Pods().List(ctx, kube.Query{Labels: pod.ReleasedLabel, Cached: true})
	if err != nil {
		return nil, err
	}
	drains, err := predict.NewReader(d.Cluster).ListDrains(ctx)
	for _, nodeName := range slices.Sorted(maps.Keys(drains)) {
		nodePods, err := d.Cluster.ListPodsOnNode(ctx, nodeName, kube.Cached)
		if err != nil {
			return nil, err
		}
		pods = append(pods, slices.DeleteFunc(nodePods, func(p *corev1.Pod) bool { return !pod.IsReleased(p) || p.Labels[pod.ReleasedLabel] != "" })...)
	}
	return slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return !pod.IsActive(p) }), err
}
