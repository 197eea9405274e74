package health

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// SweepResult is the assessment of a whole cluster.
type SweepResult struct {
	Snapshot *machine.Snapshot
	// SearchResult has the read errors and the excluded objects.
	SearchResult machine.SearchResult
	// Assessments covers the sweep's candidates. Every other machine has a fresh heartbeat.
	Assessments []*Assessment
}

// Sweep assesses every machine. On a healthy cluster it makes four cached list requests and no EC2 call.
func (a *Assessor) Sweep(ctx context.Context) (SweepResult, error) {
	snapshot, err := machine.TakeSnapshot(ctx, a.env.Cluster, a.env.Now)
	if err != nil {
		return SweepResult{}, err
	}
	found := machine.Load(ctx, a.env.Cluster, snapshot.ListSweepCandidates(StuckDeletionThreshold))
	if snapshot.NodeClaimsErr != nil {
		found.ReadErrors = append(found.ReadErrors, machine.ReadError{Err: snapshot.NodeClaimsErr})
	}
	return SweepResult{Snapshot: snapshot, SearchResult: found, Assessments: a.Assess(ctx, found.Machines, Options{})}, nil
}

// ExpiredCordon is a live node whose nodemedic cordon no longer applies.
type ExpiredCordon struct {
	*machine.Machine
	Message string
	// Err is the error in reading the instance's state. If it is set, the cordon must not be removed.
	Err error

	leaseRenewTime, observedAt time.Time
}

// ExpiryEntry returns a report entry with the reason for the expiry.
func (l ExpiredCordon) ExpiryEntry(outcome report.Outcome) report.Entry {
	entry := l.Entry().WithOutcome(outcome, report.CordonLapsed, l.Message)
	if l.Node.Spec.Unschedulable && !cordon.IsManagedByNodemedic(l.Node) {
		entry.Evidence = []string{"spec.unschedulable was set by another client and is kept; only nodemedic's labels and annotations are removed"}
	}
	return entry
}

// DescribeExpiry returns the reason why the cordon on node, which may be a newer version, has expired, or "" if it has
// not.
func (l ExpiredCordon) DescribeExpiry(node *corev1.Node) string {
	return cordon.ExplainExpiry(node, heartbeat.LastHeartbeatTime(node, l.leaseRenewTime), l.observedAt)
}

// ListExpiredCordons returns nodemedic's expired cordons, and a SearchResult with the read errors.
func (a *Assessor) ListExpiredCordons(ctx context.Context, snapshot *machine.Snapshot) ([]ExpiredCordon, machine.SearchResult) {
	found, _ := machine.FindByNodeNames(ctx, a.env.Cluster, snapshot.ListNodesWithCordonRecord())
	var expiredCordons []ExpiredCordon
	var machines []*machine.Machine
	for _, m := range found.Machines {
		expired := ExpiredCordon{Machine: m, leaseRenewTime: snapshot.LeaseRenewTimes[m.Node.Name], observedAt: snapshot.Time}
		expired.Message = expired.DescribeExpiry(m.Node)
		isNodeClaimDeleting := m.NodeClaim != nil && m.NodeClaim.DeletionTimestamp != nil
		if expired.Message != "" && !m.IsIgnored() && m.NodeClaimErr == nil && !isNodeClaimDeleting {
			expiredCordons, machines = append(expiredCordons, expired), append(machines, m)
		}
	}
	lookup := a.env.AWS.LookUpInstances(ctx, machine.ProviderIDs(machines))
	for i, expired := range expiredCordons {
		expiredCordons[i].Err = lookup.Errors[expired.ID]
	}
	// A kubelet can keep running for hours on an instance that is stopping or shutting down.
	return slices.DeleteFunc(expiredCordons, func(l ExpiredCordon) bool { return lookup.Instances[l.ID].State.IsStoppingOrShuttingDown() }), found
}
