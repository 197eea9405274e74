// Package repair implements the nodeclass function: it handles events and requests for EC2NodeClasses, and applies the changes
// that package nodeclass and its subpackages plan.
package repair

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/rescue"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	taintrepair "github.com/nodemedic/nodemedic/shared/nodeclass/startuptaint/repair"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// Sweep is the scheduled run. It finishes interrupted rescues first, because their classes may not exist.
func Sweep(ctx context.Context, env job.Env, _ event.Request) {
	run := plan.NewRun(ctx, env)
	unfinished, resumptions := terminating.AssessRescues(ctx, run)
	for _, interrupted := range unfinished {
		if run.CheckAutomaticChange(interrupted.Change) {
			rescue.Finish(ctx, run, interrupted)
		}
	}
	for _, resumption := range resumptions {
		if run.CheckAutomaticChange(resumption.Change) {
			rescue.Resume(ctx, run, resumption)
		}
	}
	repairAll(ctx, run, nodeclass.Assess(ctx, run, nodeclass.FullScope()))
	taintrepair.Sweep(ctx, run)
	run.ReportUndecodable()
}

// HandleEvents assesses and repairs the classes that events may affect.
func HandleEvents(ctx context.Context, env job.Env, events []event.Event) {
	var payloads []event.Payload
	for _, e := range events {
		switch payload := e.Payload.(type) {
		case event.Schedule:
			Sweep(ctx, env, event.Request{})
			return
		case event.NodeReaped:
			if payload.Cluster == env.Settings.ClusterName {
				payloads = append(payloads, payload)
			}
		case event.ParameterChange, event.ImageChange:
			payloads = append(payloads, payload)
		default:
			env.Report(job.NewUnhandledEntry(e))
			return
		}
	}
	if len(payloads) == 0 {
		env.Report(report.Entry{}.WithOutcome(report.Skipped, report.OtherCluster, "the event is for a cluster other than "+env.Settings.ClusterName))
		return
	}
	scope := nodeclass.Scope{Includes: func(class *karpenter.NodeClass) bool {
		return slices.ContainsFunc(payloads, func(payload event.Payload) bool { return isEventRelevant(payload, class) })
	}}
	runOrReportDefault(env, report.Entry{}.WithOutcome(report.Skipped, report.NothingToDo, "the event requires no change to any EC2NodeClass"), func(env job.Env) {
		run := plan.NewRun(ctx, env)
		repairAll(ctx, run, nodeclass.Assess(ctx, run, scope))
		run.ReportUndecodable()
	})
}

// runOrReportDefault calls handler, and reports defaultEntry if handler reported nothing.
func runOrReportDefault(env job.Env, defaultEntry report.Entry, handler func(job.Env)) {
	var reported atomic.Bool
	trackedEnv := env
	trackedEnv.Report = func(entries ...report.Entry) {
		reported.Store(true)
		env.Report(entries...)
	}
	handler(trackedEnv)
	if !reported.Load() {
		env.Report(defaultEntry)
	}
}

func isEventRelevant(payload event.Payload, class *karpenter.NodeClass) bool {
	isTerminating := class.DeletionTimestamp != nil
	switch payload := payload.(type) {
	case event.NodeReaped:
		return isTerminating && payload.Class == class.Name
	case event.ParameterChange:
		// The annotation may contain the name inside an ARN, or followed by a label.
		return !isTerminating && strings.Contains(class.Annotations[spec.FollowAnnotation], payload.Name)
	case event.ImageChange:
		// Any followed parameter may contain the AMI ID, which only an SSM read shows.
		return !isTerminating && (len(spec.GetFollowedParameters(class)) > 0 || slices.Contains(class.Spec.AMISelection().IDs(), payload.ImageID))
	}
	return false
}

func repairAll(ctx context.Context, run *plan.Run, assessments []nodeclass.Assessment) {
	parallel.ForEach(plan.Concurrency, assessments, func(assessment nodeclass.Assessment) {
		if update := assessment.AMIs.Update; update != nil && run.CheckAutomaticChange(update.Change) {
			updateAMIs(ctx, run, update)
		}
		if assessment.AMIs.NeedsFollowMarker && run.SettingsErr == nil {
			run.ReportError(run.NewClassEntry(assessment.Class), createFollowMarker(ctx, run, assessment.Class))
		}
		// The deployed function writes the history itself, so a run with unknown settings skips the write without failing.
		if assessment.AMIs.HistoryUpdate != nil && run.SettingsErr == nil {
			recordHistory(ctx, run, assessment.AMIs.HistoryUpdate)
		}
		if assessment.Heal != nil && run.CheckAutomaticChange(assessment.Heal.Change) {
			healClass(ctx, run, assessment.Heal)
		}
		if assessment.FinalizerRemoval != nil && run.CheckAutomaticChange(assessment.FinalizerRemoval.Change) {
			removeFinalizer(ctx, run, assessment.FinalizerRemoval)
		}
	})
}
