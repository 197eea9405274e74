// Package rescue recreates a Terminating class that is still in use. The steps are: back up the class, pause its NodePools'
// disruption, remove its finalizer, create it again, and delete the backup. Each step's completion is observable, so any run
// can resume after any step. The NodePools are resumed afterwards.
package rescue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ownership"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
)

// readyTimeout is how long a request waits for Ready before it defers the resumption of the NodePools to a later run.
const readyTimeout = 10 * time.Second

// HandleRequest starts or resumes the rescue of the named class.
func HandleRequest(ctx context.Context, run *plan.Run, name string) error {
	unfinished, err := terminating.FindUnfinishedRescue(run, name)
	if err != nil {
		return err
	}
	if unfinished != nil {
		if Finish(ctx, run, *unfinished) {
			return resumeWhenReady(ctx, run, name)
		}
		return nil
	}
	class, entry, err := plan.GetRequestedObject(ctx, karpenter.NodeClasses(run.Cluster), name)
	if err != nil {
		return err
	}
	if class.DeletionTimestamp == nil {
		if paused, err := resumeClassPools(ctx, run, name); paused || err != nil {
			return err
		}
		return plan.Problemf(entry, report.NotTerminating, "EC2NodeClass %s is not Terminating, so it cannot be rescued: use apply to change it", name)
	}
	return spec.RedactError(startRescue(ctx, run, class), class.Spec)
}

func startRescue(ctx context.Context, run *plan.Run, class *karpenter.NodeClass) error {
	blockers, err := terminating.FindDeletionBlockers(run, class)
	if err != nil {
		return err
	}
	if !blockers.IsInUse() {
		return blockers.ToProblem()
	}
	pools, err := checkPreconditions(ctx, run, class)
	if err != nil {
		return err
	}
	recreation := ownership.Write{Unchanged: []fieldpath.Path{ownership.SpecPath()}}
	evidence := slices.Concat(blockers.Entry.Evidence, terminating.DescribeOrphanedResources(class), ownership.Describe(class, recreation))
	for _, pool := range pools {
		evidence = append(evidence, describePause(pool)...)
	}
	change := terminating.NewRescueChange(run, class, evidence)
	if run.Mode.DryRun { // each step depends on the previous step's write
		run.ReportWrite(change, true, nil)
		return nil
	}
	backup, err := createBackup(ctx, run, class)
	if err != nil {
		return err
	}
	if runRemainingSteps(ctx, run, backup, change) {
		return resumeWhenReady(ctx, run, class.Name)
	}
	return nil
}

// Finish resumes an interrupted rescue. It returns whether the class was recreated.
func Finish(ctx context.Context, run *plan.Run, unfinished terminating.UnfinishedRescue) bool {
	if run.Mode.DryRun {
		run.ReportWrite(unfinished.Change, true, nil)
		return false
	}
	backup, err := loadBackup(ctx, run, unfinished.SecretName)
	if err != nil {
		return run.ReportWrite(unfinished.Change, false, err)
	}
	return runRemainingSteps(ctx, run, backup, unfinished.Change)
}

// checkPreconditions returns the NodePools to pause, or an error if the rescue could not complete. It must succeed before the
// finalizer is removed.
func checkPreconditions(ctx context.Context, run *plan.Run, class *karpenter.NodeClass) ([]*karpenter.NodePool, error) {
	pools, err := karpenter.ListNodePoolsForClass(ctx, run.Cluster, class.Name)
	if err := cmp.Or(err, terminating.CheckRescuable(class, pools)); err != nil {
		return nil, err
	}
	if err := karpenter.NodeClasses(run.Cluster).DryRunCreate(ctx, terminating.NewReplacementClass(class)); err != nil {
		return nil, fmt.Errorf("the finalizer is not removed, because the dry run of recreating EC2NodeClass %s failed: %w", class.Name, err)
	}
	return pools, nil
}

// runRemainingSteps runs the incomplete steps that follow the backup, and reports the outcome. It returns whether the class was
// recreated.
func runRemainingSteps(ctx context.Context, run *plan.Run, backup *terminating.Backup, change plan.Change) bool {
	classes, redactedSpec := karpenter.NodeClasses(run.Cluster), backup.Class.Spec
	live, err := classes.Get(ctx, backup.Class.Name)
	if err == nil && live != nil && live.UID == backup.UID {
		backup, err = deleteOldClass(ctx, run, live, backup)
		redactedSpec, live = live.Spec, nil
	}
	if err == nil && live == nil {
		live, err = recreateClass(ctx, run, backup)
	}
	if err == nil {
		change.Entry.Object = classes.Ref(live)
		err = deleteBackup(ctx, run, backup)
	}
	if err != nil {
		err = fmt.Errorf("the rescue was interrupted and its backup is intact; the next rescue or scheduled run resumes it: %w", err)
		run.ReportError(change.Entry, spec.RedactError(err, redactedSpec))
		return false
	}
	return run.ReportWrite(change, true, nil)
}

// deleteOldClass pauses the NodePools and removes the finalizer from old. It returns the backup that matches the deleted class.
func deleteOldClass(ctx context.Context, run *plan.Run, old *karpenter.NodeClass, backup *terminating.Backup) (*terminating.Backup, error) {
	pools, err := checkPreconditions(ctx, run, old)
	if err != nil {
		return nil, err
	}
	if spec.Diff(old, backup.Class) != "" { // the class was edited after the rescue was interrupted
		if err := deleteBackup(ctx, run, backup); err != nil {
			return nil, err
		}
		if backup, err = createBackup(ctx, run, old); err != nil {
			return nil, err
		}
	}
	for _, pool := range pools {
		if err := pauseDisruption(ctx, run, pool); err != nil && !errors.Is(err, kube.ErrDeleted) {
			return nil, err
		}
	}
	err = karpenter.NodeClasses(run.Cluster).Guard(old, func(latest *karpenter.NodeClass) error {
		if spec.Diff(latest, backup.Class) != "" {
			return errors.New("EC2NodeClass " + old.Name + " was modified after its backup was created")
		}
		return nil
	}).RemoveFinalizers(ctx, karpenter.ClassFinalizer)
	if errors.Is(err, kube.ErrDeleted) || errors.Is(err, kube.ErrRecreated) {
		err = nil
	}
	return backup, err
}

// recreateClass creates the class from backup. If another client, such as Argo CD, created it first, it returns that class
// unchanged.
func recreateClass(ctx context.Context, run *plan.Run, backup *terminating.Backup) (*karpenter.NodeClass, error) {
	classes := karpenter.NodeClasses(run.Cluster)
	class, err := classes.Create(ctx, terminating.NewReplacementClass(backup.Class))
	if !apierrors.IsAlreadyExists(err) {
		return class, err
	}
	if class, err = classes.Get(ctx, backup.Class.Name); err == nil && (class == nil || class.UID == backup.UID) {
		err = errors.New("the Terminating EC2NodeClass " + backup.Class.Name + " still exists")
	}
	return class, err
}
