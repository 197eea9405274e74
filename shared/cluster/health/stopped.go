package health

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
)

// observeStoppedInstances records whether each stopped instance has stuck pods or volumes, and whether another node can
// run them.
func (a *Assessor) observeStoppedInstances(ctx context.Context, stopped []*Assessment) {
	observeInParallel(stopped, func(m *Assessment) error { return a.observeStuckResources(ctx, m) })
	withStuckResources := filterAssessments(stopped, func(m *Assessment) bool { return m.Observation.Stop.HasStuckResources })
	if len(withStuckResources) == 0 {
		return
	}
	hasOtherLiveNode, err := a.hasNodeInService(ctx)
	markUnknown(withStuckResources, err)
	for _, m := range withStuckResources {
		m.Observation.Stop.HasOtherLiveNode = hasOtherLiveNode
	}
}

func (a *Assessor) observeStuckResources(ctx context.Context, m *Assessment) error {
	pods, err := a.env.Cluster.ListPodsOnNode(ctx, m.Node.Name, kube.Cached)
	if err != nil {
		return err
	}
	unreferencedVolumes := sets.New(m.Node.Status.VolumesInUse...)
	for _, p := range pods {
		volumes, err := volume.ListForPod(ctx, a.env.Cluster, p)
		if err != nil {
			return err
		}
		if requiresForceDelete(p, volumes, m.Node) {
			m.StuckPods = append(m.StuckPods, p)
		}
		if !pod.IsTerminal(p) {
			for _, mounted := range volumes {
				unreferencedVolumes.Delete(volume.UniqueName(mounted))
			}
		}
	}
	// A volume whose pod was deleted is also stuck: it stays attached for six minutes.
	m.Observation.Stop.HasStuckResources = len(m.StuckPods) > 0 || unreferencedVolumes.Len() > 0
	return nil
}

// requiresForceDelete reports whether the workload of p is unavailable until p is force-deleted. It returns false for pods
// that Kubernetes replaces automatically, and for pods that must stay on node.
func requiresForceDelete(p *corev1.Pod, volumes []*corev1.PersistentVolume, node *corev1.Node) bool {
	local := slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool { return volume.IsLocal(v, node) })
	attached := slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool {
		// A replacement pod does not wait for an ephemeral volume.
		return !volume.IsEphemeral(v, p) && slices.Contains(volume.ListAttachedVolumes(node), volume.UniqueName(v))
	})
	alreadyForceDeleted := pod.IsTerminal(p) && p.DeletionTimestamp != nil && len(p.Finalizers) > 0
	switch {
	case pod.IsDaemonOrMirror(p), kube.IsIgnored(p), local, toleratesUnreachableIndefinitely(p), alreadyForceDeleted:
		return false
	case pod.IsControlledBy(p, "apps/v1", "StatefulSet"):
		return true
	}
	return metav1.GetControllerOfNoCopy(p) != nil && attached && (!pod.IsTerminal(p) || p.DeletionTimestamp != nil)
}

func toleratesUnreachableIndefinitely(p *corev1.Pod) bool {
	unreachable := &corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute}
	return slices.ContainsFunc(p.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.TolerationSeconds == nil && t.ToleratesTaint(klog.Background(), unreachable, false)
	})
}

// liveNodeSampleSize is the maximum number of nodes with a fresh heartbeat whose state is checked in EC2.
const liveNodeSampleSize = 20

// hasNodeInService reports whether any node has a fresh heartbeat and a running instance. The instance state matters
// because, when a whole cluster is being stopped, some kubelets still send heartbeats after others have stopped.
func (a *Assessor) hasNodeInService(ctx context.Context) (bool, error) {
	now := a.env.Now()
	renewTimes, err := machine.ListLeaseRenewTimes(ctx, a.env.Cluster, kube.Query{Cached: true})
	if err != nil {
		return false, err
	}
	maps.DeleteFunc(renewTimes, func(_ string, at time.Time) bool { return heartbeat.IsStale(at, now) })
	names := slices.SortedFunc(maps.Keys(renewTimes), func(a, b string) int { return renewTimes[b].Compare(renewTimes[a]) })
	found, _ := machine.FindByNodeNames(ctx, a.env.Cluster, names[:min(len(names), liveNodeSampleSize)])
	if len(found.NotEC2) > 0 {
		return true, nil
	}
	lookup := a.env.AWS.LookUpInstances(ctx, machine.ProviderIDs(found.Machines))
	err = found.Err()
	for _, m := range found.Machines {
		if lookup.Instances[m.ID].State == instance.Running {
			return true, nil
		}
		err = cmp.Or(err, lookup.Errors[m.ID])
	}
	return false, err
}
