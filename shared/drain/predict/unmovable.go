package predict

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// findUnmovableReason returns why the drain never evicts p, or "".
func (in Input) findUnmovableReason(p *corev1.Pod) Reason {
	switch {
	case kube.IsIgnored(p):
		return Ignored
	case in.hasReturned(p):
		return Returned
	case pod.ToleratesCordon(p) && in.Policy.IsForced && pod.HasOptOut(p, pod.LastCallKey):
		return OptedOut
	}
	return ""
}

// decideUnmovable handles the workload pods that are never evicted. They block a voluntary drain, but not a forced one.
// A drain whose completion ends the instance respects their PodDisruptionBudgets until last call.
func (in Input) decideUnmovable(pods []*corev1.Pod) Decisions {
	decisions := make(Decisions, len(pods))
	var allowance *pod.PDBAllowance
	for i, p := range pods {
		lastCallTime, observation := in.Policy.GetLastCallTime(p), in.Observations[p.UID]
		decisions[i] = Decision{Pod: p, Action: ActionBlock, Reason: in.findUnmovableReason(p)}
		if in.Policy.IsForced {
			decisions[i].Action = ActionSkip
		}
		switch {
		case !in.Policy.EndsOnCompletion, !pod.IsReady(p), timeutil.IsReached(lastCallTime, in.Now):
		case observation == nil:
			decisions[i].Action = ActionObserve
		case observation.Err != nil:
			decisions[i] = Decision{Pod: p, Action: ActionWait, Reason: ReadFailed, Detail: observation.Err.Error(), RecheckAt: lastCallTime}
		default:
			allowance = cmp.Or(allowance, new(pod.NewPDBAllowance(observation.PDBs)))
			if names := allowance.Consume(p); len(names) > 0 {
				decisions[i] = Decision{Pod: p, Action: ActionBlock, Reason: PDBExhausted, Detail: strings.Join(names, ", "), RecheckAt: lastCallTime}
			}
		}
	}
	return decisions
}
