package volume

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestGenericEphemeralVolumes(t *testing.T) {
	p := &corev1.Pod{Name: "db-0", Spec: corev1.PodSpec{Volumes: []corev1.Volume{
		{Name: "scratch", Ephemeral: &corev1.EphemeralVolumeSource{}},
		{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-db-0"}},
		{Name: "tmp", EmptyDir: &corev1.EmptyDirVolumeSource{}},
	}}}
	if actual, expected := ListMountedPVCNames(p), []string{"data-db-0", "db-0-scratch"}; !slices.Equal(actual, expected) {
		t.Errorf("ListMountedPVCNames = %v, expected %v", actual, expected)
	}
	for pvcName, expected := range map[string]bool{"db-0-scratch": true, "data-db-0": false} {
		volume := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{Name: pvcName}}}
		if actual := IsEphemeral(volume, p); actual != expected {
			t.Errorf("IsEphemeral for %s = %t, expected %t", pvcName, actual, expected)
		}
	}
}

func TestInTreeEBSVolumeHasItsCSIName(t *testing.T) {
	inTree := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-west-2a/vol-1"},
	}}
	if actual, expected := UniqueName(inTree), corev1.UniqueVolumeName("kubernetes.io/csi/ebs.csi.aws.com^vol-1"); actual != expected {
		t.Errorf("UniqueName = %s, expected %s", actual, expected)
	}
}
