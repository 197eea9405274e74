package nodeclass

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ami"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
)

// Status reports the AMI rollout status of request.NodeClass or, if that is empty, of every class.
func Status(ctx context.Context, env job.Env, request event.Request) {
	run := plan.NewViewerRun(ctx, env)
	classes, err := run.Classes()
	if err != nil {
		run.ReportListError(err)
		return
	}
	if name := request.NodeClass; name != "" {
		classes = slices.DeleteFunc(classes, func(class *karpenter.NodeClass) bool { return class.Name != name })
	}
	if len(classes) == 0 {
		reportNoClass(run, request.NodeClass)
	}
	catalog := ami.NewCatalog(ctx, run.AWS)
	catalog.Prefetch(ctx, classes)
	for _, class := range classes {
		run.ReportError(run.NewClassEntry(class), ami.ReportStatus(ctx, run, catalog, class))
	}
	run.ReportUndecodable()
}

func reportNoClass(run *plan.Run, name string) {
	switch {
	case run.GetClassDecodeError(name) != nil:
	case name != "":
		run.Report(run.NewClassEntry(&metav1.ObjectMeta{Name: name}).WithOutcome(report.Failed, report.NotFound, "EC2NodeClass "+name+" does not exist"))
	case len(run.Undecodable()) == 0:
		run.Report(report.Entry{}.WithOutcome(report.Skipped, report.NothingToDo, "the cluster has no EC2NodeClass"))
	}
}
