package testbed

import (
	"errors"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file simulates the kubelet's volume manager and the CSI attacher.

// mountVolumes adds the pod's volumes to its Node's volumesInUse. It returns errRequeue while one is not attached.
func (env *Environment) mountVolumes(pod *corev1.Pod) error {
	return env.forEachVolume(pod, func(node *corev1.Node, name corev1.UniqueVolumeName) error {
		if !slices.Contains(node.Status.VolumesInUse, name) {
			node.Status.VolumesInUse = append(node.Status.VolumesInUse, name)
			if err := env.Client.Status().Update(ctx, node); err != nil {
				return err
			}
		}
		if !slices.ContainsFunc(node.Status.VolumesAttached, func(volume corev1.AttachedVolume) bool { return volume.Name == name }) {
			return errRequeue
		}
		return nil
	})
}

// unmountVolumes removes the pod's volumes from its Node's volumesInUse.
func (env *Environment) unmountVolumes(pod *corev1.Pod) error {
	return env.forEachVolume(pod, func(node *corev1.Node, name corev1.UniqueVolumeName) error {
		index := slices.Index(node.Status.VolumesInUse, name)
		if index < 0 {
			return nil
		}
		node.Status.VolumesInUse = slices.Delete(node.Status.VolumesInUse, index, index+1)
		return env.Client.Status().Update(ctx, node)
	})
}

// forEachVolume calls visit for each of the pod's PersistentVolumes, with the latest version of the pod's Node.
func (env *Environment) forEachVolume(pod *corev1.Pod, visit func(*corev1.Node, corev1.UniqueVolumeName) error) error {
	for _, source := range pod.Spec.Volumes {
		if source.PersistentVolumeClaim == nil {
			continue
		}
		volume, node := &corev1.PersistentVolume{Name: source.PersistentVolumeClaim.ClaimName}, &corev1.Node{Name: pod.Spec.NodeName}
		if err := errors.Join(env.readObject(volume), env.readObject(node)); err != nil {
			return err
		}
		if volume.Spec.CSI == nil {
			continue // a local volume is never attached
		}
		if err := visit(node, uniqueVolumeName(volume.Spec.CSI.VolumeHandle)); err != nil {
			return err
		}
	}
	return nil
}

func (env *Environment) syncAttachment(attachment *storagev1.VolumeAttachment) error {
	switch {
	case attachment.DeletionTimestamp != nil:
		return env.Client.Patch(ctx, attachment, newMergePatch(`{"metadata":{"finalizers":null}}`))
	case attachment.Status.Attached:
		return nil
	}
	node := &corev1.Node{Name: attachment.Spec.NodeName}
	if err := env.readObject(node); err != nil {
		return err
	}
	instanceID := path.Base(node.Spec.ProviderID)
	if instance, _ := env.AWS.GetInstance(instanceID); instance.State != "running" {
		return errRequeue
	}
	metav1.SetMetaDataAnnotation(&attachment.ObjectMeta, nodeIDAnnotation, instanceID)
	attachment.Finalizers = []string{attacherFinalizer}
	if err := env.Client.Update(ctx, attachment); err != nil {
		return err
	}
	attachment.Status.Attached = true
	return env.Client.Status().Update(ctx, attachment)
}
