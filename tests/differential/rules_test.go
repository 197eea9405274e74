package differential

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// This file tests the oracle on handwritten histories, so that a rule cannot stop detecting violations unnoticed.

type stepKind int

const (
	podStarts stepKind = iota
	podBecomesReady
	podTerminates
)

// step is an event at a number of seconds after the cause. Pods named "old…" are the originals.
type step struct {
	second  int
	podName string
	kind    stepKind
}

func buildHistory(d draw, steps []step) history {
	startTime := time.Unix(0, 0)
	h := history{drainedNode: "drained", setupCount: d.Replicas, startTime: startTime, cordonTime: startTime, deadline: startTime.Add(d.Cause.Remaining)}
	nodeNames := map[string]string{}
	for i, name := range []string{"old", "old2"}[:d.Replicas] {
		if i < d.ReplicasOnNode {
			nodeNames[name] = h.drainedNode
		}
		steps = slices.Insert(steps, 0, step{0, name, podBecomesReady})
	}
	for _, s := range steps {
		state := podState{
			uid: types.UID(s.podName), name: s.podName, nodeName: cmp.Or(nodeNames[s.podName], "spare"),
			isReady: s.kind == podBecomesReady, isTerminating: s.kind == podTerminates,
		}
		h.events = append(h.events, podEvent{state, startTime.Add(time.Duration(s.second) * time.Second)})
	}
	return h
}

func TestOracleDetectsEachViolation(t *testing.T) {
	// With a notice of 40 s and this grace period, the earliest last call is at second 15.
	base := draw{
		Cause: cause{Kind: maintenance, Notice: shortNotice, Remaining: shortNotice}, Kind: bareReplicaSet, Replicas: 1, ReplicasOnNode: 1,
		HasService: true, Toleration: toleratesNothing, Capacity: spareCapacity, Startup: startsNormally, GracePeriod: time.Hour,
	}
	withPDB := func(d *draw) { d.PDB.MinAvailable = "1" }
	withSurge := func(d *draw) { d.Kind = defaultDeployment }
	evictAt := func(second int) []step {
		return []step{{second, "old", podTerminates}, {second, "new", podStarts}, {second + 1, "new", podBecomesReady}}
	}
	for name, c := range map[string]struct {
		edit     func(*draw)
		steps    []step
		expected []ruleName
	}{
		"plain eviction":             {func(*draw) {}, evictAt(0), nil},
		"override at last call":      {withPDB, evictAt(15), nil},
		"override before last call":  {withPDB, evictAt(14), []ruleName{pdbOverridden}},
		"voluntary override":         {func(d *draw) { withPDB(d); d.Cause = cause{Kind: rebalance} }, evictAt(999), []ruleName{pdbOverridden, excessDowntime}},
		"annotation override":        {func(d *draw) { d.Annotation = doNotDisrupt }, evictAt(14), []ruleName{annotationOverridden}},
		"outage that does not end":   {func(*draw) {}, evictAt(0)[:2], []ruleName{excessDowntime}},
		"surge without an outage":    {withSurge, []step{{0, "new", podStarts}, {1, "new", podBecomesReady}, {2, "old", podTerminates}}, nil},
		"eviction instead of surge":  {withSurge, evictAt(0), []ruleName{surgeAbandoned}},
		"replacement deleted first":  {withSurge, append([]step{{0, "surge", podStarts}, {15, "surge", podTerminates}}, evictAt(15)...), []ruleName{replacementDiscarded}},
		"startup lost during outage": {func(*draw) {}, []step{{0, "old", podTerminates}, {0, "first", podStarts}, {1, "first", podTerminates}, {2, "new", podBecomesReady}}, []ruleName{excessDowntime}},
		"replica on another node deleted": {
			func(d *draw) { d.Replicas = 2 }, append([]step{{0, "old2", podTerminates}}, evictAt(0)...), []ruleName{otherReplicasLost, excessDowntime},
		},
		"no eviction until last call": {
			func(d *draw) { withPDB(d); d.Replicas, d.ReplicasOnNode = 2, 2 }, append([]step{{16, "old2", podTerminates}}, evictAt(16)...), []ruleName{moveNotStarted},
		},
	} {
		d := base
		c.edit(&d)
		var actual []ruleName
		for _, violation := range findViolations(drainerRules, d, buildHistory(d, c.steps)) {
			actual = append(actual, violation.rule)
		}
		if !slices.Equal(actual, c.expected) {
			t.Errorf("%s: got violations %v, expected %v", name, actual, c.expected)
		}
	}
}
