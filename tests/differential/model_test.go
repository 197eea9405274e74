package differential

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// This file models plain evictions: the node is cordoned, each unprotected pod is evicted once, as soon as its
// PodDisruptionBudget allows, and in a forced drain the node is powered off at the deadline.
//
// Downtime is time without a ready pod. It is measured in sequential pod startups rather than in seconds, so that it
// depends on the order of events and not on CPU load, and a later outage of the same length counts the same.

// shutdownMargin is the part of the notice that the drain policy reserves after a pod's grace period.
const shutdownMargin = 5 * time.Second

// countRequiredPods returns how many ready pods the PodDisruptionBudget requires; 0 without one. Percentages round up.
func (d draw) countRequiredPods() int {
	scaleValue := func(value string) int {
		count, _ := intstr.GetScaledValueFromIntOrPercent(parseIntOrPercent(value), d.Replicas, true) // every drawn value is valid
		return count
	}
	switch {
	case d.PDB.MinAvailable != "":
		return scaleValue(d.PDB.MinAvailable)
	case d.PDB.MaxUnavailable != "":
		return d.Replicas - scaleValue(d.PDB.MaxUnavailable)
	}
	return 0
}

func (d draw) isProtected() bool {
	return d.Annotation == doNotDisrupt || d.Annotation == notSafeToEvict
}

func (d draw) isOnlyOnDrainedNode() bool { return d.ReplicasOnNode == d.Replicas }

// canStartReplacement reports whether a replacement becomes ready on another node once the original pod has exited.
func (d draw) canStartReplacement() bool {
	return d.Capacity != noCapacity && d.Startup != crashLoops && d.Startup != neverReady
}

// canOverlapReplacement reports whether a replacement becomes ready on another node while the original pod still runs.
func (d draw) canOverlapReplacement() bool { return d.canStartReplacement() && d.Startup != needsLock }

// allowsSurge reports whether the workload permits an extra pod, and no scheduling constraint could block or misplace it.
func (d draw) allowsSurge() bool {
	return (d.Kind == defaultDeployment || d.Kind == surgeOnlyDeployment) && d.Annotation != surgeOptOut &&
		d.Toleration == toleratesNothing && d.Spread != hardZoneSpread && d.Spread != zoneAntiAffinity
}

// recoversFromOutage reports whether an outage under plain evictions ends within the test.
func (d draw) recoversFromOutage() bool {
	waitsForExit := d.Kind == orderedStatefulSet || d.Kind == parallelStatefulSet || d.Startup == needsLock || d.Spread == zoneAntiAffinity
	neverExits := d.Cause.isVoluntary() && min(d.ShutdownDelay, d.GracePeriod) > voluntaryDuration
	return d.canStartReplacement() && (!waitsForExit || !neverExits)
}

// predictPlainDowntime returns the most startups that plain evictions make the workload wait for without a ready pod.
// isBounded is false if the outage never ends.
func predictPlainDowntime(d draw, h history) (startupCount int, isBounded bool) {
	isEvictionBlocked := d.countRequiredPods() > 0 || d.isProtected()
	if !d.isOnlyOnDrainedNode() || d.Cause.isVoluntary() && isEvictionBlocked {
		return 0, true
	}
	// The scheduler can bind a replacement that tolerates the cordon to the same node, regardless of which client deleted the original.
	// The power-off then costs a second startup.
	if !d.Cause.isVoluntary() && slices.ContainsFunc(h.events, func(e podEvent) bool { return e.nodeName == h.drainedNode && !h.isOriginal(e.podState) }) {
		return 2, d.recoversFromOutage()
	}
	return 1, d.recoversFromOutage()
}

// measureDowntime returns how many sequential startups the workload waited for without a ready pod: one for each outage,
// and one more whenever the only pod that was starting during an outage was terminated.
func measureDowntime(h history) (startupCount int) {
	isPowerOffCounted := false
	for _, termination := range h.listTerminations() {
		discardsStartup := termination.isStarting() && termination.startingCount == 0
		if termination.readyCount > 0 || !termination.isReady && !discardsStartup || termination.isPowerOff && isPowerOffCounted {
			continue
		}
		startupCount++
		isPowerOffCounted = isPowerOffCounted || termination.isPowerOff
	}
	return startupCount
}

// getEarliestOverride returns the earliest time at which the drain policy lets a forced drain override a PodDisruptionBudget
// or an annotation. It is never before half the notice less shutdownMargin.
func getEarliestOverride(d draw, h history) time.Time {
	return h.deadline.Add(-shutdownMargin - min(d.GracePeriod, d.Cause.Notice/2))
}

// termination is the start of a pod's termination. Its podState is the last one before that.
type termination struct {
	podState
	time                      time.Time
	readyCount, startingCount int // of the workload, afterwards
	isPowerOff                bool
}

// isStarting reports whether the pod has made progress towards readiness that its termination would lose.
func (p podState) isStarting() bool { return p.nodeName != "" && !p.isReady && !p.isCrashLooping }

func (h history) isOriginal(pod podState) bool {
	return slices.ContainsFunc(h.events[:h.setupCount], func(e podEvent) bool { return e.uid == pod.uid })
}

func (h history) listTerminations() []termination {
	var terminations []termination
	for i := h.setupCount; i < len(h.events); i++ {
		event, before, after := h.events[i], h.events[:i].listPods(), h.events[:i+1]
		index := slices.IndexFunc(before, func(pod podState) bool { return pod.uid == event.uid && !pod.isTerminating })
		if event.isTerminating && index >= 0 {
			isPowerOff := event.nodeName == h.drainedNode && !h.powerOffTime.IsZero() && event.time.After(h.powerOffTime)
			terminations = append(terminations, termination{before[index], event.time, after.countReady(), after.countPods(podState.isStarting), isPowerOff})
		}
	}
	return terminations
}

// findOutage returns the first termination that left the workload without a ready pod.
func (h history) findOutage() (outage termination, found bool) {
	for _, termination := range h.listTerminations() {
		if termination.isReady && termination.readyCount == 0 {
			return termination, true
		}
	}
	return termination{}, false
}
