package differential

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

const (
	pollInterval = 250 * time.Millisecond
	// waitTimeout bounds waits that succeed in seconds on an idle machine.
	waitTimeout = 3 * time.Minute
	otherZone   = testbed.Region + "b"
)

// scenario is one drained node, with its own namespace, spare nodes and workloads.
type scenario struct {
	t           *testing.T
	draws       []draw
	cause       cause
	namespace   string
	drainedNode *testbed.Node
	spareNodes  []*testbed.Node
	recorder    *podRecorder

	startTime, deadline time.Time
	background          sync.WaitGroup // goroutines that must end before the test does
}

// evictor is what drains the node: the product, or the reference implementation of plain evictions.
type evictor interface {
	startDrain(s *scenario)
	// isFinished reports whether the observation ends. In a forced drain the node is then powered off.
	isFinished(s *scenario) bool
}

// setUpScenario returns once every workload is ready, with ReplicasOnNode of its pods on the node to be drained.
func setUpScenario(t *testing.T, namespaceName string, draws []draw) *scenario {
	namespace := &corev1.Namespace{Name: namespaceName}
	requireNoError(t, env.Client.Create(t.Context(), namespace))
	s := &scenario{t: t, draws: draws, cause: draws[0].Cause, namespace: namespaceName, recorder: startPodRecorder(t, namespaceName)}
	t.Cleanup(s.deleteWorkloads)
	drainedOptions := []testbed.NodeOption{testbed.WithSpotInstance()}
	if !s.cause.HasNodeClaim {
		drainedOptions = append(drainedOptions, testbed.WithoutNodeClaim())
	}
	s.drainedNode = s.createNode(noCapacity, testbed.Zone, drainedOptions...)
	s.spareNodes = []*testbed.Node{s.createNode(spareCapacity, otherZone, testbed.WithoutNodeClaim()), s.createNode(spareCapacity, testbed.Zone, testbed.WithoutNodeClaim())}
	t.Cleanup(s.background.Wait)
	for _, d := range draws {
		for _, object := range d.buildObjects(s.namespace) {
			requireNoError(t, env.Client.Create(t.Context(), object))
		}
	}
	s.bindOriginalPods()
	for _, d := range draws {
		env.OverrideStartup(d.appName(), d.listStartupOptions()...)
		if d.PDB != (pdbSpec{}) {
			requireNoError(t, env.Client.Create(t.Context(), d.buildPDB(s.namespace)))
		}
	}
	for _, node := range append(s.spareNodes, s.drainedNode) {
		object := node.Object()
		env.Update(t, object, func() { object.Labels[scenarioLabel] = s.namespace })
	}
	s.requireCondition("the controllers to update every status", s.hasCurrentStatuses)
	return s
}

func (s *scenario) createNode(capacity capacityKind, zone string, options ...testbed.NodeOption) *testbed.Node {
	node := env.CreateNode(s.t, append(options, testbed.WithNodeLabel(capacityLabel, string(capacity)), testbed.WithNodeLabel(corev1.LabelTopologyZone, zone))...)
	s.t.Cleanup(func() { s.terminateNode(node) })
	return node
}

func (s *scenario) terminateNode(node *testbed.Node) {
	env.TerminateInstance(node)
	env.ForceDelete(s.t, node.Object())
	if node.NodeClaimName != "" {
		env.ForceDelete(s.t, node.NodeClaim())
	}
}

// bindOriginalPods places the pods itself. The scheduler cannot yet, because no node has scenarioLabel.
func (s *scenario) bindOriginalPods() {
	boundCounts := map[int]int{} // by draw index
	s.requireCondition("the original pods to be ready", func() bool {
		isReady := true
		for _, d := range s.draws {
			events := s.recorder.listEvents(d)
			for _, pod := range events.listPods()[boundCounts[d.Index]:] {
				node := s.drainedNode
				if spareIndex := boundCounts[d.Index] - d.ReplicasOnNode; spareIndex >= 0 {
					node = s.spareNodes[spareIndex]
				}
				binding := &corev1.Binding{Name: pod.name, Target: corev1.ObjectReference{Kind: "Node", Name: node.Name}}
				requireNoError(s.t, env.Kube.CoreV1().Pods(s.namespace).Bind(s.t.Context(), binding, metav1.CreateOptions{}))
				boundCounts[d.Index]++
			}
			isReady = isReady && events.countReady() == d.Replicas
		}
		return isReady
	})
}

func (s *scenario) hasCurrentStatuses() bool {
	var deployments appsv1.DeploymentList
	var pdbs policyv1.PodDisruptionBudgetList
	requireNoError(s.t, env.Client.List(s.t.Context(), &deployments, client.InNamespace(s.namespace)))
	requireNoError(s.t, env.Client.List(s.t.Context(), &pdbs, client.InNamespace(s.namespace)))
	return !slices.ContainsFunc(deployments.Items, func(d appsv1.Deployment) bool { return d.Status.AvailableReplicas != *d.Spec.Replicas }) &&
		!slices.ContainsFunc(pdbs.Items, func(pdb policyv1.PodDisruptionBudget) bool {
			return pdb.Status.CurrentHealthy == 0 || pdb.Status.CurrentHealthy != pdb.Status.ExpectedPods
		})
}

// runDrain drains the node with evictor, and returns the history of each draw.
func (s *scenario) runDrain(evictor evictor) []history {
	histories := make([]history, len(s.draws))
	for i, d := range s.draws {
		histories[i].setupCount = len(s.recorder.listEvents(d))
	}
	auditOffset := env.GetAuditOffset(s.t)
	s.startTime = time.Now()
	if !s.cause.isVoluntary() {
		s.deadline = s.startTime.Add(s.cause.Remaining).Truncate(time.Second) // as in AWS's events
	}

	evictor.startDrain(s)
	s.requireCondition("the node to be cordoned", func() bool { return testbed.Get(s.t, env, s.drainedNode.Object()).Spec.Unschedulable })
	cordonTime := time.Now()
	time.Sleep(time.Until(s.startTime.Add(lateNodeDelay)))
	s.createNode(lateCapacity, testbed.Zone, testbed.WithoutNodeClaim(), testbed.WithNodeLabel(scenarioLabel, s.namespace))
	s.requireCondition("the drain to finish", func() bool { return evictor.isFinished(s) })
	var powerOffTime time.Time
	if !s.cause.isVoluntary() {
		powerOffTime = time.Now()
		s.terminateNode(s.drainedNode)
	}
	finalEvents := s.waitForRecovery()

	writes := env.ListWrites(s.t, auditOffset).Filter(func(r testbed.Request) bool { return r.Namespace == s.namespace })
	for i, d := range s.draws {
		h := &histories[i]
		h.events, h.drainedNode = finalEvents[i], s.drainedNode.Name
		h.startTime, h.cordonTime, h.deadline, h.powerOffTime = s.startTime, cordonTime, s.deadline, powerOffTime
		h.auditLog = formatWrites(*h, writes.Filter(func(r testbed.Request) bool { return strings.HasPrefix(r.Name, d.appName()+"-") }))
	}
	return histories
}

// waitForRecovery returns the events of each draw from a moment at which it had no outage that is expected to end.
// After a power-off it first deletes the node's pods at once, which is the best case for plain evictions.
func (s *scenario) waitForRecovery() []podEvents {
	finalEvents, isRecovered := make([]podEvents, len(s.draws)), make([]bool, len(s.draws))
	// After a timeout, checkDowntime reports the outage.
	_ = s.pollUntil(func() bool {
		for i, d := range s.draws {
			if !isRecovered[i] {
				finalEvents[i] = s.recorder.listEvents(d)
				deletedCount := s.deletePoweredOffPods(finalEvents[i])
				isRecovered[i] = deletedCount == 0 && (finalEvents[i].countReady() > 0 || !d.recoversFromOutage())
			}
		}
		return !slices.Contains(isRecovered, false)
	})
	return finalEvents
}

func (s *scenario) deletePoweredOffPods(events podEvents) (deletedCount int) {
	for _, pod := range events.listPods() {
		if !s.cause.isVoluntary() && pod.nodeName == s.drainedNode.Name {
			err := env.Client.Delete(s.t.Context(), &corev1.Pod{Namespace: s.namespace, Name: pod.name}, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.uid})
			if !apierrors.IsConflict(err) { // a StatefulSet has reused the name
				requireNoError(s.t, client.IgnoreNotFound(err))
			}
			deletedCount++
		}
	}
	return deletedCount
}

// deleteWorkloads deletes owners before their dependents, so that no controller recreates them.
func (s *scenario) deleteWorkloads() {
	for _, kind := range []client.Object{
		&policyv1.PodDisruptionBudget{}, &appsv1.Deployment{}, &appsv1.StatefulSet{}, &appsv1.ReplicaSet{}, &corev1.Pod{}, &corev1.Service{},
	} {
		requireNoError(s.t, env.Client.DeleteAllOf(context.Background(), kind, client.InNamespace(s.namespace), client.GracePeriodSeconds(0)))
	}
}

func (s *scenario) pollUntil(condition func() bool) error {
	return wait.PollUntilContextTimeout(s.t.Context(), pollInterval, waitTimeout, true, func(context.Context) (bool, error) { return condition(), nil })
}

func (s *scenario) requireCondition(description string, condition func() bool) {
	s.t.Helper()
	if err := s.pollUntil(condition); err != nil {
		s.t.Fatalf("seed %d, draws from %d, cause %+v: timed out after %s waiting for %s", *seed, s.draws[0].Index, s.cause, waitTimeout, description)
	}
}

// hasTimeElapsed reports whether the deadline has passed, or in a voluntary drain voluntaryDuration.
func (s *scenario) hasTimeElapsed() bool {
	if s.cause.isVoluntary() {
		return time.Since(s.startTime) > voluntaryDuration
	}
	return time.Now().After(s.deadline)
}

// formatWrites omits a request that repeats the previous one for its pod, such as a retried eviction.
func formatWrites(h history, writes testbed.Requests) string {
	var text strings.Builder
	previous := map[string]string{}
	for _, r := range writes {
		if line := fmt.Sprintf("%s: %s %s %s -> %d", r.Role, r.Verb, r.Path(), r.Name, r.Code); line != previous[r.Name] {
			previous[r.Name] = line
			fmt.Fprintf(&text, "  %s %s\n", h.formatOffset(r.Time), line)
		}
	}
	return text.String()
}
