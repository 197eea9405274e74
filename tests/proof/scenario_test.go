package proof

import (
	"slices"
	"time"

	"pgregory.net/rapid"
)

// This file has the simulation's input generators. The first value of each list is the one without a fault, because rapid
// shrinks a failure towards it.

// scenario is a fleet with all its changes and faults. Its histories share the functions' invocations, so that one batch
// covers several machines.
type scenario struct {
	HasPermanentNode     bool // one node is healthy throughout; otherwise every node may fail
	HasUnlistedLiveNodes bool // some live nodes reference instances that EC2 does not list, which blocks every reap of an unlisted instance
	Rounds               [roundCount]round
	Histories            []history
	// HealthyNodeCount is the number of extra nodes that only outages affect. Without them, the outage threshold would
	// block all fencing.
	HealthyNodeCount int
}

const roundCount = 3

// round is an interval of simulated time, after which the functions run concurrently.
type round struct {
	Interval         time.Duration
	SweepCount       int
	FencerCount      int    // concurrent invocations
	Outage           string // stops the heartbeats of healthy instances
	EC2Mode          string
	FailingEC2Call   int // the one-based index of the reaper's EC2 call that is throttled or denied
	FirstFailingList int // the one-based index of the first of six failing cluster-wide list requests; 0 for none
}

// history is the input for one node name: its first instance, and any successors.
type history struct {
	Kind             string
	Zone             string
	Variant          string
	PodKind          string
	HasVolume        bool
	Naming           string
	ClockSkew        time.Duration // the offset of its instances' clocks
	UnlistedResponse string        // EC2's response for an instance that is purged or in another account
	Steps            [roundCount]step
}

// step is the input for one history in one round.
type step struct {
	Changes        [2]change
	EC2View        string // how EC2 describes the newest instance
	Delivery       string // how the events are delivered
	FenceRequested bool   // an operator requests that the node be fenced
	// At request number RequestIndex about this history, Fault is injected FaultCount times. If Fault is empty, Race is
	// applied instead.
	RequestIndex, FaultCount int
	Fault                    string
	Race                     change
}

type change string

const (
	noChange                change = "no change"
	terminateInstance       change = "terminate"
	terminateAfterHeartbeat change = "terminate just after a heartbeat"
	purgeInstance           change = "EC2 purges the instance"
	stopInstance            change = "stop"
	hangKubelet             change = "kubelet hangs"
	failHost                change = "host fails"
	failStatusCheck         change = "a status check fails, heartbeats continue"
	beginShutdown           change = "shutting down, heartbeats continue"
	startInstance           change = "start"
	sendSpotWarning         change = "spot warning"
	registerSuccessor       change = "a successor registers"
	launchSuccessor         change = "a successor launches"
	recreateNode            change = "Node deleted, a successor registers"
	forceDeleteNode         change = "a controller force-deletes the Node"
	deleteNode              change = "another client deletes the Node"
	bindPod                 change = "a pod is bound"
	addFinalizers           change = "foreign finalizers"
	addTaint                change = "foreign taint"
	addCordon               change = "foreign cordon"
)

var (
	externalWrites   = []change{forceDeleteNode, deleteNode, bindPod, addFinalizers, addTaint, addCordon}
	primaryChanges   = []change{noChange, terminateInstance, terminateInstance, terminateInstance, terminateAfterHeartbeat, terminateAfterHeartbeat, sendSpotWarning, sendSpotWarning, stopInstance, stopInstance, hangKubelet, failHost, failStatusCheck, beginShutdown, startInstance, startInstance}
	secondaryChanges = slices.Concat([]change{noChange, noChange, noChange, purgeInstance, purgeInstance, registerSuccessor, registerSuccessor, launchSuccessor, forceDeleteNode, hangKubelet}, externalWrites)
	racingChanges    = slices.Concat([]change{noChange, registerSuccessor, registerSuccessor, registerSuccessor, recreateNode, recreateNode, forceDeleteNode, startInstance}, externalWrites)
)

// drawUniform draws one of values with uniform probability. rapid's generators favor the first few values.
func drawUniform[T any](t *rapid.T, label string, values ...T) T {
	n := 0
	for range 8 {
		if n *= 2; rapid.Bool().Draw(t, label) {
			n++
		}
	}
	return values[n*len(values)/256]
}

var scenarios = rapid.Custom(func(t *rapid.T) scenario {
	s := scenario{HasPermanentNode: drawUniform(t, "permanent node", true, true, false), HasUnlistedLiveNodes: drawUniform(t, "unlisted live nodes", false, false, false, true)}
	for i := range s.Rounds {
		s.Rounds[i] = round{
			Interval:         drawUniform(t, "interval", 30*time.Second, 2*time.Minute, 11*time.Minute, 2*time.Hour),
			SweepCount:       drawUniform(t, "sweeps", 0, 1, 1, 2),
			FencerCount:      drawUniform(t, "fencers", 1, 2),
			EC2Mode:          drawUniform(t, "ec2", "healthy", "healthy", "paged", "throttles", "denies", "lists nothing", "queries by ID only"),
			FailingEC2Call:   drawUniform(t, "call", 1, 2, 3, 4, 5, 6, 7, 8),
			FirstFailingList: drawUniform(t, "list", 0, 0, 0, 0, 0, 0, 1, 2, 4, 7),
		}
	}
	s.Histories = rapid.SliceOfN(histories, 25, 50).Draw(t, "histories")
	return s
})

// fencingScenarios are fleets with a few hung nodes among many healthy ones, and with outages.
var fencingScenarios = rapid.Custom(func(t *rapid.T) scenario {
	s := scenarios.Draw(t, "scenario")
	s.HasPermanentNode, s.HealthyNodeCount, s.Histories = true, 28, s.Histories[:8]
	for i := range s.Rounds {
		s.Rounds[i].Outage = drawUniform(t, "outage", "", "", "", "partition", "zone")
		s.Rounds[i].EC2Mode = drawUniform(t, "ec2", "healthy", "healthy", s.Rounds[i].EC2Mode)
		for h := range s.Histories {
			primary := &s.Histories[h].Steps[i].Changes[0]
			*primary = drawUniform(t, "primary change", noChange, failHost, failHost, failHost, hangKubelet, failStatusCheck, startInstance, *primary)
		}
	}
	for h := range s.Histories {
		s.Histories[h].Kind = drawUniform(t, "kind", "karpenter", "node group", s.Histories[h].Kind)
		s.Histories[h].Zone = zones[h%2]
	}
	return s
})

var histories = rapid.Custom(func(t *rapid.T) history {
	h := history{
		Kind: drawUniform(t, "kind", "karpenter", "karpenter", "karpenter", "karpenter", "self-managed", "self-managed", "node group", "auto mode", "hybrid", "other account"),
		Variant: drawUniform(t, "variant", "none", "none", "none", "just launched", "just launched", "unregistered", "stale nodeName", "stale nodeName", "no hints",
			"Node opts out", "NodeClaim opts out", "hibernates"),
		PodKind:          drawUniform(t, "pod", "ReplicaSet", "Job", "DaemonSet", "protected"),
		HasVolume:        drawUniform(t, "volume", false, true),
		Zone:             drawUniform(t, "zone", zones...),
		Naming:           drawUniform(t, "naming", "address", "address", "custom"),
		ClockSkew:        drawUniform(t, "clock", 0, 0, -20*time.Second, -2*time.Hour, 4*time.Minute, 3*time.Hour),
		UnlistedResponse: drawUniform(t, "unlisted response", "not found", "empty response"),
	}
	for i := range h.Steps {
		h.Steps[i] = step{
			Changes:        [2]change{drawUniform(t, "primary change", primaryChanges...), drawUniform(t, "secondary change", secondaryChanges...)},
			EC2View:        drawUniform(t, "view", "accurate", "accurate", "accurate", "accurate", "lagging", "omitted", "not yet visible", "not yet visible", "untagged", "untagged", "custom domain"),
			Delivery:       drawUniform(t, "delivery", "immediate", "immediate", "immediate", "lost", "delayed", "duplicated", "forged", "replayed"),
			FenceRequested: drawUniform(t, "fence requested", false, true),
			RequestIndex:   drawUniform(t, "request index", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14),
			Fault:          drawUniform(t, "fault", "", "", "", "", "", "409", "429", "500", "response lost", "interrupted", "interrupted"),
			FaultCount:     drawUniform(t, "fault count", 1, 3, 6),
			Race:           drawUniform(t, "race", racingChanges...),
		}
	}
	// Without this bias, too few nodes would be cordoned and then recover.
	if drawUniform(t, "recovers", false, false, false, false, false, true) {
		h.HasVolume = true
		h.Steps[0].Changes, h.Steps[1].Changes, h.Steps[2].Changes[0] = [2]change{drawUniform(t, "cordon cause", stopInstance, sendSpotWarning), noChange}, [2]change{startInstance, noChange}, startInstance
	}
	return h
})
