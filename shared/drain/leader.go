package drain

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// A waiting invocation occupies a Lambda environment, and an account may have only a few. So one run, the leader,
// reconciles every stored drain, and the others exit. The drainer's Lease identifies the leader.
//
// A run that must wait normally becomes the leader, which does not depend on an older run being alive. A backlogged run instead exits
// after one reconcile if the leader has renewed the Lease recently, so that the next queued event is handled immediately.
//
// The Lease is not a lock: concurrent reconciles are safe. If it cannot be used, each run keeps its own drains.

const (
	// leasePollInterval is how often the leader checks for a newer leader, and for new stored drains.
	leasePollInterval = time.Second
	// leaseRenewInterval is how often the leader renews the Lease, and leaseMaxAge how long a renewal is valid.
	leaseRenewInterval = 2 * time.Second
	leaseMaxAge        = 6 * time.Second
	// minAdoptionTime is the least remaining time in which the leader starts another drain.
	minAdoptionTime = 3 * time.Second
)

type leaseWriter = kube.GuardedWriter[coordinationv1.Lease, *coordinationv1.Lease]

type leadership struct {
	acquireOnce sync.Once
	hasAcquired atomic.Bool
	// lost is closed when another run has become the leader.
	lost chan struct{}
	// idle signals that the run's last drain has exited.
	idle chan struct{}
}

func (l *leadership) notifyIdle() {
	select {
	case l.idle <- struct{}{}:
	default:
	}
}

// hasLiveLeader reports whether another run will adopt a drain that was stored before this call.
func (r *run) hasLiveLeader(ctx context.Context) bool {
	lease, _ := r.Cluster.OwnLeases().Get(ctx, state.LeaseName) // on an error, this run keeps its drain
	if lease == nil || lease.Spec.RenewTime == nil {
		return false
	}
	return getHolder(lease) != "" && getHolder(lease) != r.id && r.Now().Sub(lease.Spec.RenewTime.Time) < leaseMaxAge
}

// becomeLeader starts the leader loop, once. Only a running drain may call it.
func (r *run) becomeLeader(ctx context.Context) {
	r.leadership.acquireOnce.Do(func() {
		r.leadership.hasAcquired.Store(true)
		r.goroutines.Go(func() {
			if lease, err := r.getOrCreateLease(ctx); err == nil && r.writeLease(ctx, lease, getHolder(lease.Object), r.id) == nil {
				r.runLeaderLoop(ctx, lease)
			}
		})
	})
}

// runLeaderLoop adopts stored drains until another run holds the Lease, or no drain is left.
func (r *run) runLeaderLoop(ctx context.Context, lease *leaseWriter) {
	renewTimer := timeutil.StartTimer(leaseRenewInterval)
	var listErr error
	for {
		// In a burst of interruptions many runs acquire the Lease in turn. The initial delay leaves the adoption of all drains to the last.
		select {
		case <-time.After(leasePollInterval):
		case <-r.leadership.idle:
		case <-ctx.Done():
			return
		}
		_ = lease.Revalidate(ctx) // a failed read keeps the previous version
		if holder := getHolder(lease.Object); holder != r.id && holder != "" {
			close(r.leadership.lost)
			return
		}
		// The Lease is cleared before the final list, so a backlogged run either sees no leader or has its drain adopted.
		isIdle := r.isIdle()
		if isIdle {
			_ = r.writeLease(ctx, lease, r.id, "") // after an error, the renewal expires
			r.Reader.InvalidateDrains()
		}
		var adoptedCount int
		if adoptedCount, listErr = r.adoptDrains(ctx, isIdle); isIdle && adoptedCount == 0 {
			break
		}
		if getHolder(lease.Object) == "" || !renewTimer.IsRunning() && canLead(ctx) {
			_ = r.writeLease(ctx, lease, getHolder(lease.Object), r.id) // it is retried in the next iteration
			renewTimer = timeutil.StartTimer(leaseRenewInterval)
		}
	}
	if listErr != nil {
		r.Report(report.Entry{}.WithError(listErr))
	}
}

// adoptDrains resumes the stored drains that this run does not have. It retries the list if isFinal is true.
func (r *run) adoptDrains(ctx context.Context, isFinal bool) (adoptedCount int, err error) {
	if getRemainingTime(ctx) < minAdoptionTime {
		return 0, nil
	}
	var timeout time.Duration
	if isFinal {
		timeout = trigger.LookupTimeout
	}
	var nodes []metav1.Object
	err = trigger.Retry(ctx, timeout, func(ctx context.Context) error {
		drains, err := r.Reader.ListDrains(ctx)
		for _, stored := range drains {
			nodes = append(nodes, stored.Node)
		}
		return err
	})
	return r.resumeDrains(ctx, nodes), err
}

// canLead reports whether the run lasts until the schedule is certain to have started its successor.
func canLead(ctx context.Context) bool { return getRemainingTime(ctx) >= scheduleLookahead }

// writeLease sets the holder to newHolder if it still is expectedHolder. Only a run that canLead sets a current renewal time.
func (r *run) writeLease(ctx context.Context, lease *leaseWriter, expectedHolder, newHolder string) error {
	return lease.Patch(ctx, func(latest *coordinationv1.Lease) *kube.Patch {
		if getHolder(latest) != expectedHolder {
			return nil
		}
		renewTime := time.Unix(0, 0)
		if canLead(ctx) {
			renewTime = r.Now()
		}
		return &kube.Patch{Spec: kube.MustMarshalJSON(coordinationv1.LeaseSpec{HolderIdentity: &newHolder, RenewTime: new(metav1.NewMicroTime(renewTime))})}
	})
}

func (r *run) getOrCreateLease(ctx context.Context) (*leaseWriter, error) {
	leases := r.Cluster.OwnLeases()
	lease, err := leases.Get(ctx, state.LeaseName)
	if err != nil {
		return nil, err
	}
	if lease == nil {
		lease, err = leases.Create(ctx, &coordinationv1.Lease{Namespace: kube.OwnNamespace, Name: state.LeaseName})
	}
	if createErr := err; createErr != nil { // a concurrent run may have created it
		if lease, err = leases.Get(ctx, state.LeaseName); lease == nil {
			return nil, cmp.Or(err, createErr)
		}
	}
	return leases.Guard(lease, nil), nil
}

func getHolder(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }
