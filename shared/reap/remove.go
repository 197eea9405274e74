package reap

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// removal deletes the objects of one terminated instance in two phases: runVolumePhase, and then runDeletePhase.
type removal struct {
	cleanup
	err           error // the error that aborted the removal
	otherPods     []*corev1.Pod
	listedPodUIDs sets.Set[types.UID]
	prepared      bool // the listed pods are confirmed to belong to this machine

	placeholderAttempted bool
	placeholderCreated   bool
	deleted              bool // this run deleted the Node or the NodeClaim, or removed a finalizer
	hasForeignFinalizer  bool // a foreign finalizer blocks the Node's deletion
}

func (m *removal) countVolumes() int {
	switch {
	case m.Node != nil:
		return len(volume.ListAttachedVolumes(m.Node))
	case m.OrphanedVolumes != nil:
		return len(m.OrphanedVolumes.AttachmentNames)
	}
	return 0
}

// runVolumePhase requests the detachment of the machine's volumes, and deletes the pods that mount a volume.
func (m *removal) runVolumePhase(ctx context.Context) {
	if m.NodeName() == "" {
		return
	}
	var podsWithVolumes []*corev1.Pod
	for _, p := range m.listPods(ctx) {
		if len(volume.ListMountedPVCNames(p)) > 0 {
			podsWithVolumes = append(podsWithVolumes, p)
		} else {
			m.otherPods = append(m.otherPods, p)
		}
	}
	if m.countVolumes() == 0 && len(podsWithVolumes) == 0 {
		return
	}
	if m.err = m.requestDetach(ctx); m.err == nil {
		m.err = m.deleteListedPods(ctx, podsWithVolumes)
	}
}

// runDeletePhase deletes the other pods, the Node and the NodeClaim, and reports the outcome.
func (m *removal) runDeletePhase(ctx context.Context) {
	if m.err == nil {
		m.err = m.deleteRemainingObjects(ctx)
	}
	m.pendingReports.Go(func() { m.reportOutcome(ctx) })
}

func (m *removal) deleteRemainingObjects(ctx context.Context) error {
	if err := m.deleteListedPods(ctx, m.otherPods); err != nil {
		return err
	}
	if err := m.checkLeaseIfDue(ctx); err != nil {
		return err
	}
	if err := m.deleteNode(ctx); err != nil {
		return err
	}
	if m.detachFailed && !m.hasForeignFinalizer && !m.placeholderAttempted {
		if err := m.detachViaPlaceholder(ctx); err != nil {
			return err
		}
	}
	nodeClaimErr := m.deleteNodeClaim(ctx)
	if m.Node == nil || isPreconditionFailure(nodeClaimErr) {
		return nodeClaimErr
	}
	// The scheduler may have bound more pods before it observed the cordon.
	return errors.Join(nodeClaimErr, m.deletePodsUnlessNameReused(ctx, m.listPods(ctx)))
}

// listPods returns the machine's pods that this removal has not listed before. A cached read is sufficient: spec.nodeName
// is immutable, and a missed pod is found by the next list or by Kubernetes' pod garbage collector.
func (m *removal) listPods(ctx context.Context) []*corev1.Pod {
	pods, err := m.Cluster.ListPodsOnNode(ctx, m.NodeName(), kube.Cached)
	if err != nil {
		m.problems = append(m.problems, m.Entry().WithError(err))
	}
	pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool {
		return m.listedPodUIDs.Has(p.UID) || pod.IsDaemonOrMirror(p) || kube.IsIgnored(p)
	})
	for _, p := range pods {
		m.listedPodUIDs.Insert(p.UID)
		p.ManagedFields, p.Spec.Containers, p.Spec.InitContainers = nil, nil, nil // most of a pod's size; a mass termination loads thousands of pods
	}
	return pods
}

// requestDetach clears the Node's status.volumesInUse or, if the Node was deleted, creates a placeholder.
func (m *removal) requestDetach(ctx context.Context) error {
	if m.node != nil {
		if err := m.checkLeaseIfDue(ctx); err != nil {
			return err
		}
		if err := m.clearVolumesInUse(ctx); !errors.Is(err, kube.ErrDeleted) {
			return err
		}
		m.node = nil
	}
	if m.OrphanedVolumes != nil && m.OrphanedVolumes.DetachRequested {
		return nil
	}
	return m.detachViaPlaceholder(ctx)
}

// deleteListedPods deletes pods, which must have been listed before the Node was revalidated.
func (m *removal) deleteListedPods(ctx context.Context, pods []*corev1.Pod) error {
	if len(pods) == 0 {
		return nil // without pods to replace, no cordon is needed
	}
	if m.node != nil && !m.prepared {
		if err := m.checkLeaseIfDue(ctx); err != nil {
			return err
		}
		err := m.prepareForDeletes(ctx, cordon.ForReaping)
		if errors.Is(err, kube.ErrDeleted) {
			m.node = nil
		} else if err != nil {
			return err
		}
		m.prepared = err == nil
	}
	if err := m.checkLeaseIfDue(ctx); err != nil {
		return err
	}
	if !m.prepared {
		return m.deletePodsUnlessNameReused(ctx, pods)
	}
	m.deletePods(ctx, pods)
	return nil
}

// deletePodsUnlessNameReused deletes pods, unless they may belong to a new Node or a new kubelet with the same name.
func (m *removal) deletePodsUnlessNameReused(ctx context.Context, pods []*corev1.Pod) error {
	if len(pods) == 0 {
		return nil
	}
	current, err := m.Cluster.Nodes().Get(ctx, m.NodeName())
	if err != nil {
		return err
	}
	// An existing Node may be the old one, kept by a foreign finalizer.
	if current == nil || m.Node != nil && current.UID == m.Node.UID && checkNoStatusUpdate(m.Node, current) == nil {
		m.deletePods(ctx, pods)
	}
	return nil
}

func (m *removal) getRemovableFinalizers() []string {
	return health.RemovableFinalizers(m.Settings.Reaper.ExtraFinalizers)
}

// deleteNode must precede deleteNodeClaim, because only the write to the Node is aborted by a status update from its
// kubelet.
func (m *removal) deleteNode(ctx context.Context) error {
	if m.node == nil {
		return nil
	}
	var err error
	m.hasForeignFinalizer, err = deleteAndRemoveFinalizers(ctx, m, m.node, m.Object)
	return err
}

func (m *removal) deleteNodeClaim(ctx context.Context) error {
	if m.NodeClaim == nil {
		return nil
	}
	nodeClaims := karpenter.NodeClaims(m.Cluster)
	nodeClaim := nodeClaims.Guard(m.NodeClaim, func(latest *karpenter.NodeClaim) error {
		if latest.Status.ProviderID != m.NodeClaim.Status.ProviderID {
			return kube.ErrRecreated
		}
		return nil
	})
	_, err := deleteAndRemoveFinalizers(ctx, m, nodeClaim, nodeClaims.Ref(m.NodeClaim))
	return err
}

// deleteAndRemoveFinalizers deletes object and then removes the removable finalizers. In the opposite order Karpenter
// would add its finalizer again. A concurrent deletion by another client counts as success.
func deleteAndRemoveFinalizers[T any, P kube.Object[T]](ctx context.Context, m *removal, object *kube.GuardedWriter[T, P], name report.Object) (hasForeignFinalizer bool, err error) {
	previousWriteCount := object.WriteCount
	err = object.Delete(ctx)
	if err == nil {
		err = object.RemoveFinalizers(ctx, m.getRemovableFinalizers()...)
	}
	m.deleted = m.deleted || object.WriteCount > previousWriteCount
	if errors.Is(err, kube.ErrDeleted) {
		return false, nil
	}
	foreignFinalizers := kube.FinalizersExcept(object.Object, m.getRemovableFinalizers()...)
	if err != nil || len(foreignFinalizers) == 0 {
		return false, err
	}
	m.problems = append(m.problems, health.ForeignFinalizerFinding(name, m.ID, foreignFinalizers))
	return true, nil
}
