package drain

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/util/cache"
)

// The nodes of a batch start in order of their indexes. Every run derives the same order from the stored records, so
// the command and the schedule keep the same pace without a lock.

// batchStoreDelay is how long after a request only its own run starts nodes, since the other records may not be stored yet.
const batchStoreDelay = 5 * time.Second

// QueueStatus is what a queued node waits for.
type QueueStatus struct {
	// Nodes are the members of the batch that are being drained, or are earlier in the queue.
	Nodes []string
	// Workloads were displaced by the batch, and have fewer ready replicas than their baseline.
	Workloads []state.Availability
	// LastStartTime is when the batch last started a node.
	LastStartTime time.Time
}

// batchView is a batch as one queued member sees it.
type batchView struct {
	QueueStatus
	// finished are the batch records of the members whose drains have ended, by node name.
	finished map[string]*state.Batch
	// hasMissingPredecessor is true if the Node of an earlier member was deleted, together with its baseline.
	hasMissingPredecessor bool
}

// newBatchView classifies the other members of own's batch among drains.
func newBatchView(name string, own state.Cause, drains map[string]predict.StoredDrain) batchView {
	view := batchView{LastStartTime: own.At, finished: map[string]*state.Batch{}}
	predecessorCount := 0
	for otherName, stored := range drains {
		other, _ := stored.Record.Find(own)
		if otherName == name || other.Batch == nil || other.Batch.ID != own.Batch.ID {
			continue
		}
		if other.Batch.Index < own.Batch.Index {
			predecessorCount++
		}
		if other.Batch.StartedAt.After(view.LastStartTime) {
			view.LastStartTime = other.Batch.StartedAt
		}
		hasOtherCause := len(stored.Record.ListUnfinished()) > 1
		switch {
		case other.Done, kube.IsIgnored(stored.Node):
			view.finished[otherName] = other.Batch
		case !other.IsQueued(), hasOtherCause, other.Batch.Index < own.Batch.Index:
			view.Nodes = append(view.Nodes, otherName)
		}
	}
	slices.Sort(view.Nodes)
	view.hasMissingPredecessor = predecessorCount < own.Batch.Index
	return view
}

// reconcileQueue starts the node if its batch has a free slot. It returns nil if the node is no longer queued.
func (d *drain) reconcileQueue(ctx context.Context) (*QueueStatus, error) {
	drains, err := d.Reader.ListDrains(ctx)
	if err != nil {
		return nil, err
	}
	if stored, isListed := drains[d.Node.Name]; !isListed || stored.Node.ResourceVersion != d.node.Object.ResourceVersion {
		if err := d.node.Revalidate(ctx); err != nil {
			return nil, err
		}
	}
	if !d.isQueued() || !d.node.Object.Spec.Unschedulable {
		return nil, nil
	}
	cause := d.listCauses()[0]
	view := newBatchView(d.Node.Name, cause, drains)
	if len(view.Nodes) >= cause.Batch.MaxUnavailable || d.causes.requested == nil && d.Now().Sub(cause.At) < batchStoreDelay {
		return &view.QueueStatus, nil
	}
	unrecoveredCount, err := d.countUnrecovered(ctx, &view, cause.Batch)
	if err != nil || len(view.Nodes)+unrecoveredCount >= cause.Batch.MaxUnavailable {
		return &view.QueueStatus, err
	}
	err = d.node.Patch(ctx, func(node *corev1.Node) *kube.Patch {
		return addRecordToPatch(nil, node, state.GetRecord(node).WithBatchStarted(d.Now()))
	})
	d.Reader.InvalidateDrains()
	return nil, err
}

// countUnrecovered returns how many finished members still occupy a slot, and adds their workloads to view.
// The reads bypass the cache, so that they are newer than the records that showed the members as finished.
func (d *drain) countUnrecovered(ctx context.Context, view *batchView, own *state.Batch) (count int, err error) {
	if view.hasMissingPredecessor && len(view.Nodes) == 0 {
		view.finished[d.Node.Name] = own // its own baseline covers the workloads that it shares with the deleted Node
	}
	var snapshots cache.Map[workload.Key, workload.Snapshot]
	for name, batch := range view.finished {
		if _, isRecovered := d.recoveredNodes.Load(name); isRecovered {
			continue
		}
		previousLength := len(view.Workloads)
		for _, baseline := range batch.Baseline {
			snapshot, err := snapshots.Get(baseline.Workload, time.Minute, func() (workload.Snapshot, error) { return workload.Read(ctx, d.Cluster, baseline.Workload) })
			if err != nil {
				return 0, err
			}
			if snapshot.CountReadyReplicas() < snapshot.LimitToDesired(baseline.ReadyReplicas) {
				view.Workloads = append(view.Workloads, baseline)
			}
		}
		if len(view.Workloads) > previousLength {
			count++
		} else if name != d.Node.Name {
			d.recoveredNodes.Store(name, true)
		}
	}
	return count, nil
}
