package drain

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// reconcile applies what the policy allows now, and returns what remains.
func (d *drain) reconcile(ctx context.Context) (Status, error) {
	if d.hasBegun && d.isQueued() {
		if queue, err := d.reconcileQueue(ctx); queue != nil || err != nil {
			return Status{Queue: queue}, err
		}
	}
	isSettled := d.hasBegun && !d.settleTimer.IsRunning()
	pods, err := d.listPods(ctx)
	if err != nil {
		return Status{}, err
	}
	d.refreshCauses(ctx)
	if len(d.listCauses()) == 0 || d.IsPoweredOffOrReplaced || d.isQueued() {
		return Status{}, nil
	}
	d.arrivals.recordPods(pods, isSettled)
	decisions := d.applyDecisions(ctx, d.newInput(pods, d.getPolicy()))
	return d.buildStatus(ctx, decisions, isSettled)
}

// listPods returns the node's pods. The list is by node name, so before any write a guarded request on the Node must
// prove that they are not the pods of a recreated Node.
func (d *drain) listPods(ctx context.Context) ([]*corev1.Pod, error) {
	if !d.hasBegun {
		return d.beginDrain(ctx)
	}
	pods, err := d.Cluster.ListPodsOnNode(ctx, d.Node.Name, kube.Consistent)
	hasWorkloadPods := slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return pod.IsActive(p) && !pod.IsDaemonOrMirror(p) })
	if err != nil || !hasWorkloadPods && !d.getPolicy().WaitsForExit {
		return pods, err
	}
	return pods, d.node.Revalidate(ctx)
}

// applyDecisions predicts and performs the action for each pod, and returns the decisions as they are afterwards.
func (d *drain) applyDecisions(ctx context.Context, input predict.Input) predict.Decisions {
	// The last calls need no observation, so no read can delay them. Everything else yields to the next one.
	initial := predict.Predict(input)
	var lastCalls sync.WaitGroup
	lastCalls.Go(func() { d.executeLastCalls(ctx, initial) })
	boundedCtx, cancel := d.withDueTime(ctx, timeutil.Earliest(initial.GetNextRecheckTime(), input.Policy.GetDeadline()))
	defer cancel()

	d.checkDataAtRisk(boundedCtx, input.Pods)
	decisions := d.surger.observePods(boundedCtx, &input, initial)
	decisions = d.reconcileSurges(boundedCtx, input, decisions)

	// After its NodeClaim is deleted, Karpenter evicts every pod that is not released, so this follows the releases.
	var withdrawal sync.WaitGroup
	withdrawal.Go(func() { d.withdrawNode(boundedCtx, input.Pods, decisions) })
	d.changes.markReplaced(decisions)
	d.evictor.EvictAll(boundedCtx, decisions.Filter(predict.ActionEvict).ListPods())
	withdrawal.Wait()
	lastCalls.Wait()
	if len(decisions.Filter(predict.ActionEvict, predict.ActionLastCall)) > 0 {
		d.withdrawNode(ctx, input.Pods, decisions) // it may have waited for these pods
	}
	d.recordToleratingEvictions(input, decisions)
	return decisions
}

func (d *drain) executeLastCalls(ctx context.Context, decisions predict.Decisions) {
	parallel.ForEach(parallel.Unlimited, decisions.Filter(predict.ActionLastCall).ListPods(), func(p *corev1.Pod) { d.evictor.ExecuteLastCall(ctx, p, d.ID) })
}

// reconcileSurges releases and restores pods, and returns the decisions with the results.
func (d *drain) reconcileSurges(ctx context.Context, input predict.Input, decisions predict.Decisions) predict.Decisions {
	// Without the cordon a replacement could start on this node, and without the record no later run would finish a release.
	canRelease := d.node.Object.Spec.Unschedulable && d.isStored()
	// A failure is stored before its pod is restored, so that no concurrent run releases the pod again.
	if restores := decisions.Filter(predict.ActionRestore); len(restores) > 0 {
		for _, decision := range restores {
			d.recordFailedSurge(decision)
		}
		d.storeProgress(ctx)
	}
	results := parallel.Map(surgeConcurrency, decisions, func(decision predict.Decision) surgeResult {
		switch {
		case decision.Action == predict.ActionRelease && canRelease:
			return d.surger.releasePod(ctx, input, decision.Pod)
		case decision.Action == predict.ActionRelease:
			return newFailedRelease(input, decision.Pod, "the Node is not cordoned, or its drain is not stored")
		case decision.Action == predict.ActionRestore:
			return d.surger.restoreFailedPod(ctx, input, decision)
		}
		return surgeResult{Decision: decision}
	})
	decisions = make(predict.Decisions, len(results))
	for i, result := range results {
		if decisions[i] = result.Decision; result.failure != "" {
			d.recordFailedSurge(predict.Decision{Pod: result.Pod, Detail: result.failure})
			d.changes.addNote("pod " + kube.NamespacedName(result.Pod) + " was not replaced first: " + result.failure)
		}
	}
	d.surger.setReleasedCount(len(slices.DeleteFunc(decisions.Filter(predict.ActionWait).ListPods(), func(p *corev1.Pod) bool { return !pod.IsReleased(p) })))
	return decisions
}

func (d *drain) recordFailedSurge(decision predict.Decision) {
	failure := state.FailedSurge{PodUID: decision.Pod.UID, Reason: decision.Detail}
	d.causes.unstoredProgress = d.causes.unstoredProgress.Merge(state.Progress{FailedSurges: []state.FailedSurge{failure}})
}

// withdrawNode excludes the Node from load balancers and deletes its NodeClaim, as far as each is due. Load balancers
// also deregister a node that Karpenter has tainted, so both wait for the node's last local endpoints.
func (d *drain) withdrawNode(ctx context.Context, pods []*corev1.Pod, decisions predict.Decisions) {
	needsExclusion, canDelete := d.needsExclusion(), d.canDeleteNodeClaim(decisions)
	if !needsExclusion && !canDelete || d.hasLastLocalEndpoint(ctx, pods) {
		return
	}
	if needsExclusion {
		d.excludeFromLoadBalancers(ctx)
	}
	if canDelete {
		d.deleteNodeClaim(ctx)
	}
}

// recordToleratingEvictions stores the owners whose replacements may be scheduled back to the node.
func (d *drain) recordToleratingEvictions(input predict.Input, decisions predict.Decisions) {
	var progress state.Progress
	for _, p := range decisions.Filter(predict.ActionEvict, predict.ActionLastCall).ListPods() {
		owner := predict.GetOwnerUID(p)
		if !pod.ToleratesCordon(p) || !d.evictor.GetResult(p).IsAccepted || slices.Contains(input.Progress.EvictedOwners, owner) {
			continue
		}
		progress.EvictedOwners = append(progress.EvictedOwners, owner)
		for _, sibling := range input.Pods {
			if predict.GetOwnerUID(sibling) == owner {
				progress.OriginalPods = append(progress.OriginalPods, sibling.UID)
			}
		}
	}
	d.causes.unstoredProgress = d.causes.unstoredProgress.Merge(progress)
}

// withDueTime returns a context that ends at dueTime, so that a hanging request delays the next action only briefly.
func (r *run) withDueTime(ctx context.Context, dueTime time.Time) (context.Context, context.CancelFunc) {
	if dueTime.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, max(dueTime.Sub(r.Now()), eviction.SlowRequestTimeout))
}
