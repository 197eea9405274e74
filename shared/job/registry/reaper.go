package registry

import (
	"github.com/nodemedic/nodemedic/shared/admin/check"
	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/reap"
)

// Reaper returns the job that deletes the Kubernetes objects of terminated instances.
func Reaper() job.Job {
	return job.Job{
		Name:         event.Reaper,
		HandleEvents: reap.HandleEvents,
		RequestHandlers: map[event.Action]job.Handler{
			event.Sweep: reap.HandleSweep,
			event.Reap:  reap.HandleReap,
			event.Check: check.NewHandler(event.Reaper, aws.ProbeDescribeInstances(), aws.ProbeGetCallerIdentity()),
		},
	}
}
