package surge

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

// The admission policy nodemedic-pod-release allows the drainer only these two patches to a pod.

// NewReleasePatch moves the controller reference of p from its ReplicaSet to its workload. The pod keeps its labels, so
// it stays in its Services, and no controller can adopt it. The pod.DoNotDisrupt annotation keeps Karpenter from evicting it.
func (c Context) NewReleasePatch(p *corev1.Pod, runID string, now, evictBy time.Time) *kube.Patch {
	replicaSet, controller := metav1.GetControllerOfNoCopy(p), c.Workload.ControllerReference()
	release := pod.Release{
		At: now.UTC().Truncate(time.Second), EvictBy: evictBy.UTC().Truncate(time.Second), RunID: runID,
		Deployment: controller.Name, ReplicaSet: replicaSet.Name, ReplicaSetUID: replicaSet.UID, Replicas: max(c.CountReadyReplicas(), 1),
	}
	if value, isAnnotated := p.Annotations[pod.DoNotDisrupt]; isAnnotated {
		release.DoNotDisrupt = &value
	}
	owners := append(listOwnersExcept(p, "ReplicaSet"), controller)
	return &kube.Patch{Metadata: kube.MetadataPatch{
		Annotations:     map[string]*string{pod.ReleaseAnnotation: new(string(kube.MustMarshalJSON(release))), pod.DoNotDisrupt: new("true")},
		OwnerReferences: &owners,
	}}
}

// NewRestorePatch reverses the release of p. It returns nil if p is not released.
func NewRestorePatch(p *corev1.Pod) *kube.Patch {
	if !pod.IsReleased(p) {
		return nil
	}
	release, owners := pod.GetRelease(p), listOwnersExcept(p, "Deployment")
	if release.ReplicaSetUID != "" { // otherwise the ReplicaSet adopts the pod by its labels
		owners = append(owners, metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: release.ReplicaSet, UID: release.ReplicaSetUID, Controller: new(true)})
	}
	patch := &kube.Patch{Metadata: kube.MetadataPatch{Annotations: map[string]*string{pod.ReleaseAnnotation: nil}, OwnerReferences: &owners}}
	if p.Annotations[pod.DoNotDisrupt] == "true" { // any other value was set after the release
		patch.Metadata.Annotations[pod.DoNotDisrupt] = release.DoNotDisrupt
	}
	if hash := p.Labels[pod.ReleasedLabel]; hash != "" {
		patch.Metadata.Labels = map[string]*string{pod.HashLabel: &hash, pod.ReleasedLabel: nil}
	}
	return patch
}

func listOwnersExcept(p *corev1.Pod, kind string) []metav1.OwnerReference {
	return slices.DeleteFunc(slices.Clone(p.OwnerReferences), func(owner metav1.OwnerReference) bool { return owner.Kind == kind })
}
