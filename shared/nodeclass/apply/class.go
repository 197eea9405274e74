package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ami"
	"github.com/nodemedic/nodemedic/shared/nodeclass/manifest"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ownership"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
)

// classApply is the state of the apply of one class of a manifest.
type classApply struct {
	plan.Change
	desired       *karpenter.NodeClass
	live          *karpenter.NodeClass // empty if the class does not exist
	result        *karpenter.NodeClass // the result of the server-side dry run
	configuration kube.ApplyConfiguration
	isUpToDate    bool // the live class needs no write
	err           error
}

func (a *classApply) isNew() bool { return a.live.UID == "" }

// redactError redacts userData from an external error. A Problem never contains userData, and is returned unchanged.
func (a *classApply) redactError(err error) error {
	if _, isProblem := errors.AsType[*plan.Problem](err); isProblem {
		return err
	}
	return spec.RedactError(err, a.live.Spec, a.desired.Spec)
}

// readLiveClass reads the live class, and returns a Problem if it must not be written.
func (a *classApply) readLiveClass(ctx context.Context, run *plan.Run) error {
	a.Entry = run.NewClassEntry(a.desired)
	live, err := karpenter.NodeClasses(run.Cluster).Get(ctx, a.desired.Name)
	if live == nil {
		return err
	}
	a.live, a.Entry = live, run.NewClassEntry(live)
	switch {
	case kube.IsIgnored(live):
		return plan.Problemf(a.Entry, report.Ignored, "%v", kube.ErrIgnored)
	case live.DeletionTimestamp != nil:
		return terminating.CheckNotTerminating(run, live)
	case a.willFollow():
		return a.preserveFollowedAMIs()
	}
	return nil
}

// willFollow reports whether the class will have FollowAnnotation after the manifest is applied.
func (a *classApply) willFollow() bool {
	fields, _ := spec.ComputeRemovals(a.live, a.desired)
	annotations, _ := fields["metadata"].(kube.Unstructured)["annotations"].(kube.Unstructured)
	if _, isDeclared := annotations[spec.FollowAnnotation]; isDeclared {
		return len(spec.GetFollowedParameters(a.desired)) > 0
	}
	return len(spec.GetFollowedParameters(a.live)) > 0
}

// preserveFollowedAMIs copies the live AMI fields into the desired spec. The manifest's values are stale, and applying them
// would replace every node twice.
func (a *classApply) preserveFollowedAMIs() error {
	if liveFamily, desiredFamily := a.live.Spec.Family(), a.desired.Spec.Family(); liveFamily != desiredFamily {
		return plan.Problemf(a.Entry, report.FollowsParameter,
			"the class follows a parameter, so its %s AMIs would be retained with amiFamily %.40q: apply it once without %s", liveFamily, desiredFamily, spec.FollowAnnotation)
	}
	a.desired.Spec[karpenter.AMITermsField] = a.live.Spec[karpenter.AMITermsField]
	if family, isExplicit := a.live.Spec[karpenter.AMIFamilyField]; isExplicit {
		a.desired.Spec[karpenter.AMIFamilyField] = family
	}
	a.Entry.Evidence = []string{"amiSelectorTerms are preserved, because the class has the annotation " + spec.FollowAnnotation}
	return nil
}

// planChange validates the write and computes its diff and cost.
func (a *classApply) planChange(ctx context.Context, run *plan.Run, catalog *ami.Catalog) error {
	if variable := manifest.FindPlaceholder(a.desired.Spec); variable != "" && !a.isNew() && manifest.FindPlaceholder(a.live.Spec) == "" {
		return plan.Problemf(a.Entry, report.Placeholder, "the manifest would write the unsubstituted variable %s to an existing class: substitute it first, for example with envsubst", variable)
	}
	if err := a.previewWrite(ctx, run, a.live.Annotations[spec.HistoryAnnotation]); apierrors.IsNotFound(err) && a.isNew() {
		return fmt.Errorf("%w: are Karpenter's CRDs installed?", err)
	} else if err != nil {
		return err
	}
	// Validate the dry run's result, because an amiFamily that another manager owns may be retained.
	amis, err := ami.PlanApply(ctx, run, catalog, a.live, a.result.Spec.AMISelection())
	if err != nil {
		return ami.ToProblem(a.Entry, err)
	}
	if amis.History != "" {
		if err := a.previewWrite(ctx, run, amis.History); err != nil {
			return err
		}
	}
	_, removals := spec.ComputeRemovals(a.live, a.desired)
	a.Entry.Evidence = slices.Concat(a.Entry.Evidence, removals.RetainedFields, amis.Evidence)
	a.Reason, a.Entry.Diff = report.ManifestApplied, spec.Diff(a.live, a.result)
	a.isUpToDate = a.Entry.Diff == ""
	if a.isUpToDate || a.isNew() {
		a.Action, a.Message = report.ClassCreated, "creates the class"
		return nil
	}
	write := ownership.Write{Changed: spec.ListChangedPaths(a.live, a.result)}
	if !a.configuration.UseMergePatch { // a server-side apply also takes shared ownership of the fields that it does not change
		write.Unchanged = spec.ListCommonPaths(a.live, a.desired)
	}
	a.Entry.Evidence = append(a.Entry.Evidence, ownership.Describe(a.live, write)...)
	nodeClaims, err := run.ListNodeClaimsForClass(a.live.Name)
	a.Action, a.Message = report.ClassPatched, "applies the manifest in place"
	run.AddCost(&a.Change, spec.PredictCost(a.live.Spec, a.result.Spec, nodeClaims, amis.ImageIDs))
	return err
}

// previewWrite selects the write and stores its dry-run result. It uses server-side apply, unless that would retain an omitted
// field that kubectl owns. In that case it uses a merge patch with explicit removals.
func (a *classApply) previewWrite(ctx context.Context, run *plan.Run, history string) (err error) {
	classes := karpenter.NodeClasses(run.Cluster)
	newConfiguration := func(fields kube.Unstructured) kube.ApplyConfiguration {
		if metadata := fields["metadata"].(kube.Unstructured); history != "" {
			annotations, _ := metadata["annotations"].(kube.Unstructured)
			withHistory := kube.Unstructured{spec.HistoryAnnotation: history}
			maps.Copy(withHistory, annotations)
			metadata["annotations"] = withHistory
		}
		return kube.ApplyConfiguration{Name: a.desired.Name, Fields: fields}
	}
	fields, removals := spec.ComputeRemovals(a.live, a.desired)
	a.configuration = newConfiguration(spec.GetDeclaredFields(a.desired))
	a.result, err = classes.DryRunApply(ctx, a.configuration)
	if !removals.HasRemovals {
		return err
	}
	merge := newConfiguration(fields)
	merge.UseMergePatch = true
	merged, mergeErr := classes.DryRunApply(ctx, merge)
	if mergeErr != nil {
		return mergeErr
	}
	if err != nil || spec.Diff(a.result, merged) != "" {
		a.configuration, a.result = merge, merged
	}
	return nil
}

// writeClass writes the class, reports the outcome, and returns whether the class matches the manifest.
func (a *classApply) writeClass(ctx context.Context, run *plan.Run) bool {
	classes := karpenter.NodeClasses(run.Cluster)
	if variable := manifest.FindPlaceholder(a.desired.Spec); variable != "" {
		run.Report(report.Entry{Object: a.Entry.Object}.WithOutcome(report.Warning, report.Placeholder,
			fmt.Sprintf("the spec contains the unsubstituted variable %s, so no node can launch: substitute it, for example with envsubst", variable)))
	}
	switch {
	case a.isUpToDate:
		run.Report(a.Entry.WithOutcome(report.Skipped, report.Unchanged, "the class already matches the manifest"))
		return true
	case a.isNew():
		created, err := classes.ApplyNew(ctx, a.configuration)
		a.Entry.Object = classes.Ref(cmp.Or(created, a.desired))
		return run.ReportWrite(a.Change, true, a.redactError(err))
	}
	writer := classes.Guard(a.live, spec.RequireUnchanged(a.live, a.result))
	err := writer.Apply(ctx, a.configuration)
	return run.ReportWrite(a.Change, writer.HasWritten, a.redactError(err))
}
