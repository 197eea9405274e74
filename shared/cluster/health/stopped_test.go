package health

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestRequiresForceDelete(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{VolumesInUse: []corev1.UniqueVolumeName{"kubernetes.io/csi/ebs.csi.aws.com^vol-1"}}}
	ebs := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: "vol-1"}}
	local := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}
	const persistentPVC, ephemeralPVC = "data", "app-scratch"
	for name, testCase := range map[string]struct {
		ownerKind, pvcName string
		source             corev1.PersistentVolumeSource
		expected           bool
	}{
		"StatefulSet with EBS":                       {ownerKind: "StatefulSet", pvcName: persistentPVC, source: ebs, expected: true},
		"StatefulSet with a local volume":            {ownerKind: "StatefulSet", pvcName: persistentPVC, source: local},
		"StatefulSet with an ephemeral local volume": {ownerKind: "StatefulSet", pvcName: ephemeralPVC, source: local},
		"ReplicaSet with EBS":                        {ownerKind: "ReplicaSet", pvcName: persistentPVC, source: ebs, expected: true},
		"ReplicaSet with ephemeral EBS":              {ownerKind: "ReplicaSet", pvcName: ephemeralPVC, source: ebs},
		"DaemonSet with EBS":                         {ownerKind: "DaemonSet", pvcName: persistentPVC, source: ebs},
	} {
		p := &corev1.Pod{
			Name:            "app",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: testCase.ownerKind, Controller: new(true)}},
			Spec:            corev1.PodSpec{Volumes: []corev1.Volume{{Name: "scratch", Ephemeral: &corev1.EphemeralVolumeSource{}}}},
		}
		mountedVolume := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: testCase.source, ClaimRef: &corev1.ObjectReference{Name: testCase.pvcName},
		}}
		if actual := requiresForceDelete(p, []*corev1.PersistentVolume{mountedVolume}, node); actual != testCase.expected {
			t.Errorf("%s: requiresForceDelete = %t, expected %t", name, actual, testCase.expected)
		}
	}
}
