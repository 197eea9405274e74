// Package apply creates the EC2NodeClasses of a manifest, or updates them in place.
package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ami"
	"github.com/nodemedic/nodemedic/shared/nodeclass/heal"
	"github.com/nodemedic/nodemedic/shared/nodeclass/manifest"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// readyTimeout allows for the IAM propagation delay of a new instance profile.
const readyTimeout = 2 * time.Minute

// Handle writes each class of request.Manifest once, after all of them have passed a server-side dry run.
func Handle(ctx context.Context, env job.Env, request event.Request) {
	run := plan.NewRequestRun(ctx, env)
	parsed, err := manifest.Parse(request.Manifest)
	if err != nil {
		run.Report(report.Entry{}.WithOutcome(report.Failed, report.BadManifest, err.Error()))
		return
	}
	applies := parallel.Map(plan.Concurrency, parsed.Classes, func(desired *karpenter.NodeClass) *classApply {
		a := &classApply{desired: desired, live: &karpenter.NodeClass{}}
		a.err = a.readLiveClass(ctx, run)
		return a
	})
	if !planAll(ctx, run, applies) {
		return
	}
	reportSkippedObjects(run, parsed.SkippedObjects)
	applied := parallel.Map(plan.Concurrency, applies, func(a *classApply) bool { return a.writeClass(ctx, run) })
	if !request.Wait || run.Mode.DryRun {
		return
	}
	deadline := time.Now().Add(readyTimeout)
	for i, a := range applies {
		if applied[i] {
			entry := report.Entry{Object: a.Entry.Object}
			run.ReportError(entry, waitForReady(ctx, run, entry, deadline))
		}
	}
}

// planAll plans every class, reports those that fail, and returns whether all succeeded.
func planAll(ctx context.Context, run *plan.Run, applies []*classApply) bool {
	catalog := ami.NewCatalog(ctx, run.AWS)
	parallel.ForEach(plan.Concurrency, applies, func(a *classApply) {
		if a.err == nil {
			a.err = a.planChange(ctx, run, catalog)
		}
	})
	failed := slices.DeleteFunc(slices.Clone(applies), func(a *classApply) bool { return a.err == nil })
	for i, a := range failed {
		err := a.redactError(a.err)
		if i == 0 && len(applies) > 1 {
			err = fmt.Errorf("%w; no class of the manifest was applied", err)
		}
		run.ReportError(a.Entry, err)
	}
	return len(failed) == 0
}

func reportSkippedObjects(run *plan.Run, objects []string) {
	if len(objects) == 0 {
		return
	}
	const maxNameCount = 10
	entry := report.Entry{Evidence: objects[min(maxNameCount, len(objects)):]}
	run.Report(entry.WithOutcome(report.Skipped, report.NotAClass,
		"only EC2NodeClasses are applied; use kubectl apply for: "+report.JoinTruncated(objects, maxNameCount)))
}

func waitForReady(ctx context.Context, run *plan.Run, entry report.Entry, deadline time.Time) error {
	class, err := heal.WaitForReady(ctx, run.Cluster, entry.Object.Name, deadline)
	switch {
	case err != nil:
		return err
	case class == nil:
		return kube.ErrDeleted
	case heal.IsReady(class):
		return nil
	}
	entry.Evidence = heal.DescribeUnmetConditions(class)
	cause := cmp.Or(strings.Join(entry.Evidence, "; "), "Karpenter has not reconciled the current generation: check that Karpenter is running")
	return plan.Problemf(entry, report.NotReady, "EC2NodeClass %s was applied, but did not become Ready: %s", entry.Object.Name, cause)
}
