package kube

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
)

// GetReadyCondition returns the Ready condition of node, or the zero value if it has none.
func GetReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// ClearVolumesInUse returns a patch that clears status.volumesInUse on behalf of the kubelet. Otherwise Kubernetes waits six
// minutes before it detaches the volumes. A running kubelet would restore the list.
func ClearVolumesInUse(node *corev1.Node) *Patch {
	if len(node.Status.VolumesInUse) == 0 {
		return nil
	}
	return &Patch{Status: json.RawMessage(`{"volumesInUse":null}`)}
}
