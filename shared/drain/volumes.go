package drain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
)

// listVolumesToDetach returns the names of the node's attached PersistentVolumes, except those that remainingPods use.
func (d *drain) listVolumesToDetach(ctx context.Context, remainingPods []*corev1.Pod) ([]string, error) {
	volumesByNode, err := d.attachments.Get(predict.CacheTTL, func() (map[string][]string, error) {
		volumesByNode := map[string][]string{}
		return volumesByNode, d.Cluster.VolumeAttachments().ForEach(ctx, kube.Query{}, func(attachment *storagev1.VolumeAttachment) {
			if name := attachment.Spec.Source.PersistentVolumeName; name != nil {
				volumesByNode[attachment.Spec.NodeName] = append(volumesByNode[attachment.Spec.NodeName], *name)
			}
		})
	})
	names := slices.Clone(volumesByNode[d.Node.Name])
	if err != nil || len(names) == 0 {
		return nil, err
	}
	for _, p := range remainingPods {
		volumes, err := volume.ListForPod(ctx, d.Cluster, p)
		if err != nil {
			return nil, err
		}
		for _, used := range volumes {
			names = slices.DeleteFunc(names, func(name string) bool { return name == used.Name })
		}
	}
	return names, nil
}
