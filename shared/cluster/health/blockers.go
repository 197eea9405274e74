package health

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// BuildFinding returns the finding for a machine with ActionReport. For a live instance it adds the blocked workloads, the
// deletion blockers and a remediation. The finding is valid even if the error is not nil.
func (a *Assessor) BuildFinding(ctx context.Context, m *Assessment) (report.Entry, error) {
	finding := m.VerdictEntry(report.Finding)
	finding.BackgroundLineCount = len(finding.Evidence)
	deleting := m.Observation.State.IsAlive() && !m.Observation.DeletionTime.IsZero()
	var pods []*corev1.Pod
	var pdbs []*policyv1.PodDisruptionBudget
	var err error
	if m.Node != nil && (deleting || m.isStale()) {
		pods, err = a.env.Cluster.ListPodsOnNode(ctx, m.Node.Name, kube.Cached)
	}
	if err == nil && deleting && len(pods) > 0 {
		pdbs, err = a.listPDBs()
	}
	if err != nil {
		return finding, err
	}

	var blockers []string
	if m.isStale() {
		blockers = DescribeStatefulPods(pods, "cannot be rescheduled")
	}
	if deleting {
		blockers = append(blockers, m.describeDeletionBlockers(pods, pdbs)...)
	}
	finding.Evidence = append(finding.Evidence, blockers...)
	if isHung := m.isStale() && !m.Observation.Ready && m.Observation.State.IsAlive(); !isHung || len(blockers) == 0 {
		return finding, nil
	}
	rationale, command, err := a.suggestRemediation(ctx, m, pods)
	if err != nil {
		return finding, err
	}
	if finding.Fix = command; rationale != "" {
		finding.Evidence = append(finding.Evidence, rationale)
	}
	return finding, nil
}

func (m *Assessment) isStale() bool {
	return m.Observation.HasNode && heartbeat.IsStale(m.Observation.LastHeartbeatTime, m.ObservedAt)
}

// DescribeStatefulPods returns a line for each pod that cannot be replaced while it exists: one that mounts a
// PersistentVolumeClaim, or belongs to a StatefulSet. Each line ends with suffix.
func DescribeStatefulPods(pods []*corev1.Pod, suffix string) []string {
	var lines []string
	for _, p := range pods {
		pvcNames := pod.ListPVCNames(p)
		if pod.IsDaemonOrMirror(p) || pod.IsTerminal(p) || len(pvcNames) == 0 && !pod.IsControlledBy(p, "apps/v1", "StatefulSet") {
			continue
		}
		line := DescribePod(p)
		if len(pvcNames) > 0 {
			line += ", with PersistentVolumeClaim " + strings.Join(pvcNames, " and ") + ","
		}
		lines = append(lines, line+" "+suffix)
	}
	return lines
}

// DescribePod formats a pod and its controller, as in "pod default/db-0 of StatefulSet db".
func DescribePod(p *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		return fmt.Sprintf("pod %s of %s %s", kube.NamespacedName(p), owner.Kind, owner.Name)
	}
	return "pod " + kube.NamespacedName(p)
}

// describeDeletionBlockers lists what blocks the machine's deletion, in the order in which Karpenter waits: pods, volumes,
// finalizers.
func (m *Assessment) describeDeletionBlockers(pods []*corev1.Pod, pdbs []*policyv1.PodDisruptionBudget) []string {
	lines := DescribePodBlockers(pods, pdbs, m.ObservedAt)
	if m.Node != nil {
		for _, volume := range m.Node.Status.VolumesAttached {
			lines = append(lines, fmt.Sprintf("volume %s is still attached", volume.Name))
		}
		for _, finalizer := range m.Node.Finalizers {
			lines = append(lines, fmt.Sprintf("Node %s has finalizer %s", m.Node.Name, finalizer))
		}
	}
	if m.NodeClaim != nil {
		for _, finalizer := range m.NodeClaim.Finalizers {
			lines = append(lines, fmt.Sprintf("NodeClaim %s has finalizer %s", m.NodeClaim.Name, finalizer))
		}
	}
	return lines
}

// DescribePodBlockers returns a line for each overdue deletion, annotation or PodDisruptionBudget that keeps one of pods
// on its node.
func DescribePodBlockers(pods []*corev1.Pod, pdbs []*policyv1.PodDisruptionBudget, now time.Time) []string {
	var lines []string
	for _, p := range pods {
		if p.DeletionTimestamp != nil && now.After(p.DeletionTimestamp.Time) {
			line := fmt.Sprintf("pod %s exceeded its termination grace period %s ago", kube.NamespacedName(p), formatAge(p.DeletionTimestamp.Time, now))
			if len(p.Finalizers) > 0 {
				line += ", and has finalizer " + strings.Join(p.Finalizers, " and ")
			}
			lines = append(lines, line)
		}
		if !pod.IsEvictable(p) {
			continue
		}
		if annotation := pod.GetProtectingAnnotation(p, now); annotation != "" {
			lines = append(lines, fmt.Sprintf("pod %s is protected by %s", kube.NamespacedName(p), annotation))
		}
		if names := pod.FindBlockingPDBs(p, pdbs); len(names) > 0 {
			lines = append(lines, fmt.Sprintf("pod %s is blocked by PodDisruptionBudget %s", kube.NamespacedName(p), strings.Join(names, " and ")))
		}
	}
	return lines
}
