package reap

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// leaseMaxAge is how long the result of a Lease read stays valid.
const leaseMaxAge = time.Second

// errHeartbeatReceived invalidates a verdict.
var errHeartbeatReceived = errors.New("the node sent a heartbeat after it was assessed")

// cleanup has the steps that are common to terminated and stopped instances. Each step is idempotent, so a run can be
// interrupted at any point and the next run completes the work.
//
// Only a precondition failure aborts a cleanup. Any other error is recorded in problems, and the next step runs.
type cleanup struct {
	*reaper
	*health.Assessment
	node          *kube.GuardedWriter[corev1.Node, *corev1.Node] // nil once the Node is known to be deleted
	leaseReadTime time.Time

	detachFailed bool // the volumes could not be marked as not in use
	cordoned     bool // this cleanup cordoned the Node
	deletions    []*podDeletion
	problems     []report.Entry
}

func (r *reaper) newCleanup(a *health.Assessment) cleanup {
	c := cleanup{reaper: r, Assessment: a, leaseReadTime: a.ObservedAt}
	if a.Node != nil {
		c.node = r.Cluster.Nodes().Guard(a.Node, func(latest *corev1.Node) error { return checkNoStatusUpdate(a.Node, latest) })
	}
	return c
}

// checkNoStatusUpdate is the precondition of every write to the Node. It is checked against each newer version after a
// conflict.
func checkNoStatusUpdate(assessed, latest *corev1.Node) error {
	if heartbeat.HasStatusUpdateSince(assessed, latest) {
		return errHeartbeatReceived
	}
	return nil
}

// checkLeaseIfDue reads the Lease again if the last read is older than leaseMaxAge. A Lease renewal does not change the
// Node's resourceVersion, so a guarded write cannot detect it.
func (c *cleanup) checkLeaseIfDue(ctx context.Context) error {
	if c.Now().Sub(c.leaseReadTime) <= leaseMaxAge {
		return nil
	}
	return c.checkLease(ctx)
}

func (c *cleanup) checkLease(ctx context.Context) error {
	if c.NodeName() == "" {
		return nil
	}
	lastHeartbeatTime := c.Observation.LastHeartbeatTime
	if !c.Observation.HasNode {
		lastHeartbeatTime = c.ObservedAt.Add(time.Second) // heartbeat.LeaseRenewTime adds up to one second
	}
	c.leaseReadTime = c.Now()
	lease, err := c.Cluster.NodeLeases().Get(ctx, c.NodeName())
	if err == nil && heartbeat.LeaseRenewTime(lease).After(lastHeartbeatTime) {
		return errHeartbeatReceived
	}
	return err
}

// clearVolumesInUse empties the Node's status.volumesInUse. Unlike the out-of-service taint, this does not harm a live
// node.
func (c *cleanup) clearVolumesInUse(ctx context.Context) error {
	err := c.detachStep.tryWrite(ctx, func(ctx context.Context) error { return c.node.Patch(ctx, kube.ClearVolumesInUse) })
	if err == nil || isPreconditionFailure(err) {
		return err
	}
	c.detachFailed = true
	c.problems = append(c.problems, c.Entry().WithError(err))
	return nil
}

// prepareForDeletes cordons the Node and revalidates the verdict. The pods must already have been listed: an unchanged
// Node UID after the list proves that they belong to this Node.
func (c *cleanup) prepareForDeletes(ctx context.Context, reason cordon.Reason) error {
	previousWriteCount := c.node.WriteCount
	err := c.cordonStep.tryWrite(ctx, func(ctx context.Context) error {
		return c.node.Patch(ctx, cordon.Apply(cordon.Record{Reason: reason, At: c.Now()}))
	})
	c.cordoned = c.node.WriteCount > previousWriteCount
	if isPreconditionFailure(err) {
		return err
	}
	if err != nil {
		c.problems = append(c.problems, c.Entry().WithOutcome(report.Finding, report.NotCordoned, fmt.Sprintf("Node %s could not be cordoned, so new pods may be scheduled to it: %v", c.NodeName(), err)))
	}
	if !c.cordoned {
		if err := c.node.Revalidate(ctx); err != nil {
			return err
		}
	}
	return c.checkLease(ctx)
}

func (c *cleanup) deletePods(ctx context.Context, pods []*corev1.Pod) {
	started := c.podDeleter.startDeletions(ctx, c.ID, pods)
	c.deletions = append(c.deletions, started...)
	c.podDeleter.waitForDeletions(started)
}

func isPreconditionFailure(err error) bool {
	return errors.Is(err, errHeartbeatReceived) || kube.IsStaleTarget(err)
}

// handleAbort returns the report entry for err, which aborted the cleanup. After a heartbeat it also reverts the cordon.
func (c *cleanup) handleAbort(ctx context.Context, err error) report.Entry {
	switch {
	case errors.Is(err, errHeartbeatReceived):
		c.revertCordon(ctx)
		verdict := health.UnexpectedHeartbeatVerdict(c.ID)
		return c.VerdictEntry(report.Finding).WithOutcome(report.Finding, verdict.Reason, verdict.Message)
	case kube.IsStaleTarget(err):
		return c.Entry().WithOutcome(report.Skipped, report.Overtaken, "skipped: "+err.Error())
	}
	return c.Entry().WithError(err)
}

// revertCordon removes the cordon that this cleanup applied. If that fails, the next sweep removes it.
func (c *cleanup) revertCordon(ctx context.Context) {
	if !c.cordoned || c.node == nil {
		return
	}
	ownRecord, _ := cordon.GetRecord(c.node.Object)
	_ = c.Cluster.Nodes().Guard(c.node.Object, nil).Patch(ctx, func(node *corev1.Node) *kube.Patch {
		if record, _ := cordon.GetRecord(node); record.Reason != ownRecord.Reason {
			return nil
		}
		return cordon.Remove(node)
	})
}

// optionalStepTimeout is the timeout of a write that the cleanup can complete without.
const optionalStepTimeout = 12 * time.Second

// optionalStep is a circuit breaker for a kind of write that can block, for example on an admission webhook. After one
// slow failure, the write is skipped for the other machines of the run.
type optionalStep struct{ timeoutErr atomic.Pointer[error] }

func (s *optionalStep) tryWrite(ctx context.Context, write func(context.Context) error) error {
	if timedOut := s.timeoutErr.Load(); timedOut != nil {
		return fmt.Errorf("skipped because the same write timed out on another Node: %w", *timedOut)
	}
	stepCtx, cancel := context.WithTimeout(ctx, optionalStepTimeout)
	defer cancel()
	startTime := time.Now() // latency is measured on the monotonic clock, like the timeout
	err := write(stepCtx)
	if err != nil && !isPreconditionFailure(err) && time.Since(startTime) >= kube.SlowResponseThreshold {
		s.timeoutErr.Store(&err)
	}
	return err
}
