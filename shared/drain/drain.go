package drain

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// settleDuration is how long after a cordon the scheduler may still bind pods to the node.
const settleDuration = time.Second

// drain is one node in one run. Its state only saves requests: the Node and its pods contain all that a reconcile needs.
type drain struct {
	*run
	*trigger.Monitor
	node    *kube.GuardedWriter[corev1.Node, *corev1.Node]
	causes  causeSet
	changes changeLog

	// hasBegun is true once the Node is cordoned, or the cordon of a forced drain has failed.
	hasBegun    bool
	settleTimer timeutil.Timer
	cordonErr   error

	evictor   *eviction.Evictor
	surger    *surger
	arrivals  arrivalTracker
	nodeClaim nodeClaimState
}

// newDrain prepares a drain for the requested cause, or with nil for the stored causes.
func (r *run) newDrain(monitor *trigger.Monitor, requested *state.Cause) *drain {
	d := &drain{run: r, Monitor: monitor, node: r.Cluster.Nodes().Guard(monitor.Node, nil), causes: causeSet{requested: requested}, hasBegun: requested == nil}
	d.evictor = &eviction.Evictor{Cluster: r.Cluster, Now: r.Now, ListPDBs: r.Reader.ListPDBs, OnRemoval: d.changes.addRemoval}
	d.surger = &surger{run: r, evictor: d.evictor, changes: &d.changes}
	// The cordon's time is truncated to seconds.
	if record, _ := cordon.GetRecord(monitor.Node); requested == nil && r.Now().Sub(record.At) < settleDuration+time.Second {
		d.settleTimer = timeutil.StartTimer(settleDuration)
	}
	d.changes.initialCauses = d.listCauses()
	if monitor.Evidence != "" {
		d.changes.addNote(monitor.Evidence)
	}
	return d
}

func (d *drain) getRecord() state.Record   { return state.GetRecord(d.node.Object) }
func (d *drain) listCauses() []state.Cause { return d.causes.listActive(d.getRecord()) }
func (d *drain) getPolicy() predict.Policy {
	return trigger.NewPolicy(d.Settings.Drainer, d.listCauses())
}

// isStored reports whether a later run would find the drain.
func (d *drain) isStored() bool { return cordon.IsDraining(d.node.Object) }

func (d *drain) isCordonOnly() bool {
	return d.causes.requested != nil && d.causes.requested.CordonOnly
}

// getStartTime returns the earliest start time of the active causes.
func (d *drain) getStartTime() (startTime time.Time) {
	for _, cause := range d.listCauses() {
		startTime = timeutil.Earliest(startTime, cause.StartTime())
	}
	return startTime
}

// isQueued reports whether the only cause waits for earlier nodes of its batch.
func (d *drain) isQueued() bool {
	causes := d.listCauses()
	return len(causes) > 0 && !slices.ContainsFunc(causes, func(cause state.Cause) bool { return !cause.IsQueued() })
}

func (d *drain) newInput(pods []*corev1.Pod, policy predict.Policy) predict.Input {
	return predict.Input{
		Policy: policy, Now: d.Now(), Node: d.node.Object, Pods: pods,
		Progress: d.getRecord().Merge(d.causes.unstoredProgress), RecurringPods: d.arrivals.recurringPods,
		// Karpenter deletes the Node when it starts to drain it, and does not wait for the pods that tolerate its taint.
		IsInstanceEnding: d.Instance.State.IsStoppingOrShuttingDown() || d.node.Object.DeletionTimestamp != nil,
	}
}
