package proof

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// queuedEvent is an event payload for the function with the given role.
type queuedEvent struct {
	role testbed.Role
	body []byte
}

// remainingNotice is short enough that every pod's last call has passed, so a drain does not wait.
const remainingNotice = 30 * time.Second

// applyChange applies c if it is valid in the node's current state.
func (n *simulatedNode) applyChange(c change) {
	if c != noChange && (n.applyInstanceChange(c) || n.applyNodeChange(c)) {
		n.appendTrace("%s", c)
		n.sim.incrementCounter("change: " + string(c))
	}
}

func (n *simulatedNode) applyInstanceChange(c change) bool {
	m := n.getNewestMachine()
	// EC2 cannot show that a name was reused in another account, and an opt-out label covers only its own machine.
	isNameReusable := !m.isAlive() && !n.isInOtherAccount() && !n.isOptedOut()
	switch {
	case n.Kind == "hybrid" && c != hangKubelet && c != startInstance:
		return false
	case (c == terminateInstance || c == terminateAfterHeartbeat) && m.isAlive():
		m.state = "terminated"
		n.stopKubelet(map[change]time.Duration{terminateInstance: 20 * time.Second}[c])
		n.pendingEvents = append(n.pendingEvents, queuedEvent{testbed.Reaper, testbed.TerminatedEvent(m.id)})
	case c == purgeInstance && !m.isAlive():
		m.purged = true
	case c == stopInstance && m.isAlive():
		m.state, m.booting = "stopped", false
		n.stopKubelet(20 * time.Second)
		n.pendingEvents = append(n.pendingEvents, queuedEvent{testbed.Reaper, testbed.StateChangeEvent(m.id, "stopped")})
	case c == hangKubelet && m.state == "running":
		n.stopKubelet(20 * time.Second)
	case c == failHost && m.state == "running":
		n.stopKubelet(3 * time.Minute)
		n.failStatusChecks()
	case c == failStatusCheck:
		n.failStatusChecks()
	case c == beginShutdown && m.state == "running":
		m.state = "shutting-down"
	case c == startInstance && m.state == "stopped" && n.requestCount > 0:
		m.state, m.booting = "running", true
		n.setEC2View(m, "accurate")
	case c == startInstance && n.isInOtherAccount() && !n.sim.HasUnlistedLiveNodes, c == startInstance && m.booting:
		return false
	case c == startInstance && n.requestCount > 0 && (n.fencerReadLease || n.inOutage): // no function could observe the start in time; no heartbeat could reach the API server
		return false
	case c == startInstance && (m.state == "running" || m.state == "stopped"):
		m.state = "running"
		testEnv.AWS.SetStatusChecks(m.id, fakeaws.StatusChecks{})
		n.registerNode()
	case c == sendSpotWarning && m.state == "running":
		n.pendingEvents = append(n.pendingEvents, queuedEvent{testbed.Drainer, n.newSpotWarning(remainingNotice)})
	case (c == registerSuccessor || c == launchSuccessor || c == recreateNode) && isNameReusable:
		if c == recreateNode || m.purged && !n.sim.HasUnlistedLiveNodes {
			n.applyNodeChange(forceDeleteNode)
		}
		if n.launchInstance(0); c != launchSuccessor {
			n.registerNode()
		}
	default:
		return false
	}
	return true
}

func (n *simulatedNode) applyNodeChange(c change) bool {
	if n.node == nil || !slices.Contains(externalWrites, c) {
		return false
	}
	node := n.readNode()
	if node == nil || node.UID != n.node.uid {
		return false
	}
	n.checkForeignFields(node)
	switch {
	case c == bindPod:
		n.checkHarnessError(testEnv.PutInEtcd(n.newPod(n.node.kubeletMachine, "ReplicaSet")))
	case c == addTaint:
		n.node.tainted = true
		n.patchNode(`{"spec":{"taints":[{"key":"` + foreignKey + `","effect":"NoSchedule"}]}}`)
	case c == addCordon:
		n.node.cordoned = true
		if node.Spec.Unschedulable { // cordoning a cordoned Node would be a no-op
			n.patchNode(`{"spec":{"unschedulable":null}}`)
		}
		n.patchNode(`{"spec":{"unschedulable":true}}`)
	case c == addFinalizers && node.DeletionTimestamp == nil:
		n.node.hasForeignFinalizer = true
		n.patchNode(`{"metadata":{"finalizers":["` + foreignKey + `"]}}`)
		n.addNodeClaimFinalizer(n.node.providerMachine)
	case c == addFinalizers, n.Variant == "Node opts out", len(n.machines) > 1 && n.isHiddenInEC2():
		return false
	case c == forceDeleteNode && !n.node.hasForeignFinalizer:
		n.patchNode(`{"metadata":{"finalizers":null}}`)
		fallthrough
	default:
		n.checkHarnessError(testEnv.Client.Delete(n.sim.ctx, node))
		if n.node.providerMachine.nodeAdopted && n.readNode() == nil {
			n.node.providerMachine.nodeAdopted = false // its NodeClaim no longer owns a Node
		}
	}
	return true
}

func (n *simulatedNode) addNodeClaimFinalizer(m *machine) {
	if m.nodeClaimName == "" || m.nodeClaimHasForeignFinalizer {
		return
	}
	patch := client.RawPatch(types.JSONPatchType, []byte(`[{"op":"add","path":"/metadata/finalizers/-","value":"`+foreignKey+`"}]`))
	// The API server rejects a new finalizer on a NodeClaim that is being deleted.
	m.nodeClaimHasForeignFinalizer = testEnv.Client.Patch(n.sim.ctx, &karpv1.NodeClaim{Name: m.nodeClaimName}, patch) == nil
}

// runNodeController sets the Ready condition to Unknown after 50 s without a heartbeat, as Kubernetes does.
func (n *simulatedNode) runNodeController() {
	if _, heartbeatAge := n.getHeartbeatState(); n.node != nil && !n.node.notReady && heartbeatAge > 50*time.Second {
		n.node.notReady = true
		n.patchNode(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`, "status")
	}
}

func (n *simulatedNode) newSpotWarning(remaining time.Duration) []byte {
	return testbed.SpotWarningEvent(n.getNewestMachine().id, n.sim.getTime().Add(remaining-2*time.Minute))
}

// deliverEvents returns the events that arrive in this round. The first delayedCount pending events are from the previous
// round.
func (n *simulatedNode) deliverEvents(delivery string, delayedCount int) []queuedEvent {
	deliveredEvents, newEvents := n.pendingEvents[:delayedCount:delayedCount], n.pendingEvents[delayedCount:]
	n.pendingEvents, n.hasValidWarning = nil, false
	switch delivery {
	case "lost":
		newEvents = nil
	case "delayed":
		n.pendingEvents, newEvents = newEvents, nil
	case "duplicated":
		deliveredEvents = append(deliveredEvents, newEvents...)
	case "forged":
		hibernation := bytes.Replace(n.newSpotWarning(remainingNotice), []byte("terminate"), []byte("hibernate"), 1)
		deliveredEvents = append(deliveredEvents, queuedEvent{testbed.Reaper, testbed.TerminatedEvent(n.getNewestMachine().id)},
			queuedEvent{testbed.Drainer, n.newSpotWarning(time.Hour)}, queuedEvent{testbed.Drainer, hibernation})
	case "replayed":
		for _, old := range append(n.sentEvents, queuedEvent{testbed.Drainer, n.newSpotWarning(remainingNotice)}) {
			deliveredEvents = append(deliveredEvents, queuedEvent{old.role, fmt.Appendf(nil, `{"replay-name":"again",%s`, old.body[1:])})
		}
	}
	for _, event := range newEvents {
		n.hasValidWarning = n.hasValidWarning || event.role == testbed.Drainer
	}
	n.sentEvents = append(n.sentEvents, newEvents...)
	return append(deliveredEvents, newEvents...)
}
