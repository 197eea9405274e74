package volume

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// ListBound returns the PersistentVolumes that match query and have a spec.claimRef.
func ListBound(ctx context.Context, cluster *kube.Client, query kube.Query) ([]*corev1.PersistentVolume, error) {
	var boundVolumes []*corev1.PersistentVolume
	err := cluster.PersistentVolumes().ForEach(ctx, query, func(pv *corev1.PersistentVolume) {
		if pv.Spec.ClaimRef != nil {
			boundVolumes = append(boundVolumes, pv)
		}
	})
	return boundVolumes, err
}

// ListLocalNames returns the names of those boundVolumes whose data is on the disks of node, whether or not one of
// its pods mounts them. boundVolumes is the result of ListBound.
func ListLocalNames(boundVolumes []*corev1.PersistentVolume, node *corev1.Node, pods []*corev1.Pod) []string {
	var names []string
	for _, pv := range boundVolumes {
		isMounted := slices.ContainsFunc(pods, func(p *corev1.Pod) bool {
			return p.Namespace == pv.Spec.ClaimRef.Namespace && slices.Contains(ListMountedPVCNames(p), pv.Spec.ClaimRef.Name)
		})
		if IsPinnedToNode(pv, node) || isMounted && IsLocal(pv, node) {
			names = append(names, pv.Name)
		}
	}
	return names
}
