package trigger

import (
	"context"
	"fmt"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// CordonOnShutdown cordons the node of an instance that is stopping or shutting down. That is not a cause for a drain:
// the operating system terminates the pods, so only new pods and traffic must be kept away.
func (e *Env) CordonOnShutdown(ctx context.Context, change event.StateChange) {
	id := change.Instance
	instances, err := e.describeWithRetry(ctx, id)
	described := instances[id]
	if err != nil {
		e.reportMissingNode(id, described, err)
		return
	}
	if !described.State.IsStoppingOrShuttingDown() {
		e.reportRejection(id, &rejection{report.NotConfirmed, fmt.Sprintf("EC2 does not report instance %s as %s", id, change.State)})
		return
	}
	// Every instance of the account ends with this event, and a missed cordon costs little.
	isUntagged := func(candidate instance.Instance) bool { return !candidate.HasClusterTag(e.Settings.ClusterName) }
	machines, err := e.findMachines(ctx, LookupTimeout, map[instance.ID]instance.Instance{id: described}, isUntagged)
	switch m := machines[id]; {
	case m == nil:
		e.reportMissingNode(id, described, err)
	case m.IsIgnored():
		e.Report(m.IgnoredEntry())
	case m.Node.DeletionTimestamp != nil || m.Node.Spec.Unschedulable:
		e.Report(m.Entry().WithOutcome(report.Skipped, report.AlreadyDrained, "Node "+m.Node.Name+" is already cordoned or being deleted"))
	case !e.reportIfAdopted(ctx, m, described, nil):
		writer := e.Cluster.Nodes().Guard(m.Node, nil)
		if err := writer.Patch(ctx, cordon.Apply(cordon.Record{Reason: cordon.ForShutdown, At: e.Now()})); IgnoreStaleTarget(err) != nil {
			e.Report(m.Entry().WithError(err))
		} else if writer.HasWritten {
			e.Report(m.Entry().WithOutcome(e.ChangeOutcome(), report.GoingDown, fmt.Sprintf("cordoned, because instance %s is %s", id, described.State)))
		}
	}
}
