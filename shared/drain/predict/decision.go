package predict

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/drain/surge"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// Action is what a drain does with a pod now. The zero value permits nothing.
type Action string

// The actions.
const (
	// ActionObserve means that the decision needs the pod's Observation.
	ActionObserve Action = ""
	// ActionNone is for a DaemonSet or mirror pod.
	ActionNone Action = "none"
	// ActionSkip is for a workload pod that a forced drain never evicts.
	ActionSkip Action = "skip"
	// ActionAwaitExit is for a terminating pod.
	ActionAwaitExit Action = "await-exit"
	// ActionWait is for a pod whose eviction follows without an operator's help.
	ActionWait Action = "wait"
	// ActionBlock is for a pod that must not be evicted.
	ActionBlock   Action = "block"
	ActionRelease Action = "release"
	// ActionRestore records the surge as failed, and returns the pod to its ReplicaSet.
	ActionRestore Action = "restore"
	ActionEvict   Action = "evict"
	// ActionLastCall deletes the pod gracefully if it cannot be evicted.
	ActionLastCall Action = "last-call"
)

// Reason is why a pod waits, is blocked or is left on the node.
type Reason string

// The reasons.
const (
	AwaitsReplacement Reason = "AwaitsReplacement"
	AwaitsOverlap     Reason = "AwaitsOverlap"
	AwaitsOtherPods   Reason = "AwaitsOtherPods"
	// AwaitsReturnedPeer means that another pod of the workload has returned to a node that is about to end.
	AwaitsReturnedPeer Reason = "AwaitsReturnedPeer"
	ReadFailed         Reason = "ReadFailed"

	Protected     Reason = "Protected"
	NodeProtected Reason = "NodeProtected"
	Unmanaged     Reason = "Unmanaged"
	LocalVolume   Reason = "LocalVolume"
	EmptyDir      Reason = "EmptyDir"
	SurgeFailed   Reason = "SurgeFailed"
	Ignored       Reason = "Ignored"
	OptedOut      Reason = "OptedOut"
	Returned      Reason = "Returned"
	// EvictionRejected is set by the caller, if a PodDisruptionBudget or admission control rejects the eviction.
	EvictionRejected Reason = "EvictionRejected"
	// PDBExhausted means that a PodDisruptionBudget does not allow the loss of a pod that has returned to the node.
	PDBExhausted Reason = "PDBExhausted"
)

// GetOverrideFlag returns the flag of `nodemedic drain` that overrides the reason, or "".
func (r Reason) GetOverrideFlag() string {
	switch r {
	case NodeProtected, Unmanaged, LocalVolume, SurgeFailed:
		return "--force"
	case EmptyDir:
		return "--delete-emptydir-data"
	}
	return ""
}

// Decision is the prediction for one pod.
type Decision struct {
	Pod    *corev1.Pod
	Action Action
	Reason Reason
	// Detail is the annotation, volume, PodDisruptionBudget or error that Reason or ActionRestore refers to.
	Detail string
	// SurgeBlocker is why a pod with ActionEvict is not replaced first.
	SurgeBlocker surge.Blocker
	// IsReplaced is true if a released pod's replacement is ready.
	IsReplaced bool
	// RecheckAt is when the decision changes even if the cluster does not, or zero.
	RecheckAt time.Time
}

// Decisions has one element for each pod that is not in a terminal phase.
type Decisions []Decision

// Filter returns the decisions that have one of actions.
func (d Decisions) Filter(actions ...Action) Decisions {
	return slices.DeleteFunc(slices.Clone(d), func(decision Decision) bool { return !slices.Contains(actions, decision.Action) })
}

// ListPods returns the pod of each decision.
func (d Decisions) ListPods() []*corev1.Pod {
	pods := make([]*corev1.Pod, len(d))
	for i, decision := range d {
		pods[i] = decision.Pod
	}
	return pods
}

// GetNextRecheckTime returns the earliest RecheckAt, or zero.
func (d Decisions) GetNextRecheckTime() (next time.Time) {
	for _, decision := range d {
		next = timeutil.Earliest(next, decision.RecheckAt)
	}
	return next
}
