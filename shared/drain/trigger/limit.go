package trigger

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/limit"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Maintenance and rebalance recommendations are each limited to limit.MaxDisruptedNodes. Their events arrive in waves,
// each in its own invocation, so a slot is reserved by compare-and-swap on one object before the drain is stored.

const (
	// reservationsAnnotation contains the reservations, on the drainer's Lease.
	reservationsAnnotation = "nodemedic.io/reservations"
	// reservationTTL is enough for a run to store the drain, which occupies the slot from then on.
	reservationTTL = time.Minute
)

// reservation is a stored format.
type reservation struct {
	Kind state.Kind `json:"kind"`
	Node string     `json:"node"`
	At   time.Time  `json:"at"`
}

// limitInput is the cluster state that determines the free slots for one kind of cause.
type limitInput struct {
	kind      state.Kind
	nodeCount int
	// drainedNodes have a stored drain, finished or not.
	drainedNodes []*corev1.Node
}

// admitNodes returns the names of the nodes that have a slot after requestedNames were added in order, and the updated
// reservations. Maintenance frees its slot when its drain is finished, and a rebalance when its node is uncordoned or deleted.
func (in limitInput) admitNodes(requestedNames []string, reservations []reservation, now time.Time) (sets.Set[string], []reservation) {
	storedNames, admittedNames := sets.New[string](), sets.New[string]()
	for _, node := range in.drainedNodes {
		for _, cause := range state.GetRecord(node).Causes {
			if cause.Kind != in.kind {
				continue
			}
			storedNames.Insert(node.Name)
			if !cause.Done || in.kind == state.Rebalance && node.Spec.Unschedulable {
				admittedNames.Insert(node.Name)
			}
		}
	}
	reservations = slices.DeleteFunc(slices.Clone(reservations), func(r reservation) bool { return now.Sub(r.At) > reservationTTL })
	for _, reserved := range reservations {
		if reserved.Kind == in.kind && !storedNames.Has(reserved.Node) {
			admittedNames.Insert(reserved.Node)
		}
	}
	for _, name := range requestedNames {
		if !admittedNames.Has(name) && admittedNames.Len() < limit.MaxDisruptedNodes(in.nodeCount) {
			admittedNames.Insert(name)
			reservations = append(reservations, reservation{in.kind, name, now.UTC().Truncate(time.Second)})
		}
	}
	return admittedNames, reservations
}

// applyLimit returns the targets that have a slot, or whose cause isExempt accepts. It reports the others.
func (e *Env) applyLimit(ctx context.Context, kind state.Kind, targets []Target, isExempt func(state.Cause) bool) (admitted []Target) {
	var requestedNames []string
	for _, target := range targets {
		if !target.Monitor.IsIgnored() {
			requestedNames = append(requestedNames, target.Monitor.Node.Name)
		}
	}
	input := limitInput{kind: kind}
	var admittedNames sets.Set[string]
	var err error
	if len(requestedNames) > 0 {
		err = Retry(ctx, LookupTimeout, func(ctx context.Context) (err error) {
			admittedNames, err = e.reserveSlots(ctx, &input, requestedNames)
			return err
		})
	}
	for _, target := range targets {
		switch m := target.Monitor; {
		case m.IsIgnored():
			e.Report(m.IgnoredEntry())
		case isExempt(target.Cause), err == nil && admittedNames.Has(m.Node.Name):
			admitted = append(admitted, target)
		case err != nil:
			e.Report(m.Entry().WithError(err))
		default:
			e.Report(m.Entry().WithOutcome(report.Skipped, report.DrainLimitReached,
				fmt.Sprintf("at most %d of the %d nodes are drained for %s at a time", limit.MaxDisruptedNodes(input.nodeCount), input.nodeCount, kind)))
		}
	}
	return admitted
}

func (e *Env) reserveSlots(ctx context.Context, input *limitInput, requestedNames []string) (admittedNames sets.Set[string], err error) {
	input.nodeCount = 0
	if err := e.Cluster.Nodes().ForEachMetadata(ctx, kube.Query{Cached: true}, func(*metav1.PartialObjectMetadata) { input.nodeCount++ }); err != nil {
		return nil, err
	}
	if input.drainedNodes, err = e.Cluster.Nodes().List(ctx, kube.Query{Labels: cordon.DrainLabel}); err != nil {
		return nil, err
	}
	store := kube.RecordStore[[]reservation]{Location: e.Cluster.LeaseAnnotation(state.LeaseName, reservationsAnnotation)}
	err = store.Update(ctx, func(reservations *[]reservation) error {
		admittedNames, *reservations = input.admitNodes(requestedNames, *reservations, e.Now())
		return nil
	})
	return admittedNames, err
}
