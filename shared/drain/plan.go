package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// dryRunConcurrency is how many server-side dry runs of evictions are in flight for one node.
const dryRunConcurrency = 4

// planner is the state that the plans of one run share.
type planner struct {
	mutex sync.Mutex
	// allowance counts the evictions of all nodes against the PodDisruptionBudgets. It is nil until it is needed.
	allowance *pod.PDBAllowance
	// evictedPods are the pods that are evicted before their replacements are ready, by group of concurrently drained nodes.
	evictedPods map[int]sets.Set[types.UID]
	// reportedWorkloads have been reported as unavailable.
	reportedWorkloads sets.Set[workload.Key]
}

// planInOrder plans the drains of a request one after another, so that the earlier nodes use the shared allowance first.
func (r *run) planInOrder(ctx context.Context, drains []*drain) {
	for _, d := range drains {
		if !d.IsIgnored() {
			r.Reader.PlannedNodes = append(r.Reader.PlannedNodes, d.Node.Name)
		}
	}
	for _, d := range drains {
		d.runDrain(ctx)
	}
}

// reportPlan reports the eventual outcome of the drain. The run's clients suppress every write.
func (d *drain) reportPlan(ctx context.Context) {
	pods, err := d.listPods(ctx)
	if err != nil {
		d.reportResult(Status{}, err)
		return
	}
	input := d.newInput(pods, d.getPolicy())
	input.IsPlan = true
	decisions := d.Reader.ObserveAndPredict(ctx, &input)
	rejections := parallel.Map(dryRunConcurrency, decisions, func(decision predict.Decision) error {
		if !isPlainEviction(decision) {
			return nil
		}
		return d.Cluster.GuardPod(decision.Pod).DryRunEvict(ctx)
	})
	status, removals := d.planRemovals(ctx, input, decisions, rejections)

	d.checkDataAtRisk(ctx, pods)
	remaining := slices.Concat(status.listBlockedDecisions(), status.WaitingPods, status.SkippedPods)
	if d.canDeleteNodeClaim(remaining) {
		d.deleteNodeClaim(ctx)
	}
	if d.Mode.Manual {
		err = d.reportUnavailableWorkloads(ctx, removals)
	}
	for _, cause := range d.listCauses() {
		err = errors.Join(err, trigger.Find(cause.Kind).Complete(ctx, d.Monitor, cause, "once the node is drained"))
		d.causes.ended = append(d.causes.ended, cause)
	}
	d.reportResult(status, err)
}

func isPlainEviction(decision predict.Decision) bool {
	return decision.Action == predict.ActionEvict && !pod.IsReleased(decision.Pod)
}

// planRemovals records the pods that the drain would remove, and returns those that are not replaced first. rejections
// has the API server's response to a dry run of each plain eviction.
func (d *drain) planRemovals(ctx context.Context, input predict.Input, decisions predict.Decisions, rejections []error) (status Status, removals predict.Decisions) {
	for i, decision := range decisions {
		p, removal := decision.Pod, eviction.Removal{Pod: decision.Pod}
		var result eviction.Result
		if isPlainEviction(decision) {
			result.Err = d.predictRejection(ctx, p, rejections[i])
		}
		isBlocked := decision.Action == predict.ActionBlock || result.Err != nil || decision.Reason == predict.ReadFailed
		switch {
		case decision.Action == predict.ActionNone, decision.Action == predict.ActionAwaitExit:
			continue
		case decision.Action == predict.ActionSkip, isBlocked && !input.Policy.HasLastCall(p):
			status.addDecision(decision, result)
			continue
		case decision.Action == predict.ActionRelease, pod.IsReleased(p):
			decision.IsReplaced = true
			removal.IsLastCall = pod.GetProtectingAnnotation(p, input.Now) != ""
			d.changes.markReplaced(predict.Decisions{decision})
		default:
			removal.IsLastCall = isBlocked
			removals = append(removals, decision)
		}
		d.changes.addRemoval(removal)
	}
	status.IsComplete = status.CountPending() == 0
	return status, removals
}

// predictRejection returns why the eviction of p would be rejected, or nil. The API server evaluates a dry run as if p
// were the first pod to be evicted. Any error other than a rejection, as for a read-only user, is disregarded.
func (d *drain) predictRejection(ctx context.Context, p *corev1.Pod, dryRunErr error) error {
	if eviction.IsBlocked(dryRunErr) {
		return dryRunErr
	}
	d.planner.mutex.Lock()
	defer d.planner.mutex.Unlock()
	if d.planner.allowance == nil {
		pdbs, _ := d.Reader.ListPDBs(ctx) // on an error, the dry runs alone decide
		d.planner.allowance = new(pod.NewPDBAllowance(pdbs))
	}
	if names := d.planner.allowance.Consume(p); len(names) > 0 {
		return fmt.Errorf("%w: %s allows it only after an earlier pod has been replaced", kube.ErrPDBViolation, strings.Join(names, " and "))
	}
	return nil
}

// reportUnavailableWorkloads warns of each workload whose ready pods are all among removals, or on the nodes that are
// drained at the same time.
func (d *drain) reportUnavailableWorkloads(ctx context.Context, removals predict.Decisions) error {
	d.planner.mutex.Lock()
	defer d.planner.mutex.Unlock()
	evictedPods := d.planner.getEvictedPods(d.causes.requested)
	for _, removal := range removals {
		evictedPods.Insert(removal.Pod.UID)
	}
	for _, removal := range removals {
		key := workload.GetKey(removal.Pod)
		if !pod.IsReady(removal.Pod) || !key.IsLongRunning() || d.planner.reportedWorkloads.Has(key) {
			continue
		}
		snapshot, err := d.Reader.ReadWorkload(ctx, key)
		if err != nil {
			return err
		}
		if snapshot.IsDeleted || slices.ContainsFunc(snapshot.Pods, func(p *corev1.Pod) bool { return pod.IsReady(p) && !evictedPods.Has(p.UID) }) {
			continue
		}
		d.planner.reportedWorkloads.Insert(key)
		entry := report.Entry{Object: key.Ref(), Related: []report.Object{d.Object}, Evidence: []string{"its last ready pod is " + kube.NamespacedName(removal.Pod) + ", on Node " + d.Node.Name}}
		d.Report(entry.WithOutcome(report.Warning, report.WorkloadUnavailable,
			"will be unavailable until a new pod is ready: "+cmp.Or(string(removal.SurgeBlocker), "its pod is deleted at last call")))
	}
	return nil
}

// getEvictedPods returns the set for the group of nodes that is drained together with the node of cause, which may be nil.
func (p *planner) getEvictedPods(cause *state.Cause) sets.Set[types.UID] {
	group := 0
	if cause != nil && cause.Batch != nil {
		group = cause.Batch.Index / cause.Batch.MaxUnavailable
	}
	if p.evictedPods == nil {
		p.evictedPods, p.reportedWorkloads = map[int]sets.Set[types.UID]{}, sets.New[workload.Key]()
	}
	if p.evictedPods[group] == nil {
		p.evictedPods[group] = sets.New[types.UID]()
	}
	return p.evictedPods[group]
}
