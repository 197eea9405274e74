package kube

import (
	corev1 "k8s.io/api/core/v1"
)

// OwnConfigMaps returns the ConfigMap resource in OwnNamespace.
func (c *Client) OwnConfigMaps() Resource[corev1.ConfigMap, *corev1.ConfigMap] {
	return newBuiltInResource[corev1.ConfigMap, corev1.ConfigMapList](c, "v1", "ConfigMap", "configmaps").InNamespace(OwnNamespace)
}
