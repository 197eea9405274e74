// Package nodeclass assesses the cluster's EC2NodeClasses. It makes no writes.
//
// The subpackages ami, heal and terminating make the decisions. The subpackages apply, rescue and repair make the writes.
package nodeclass

import (
	"context"
	"slices"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ami"
	"github.com/nodemedic/nodemedic/shared/nodeclass/heal"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// Assessment lists the writes that a scheduled run should make for one class. The class's problems are already reported.
type Assessment struct {
	Class            *karpenter.NodeClass
	AMIs             ami.Assessment
	Heal             *heal.Plan
	FinalizerRemoval *terminating.FinalizerRemoval
}

// Scope selects the classes to assess and the checks to run.
type Scope struct {
	Includes func(*karpenter.NodeClass) bool
	// ChecksReadiness enables the check of the status conditions, which no event triggers.
	ChecksReadiness bool
}

// FullScope returns the scope of a scheduled run: all classes and all checks.
func FullScope() Scope {
	return Scope{Includes: func(*karpenter.NodeClass) bool { return true }, ChecksReadiness: true}
}

// Assess assesses each class in scope independently, after one batch of AWS calls.
func Assess(ctx context.Context, run *plan.Run, scope Scope) []Assessment {
	classes, err := run.Classes()
	if err != nil {
		run.ReportListError(err)
		return nil
	}
	classes = slices.DeleteFunc(slices.Clone(classes), func(class *karpenter.NodeClass) bool {
		return kube.IsIgnored(class) || !scope.Includes(class)
	})
	catalog := ami.NewCatalog(ctx, run.AWS)
	catalog.Prefetch(ctx, classes)
	return parallel.Map(plan.Concurrency, classes, func(class *karpenter.NodeClass) Assessment {
		assessment := Assessment{Class: class}
		var err error
		if class.DeletionTimestamp != nil {
			assessment.FinalizerRemoval, err = terminating.Assess(run, class)
		} else if assessment.AMIs = ami.Assess(ctx, run, catalog, class); scope.ChecksReadiness && !assessment.AMIs.SkipReadinessCheck {
			assessment.Heal, err = heal.Assess(run, class, false)
		}
		run.ReportError(run.NewClassEntry(class), err)
		return assessment
	})
}

// Diagnose reports the classes' problems and pending repairs as findings. It needs only read access: without permission to list
// nodemedic's Secrets, it detects a rescue from the paused NodePools.
func Diagnose(ctx context.Context, env job.Env) {
	run := plan.NewViewerRun(ctx, env)
	unfinished, resumptions := terminating.AssessRescues(ctx, run)
	for _, rescue := range unfinished {
		run.ReportPending(rescue.Change)
	}
	for _, resumption := range resumptions {
		run.ReportPending(resumption.Change)
	}
	for _, assessment := range Assess(ctx, run, FullScope()) {
		ami.ReportDisruptionBlockers(run, assessment.Class, assessment.AMIs.Outdated)
		switch {
		case assessment.AMIs.Update != nil:
			run.ReportPending(assessment.AMIs.Update.Change)
		case assessment.Heal != nil:
			run.ReportPending(assessment.Heal.Change)
		case assessment.FinalizerRemoval != nil:
			run.ReportPending(assessment.FinalizerRemoval.Change)
		}
	}
	run.ReportUndecodable()
}
