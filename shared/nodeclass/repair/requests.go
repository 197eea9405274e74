package repair

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ami"
	"github.com/nodemedic/nodemedic/shared/nodeclass/heal"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/rescue"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// SetAMI updates request.NodeClass to the alias or AMI IDs in request.AMIIDs.
func SetAMI(ctx context.Context, env job.Env, request event.Request) {
	handleLiveClassRequest(ctx, env, request, func(run *plan.Run, class *karpenter.NodeClass) error {
		update, err := ami.PlanSetAMI(ctx, run, class, request.AMIIDs)
		if update != nil {
			updateAMIs(ctx, run, update)
		}
		return err
	})
}

// Rollback restores the previous AMIs of request.NodeClass.
func Rollback(ctx context.Context, env job.Env, request event.Request) {
	handleLiveClassRequest(ctx, env, request, func(run *plan.Run, class *karpenter.NodeClass) error {
		update, err := ami.PlanRollback(ctx, run, class)
		if update != nil {
			updateAMIs(ctx, run, update)
		}
		return err
	})
}

// Heal heals request.NodeClass or, if that is empty, every class that needs it.
func Heal(ctx context.Context, env job.Env, request event.Request) {
	if request.NodeClass == "" {
		runOrReportDefault(env, report.Entry{}.WithOutcome(report.Skipped, report.NothingToHeal, "no EC2NodeClass needs healing"), func(env job.Env) { healAll(ctx, env) })
		return
	}
	handleLiveClassRequest(ctx, env, request, func(run *plan.Run, class *karpenter.NodeClass) error {
		healPlan, err := heal.Assess(run, class, true)
		if healPlan != nil {
			healClass(ctx, run, healPlan)
		} else if err == nil {
			run.Report(run.NewClassEntry(class).WithOutcome(report.Skipped, report.NothingToHeal, "EC2NodeClass "+class.Name+" has no failed condition"))
		}
		return err
	})
}

// healAll heals every class. No class was named, so a persistent fault is a finding instead of a failure.
func healAll(ctx context.Context, env job.Env) {
	run := plan.NewRun(ctx, env)
	classes, err := run.Classes()
	run.ReportError(report.Entry{}, err)
	parallel.ForEach(plan.Concurrency, classes, func(class *karpenter.NodeClass) {
		if kube.IsIgnored(class) || class.DeletionTimestamp != nil {
			return
		}
		healPlan, err := heal.Assess(run, class, true)
		run.ReportError(run.NewClassEntry(class), err)
		if healPlan != nil {
			healClass(ctx, run, healPlan)
		}
	})
	run.ReportUndecodable()
}

// RemoveClassFinalizer removes Karpenter's finalizer from a Terminating class that no NodeClaim references.
func RemoveClassFinalizer(ctx context.Context, env job.Env, request event.Request) {
	handleClassRequest(ctx, env, request, func(run *plan.Run, class *karpenter.NodeClass) error {
		removal, err := terminating.PlanFinalizerRemoval(run, class)
		if removal != nil {
			removeFinalizer(ctx, run, removal)
		}
		return err
	})
}

// Rescue recreates a Terminating class that is still in use.
func Rescue(ctx context.Context, env job.Env, request event.Request) {
	run := plan.NewRequestRun(ctx, env)
	run.ReportError(run.NewClassEntry(&metav1.ObjectMeta{Name: request.NodeClass}), rescue.HandleRequest(ctx, run, request.NodeClass))
}

type classHandler func(*plan.Run, *karpenter.NodeClass) error

// handleClassRequest calls handler with request.NodeClass, and reports any error.
func handleClassRequest(ctx context.Context, env job.Env, request event.Request, handler classHandler) {
	run := plan.NewRequestRun(ctx, env)
	class, entry, err := plan.GetRequestedObject(ctx, karpenter.NodeClasses(run.Cluster), request.NodeClass)
	if err == nil {
		err = handler(run, class)
	}
	run.ReportError(entry, err)
}

// handleLiveClassRequest is handleClassRequest, except that it refuses a Terminating class.
func handleLiveClassRequest(ctx context.Context, env job.Env, request event.Request, handler classHandler) {
	handleClassRequest(ctx, env, request, func(run *plan.Run, class *karpenter.NodeClass) error {
		if err := terminating.CheckNotTerminating(run, class); err != nil {
			return err
		}
		return handler(run, class)
	})
}
