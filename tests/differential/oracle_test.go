package differential

import (
	"fmt"
	"slices"
	"time"
)

// This file is the oracle. Most rules depend only on the order of pod events. A rule that involves time asserts that an
// event was not observed too early, which CPU load cannot cause; checkMoveStarted is the one exception.

type ruleName string

const (
	pdbOverridden        ruleName = "PDBOverridden"
	annotationOverridden ruleName = "AnnotationOverridden"
	otherReplicasLost    ruleName = "OtherReplicasLost"
	excessDowntime       ruleName = "ExcessDowntime"
	moveNotStarted       ruleName = "MoveNotStarted"
	surgeAbandoned       ruleName = "SurgeAbandoned"
	replacementDiscarded ruleName = "ReplacementDiscarded"
)

// rule returns a description of its violation, or "".
type rule struct {
	name  ruleName
	check func(draw, history) string
}

// plainRules hold for plain evictions as well as for the drainer.
var plainRules = []rule{
	{pdbOverridden, checkPDB}, {annotationOverridden, checkAnnotation}, {otherReplicasLost, checkOtherReplicas},
	{excessDowntime, checkDowntime}, {moveNotStarted, checkMoveStarted},
}

// drainerRules add that a later outage of the same length is allowed only where a surge cannot help.
var drainerRules = slices.Concat(plainRules, []rule{{surgeAbandoned, checkSurge}, {replacementDiscarded, checkReplacementKept}})

type violation struct {
	rule    ruleName
	message string
}

func findViolations(rules []rule, d draw, h history) (violations []violation) {
	for _, rule := range rules {
		if message := rule.check(d, h); message != "" {
			violations = append(violations, violation{rule.name, message})
		}
	}
	return violations
}

// findEarlyTermination describes the first termination that satisfies isOverride and that the drain policy does not permit.
func findEarlyTermination(d draw, h history, isOverride func(termination) bool) string {
	for _, termination := range h.listTerminations() {
		description := fmt.Sprintf("pod %s was terminated at %s, leaving %d ready", termination.name, h.formatOffset(termination.time), termination.readyCount)
		switch earliest := getEarliestOverride(d, h); {
		case !isOverride(termination):
		case d.Cause.isVoluntary():
			return description + ", in a voluntary drain"
		case termination.time.Before(earliest):
			return description + ", before the earliest last call at " + h.formatOffset(earliest)
		}
	}
	return ""
}

// checkPDB counts ready pods itself, so it detects an override by any means: a deletion, a scale-down or an early power-off.
func checkPDB(d draw, h history) string {
	return findEarlyTermination(d, h, func(t termination) bool { return t.isReady && t.readyCount < d.countRequiredPods() })
}

func checkAnnotation(d draw, h history) string {
	return findEarlyTermination(d, h, func(t termination) bool { return d.isProtected() && h.isOriginal(t.podState) })
}

// checkOtherReplicas requires as many ready pods, at all times, as plain evictions leave on other nodes.
func checkOtherReplicas(d draw, h history) string {
	for _, termination := range h.listTerminations() {
		if expected := d.Replicas - d.ReplicasOnNode; termination.readyCount < expected {
			return fmt.Sprintf("terminating pod %s left %d ready, expected at least %d", termination.name, termination.readyCount, expected)
		}
	}
	return ""
}

func checkDowntime(d draw, h history) string {
	expected, isBounded := predictPlainDowntime(d, h)
	switch actual := measureDowntime(h); {
	case !isBounded:
	case h.events.countReady() == 0:
		return "the outage did not end, and under plain evictions it does"
	case actual > expected:
		return fmt.Sprintf("the downtime was %d pod startups, and under plain evictions it is at most %d", actual, expected)
	}
	return ""
}

// minMoveWindow is the least time between the observed cordon and the earliest last call for checkMoveStarted to apply.
const minMoveWindow = 10 * time.Second

// checkMoveStarted covers a PodDisruptionBudget under which plain evictions move the pods one by one with no outage, if
// time allows. An outage at last call is then acceptable only if the move had at least begun.
func checkMoveStarted(d draw, h history) string {
	required, earliest := d.countRequiredPods(), getEarliestOverride(d, h)
	canMove := 0 < required && required < d.Replicas && d.canStartReplacement() && !d.isProtected() && d.Toleration == toleratesNothing
	if _, hasOutage := h.findOutage(); !hasOutage || !canMove || d.Cause.isVoluntary() || earliest.Sub(h.cordonTime) < minMoveWindow {
		return ""
	}
	if first := h.events[h.setupCount]; first.time.After(earliest) {
		return fmt.Sprintf("no pod was released or evicted until %s, although the PodDisruptionBudget allowed an eviction from the start", h.formatOffset(first.time))
	}
	return ""
}

// checkSurge requires that the last ready pod of a workload that can surge runs until its replacement is ready or the time is up.
func checkSurge(d draw, h history) string {
	outage, hasOutage := h.findOutage()
	if !hasOutage || !d.allowsSurge() {
		return ""
	}
	var earliest time.Time
	switch {
	case d.Cause.isVoluntary() && !d.Cause.ForceFlag:
		return fmt.Sprintf("a voluntary drain without --force terminated the last ready pod %s at %s", outage.name, h.formatOffset(outage.time))
	case !d.canOverlapReplacement():
		return ""
	case d.Cause.isVoluntary():
		earliest = h.startTime.Add(surgeTimeout - time.Second) // stored times are truncated to seconds
	case d.GracePeriod > d.Cause.Notice && d.HasService:
		earliest = getEarliestOverride(d, h)
	default:
		earliest = h.deadline.Add(-shutdownMargin - d.GracePeriod)
	}
	if outage.time.Before(earliest) {
		return fmt.Sprintf("the last ready pod %s was terminated at %s, and could have waited for its replacement until %s", outage.name, h.formatOffset(outage.time), h.formatOffset(earliest))
	}
	return ""
}

// checkReplacementKept requires that a forced drain does not lengthen an outage by deleting a replacement that would have become ready.
func checkReplacementKept(d draw, h history) string {
	if _, hasOutage := h.findOutage(); !hasOutage || d.Cause.isVoluntary() || !d.allowsSurge() || !d.canOverlapReplacement() {
		return ""
	}
	for _, termination := range h.listTerminations() {
		if !h.isOriginal(termination.podState) && termination.nodeName != "" {
			return fmt.Sprintf("replacement %s would have become ready, and was terminated at %s", termination.name, h.formatOffset(termination.time))
		}
	}
	return ""
}
