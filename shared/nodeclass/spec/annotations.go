package spec

import (
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
)

// The annotations on a class.
const (
	// FollowAnnotation lists, comma-separated, the SSM parameters that contain the class's AMIs. The user sets it.
	FollowAnnotation = "nodemedic.io/ami-parameter"
	// HistoryAnnotation stores the last AMI change. It is written in the same patch as that change.
	HistoryAnnotation = "nodemedic.io/ami-history"
	// HealAnnotation stores the heal backoff state.
	HealAnnotation = "nodemedic.io/heal"
)

// GetFollowedParameters returns the names of the parameters that the class follows.
func GetFollowedParameters(class *karpenter.NodeClass) []string {
	return strings.Fields(strings.ReplaceAll(class.Annotations[FollowAnnotation], ",", " "))
}

// FilterUserAnnotations returns annotations without those in which kubectl, Karpenter and nodemedic store state.
func FilterUserAnnotations(annotations map[string]string) map[string]string {
	filtered := maps.Clone(annotations)
	maps.DeleteFunc(filtered, func(key, _ string) bool {
		return key == corev1.LastAppliedConfigAnnotation || key == HistoryAnnotation || key == HealAnnotation ||
			strings.HasPrefix(key, karpenter.ClassGroup+"/ec2nodeclass-hash")
	})
	return filtered
}

var errConcurrentChange = errors.New("the class was modified or deleted after the change was planned, so the cost may differ: retry")

// RequireUnchanged returns the precondition for a write from before to after. It tolerates changes to status and finalizers,
// and an earlier attempt whose response was lost. It fails if an input to the plan has changed.
func RequireUnchanged(before, after *karpenter.NodeClass) func(*karpenter.NodeClass) error {
	return func(latest *karpenter.NodeClass) error {
		isUnchanged := latest.Generation == before.Generation && slices.Equal(GetFollowedParameters(latest), GetFollowedParameters(before)) &&
			latest.Annotations[HistoryAnnotation] == before.Annotations[HistoryAnnotation]
		if latest.DeletionTimestamp != nil || !isUnchanged && Diff(latest, after) != "" {
			return errConcurrentChange
		}
		return nil
	}
}
