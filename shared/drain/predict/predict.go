// Package predict decides what a drain does with each pod of a node. Predict is a pure function, which the drain, its
// plan and the doctor all call. Reader makes the reads that it needs.
package predict

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// exitTimeout is how long after its grace period a terminating pod stops delaying the pods that wait for it.
const exitTimeout = time.Minute

// Input is everything that Predict depends on.
type Input struct {
	Policy Policy
	Now    time.Time
	Node   *corev1.Node
	Pods   []*corev1.Pod
	// Progress is the drain's history.
	Progress state.Progress
	// RecurringPods were bound to the node after its cordon and after an eviction, as when a template names the node.
	RecurringPods sets.Set[types.UID]
	// IsInstanceEnding is true if EC2 or Karpenter ends the instance without waiting for pods that tolerate the cordon.
	IsInstanceEnding bool
	// IsPlan disregards the order of evictions, so that each pod gets its eventual action.
	IsPlan bool
	// Observations may omit any pod. If it omits a pod whose decision needs one, the action is ActionObserve.
	Observations map[types.UID]*Observation
}

// Predict returns the action for each pod at input.Now.
func Predict(input Input) Decisions {
	var decisions Decisions
	var movable, tolerating, unmovable, terminating []*corev1.Pod
	for _, p := range input.Pods {
		switch {
		case pod.IsTerminal(p):
		case pod.IsDaemonOrMirror(p):
			decisions = append(decisions, Decision{Pod: p, Action: ActionNone})
		case p.DeletionTimestamp != nil:
			decisions = append(decisions, Decision{Pod: p, Action: ActionAwaitExit})
			if !input.Now.After(p.DeletionTimestamp.Add(exitTimeout)) {
				terminating = append(terminating, p)
			}
		case input.findUnmovableReason(p) != "":
			unmovable = append(unmovable, p)
		case pod.ToleratesCordon(p):
			tolerating = append(tolerating, p)
		default:
			movable = append(movable, p)
		}
	}

	hasDependents := hasOrdinaryPod(movable) || hasOrdinaryPod(terminating)
	for _, p := range movable {
		decisions = append(decisions, input.decideInOrder(p, evictionOrder{hasDependents: hasDependents}))
	}
	order := evictionOrder{
		hasDependents:   hasDependents || hasOrdinaryPod(tolerating),
		hasPredecessors: len(movable) > 0 || input.Policy.WaitsForExit && slices.ContainsFunc(terminating, isMovedFirst),
		isFinalChance:   input.IsInstanceEnding && len(movable) == 0,
	}
	for _, p := range tolerating {
		decisions = append(decisions, input.decideInOrder(p, order))
	}
	return append(decisions, input.decideUnmovable(unmovable)...)
}

// evictionOrder is a pod's position among the other pods of its node.
type evictionOrder struct {
	// hasDependents is true while a pod that is not node-critical runs. Node-critical pods wait for it.
	hasDependents bool
	// hasPredecessors is true for a pod that tolerates the cordon, while a pod that does not is still on the node.
	hasPredecessors bool
	// isFinalChance is true if the instance may end before the pod's scheduled last call.
	isFinalChance bool
}

// decideInOrder applies the last call and the order of evictions, which take precedence over the pod's own decision.
func (in Input) decideInOrder(p *corev1.Pod, order evictionOrder) Decision {
	isDependency := pod.IsNodeCritical(p) && order.hasDependents && !pod.IsReleased(p) && !in.IsPlan
	var lastCallTime time.Time
	switch {
	case !in.Policy.HasLastCall(p):
	case isDependency:
		lastCallTime = in.Policy.GetDeadline().Add(-criticalPodMargin)
	case order.isFinalChance:
		lastCallTime = in.Now
	default:
		lastCallTime = in.Policy.GetLastCallTime(p)
	}

	decision, startTime := Decision{Pod: p, Action: ActionWait, Reason: AwaitsOtherPods}, in.Policy.getToleratingStartTime()
	switch {
	case timeutil.IsReached(lastCallTime, in.Now):
		return Decision{Pod: p, Action: ActionLastCall}
	case isDependency:
	case order.hasPredecessors && !in.IsPlan && !timeutil.IsReached(startTime, in.Now):
		decision.RecheckAt = startTime
	case pod.IsReleased(p):
		decision = in.decideReleased(p)
	default:
		decision = in.decideUnreleased(p)
	}
	decision.Pod, decision.RecheckAt = p, timeutil.Earliest(decision.RecheckAt, lastCallTime)
	return decision
}

// hasReturned reports whether p replaces a pod that this drain has evicted. Another eviction would only repeat that.
func (in Input) hasReturned(p *corev1.Pod) bool {
	isReplacement := slices.Contains(in.Progress.EvictedOwners, GetOwnerUID(p)) && !slices.Contains(in.Progress.OriginalPods, p.UID)
	return in.RecurringPods.Has(p.UID) || isReplacement && pod.ToleratesCordon(p)
}

// GetOwnerUID returns the UID that p shares with its replacement: that of its controller, or its own if it has none.
func GetOwnerUID(p *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		return owner.UID
	}
	return p.UID
}

func hasOrdinaryPod(pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return !pod.IsNodeCritical(p) })
}

func isMovedFirst(p *corev1.Pod) bool { return !pod.ToleratesCordon(p) }
