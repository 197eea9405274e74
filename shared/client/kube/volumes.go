package kube

import corev1 "k8s.io/api/core/v1"

// PersistentVolumeClaims returns the PersistentVolumeClaim resource for all namespaces.
func (c *Client) PersistentVolumeClaims() Resource[corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaim] {
	return newBuiltInResource[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList](c, "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
}

// PersistentVolumes returns the PersistentVolume resource.
func (c *Client) PersistentVolumes() Resource[corev1.PersistentVolume, *corev1.PersistentVolume] {
	return newBuiltInResource[corev1.PersistentVolume, corev1.PersistentVolumeList](c, "v1", "PersistentVolume", "persistentvolumes")
}
