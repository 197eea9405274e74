package registry

import (
	"context"

	"github.com/nodemedic/nodemedic/shared/admin/check"
	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/aws/scaling"
	"github.com/nodemedic/nodemedic/shared/drain"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

// Drainer returns the job that drains nodes before their instances are terminated.
func Drainer() job.Job {
	return job.Job{
		Name:         event.Drainer,
		HandleEvents: new(drain.Drainer).HandleEvents,
		RequestHandlers: map[event.Action]job.Handler{
			event.Drain: drain.HandleDrain,
			event.Check: checkDrainer,
		},
	}
}

// checkDrainer probes Auto Scaling only if AUTO_SCALING_GROUPS is set, because otherwise the role has no Auto Scaling
// permissions.
func checkDrainer(ctx context.Context, env job.Env, request event.Request) {
	probes := []aws.Probe{aws.ProbeDescribeInstances(), aws.ProbeDescribeInstanceStatus(), aws.ProbeDescribeCapacityReservations()}
	check.NewHandler(event.Drainer, append(probes, scaling.NewProbes(env.Settings.Drainer.Groups)...)...)(ctx, env, request)
}
