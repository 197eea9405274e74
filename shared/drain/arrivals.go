package drain

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/drain/predict"
)

// arrivalTracker distinguishes pods that are recreated on the cordoned node, as when their template names it, from pods
// that the scheduler bound just before it saw the cordon.
type arrivalTracker struct {
	isSettled     bool
	seenPods      sets.Set[types.UID]
	lateOwners    sets.Set[types.UID]
	recurringPods sets.Set[types.UID]
}

// recordPods adds to recurringPods those of pods that arrived after an earlier late pod of the same owner.
// isSettled is true if the list was made after the scheduler saw the cordon.
func (a *arrivalTracker) recordPods(pods []*corev1.Pod, isSettled bool) {
	if a.seenPods == nil {
		a.seenPods, a.lateOwners, a.recurringPods = sets.New[types.UID](), sets.New[types.UID](), sets.New[types.UID]()
	}
	var newLateOwners []types.UID
	for _, p := range pods {
		if owner := predict.GetOwnerUID(p); a.isSettled && !a.seenPods.Has(p.UID) {
			newLateOwners = append(newLateOwners, owner)
			if a.lateOwners.Has(owner) {
				a.recurringPods.Insert(p.UID)
			}
		}
		a.seenPods.Insert(p.UID)
	}
	a.lateOwners.Insert(newLateOwners...)
	a.isSettled = a.isSettled || isSettled
}
