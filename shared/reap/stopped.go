package reap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// stoppedStateMaxAge is how long an EC2 response with the state "stopped" stays valid. A restarted instance needs longer
// than this to boot, start its kubelet and mount a volume.
const stoppedStateMaxAge = 8 * time.Second

var errRestarted = errors.New("the instance is no longer stopped")

// cleanUpStoppedInstances detaches the volumes of stopped instances and deletes their stuck pods. Their Nodes are kept,
// and stay cordoned until their next heartbeat.
func (r *reaper) cleanUpStoppedInstances(ctx context.Context, stopped []*health.Assessment) {
	for group := range slices.Chunk(stopped, machineConcurrency) {
		machines := make([]*machine.Machine, len(group))
		for i, a := range group {
			machines[i] = a.Machine
		}
		// No write is sent after the EC2 response expires. The next run completes any remaining work.
		writeCtx, cancel := context.WithTimeout(ctx, stoppedStateMaxAge)
		lookup := r.AWS.LookUpInstances(writeCtx, machine.ProviderIDs(machines))
		parallel.ForEach(parallel.Unlimited, group, func(a *health.Assessment) {
			c := r.newCleanup(a)
			err := c.cleanUpStoppedInstance(writeCtx, lookup)
			c.reportStopped(ctx, err)
		})
		cancel()
	}
}

// checkStillStopped returns errRestarted unless lookup shows that the assessed instance has remained stopped.
func checkStillStopped(assessed instance.Instance, lookup instance.LookupResult) error {
	if err := lookup.Errors[assessed.ID]; err != nil {
		return err
	}
	// Each start sets a new launch time, so this also detects an instance that was started and stopped again.
	if current := lookup.Instances[assessed.ID]; current.State != instance.Stopped || !current.LaunchTime.Equal(assessed.LaunchTime) {
		return errRestarted
	}
	return nil
}

func (c *cleanup) cleanUpStoppedInstance(ctx context.Context, lookup instance.LookupResult) error {
	if err := checkStillStopped(c.Instance, lookup); err != nil {
		return err
	}
	if err := c.checkLeaseIfDue(ctx); err != nil {
		return err
	}
	if err := c.clearVolumesInUse(ctx); err != nil {
		return err
	}
	if err := c.prepareForDeletes(ctx, cordon.ForStop); err != nil {
		return err
	}
	c.deletePods(ctx, c.StuckPods)
	return nil
}

func (c *cleanup) reportStopped(ctx context.Context, err error) {
	pods := summarizeDeletions(ctx, c.deletions)
	entry := c.VerdictEntry(c.ChangeOutcome())
	entry.Pods, entry.Workloads = pods.pods, pods.workloads
	switch {
	case errors.Is(err, errRestarted):
		c.Report(c.Entry().WithOutcome(report.Skipped, report.Alive, fmt.Sprintf("instance %s is no longer stopped", c.ID)))
	case err != nil:
		c.Report(c.handleAbort(ctx, err))
	case len(pods.failures) == 0 && !c.detachFailed && (pods.changed || c.node.HasWritten):
		entry.Action = report.NodeFreed
		c.Report(entry)
	case pods.changed || c.node.HasWritten:
		c.Report(entry.WithOutcome(c.ChangeOutcome(), report.PartlyReaped, entry.Message+"; its pods and volumes were only partially cleaned up"))
	}
	c.Report(slices.Concat(c.problems, pods.buildProblemEntries(c.Entry()))...)
}
