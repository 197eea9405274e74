package health

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
)

// observeScaleDown records whether Karpenter is terminating an empty node. Reaping such a node would benefit no workload,
// and Karpenter counts a termination in its metrics only if it removes the finalizer itself.
func (a *Assessor) observeScaleDown(ctx context.Context, m *Assessment) error {
	if m.NodeClaim == nil || m.NodeClaim.DeletionTimestamp == nil || m.OrphanedVolumes != nil {
		return nil
	}
	if !slices.Contains(m.NodeClaim.Finalizers, karpenter.TerminationFinalizer) {
		return nil // Karpenter has finished with this NodeClaim
	}
	startTime := getTerminationStartTime(m.NodeClaim)
	if m.Node != nil && startTime.IsZero() {
		// The deletionTimestamp is used only if there is a Node, because an interrupted reap also leaves a deleting
		// NodeClaim without one.
		startTime = m.NodeClaim.DeletionTimestamp.Time
	}
	candidate := m.Observation
	candidate.ScaleDown = ScaleDown{StartTime: startTime, IsMetal: strings.Contains(m.NodeClaim.Labels[corev1.LabelInstanceTypeStable], ".metal")}
	if !candidate.isInScaleDownGracePeriod(m.ObservedAt) {
		return nil
	}
	if m.Node != nil {
		pods, err := a.env.Cluster.ListPodsOnNode(ctx, m.Node.Name, kube.Cached)
		if err != nil || len(volume.ListAttachedVolumes(m.Node)) > 0 || slices.ContainsFunc(pods, isWorkload) {
			return err
		}
	}
	m.Observation.ScaleDown = candidate.ScaleDown
	return nil
}

// getTerminationStartTime returns the time at which Karpenter requested the instance's termination, or the zero time if
// the NodeClaim has no InstanceTerminating condition.
func getTerminationStartTime(nodeClaim *karpenter.NodeClaim) time.Time {
	conditions, _ := nodeClaim.Conditions() // undecodable conditions are treated as absent
	condition := meta.FindStatusCondition(conditions, "InstanceTerminating")
	if condition == nil || condition.Status != metav1.ConditionTrue {
		return time.Time{}
	}
	return condition.LastTransitionTime.Time
}

func isWorkload(p *corev1.Pod) bool { return !pod.IsDaemonOrMirror(p) && !pod.IsTerminal(p) }
