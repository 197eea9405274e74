// Package surge contains the pure rules for starting a pod's replacement before the pod is evicted.
package surge

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
)

// Blocker is why a pod cannot surge, as a clause for a message. The zero value is no blocker.
type Blocker string

// The blockers.
const (
	Disabled          Blocker = "SURGE is false"
	NotDeployment     Blocker = "only a Deployment's pod can be replaced first"
	OptedOut          Blocker = "the pod sets " + pod.SurgeKey + " to false"
	NotReady          Blocker = "the pod is not ready"
	ToleratesCordon   Blocker = "the pod tolerates the cordon, so its replacement could start on the same node"
	SingleNodeVolume  Blocker = "the pod mounts a volume that only one node can attach"
	NamedDeviceClaim  Blocker = "the pod names a ResourceClaim, whose device its replacement could not use"
	SelfAffinity      Blocker = "the pod's required affinity or anti-affinity to itself would exclude its replacement"
	StrategyForbids   Blocker = "the Deployment's strategy or template allows no extra pod on another node"
	CreationRejected  Blocker = "the API server rejects the Deployment's new pods"
	SpreadConstrained Blocker = "the pod would skew its replacement's topology spread, and another replica stays ready"
	GracePeriodLong   Blocker = "the pod's grace period exceeds the notice"
	PreviousFailure   Blocker = "no replacement became ready"
)

// Context is the cluster state that a pod's surge depends on.
type Context struct {
	workload.Snapshot
	// DrainingNodes are the names of the nodes that have an unfinished drain.
	DrainingNodes sets.Set[string]
	// Services are those of the pod's namespace.
	Services []*corev1.Service
	// PVCs has one element for each of pod.ListPVCNames, which is nil if the PersistentVolumeClaim does not exist.
	PVCs []*corev1.PersistentVolumeClaim
}

// CheckPod returns the blocker that the pod's own fields show. It needs no reads, so call it before CheckContext.
func CheckPod(p *corev1.Pod) Blocker {
	switch {
	case !pod.IsControlledBy(p, "apps/v1", "ReplicaSet") || !workload.GetKey(p).IsDeployment():
		return NotDeployment
	case pod.HasOptOut(p, pod.SurgeKey):
		return OptedOut
	case !pod.IsServing(p):
		return NotReady
	case pod.ToleratesCordon(p):
		return ToleratesCordon
	case slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.AWSElasticBlockStore != nil || v.ISCSI != nil }):
		return SingleNodeVolume
	case slices.ContainsFunc(p.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool { return c.ResourceClaimName != nil }):
		return NamedDeviceClaim
	case excludesReplacement(p):
		return SelfAffinity
	}
	return ""
}

// CheckContext returns the blocker that depends on the pod's workload and volumes.
func (c Context) CheckContext(p *corev1.Pod) Blocker {
	switch {
	case c.Workload == nil:
		return NotDeployment
	case !c.Workload.AllowsSurge():
		return StrategyForbids
	case slices.ContainsFunc(c.PVCs, isSingleNodePVC):
		return SingleNodeVolume
	case hasSelfSpread(p) && !c.IsLastReady(p):
		return SpreadConstrained
	}
	return ""
}

// IsLastReady reports whether the workload has no ready pod outside p's node and the other draining nodes.
func (c Context) IsLastReady(p *corev1.Pod) bool {
	return !slices.ContainsFunc(c.Pods, func(other *corev1.Pod) bool {
		return pod.IsReady(other) && other.Spec.NodeName != p.Spec.NodeName && !c.DrainingNodes.Has(other.Spec.NodeName)
	})
}

// BacksService reports whether a Service selects p.
func (c Context) BacksService(p *corev1.Pod) bool {
	return slices.ContainsFunc(c.Services, func(service *corev1.Service) bool { return pod.IsSelectedByService(p, service) })
}

// IsLastEndpoint reports whether p is among the last ready pods of a Service.
func (c Context) IsLastEndpoint(p *corev1.Pod) bool { return c.BacksService(p) && c.IsLastReady(p) }

func isSingleNodePVC(pvc *corev1.PersistentVolumeClaim) bool {
	return pvc == nil || !slices.Contains(pvc.Spec.AccessModes, corev1.ReadWriteMany) && !slices.Contains(pvc.Spec.AccessModes, corev1.ReadOnlyMany)
}
