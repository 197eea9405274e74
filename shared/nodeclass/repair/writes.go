package repair

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ami"
	"github.com/nodemedic/nodemedic/shared/nodeclass/heal"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
)

type classWriter = kube.GuardedWriter[karpenter.NodeClass, *karpenter.NodeClass]

// reportWrite calls Run.ReportWrite with the class's userData redacted from err.
func reportWrite(run *plan.Run, change plan.Change, writer *classWriter, err error) bool {
	return run.ReportWrite(change, writer.HasWritten, spec.RedactError(err, writer.Object.Spec))
}

func newAnnotationPatch(key, value string) *kube.Patch {
	return &kube.Patch{Metadata: kube.MetadataPatch{Annotations: map[string]*string{key: &value}}}
}

func updateAMIs(ctx context.Context, run *plan.Run, update *ami.Update) {
	writer := karpenter.NodeClasses(run.Cluster).Guard(update.Class, spec.RequireUnchanged(update.Class, update.UpdatedClass))
	err := writer.Patch(ctx, func(latest *karpenter.NodeClass) *kube.Patch {
		if latestHistory := latest.Annotations[spec.HistoryAnnotation]; latestHistory != update.Class.Annotations[spec.HistoryAnnotation] && latestHistory != update.History {
			return nil // a concurrent invocation wrote the history first
		}
		patch := newAnnotationPatch(spec.HistoryAnnotation, update.History)
		patch.Spec = update.UpdatedClass.Spec.AMISelection().ToMergePatch()
		return patch
	})
	if reportWrite(run, update.Change, writer, err) && update.NeedsFollowMarker {
		_ = createFollowMarker(ctx, run, update.Class) // the update succeeded; on error, the next run retries and reports
	}
}

func createFollowMarker(ctx context.Context, run *plan.Run, class *karpenter.NodeClass) error {
	if _, err := run.Cluster.OwnSecrets().Create(ctx, ami.NewFollowMarker(class)); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func recordHistory(ctx context.Context, run *plan.Run, historyUpdate *ami.HistoryUpdate) {
	writer := karpenter.NodeClasses(run.Cluster).Guard(historyUpdate.Class, nil)
	err := writer.Patch(ctx, func(latest *karpenter.NodeClass) *kube.Patch {
		if latest.Annotations[spec.HistoryAnnotation] != historyUpdate.Class.Annotations[spec.HistoryAnnotation] || latest.DeletionTimestamp != nil {
			return nil
		}
		return newAnnotationPatch(spec.HistoryAnnotation, historyUpdate.History)
	})
	reportWrite(run, historyUpdate.Change, writer, err)
}

// healClass writes the backoff annotation first, so that the backoff applies even if the run is interrupted.
func healClass(ctx context.Context, run *plan.Run, healPlan *heal.Plan) {
	writer := karpenter.NodeClasses(run.Cluster).Guard(healPlan.Class, nil)
	err := writer.Patch(ctx, func(latest *karpenter.NodeClass) *kube.Patch {
		if !healPlan.IsStillNeeded(latest) {
			return nil
		}
		return newAnnotationPatch(spec.HealAnnotation, healPlan.BackoffAnnotation)
	})
	if err == nil && writer.HasWritten && healPlan.RemovesCondition {
		err = writer.Patch(ctx, func(latest *karpenter.NodeClass) *kube.Patch {
			if !healPlan.IsStillNeeded(latest) {
				return nil
			}
			conditions := slices.Clone(latest.Status.Conditions)
			meta.RemoveStatusCondition(&conditions, heal.RemovedConditionType)
			return &kube.Patch{Status: fmt.Appendf(nil, `{"conditions":%s}`, kube.MustMarshalJSON(conditions))}
		})
	}
	reportWrite(run, healPlan.Change, writer, err)
}

func removeFinalizer(ctx context.Context, run *plan.Run, removal *terminating.FinalizerRemoval) {
	writer := karpenter.NodeClasses(run.Cluster).Guard(removal.Class, nil)
	err := writer.RemoveFinalizers(ctx, karpenter.ClassFinalizer)
	reportWrite(run, removal.Change, writer, err)
}
