package registry

import (
	"github.com/nodemedic/nodemedic/shared/admin/check"
	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/fence"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

// Fencer returns the job that terminates hung instances.
func Fencer() job.Job {
	return job.Job{
		Name:         event.Fencer,
		HandleEvents: fence.HandleEvents,
		RequestHandlers: map[event.Action]job.Handler{
			event.Fence: fence.HandleFence,
			event.Check: check.NewHandler(event.Fencer,
				aws.ProbeDescribeInstances(), aws.ProbeDescribeInstanceStatus(), aws.ProbeDescribeInstanceAttribute()),
		},
	}
}
