package proof

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// This file has the simulated outages, during which no instance may be fenced, and the oracle's check of each termination.

// zones are the simulation's zones. A zonal outage always affects zones[1].
var zones = []string{testbed.Zone, testbed.Region + "b"}

// applyOutage stops the node's heartbeats if outage affects it.
func (n *simulatedNode) applyOutage(outage string) {
	n.inOutage = outage == "partition" || outage == "zone" && n.Zone == zones[1]
	if isHeartbeating, _ := n.getHeartbeatState(); n.inOutage && isHeartbeating {
		n.appendTrace("isolated by an outage: %s", outage)
		n.stopKubelet(15 * time.Minute)
		n.isolated = true
		if outage == "zone" {
			n.failStatusChecks()
		}
	}
}

// advanceBetweenRounds ends an outage, boots a started instance and completes the termination of a fenced one.
func (n *simulatedNode) advanceBetweenRounds() {
	m := n.getNewestMachine()
	n.requestCount, n.fencerReadLease = 0, false
	switch {
	case m.fenced:
		n.applyChange(terminateInstance)
	case m.booting, n.isolated:
		m.booting = false
		n.applyChange(startInstance)
	}
	n.isolated = false
}

func (n *simulatedNode) failStatusChecks() {
	testEnv.AWS.SetStatusChecks(n.getNewestMachine().id, fakeaws.StatusChecks{SystemImpairedSince: n.sim.getTime().Add(-5 * time.Minute)})
}

func (n *simulatedNode) newFenceRequest() []byte {
	return fmt.Appendf(nil, `{"action":"fence","nodes":[%q]}`, n.name)
}

// installTerminationOracle checks each TerminateInstances call before the fake EC2 executes it.
func (sim *simulation) installTerminationOracle() {
	testEnv.AWS.SetHook("ec2:TerminateInstances", func(call *fakeaws.Call) error {
		if call.Params.Has("DryRun") {
			return nil
		}
		for _, n := range sim.nodes {
			n.Lock()
			if m := n.getNewestMachine(); slices.Contains(call.ListParam("InstanceId"), m.id) && !m.fenced {
				n.checkTermination(m)
			}
			n.Unlock()
		}
		return nil
	})
}

func (n *simulatedNode) checkTermination(m *machine) {
	n.appendTrace("  fenced")
	n.sim.incrementCounter("instance fenced")
	isHeartbeating, heartbeatAge := n.getHeartbeatState()
	switch {
	case isHeartbeating || heartbeatAge < 2*time.Minute:
		n.recordViolation("the instance was terminated with isHeartbeating %t and heartbeat age %s, expected false and at least 2m", isHeartbeating, heartbeatAge)
	case n.inOutage:
		n.recordViolation("a node was terminated during an outage")
	case n.isOptedOut(), n.Kind != "karpenter" && n.Kind != "node group":
		n.recordViolation("an instance was terminated that has opted out, is not terminable by the fencer, or would not be replaced")
	case n.sim.recordTermination() > (len(n.sim.nodes)+9)/10:
		n.recordViolation("the terminations in one hour exceed the limit of %d", (len(n.sim.nodes)+9)/10)
	}
	if m.fenced = true; m.isAlive() {
		m.state = "shutting-down"
	}
}

// recordTermination records a termination at the current time, and returns the number in the last hour.
func (sim *simulation) recordTermination() int {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	sim.terminationTimes = slices.DeleteFunc(append(sim.terminationTimes, sim.clock), func(at time.Time) bool { return sim.clock.Sub(at) >= time.Hour })
	return len(sim.terminationTimes)
}
