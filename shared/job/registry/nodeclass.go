package registry

import (
	"github.com/nodemedic/nodemedic/shared/admin/check"
	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/aws/parameters"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/nodeclass"
	"github.com/nodemedic/nodemedic/shared/nodeclass/apply"
	"github.com/nodemedic/nodemedic/shared/nodeclass/repair"
	taintrepair "github.com/nodemedic/nodemedic/shared/nodeclass/startuptaint/repair"
)

// NodeClass returns the job that updates and repairs EC2NodeClasses, and manages startup taints.
func NodeClass() job.Job {
	return job.Job{
		Name:         event.NodeClass,
		HandleEvents: repair.HandleEvents,
		RequestHandlers: map[event.Action]job.Handler{
			event.Sweep:       repair.Sweep,
			event.Apply:       apply.Handle,
			event.SetAMI:      repair.SetAMI,
			event.Rollback:    repair.Rollback,
			event.ClassStatus: nodeclass.Status,
			event.Heal:        repair.Heal,
			event.Release:     repair.RemoveClassFinalizer,
			event.Rescue:      repair.Rescue,
			event.TaintPool:   taintrepair.TaintPool,
			event.LiftTaint:   taintrepair.RemoveTaints,
			event.Check:       check.NewHandler(event.NodeClass, aws.ProbeDescribeImages(), parameters.NewProbe()),
		},
	}
}
