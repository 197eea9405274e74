package ami

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
)

// A tool that replaces the whole class, such as Argo CD with Replace=true, erases the history annotation and reverts the AMIs.
// Every run would then treat the class as new and patch it again. To detect this, the first followed update creates a marker:
// an empty Secret (the only kind that the RBAC role may create) that the class owns, so it is garbage-collected with the class.

// getFollowMarkerName returns the marker Secret's name. The name is a stored format and must not change.
func getFollowMarkerName(class *karpenter.NodeClass) string { return "followed-" + string(class.UID) }

// hasFollowMarker reports whether the class's marker Secret exists.
func (e *classEvaluator) hasFollowMarker() (bool, error) {
	secrets, err := e.run.Secrets()
	return slices.ContainsFunc(secrets, func(secret *metav1.PartialObjectMetadata) bool {
		return secret.Name == getFollowMarkerName(e.class)
	}), err
}

func (e *classEvaluator) needsFollowMarker(h history) (bool, error) {
	if len(h.ParameterValues) == 0 {
		return false, nil
	}
	exists, err := e.hasFollowMarker()
	return !exists && err == nil, err
}

var errConcurrentFollow = errors.New("a concurrent run already updated the class")

// isHistoryErased reports whether the class has a follow marker and no history. A concurrent run may have written both since
// this run listed the classes. The history is written first, so the class is read again to detect that race.
func (e *classEvaluator) isHistoryErased(ctx context.Context) (bool, error) {
	hasMarker, err := e.hasFollowMarker()
	if !hasMarker || e.class.Annotations[spec.HistoryAnnotation] != "" {
		return false, err
	}
	latest, err := karpenter.NodeClasses(e.run.Cluster).Get(ctx, e.class.Name)
	if latest != nil && latest.Annotations[spec.HistoryAnnotation] != "" {
		return false, errConcurrentFollow
	}
	return latest != nil, err
}

// NewFollowMarker returns the Secret that records that class has followed a parameter.
func NewFollowMarker(class *karpenter.NodeClass) *corev1.Secret {
	return &corev1.Secret{
		Namespace: kube.OwnNamespace, Name: getFollowMarkerName(class),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: karpenter.ClassAPIVersion, Kind: karpenter.ClassKind, Name: class.Name, UID: class.UID}},
	}
}
