// Package volume relates pods and Nodes to their PersistentVolumes.
package volume

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

const csiPrefix = "kubernetes.io/csi/"

// ListMountedPVCNames returns the name of every PersistentVolumeClaim that p mounts. Unlike pod.ListPVCNames, it
// includes those of generic ephemeral volumes.
func ListMountedPVCNames(p *corev1.Pod) []string {
	return append(pod.ListPVCNames(p), listEphemeralPVCNames(p)...)
}

func listEphemeralPVCNames(p *corev1.Pod) []string {
	var names []string
	for _, volume := range p.Spec.Volumes {
		if volume.Ephemeral != nil {
			names = append(names, p.Name+"-"+volume.Name)
		}
	}
	return names
}

// IsEphemeral reports whether volume, which p mounts, is one of its generic ephemeral volumes. A replacement of p
// gets a new volume instead.
func IsEphemeral(volume *corev1.PersistentVolume, p *corev1.Pod) bool {
	return volume.Spec.ClaimRef != nil && slices.Contains(listEphemeralPVCNames(p), volume.Spec.ClaimRef.Name)
}

// ListForPod reads the PersistentVolumes that p mounts, including generic ephemeral volumes. It omits a
// PersistentVolumeClaim that is missing or unbound.
func ListForPod(ctx context.Context, cluster *kube.Client, p *corev1.Pod) ([]*corev1.PersistentVolume, error) {
	var volumes []*corev1.PersistentVolume
	for _, name := range ListMountedPVCNames(p) {
		pvc, err := cluster.PersistentVolumeClaims().InNamespace(p.Namespace).Get(ctx, name)
		if err != nil {
			return nil, err
		}
		if pvc == nil || pvc.Spec.VolumeName == "" {
			continue
		}
		volume, err := cluster.PersistentVolumes().Get(ctx, pvc.Spec.VolumeName)
		if err != nil {
			return nil, err
		}
		if volume != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes, nil
}

// UniqueName returns the name of volume in a Node's status, or "" for a volume type that is never attached.
func UniqueName(volume *corev1.PersistentVolume) corev1.UniqueVolumeName {
	if csi := volume.Spec.CSI; csi != nil {
		return corev1.UniqueVolumeName(csiPrefix + csi.Driver + "^" + csi.VolumeHandle)
	}
	// CSI migration translates the in-tree type, whose ID may have the form aws://zone/vol-…, to the EBS CSI driver.
	if ebs := volume.Spec.AWSElasticBlockStore; ebs != nil {
		return corev1.UniqueVolumeName(csiPrefix + "ebs.csi.aws.com^" + ebs.VolumeID[strings.LastIndex(ebs.VolumeID, "/")+1:])
	}
	return ""
}

// ListAttachedVolumes returns the union of the Node's status.volumesInUse and status.volumesAttached.
func ListAttachedVolumes(node *corev1.Node) []corev1.UniqueVolumeName {
	names := slices.Clone(node.Status.VolumesInUse)
	for _, attached := range node.Status.VolumesAttached {
		if !slices.Contains(names, attached.Name) {
			names = append(names, attached.Name)
		}
	}
	return names
}

// AttachmentNames computes the names of the VolumeAttachments of the Node's CSI volumes, as Kubernetes does.
func AttachmentNames(node *corev1.Node) []string {
	var names []string
	for _, uniqueName := range ListAttachedVolumes(node) {
		rest, isCSI := strings.CutPrefix(string(uniqueName), csiPrefix)
		if driver, handle, found := strings.Cut(rest, "^"); isCSI && found {
			names = append(names, fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node.Name))))
		}
	}
	return names
}
