package proof

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// This file has the ground truth of the simulated fleet, and its representation in Kubernetes and EC2.

const (
	foreignKey  = "example.com/foreign"
	optOutLabel = "nodemedic.io/ignore"
)

// simulation has the state that all nodes share: the clock, the heartbeats and the violations.
type simulation struct {
	scenario
	ctx            context.Context
	nodes          map[string]*simulatedNode // by node key, which occurs in the name of each of the node's objects
	clockSkews     map[string]time.Duration  // by node name
	roundStartTime time.Time
	byIDOnly       bool // EC2 rejects successor queries in this round

	mu               sync.Mutex
	clock            time.Time
	kubeletRunning   map[string]bool
	heartbeatTimes   map[string]time.Time
	terminationTimes []time.Time
	violations       []string
	counters         map[string]int
}

// simulatedNode is the state of one history. Its mutex is locked during each request about it, so that a write is checked
// against the ground truth at the time of the write.
type simulatedNode struct {
	sync.Mutex
	history
	sim           *simulation
	name, address string

	machines             []*machine // the last one currently has the node name
	node                 *nodeState // the latest Node, which may have been deleted
	pods                 map[string]*machine
	partiallyDeletedPods []string // pods whose force deletion was interrupted
	volumes              []*volume

	pendingEvents, sentEvents []queuedEvent
	hasValidWarning           bool // a valid spot warning is being delivered
	inOutage, isolated        bool // the round's outage covers it; the outage stopped its heartbeats
	fencerReadLease           bool // the fencer made its last Lease read before a termination
	nodeClaimReadFailed       bool // the drainer's read of the NodeClaim failed in this round
	currentStep               step
	requestCount              int
	trace                     []string
}

// machine is the ground truth of an instance.
type machine struct {
	id, state, nodeClaimName     string
	nodeClaimUID                 types.UID
	launchTime                   time.Time
	purged                       bool // EC2 no longer lists it
	booting                      bool // started during an invocation; its kubelet starts in the next round
	fenced                       bool
	nodeClaimHasForeignFinalizer bool
	nodeAdopted                  bool // a live successor had adopted its Node at the start of the round
}

func (m *machine) isAlive() bool { return m.state != "terminated" }

// canWrite reports whether the pods of m may be running, or may resume with their volumes mounted.
func (n *simulatedNode) canWrite(m *machine) bool {
	return m.isAlive() && (m.state != "stopped" && !m.booting || n.Variant == "hibernates")
}

type nodeState struct {
	uid                                    types.UID
	providerMachine, kubeletMachine        *machine // the machine in its providerID; the machine whose kubelet uses it
	notReady                               bool
	hasForeignFinalizer, tainted, cordoned bool // set by another client
}

type volume struct {
	attachment, pod string
	host            *machine
	markedUnused    bool // the attach-detach controller has observed that the volume is not in use
}

func (sim *simulation) getTime() time.Time {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	return sim.clock
}

func (sim *simulation) incrementCounter(counter string) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	sim.counters[counter]++
}

// advanceClock advances the clock by d, and renews the Lease of every running kubelet.
func (sim *simulation) advanceClock(d time.Duration) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	sim.clock = sim.clock.Add(d)
	var leases []client.Object
	for name := range sim.kubeletRunning {
		sim.heartbeatTimes[name] = sim.clock
		leases = append(leases, sim.newLease(name))
	}
	if err := testEnv.PutInEtcd(leases...); err != nil {
		sim.violations = append(sim.violations, err.Error())
	}
}

func (sim *simulation) newLease(name string) client.Object {
	return &coordinationv1.Lease{
		Namespace: corev1.NamespaceNodeLease, Name: name, UID: types.UID(name),
		ManagedFields: newKubeletManagedFields("coordination.k8s.io/v1", `{"f:spec":{"f:renewTime":{}}}`, sim.heartbeatTimes[name]),
		Spec:          coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: sim.heartbeatTimes[name].Add(sim.clockSkews[name])}},
	}
}

// newKubeletManagedFields returns the managedFields of a kubelet's write, with a time on the API server's clock.
func newKubeletManagedFields(version, fields string, at time.Time) []metav1.ManagedFieldsEntry {
	return []metav1.ManagedFieldsEntry{{
		Manager: "kubelet", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: version, Time: &metav1.Time{Time: at},
		FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields),
	}}
}

// startKubelet starts the heartbeats, and sends the first one.
func (n *simulatedNode) startKubelet() {
	n.sim.mu.Lock()
	defer n.sim.mu.Unlock()
	n.sim.kubeletRunning[n.name], n.sim.heartbeatTimes[n.name] = true, n.sim.clock
	n.sim.storeLease(n.name)
}

// stopKubelet stops the heartbeats of a running kubelet, and backdates the last one by heartbeatAge.
func (n *simulatedNode) stopKubelet(heartbeatAge time.Duration) {
	n.sim.mu.Lock()
	defer n.sim.mu.Unlock()
	if !n.sim.kubeletRunning[n.name] {
		return
	}
	delete(n.sim.kubeletRunning, n.name)
	n.sim.heartbeatTimes[n.name] = n.sim.clock.Add(-heartbeatAge)
	if heartbeatAge > 0 {
		n.sim.storeLease(n.name)
	}
}

// storeLease writes the Lease of the node with the given name. The caller must have locked sim.mu.
func (sim *simulation) storeLease(name string) {
	if err := testEnv.PutInEtcd(sim.newLease(name)); err != nil {
		sim.violations = append(sim.violations, err.Error())
	}
}

func (n *simulatedNode) getHeartbeatState() (isRunning bool, heartbeatAge time.Duration) {
	n.sim.mu.Lock()
	defer n.sim.mu.Unlock()
	return n.sim.kubeletRunning[n.name], n.sim.clock.Sub(n.sim.heartbeatTimes[n.name])
}

func (n *simulatedNode) getNewestMachine() *machine { return n.machines[len(n.machines)-1] }

func (n *simulatedNode) hasNodeClaims() bool { return n.Kind == "karpenter" || n.Kind == "auto mode" }

func (n *simulatedNode) isOptedOut() bool {
	return n.Variant == "Node opts out" || n.Variant == "NodeClaim opts out" && n.hasNodeClaims()
}

// isInOtherAccount reports whether the node's instances are in another account. Unless HasUnlistedLiveNodes is set, such a
// node sends no heartbeat after the first round.
func (n *simulatedNode) isInOtherAccount() bool { return n.Kind == "other account" }

func (n *simulatedNode) formatProviderID(m *machine) string {
	if n.Kind == "hybrid" {
		return "eks-hybrid:///" + testbed.Region + "/demo/" + m.id
	}
	return "aws:///" + n.Zone + "/" + m.id
}

func (n *simulatedNode) newObjectMeta(name string, m *machine) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.NewTime(m.launchTime), Labels: map[string]string{}}
}

func (n *simulatedNode) launchInstance(age time.Duration) {
	m := &machine{id: testEnv.NewInstanceID(), state: "running", launchTime: n.sim.getTime().Add(-age)}
	n.machines = append(n.machines, m)
	if n.hasNodeClaims() {
		m.nodeClaimName = fmt.Sprintf("%s-claim-%d", n.name, len(n.machines))
		nodeClaim := &karpv1.NodeClaim{ObjectMeta: n.newObjectMeta(m.nodeClaimName, m)}
		nodeClaim.Finalizers, m.nodeClaimUID = []string{karpv1.TerminationFinalizer}, nodeClaim.UID
		nodeClaim.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "default"}
		nodeClaim.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{}
		nodeClaim.Status.ProviderID, nodeClaim.Status.NodeName = n.formatProviderID(m), n.name
		switch n.Variant {
		case "stale nodeName":
			nodeClaim.Status.NodeName = "some-other-name"
		case "NodeClaim opts out":
			nodeClaim.Labels[optOutLabel] = "true"
		}
		n.checkHarnessError(testEnv.PutInEtcd(nodeClaim))
	}
	n.setEC2View(m, "accurate")
}

// registerNode simulates a kubelet's startup: it adopts the Node with its name, or creates one.
func (n *simulatedNode) registerNode() {
	m := n.getNewestMachine()
	existing := n.readNode()
	switch {
	case existing == nil:
		n.createNode(m)
	case n.node == nil || existing.UID != n.node.uid:
		// The Node is a placeholder. The kubelet's patch is rejected, so it retries until the garbage collector has
		// deleted the placeholder.
		_, err := testEnv.Kube.CoreV1().Nodes().Patch(n.sim.ctx, n.name, types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{}, "status")
		if err == nil {
			n.recordViolation("the kubelet's update of the placeholder Node succeeded, expected it to be rejected")
		}
		return
	default:
		n.node.kubeletMachine, n.node.notReady = m, false
		n.patchNode(fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`,
			n.sim.getTime().Add(n.ClockSkew).Format(time.RFC3339)), "status")
		n.checkHarnessError(testEnv.PutInEtcd(n.newPod(m, "ReplicaSet")))
	}
	n.startKubelet()
}

func (n *simulatedNode) createNode(m *machine) {
	node := &corev1.Node{ObjectMeta: n.newObjectMeta(n.name, m), Spec: corev1.NodeSpec{ProviderID: n.formatProviderID(m)}}
	// A kubelet posts its status only every five minutes.
	postTime := n.sim.getTime().Add(-min(time.Minute, n.sim.getTime().Sub(m.launchTime)))
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.NewTime(postTime.Add(n.ClockSkew))}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.address}}
	node.ManagedFields = newKubeletManagedFields("v1", `{"f:status":{"f:conditions":{"k:{\"type\":\"Ready\"}":{"f:lastHeartbeatTime":{}}}}}`, postTime)
	if m.nodeClaimName != "" {
		node.Finalizers = []string{karpv1.TerminationFinalizer}
		node.OwnerReferences = []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: m.nodeClaimName, UID: m.nodeClaimUID}}
	}
	if n.Kind == "node group" {
		node.Labels["eks.amazonaws.com/nodegroup"] = "workers"
	}
	if n.Variant == "Node opts out" {
		node.Labels[optOutLabel] = "true"
	}
	n.node = &nodeState{uid: node.UID, providerMachine: m, kubeletMachine: m}
	n.markVolumesUnused()
	objects := []client.Object{node, n.newPod(m, n.PodKind)}
	if n.HasVolume {
		pod := n.newPod(m, "StatefulSet")
		attachment := &storagev1.VolumeAttachment{
			ObjectMeta: n.newObjectMeta(pod.Name, m),
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: testbed.EBSDriver, NodeName: n.name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pod.Name}},
		}
		attachment.Annotations = map[string]string{"csi.alpha.kubernetes.io/node-id": m.id}
		if n.Kind == "hybrid" {
			attachment.Annotations = nil
		}
		node.Status.VolumesInUse = []corev1.UniqueVolumeName{corev1.UniqueVolumeName(pod.Name)}
		n.volumes = append(n.volumes, &volume{attachment: attachment.Name, pod: pod.Name, host: m})
		objects = append(objects, pod, attachment)
	}
	n.checkHarnessError(testEnv.PutInEtcd(objects...))
}

func (n *simulatedNode) markVolumesUnused() {
	for _, v := range n.volumes {
		v.markedUnused = true
	}
}

func (n *simulatedNode) newPod(host *machine, kind string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: n.newObjectMeta(fmt.Sprintf("%s-pod-%d", n.name, len(n.pods)), host),
		Spec:       corev1.PodSpec{NodeName: n.name, Containers: []corev1.Container{{Name: "app", Image: "example.invalid/app"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	pod.Namespace, n.pods[pod.Name] = testbed.Namespace, host
	if kind == "protected" {
		pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	} else {
		testbed.WithOwnerKind(kind)(pod)
	}
	return pod
}

// setEC2View sets EC2's description of m. The description may lag or omit the instance, within limits that any observer
// needs: a live instance is never described as terminated, a successor is hidden only while it sends heartbeats, and an
// instance of this account without heartbeats is hidden only while it is new.
func (n *simulatedNode) setEC2View(m *machine, view string) {
	describedInstance := fakeaws.Instance{
		ID: m.id, State: m.state, PrivateDNS: n.name, Lifecycle: "spot", LaunchTime: m.launchTime,
		Zone: n.Zone, PrivateIP: n.address, Managed: n.Kind == "auto mode", Hibernation: n.Variant == "hibernates",
		Tags: map[string]string{"kubernetes.io/cluster/" + testbed.ClusterName: "owned"},
	}
	if n.Kind == "node group" {
		describedInstance.Tags["aws:autoscaling:groupName"] = "workers"
	}
	if n.Variant != "no hints" {
		describedInstance.Tags["Name"], describedInstance.Tags["karpenter.sh/nodeclaim"] = n.name, m.nodeClaimName
	}
	isHeartbeating, _ := n.getHeartbeatState()
	isNew := n.sim.getTime().Sub(m.launchTime) < 3*time.Minute
	mayHide := func() bool { return len(n.machines) == 1 || !m.isAlive() || isHeartbeating && n.readNode() != nil }
	switch {
	case n.Kind == "hybrid": // the ID in its providerID belongs to another machine
		describedInstance.State = "terminated"
	case view == "invisible":
		describedInstance.Invisible = true
	case view == "lagging" && !m.isAlive():
		describedInstance.State = "shutting-down"
	case view == "untagged":
		describedInstance.Tags = nil
	case view == "custom domain" && n.Naming == "address":
		describedInstance.Tags, describedInstance.PrivateDNS = nil, strings.Split(n.name, ".")[0]+".ec2.internal"
	case view == "omitted" && mayHide() && (!m.isAlive() || isHeartbeating || isNew):
		describedInstance.OtherAccount = true
	case view == "not yet visible" && mayHide():
		describedInstance.Invisible = isNew
	}
	if m.purged || n.isInOtherAccount() {
		describedInstance.Purged, describedInstance.Invisible = true, describedInstance.Invisible || n.UnlistedResponse == "not found"
	}
	testEnv.AWS.PutInstance(describedInstance)
}

func (n *simulatedNode) isHiddenInEC2() bool {
	describedInstance, _ := testEnv.AWS.GetInstance(n.getNewestMachine().id)
	return describedInstance.Invisible || describedInstance.OtherAccount || describedInstance.Purged
}

// readNode returns the Node with this node name, or nil.
func (n *simulatedNode) readNode() *corev1.Node {
	node := &corev1.Node{}
	if err := testEnv.Client.Get(n.sim.ctx, client.ObjectKey{Name: n.name}, node); err != nil {
		n.checkHarnessError(err)
		return nil
	}
	return node
}

func (n *simulatedNode) patchNode(patch string, subresources ...string) {
	_, err := testEnv.Kube.CoreV1().Nodes().Patch(n.sim.ctx, n.name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	n.checkHarnessError(err)
}

func (n *simulatedNode) checkHarnessError(err error) {
	if client.IgnoreNotFound(err) != nil {
		n.recordViolation("simulation harness error: %v", err)
	}
}

func (n *simulatedNode) appendTrace(format string, args ...any) {
	n.trace = append(n.trace, fmt.Sprintf(format, args...))
}
