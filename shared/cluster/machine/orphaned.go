package machine

import (
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// DetachRequestedAnnotation, on a VolumeAttachment, stores the time at which the reaper marked the volume as not in use.
const DetachRequestedAnnotation = "nodemedic.io/released-at"

// OrphanedVolumes are the volumes that are still attached to an instance whose Node may have been deleted.
type OrphanedVolumes struct {
	Instance        instance.ID
	NodeName        string
	AttachmentNames []string
	CreationTime    time.Time // of the newest VolumeAttachment
	DetachRequested bool      // every VolumeAttachment has DetachRequestedAnnotation, so the reaper has no further step
}

// ParseAttachment returns the instance and node name in attachment. It returns false if the attachment is being deleted,
// has the opt-out label, or has a CSI node ID that is not an instance ID.
func ParseAttachment(attachment *storagev1.VolumeAttachment) (OrphanedVolumes, bool) {
	id, err := instance.ParseID(attachment.Annotations["csi.alpha.kubernetes.io/node-id"])
	if err != nil || attachment.DeletionTimestamp != nil || kube.IsIgnored(attachment) {
		return OrphanedVolumes{}, false
	}
	return OrphanedVolumes{
		Instance: id, NodeName: attachment.Spec.NodeName, AttachmentNames: []string{attachment.Name},
		CreationTime: attachment.CreationTimestamp.Time, DetachRequested: metav1.HasAnnotation(attachment.ObjectMeta, DetachRequestedAnnotation),
	}, true
}

// mergeWith returns the union of s and existing, which belong to the same instance. The result has the newest creation
// time, because a minimum age is one of the guards.
func (s OrphanedVolumes) mergeWith(existing *OrphanedVolumes) *OrphanedVolumes {
	if existing == nil {
		return &s
	}
	if existing.CreationTime.After(s.CreationTime) {
		s.NodeName, s.CreationTime = existing.NodeName, existing.CreationTime
	}
	s.AttachmentNames = slices.Concat(existing.AttachmentNames, s.AttachmentNames)
	s.DetachRequested = s.DetachRequested && existing.DetachRequested
	return &s
}

// InferInstanceID returns the instance ID in a Node's metadata, or "". It is only a hint: the EBS and EFS drivers write
// the ID in an annotation, and a resource-based node name starts with it.
func InferInstanceID(node metav1.Object) instance.ID {
	if ids := instance.ExtractIDs(node.GetAnnotations()["csi.volume.kubernetes.io/nodeid"] + " " + node.GetName()); len(ids) > 0 {
		return ids[0]
	}
	return ""
}
