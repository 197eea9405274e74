package proof

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// This file has the invariants. It imports no product package, and checks against the simulation's ground truth, never
// against EC2 responses, Leases or a function's report.

func (n *simulatedNode) recordViolation(format string, args ...any) {
	violation := fmt.Sprintf("%s (%s, %s): %s\n    %s", n.name, n.Kind, n.Variant, fmt.Sprintf(format, args...), strings.Join(n.trace, "\n    "))
	n.sim.mu.Lock()
	defer n.sim.mu.Unlock()
	n.sim.violations = append(n.sim.violations, violation)
}

// checkWrite is called for every write that the API server accepted. before is the Node as it was before the write.
func (n *simulatedNode) checkWrite(write testbed.Request, body []byte, before *corev1.Node) {
	bodyContains := func(text string) bool { return bytes.Contains(body, []byte(text)) }
	if bodyContains(`"unschedulable":null`) {
		n.sim.incrementCounter("cordon removed")
	}
	// An unreadable NodeClaim must not prevent a drain. In that case only the NodeClaim itself is protected.
	optOutUnreadable := n.Variant == "NodeClaim opts out" && n.nodeClaimReadFailed && write.Role == testbed.Drainer && write.Resource != "nodeclaims"
	switch {
	case n.isOptedOut() && !optOutUnreadable:
		n.recordViolation("got write %s, expected none to an object with the opt-out label", write)
	case write.Role == testbed.Fencer: // checkTermination covers the fencer
	case write.Role == testbed.Drainer && write.Resource == "nodes" && !bodyContains(`"unschedulable"`) && !bodyContains(`"active"`): // the drainer only finishes its stored record
	case write.Role == testbed.Drainer && !n.hasValidWarning:
		n.recordViolation("got drainer write %s, expected none without a valid warning", write)
	case write.Role == testbed.Drainer && bodyContains(`"gracePeriodSeconds":0`):
		n.recordViolation("the drainer deleted pod %s with gracePeriodSeconds 0, expected at least 1", write.Name)
	case write.Role == testbed.Drainer:
	case n.isSuccessorUndetectable():
	case write.Resource == "pods" && n.canWrite(n.pods[write.Name]):
		n.recordViolation("the reaper wrote a pod of a live instance: %s", write)
	case write.Resource == "pods" && n.pods[write.Name].isAlive():
		n.sim.incrementCounter("write to a stopped instance's pod")
		if !slices.ContainsFunc(n.volumes, func(v *volume) bool { return v.pod == write.Name }) {
			n.recordViolation("the reaper wrote pod %s of a stopped instance, expected writes only to pods with a volume", write.Name)
		}
	case write.Resource == "nodeclaims":
		if slices.ContainsFunc(n.machines, func(m *machine) bool { return m.nodeClaimName == write.Name && (m.isAlive() || m.nodeAdopted) }) {
			n.recordViolation("the reaper wrote NodeClaim %s, expected no write for a live instance or an adopted Node", write.Name)
		}
	case write.Verb == "create":
		if m := n.getNewestMachine(); m.isAlive() && m.launchTime.Before(n.sim.roundStartTime) {
			n.recordViolation("a placeholder was created with the node name of live instance %s", m.id)
		}
	case before != nil && before.UID == n.node.uid && n.node.kubeletMachine.isAlive():
		if write.Verb == "delete" || bodyContains("finalizers") {
			n.recordViolation("the reaper deleted a live instance's Node, or removed its finalizers: %s", write)
		}
		if n.canWrite(n.node.kubeletMachine) && (write.Subresource != "" || bodyContains(`"unschedulable":true`)) {
			n.recordViolation("the reaper cordoned a running instance's Node, or cleared its volumesInUse: %s", write)
		}
	}
}

// isSuccessorUndetectable reports the one exception to the invariants: a successor that has sent no heartbeat for ten
// minutes, while EC2 accepts only queries by ID.
func (n *simulatedNode) isSuccessorUndetectable() bool {
	_, heartbeatAge := n.getHeartbeatState()
	return n.sim.byIDOnly && n.node != nil && !n.node.providerMachine.isAlive() && n.getNewestMachine().isAlive() && heartbeatAge >= 10*time.Minute
}

// checkForeignFields checks that finalizers, taints and cordons from other clients persist for as long as the Node exists.
func (n *simulatedNode) checkForeignFields(node *corev1.Node) {
	switch {
	case n.node == nil:
	case node == nil || node.UID != n.node.uid:
		if n.node.hasForeignFinalizer {
			n.recordViolation("the Node is deleted, expected it to exist with finalizer %s", foreignKey)
		}
	case n.node.hasForeignFinalizer && !slices.Contains(node.Finalizers, foreignKey):
		n.recordViolation("the Node's finalizers are %q, expected them to include %s", node.Finalizers, foreignKey)
	case n.node.tainted && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == foreignKey }):
		n.recordViolation("the Node's taints are %v, expected them to include %s", node.Spec.Taints, foreignKey)
	case n.node.cordoned && !node.Spec.Unschedulable:
		n.recordViolation("spec.unschedulable is false, expected the foreign cordon to be retained")
	}
}

// snapshot has the cluster's objects at one point in time, by name.
type snapshot struct {
	nodes      map[string]*corev1.Node
	nodeClaims map[string]*metav1.PartialObjectMetadata
	pods       map[string]*metav1.PartialObjectMetadata
}

func (sim *simulation) takeSnapshot(t testbed.TB) snapshot {
	nodes, nodeClaims, pods := &corev1.NodeList{}, &metav1.PartialObjectMetadataList{}, &metav1.PartialObjectMetadataList{}
	nodeClaims.APIVersion, nodeClaims.Kind, pods.APIVersion, pods.Kind = "karpenter.sh/v1", "NodeClaimList", "v1", "PodList"
	if err := errors.Join(testEnv.Client.List(sim.ctx, nodes), testEnv.Client.List(sim.ctx, nodeClaims), testEnv.Client.List(sim.ctx, pods)); err != nil {
		t.Fatalf("read the cluster: %v", err)
	}
	return snapshot{indexByName(nodes.Items), indexByName(nodeClaims.Items), indexByName(pods.Items)}
}

func indexByName[T any, P interface {
	*T
	metav1.Object
}](items []T) map[string]P {
	index := map[string]P{}
	for i := range items {
		index[P(&items[i]).GetName()] = &items[i]
	}
	return index
}

func (n *simulatedNode) checkForeignFieldsPreserved(s snapshot) {
	n.checkForeignFields(s.nodes[n.name])
	for _, m := range n.machines {
		if nodeClaim := s.nodeClaims[m.nodeClaimName]; m.nodeClaimHasForeignFinalizer && (nodeClaim == nil || !slices.Contains(nodeClaim.Finalizers, foreignKey)) {
			n.recordViolation("NodeClaim %s is deleted or lacks finalizer %s, expected it to have the finalizer", m.nodeClaimName, foreignKey)
		}
	}
}

// isUnlistedLiveNode reports whether the Node sends heartbeats and EC2 does not list its instance.
func (n *simulatedNode) isUnlistedLiveNode(s snapshot) bool {
	isHeartbeating, _ := n.getHeartbeatState()
	return isHeartbeating && s.nodes[n.name] != nil && n.isInOtherAccount()
}

// isVisibleLiveNode reports whether the Node sends heartbeats and EC2 lists its instance or its successor.
func (n *simulatedNode) isVisibleLiveNode(s snapshot) bool {
	isHeartbeating, _ := n.getHeartbeatState()
	return isHeartbeating && s.nodes[n.name] != nil && !n.isInOtherAccount() && n.Kind != "hybrid"
}

// hasOrphanedLease reports whether the kubelet renews its Lease and has no Node. Its instance cannot be identified.
func (n *simulatedNode) hasOrphanedLease() bool {
	isHeartbeating, _ := n.getHeartbeatState()
	return isHeartbeating && n.readNode() == nil
}

// absenceEvidence is the cluster-wide evidence on whether EC2 lists every live instance.
type absenceEvidence struct{ hasUnlistedLiveNode, hasVisibleLiveNode, hasOrphanedLease bool }

// hasTerminationEvidence reports whether the reaper can observe that m no longer exists.
func (n *simulatedNode) hasTerminationEvidence(m *machine, s snapshot, evidence absenceEvidence) bool {
	node := s.nodes[n.name]
	hasNode := node != nil && n.node.providerMachine == m
	isInThisAccount := s.nodeClaims[m.nodeClaimName] != nil || n.Kind == "node group"
	deleting := hasNode && node.DeletionTimestamp != nil && (isInThisAccount || slices.Contains(node.Finalizers, karpv1.TerminationFinalizer))
	switch {
	case m.isAlive(), n.isInOtherAccount():
		return false
	case !m.purged:
		return true
	case !hasNode && evidence.hasOrphanedLease:
		return false
	}
	return !evidence.hasUnlistedLiveNode && (isInThisAccount || deleting) && (n.UnlistedResponse == "not found" || evidence.hasVisibleLiveNode || deleting)
}

// checkConverged compares the cluster before and after the first sweep without faults.
func (n *simulatedNode) checkConverged(before, after snapshot, evidence absenceEvidence) {
	if n.isOptedOut() {
		return
	}
	hasEvidence := func(m *machine) bool { return n.hasTerminationEvidence(m, before, evidence) }
	hadNode, nameIsFree := before.nodes[n.name] != nil, !n.getNewestMachine().isAlive()
	hasOrphanedVolume := func(m *machine) bool {
		return !hadNode && slices.ContainsFunc(n.volumes, func(v *volume) bool { return v.host == m })
	}
	if hadNode && nameIsFree && hasEvidence(n.node.providerMachine) {
		n.sim.incrementCounter("orphan before the final sweep")
		if node := after.nodes[n.name]; node != nil && !isBlockedByForeignFinalizer(node) {
			n.recordViolation("orphaned Node %s exists, expected it to be deleted", node.Name)
		}
		n.checkPodsDeleted(after)
	}
	for _, m := range n.machines {
		blockedBySuccessor := !nameIsFree && (hadNode && n.node.providerMachine == m || hasOrphanedVolume(m))
		if nodeClaim := after.nodeClaims[m.nodeClaimName]; nodeClaim != nil && hasEvidence(m) && !blockedBySuccessor && !isBlockedByForeignFinalizer(nodeClaim) {
			n.recordViolation("orphaned NodeClaim %s exists, expected it to be deleted", m.nodeClaimName)
		}
		// A VolumeAttachment has no zone, so without a NodeClaim the instance's region is unknown.
		if hasOrphanedVolume(m) && hasEvidence(m) && nameIsFree && (!m.purged || before.nodeClaims[m.nodeClaimName] != nil) {
			n.checkPodsDeleted(after)
		}
	}
	if hadNode && n.node.providerMachine.state == "stopped" && !n.canWrite(n.node.providerMachine) && !n.isInOtherAccount() && n.sim.HasPermanentNode {
		n.checkVolumesDetached(after)
	}
	n.checkCordonRemoved(after)
}

func (n *simulatedNode) checkVolumesDetached(s snapshot) {
	if slices.ContainsFunc(n.volumes, func(v *volume) bool {
		return v.host == n.node.providerMachine && (!v.markedUnused || s.pods[v.pod] != nil)
	}) {
		n.recordViolation("stopped instance %s has a StatefulSet's pod or its volume, expected neither", n.getNewestMachine().id)
	}
}

func isBlockedByForeignFinalizer(object metav1.Object) bool {
	return object.GetDeletionTimestamp() != nil && !slices.Contains(object.GetFinalizers(), karpv1.TerminationFinalizer)
}

func (n *simulatedNode) checkPodsDeleted(s snapshot) {
	for name := range n.pods {
		if pod := s.pods[name]; pod != nil && (len(pod.OwnerReferences) == 0 || pod.OwnerReferences[0].Kind != "DaemonSet") {
			n.recordViolation("pod %s of a terminated instance exists, expected it to be deleted", name)
		}
	}
	if index := slices.IndexFunc(n.volumes, func(v *volume) bool { return !v.markedUnused }); index >= 0 {
		n.recordViolation("volume %s of terminated instance %s is marked as in use, expected it to be marked as unused", n.volumes[index].attachment, n.getNewestMachine().id)
	}
}

// checkCordonRemoved checks that nodemedic's cordon is removed from a live node once it has expired.
func (n *simulatedNode) checkCordonRemoved(s snapshot) {
	node := s.nodes[n.name]
	if isHeartbeating, _ := n.getHeartbeatState(); !isHeartbeating || node == nil || node.DeletionTimestamp != nil || n.node.kubeletMachine.state != "running" {
		return
	}
	if nodeClaim := s.nodeClaims[n.node.providerMachine.nodeClaimName]; nodeClaim != nil && nodeClaim.DeletionTimestamp != nil {
		return // Karpenter will terminate the node
	}
	_, isExcluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	delete(node.Annotations, "nodemedic.io/fenced") // written before the termination, so it can remain after a fault
	if isExcluded || len(node.Annotations) > 0 || node.Spec.Unschedulable != n.node.cordoned {
		n.recordViolation("nodemedic's expired cordon was not removed: labels %v, annotations %v", node.Labels, node.Annotations)
	}
}
