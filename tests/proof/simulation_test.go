package proof

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// minCoverageHistories is the number of histories at which every required event occurs at least once.
const minCoverageHistories = 200

var (
	historyCount = flag.Int("histories", minCoverageHistories, "how many histories the simulation runs, at least")
	firstSeed    = flag.Uint64("seed", 1, "the seed of the simulation's first fleet; each further fleet takes the next")
)

func TestSimulatedFleetsPreserveInvariants(t *testing.T) {
	counters := map[string]int{}
	for seed := *firstSeed; counters["histories"] < *historyCount; seed++ {
		hasPassed := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for name, value := range map[string]string{"seed": fmt.Sprint(seed), "checks": "1", "nofailfile": "true"} {
				if err := flag.Set("rapid."+name, value); err != nil {
					t.Fatal(err)
				}
			}
			rapid.Check(t, func(r *rapid.T) {
				kind := []*rapid.Generator[scenario]{fencingScenarios, scenarios}[seed%2]
				if violations := runSimulation(t, kind.Draw(r, "scenario"), counters); len(violations) > 0 {
					r.Fatalf("%s", strings.Join(violations, "\n"))
				}
			})
		})
		if !hasPassed {
			return
		}
		t.Logf("%d histories so far", counters["histories"])
	}
	for _, counter := range slices.Sorted(maps.Keys(counters)) {
		t.Logf("%7d %s", counters[counter], counter)
	}
	if *historyCount < minCoverageHistories {
		return // a single fleet is being reproduced
	}
	// The invariants hold vacuously unless each of these events occurred.
	for _, counter := range []string{
		"reaper: delete nodes", "reaper: create nodes", "reaper: patch nodeclaims", "drainer: patch nodes", "drainer: delete nodeclaims",
		"fault: 409", "fault: 429", "fault: 500", "fault: response lost", "pod partially deleted", "cordon removed", "race", "instance fenced", "outage: partition", "outage: zone", "write to a stopped instance's pod", "orphan before the final sweep",
	} {
		if counters[counter] == 0 {
			t.Errorf("counter %q is 0, expected at least 1", counter)
		}
	}
}

// runSimulation runs scenario s, and returns the invariant violations.
func runSimulation(t *testing.T, s scenario, counters map[string]int) []string {
	testEnv.Reset(t)
	sim := &simulation{
		scenario: s, ctx: t.Context(), nodes: map[string]*simulatedNode{}, clockSkews: map[string]time.Duration{}, counters: counters,
		clock: time.Now().Truncate(time.Second), kubeletRunning: map[string]bool{}, heartbeatTimes: map[string]time.Time{},
	}
	counters["fleets"]++
	counters["histories"] += len(s.Histories)
	all := s.Histories
	if s.HasPermanentNode {
		all = append(slices.Clone(all), history{Kind: "self-managed", Zone: zones[0], PodKind: "DaemonSet"})
	}
	for i := range s.HealthyNodeCount {
		all = append(all, history{Kind: "node group", Zone: zones[i%2], PodKind: "DaemonSet"})
	}
	for i, h := range all {
		key := fmt.Sprintf("node-%02d", i)
		n := &simulatedNode{history: h, sim: sim, name: key, address: fmt.Sprintf("10.0.0.%d", i+1), pods: map[string]*machine{}}
		if h.Naming == "address" {
			n.name = fmt.Sprintf("ip-10-0-0-%d.%s", i+1, key)
		}
		sim.nodes[key], sim.clockSkews[n.name] = n, h.ClockSkew
	}
	sim.forEachNode(func(n *simulatedNode) {
		age := 24 * time.Hour
		if n.Variant == "just launched" {
			age = 0
		}
		if n.launchInstance(age); n.Variant != "unregistered" {
			n.registerNode()
		}
		if n.isInOtherAccount() && !s.HasUnlistedLiveNodes {
			n.applyChange(hangKubelet)
		}
	})

	proxy := testEnv.StartAPIProxy(t)
	connect := func(role testbed.Role, settings ...string) lambda.Handler {
		handler := newInProcessHandler(t, role, settings...)
		handler.Env.Now = sim.getTime
		return handler
	}
	functions := map[testbed.Role]lambda.Handler{
		testbed.Reaper: connect(testbed.Reaper, noRetries), testbed.Drainer: connect(testbed.Drainer), testbed.Fencer: connect(testbed.Fencer, noRetries),
	}
	sim.installTerminationOracle()
	for i := range s.Rounds {
		sim.runRound(t, i, proxy, functions)
	}
	sim.verifyConvergence(t, proxy, connect(testbed.Reaper), connect(testbed.Drainer))
	return sim.violations
}

func (sim *simulation) forEachNode(visit func(*simulatedNode)) {
	parallel.Map(8, slices.Collect(maps.Values(sim.nodes)), func(n *simulatedNode) bool {
		n.Lock()
		defer n.Unlock()
		visit(n)
		return true
	})
}

// invocationTimeouts stop the functions from waiting on the simulated clock, which does not advance while they run. The
// fencer would otherwise sleep until its next check, and the drainer until a last call.
var invocationTimeouts = map[testbed.Role]time.Duration{testbed.Reaper: 3 * time.Minute, testbed.Fencer: 30 * time.Second, testbed.Drainer: 8 * time.Second}

// runRound applies the changes of round i, and then runs all functions concurrently, with faults and races.
func (sim *simulation) runRound(t *testing.T, i int, proxy *testbed.APIProxy, functions map[testbed.Role]lambda.Handler) {
	r := sim.Rounds[i]
	sim.advanceClock(r.Interval)
	sim.roundStartTime = sim.getTime()
	sim.incrementCounter("outage: " + cmp.Or(r.Outage, "none"))
	eventsByRole := map[testbed.Role][][]byte{}
	fencerPayloads := slices.Repeat([][]byte{testbed.ScheduledEvent()}, r.FencerCount)
	sim.forEachNode(func(n *simulatedNode) {
		s, delayedCount := n.Steps[i], len(n.pendingEvents)
		n.advanceBetweenRounds()
		n.appendTrace("-- %s later; EC2 %s, view %s; delivery %s", r.Interval, r.EC2Mode, s.EC2View, s.Delivery)
		for _, c := range s.Changes {
			n.applyChange(c)
		}
		n.applyOutage(r.Outage)
		// An empty EC2 response is detectable only if a node sends heartbeats.
		if r.EC2Mode == "lists nothing" && sim.HasPermanentNode && r.Outage != "partition" {
			s.EC2View = "invisible"
		}
		n.prepareRound(s)
		events := n.deliverEvents(s.Delivery, delayedCount)
		sim.mu.Lock()
		defer sim.mu.Unlock()
		for _, event := range events {
			eventsByRole[event.role] = append(eventsByRole[event.role], event.body)
		}
		if s.FenceRequested && sim.HealthyNodeCount > 0 {
			fencerPayloads = append(fencerPayloads, n.newFenceRequest())
		}
	})
	testEnv.WaitForCacheSync(t, "NodeClaim.karpenter.sh")
	sim.injectEC2Faults(r)
	var lists atomic.Int64
	proxy.SetHook(func(e *testbed.Exchange) {
		if n := sim.findNodeForRequest(e); n != nil {
			n.serveRequest(e)
		} else if e.Verb == "list" && r.FirstFailingList > 0 {
			if offset := int(lists.Add(1)) - r.FirstFailingList; offset >= 0 && offset < 6 {
				e.Respond(http.StatusInternalServerError, "etcd is down")
			}
		}
	})

	var running sync.WaitGroup
	invoke := func(role testbed.Role, payload []byte) {
		running.Go(func() {
			ctx, cancel := context.WithTimeout(sim.ctx, invocationTimeouts[role])
			defer cancel()
			_, _ = functions[role].Invoke(ctx, payload) // injected faults may make it fail
		})
	}
	for role, bodies := range eventsByRole {
		for batch := range slices.Chunk(bodies, 10) {
			invoke(role, testbed.SQSBatch(batch...))
		}
	}
	for range r.SweepCount {
		invoke(testbed.Reaper, testbed.ScheduledEvent())
	}
	for _, payload := range fencerPayloads {
		invoke(testbed.Fencer, payload)
	}
	running.Wait()
	sim.runControllers(sim.takeSnapshot(t))
}

// prepareRound sets the node's faults and EC2 views for the next invocations.
func (n *simulatedNode) prepareRound(s step) {
	n.currentStep, n.requestCount, n.nodeClaimReadFailed = s, 0, false
	n.runNodeController()
	for _, m := range n.machines {
		switch {
		case m == n.getNewestMachine(), s.EC2View == "invisible":
			n.setEC2View(m, s.EC2View)
		default:
			n.setEC2View(m, "accurate")
		}
		m.nodeAdopted = false
	}
	// The successor's kubelet now runs every pod that is bound to its Node, except those that were force-deleted before it
	// started.
	if len(n.machines) > 1 && n.node != nil && n.node.kubeletMachine.isAlive() && n.readNode() != nil {
		n.node.providerMachine.nodeAdopted = true
		for name := range n.pods {
			if !slices.Contains(n.partiallyDeletedPods, name) {
				n.pods[name] = n.node.kubeletMachine
			}
		}
	}
}

func (sim *simulation) injectEC2Faults(r round) {
	disruptedCalls := map[string]string{"queries by ID only": testbed.Region + "z"}[r.EC2Mode]
	if r.Outage == "zone" && r.EC2Mode != "healthy" { // with a healthy EC2 API, queries succeed even for a zone whose network has failed
		disruptedCalls = zones[1]
	}
	sim.byIDOnly = disruptedCalls != ""
	testEnv.AWS.DisruptZone(disruptedCalls)
	testEnv.AWS.SetInstancePagination(map[string]int{"paged": 4}[r.EC2Mode], r.EC2Mode == "paged")
	fault := map[string]fakeaws.Hook{"throttles": fakeaws.Throttle, "denies": fakeaws.Deny}[r.EC2Mode]
	var calls atomic.Int64
	testEnv.AWS.SetHook("ec2:DescribeInstances", func(call *fakeaws.Call) error {
		if fault != nil && call.Role == string(testbed.Reaper) && int(calls.Add(1)) == r.FailingEC2Call {
			return fault(call)
		}
		return nil
	})
}

var nodeKeyRegexp = regexp.MustCompile(`node-\d\d`)

// findNodeForRequest returns the simulated node that request e refers to, or nil. The name of each of a node's objects
// contains its key.
func (sim *simulation) findNodeForRequest(e *testbed.Exchange) *simulatedNode {
	if e.Verb == "create" && e.Resource == "nodes" {
		return sim.nodes[string(nodeKeyRegexp.Find(e.Body()))]
	}
	return sim.nodes[nodeKeyRegexp.FindString(e.URI)]
}

// serveRequest injects the current step's fault or race when it is due, and passes each write to the oracle.
func (n *simulatedNode) serveRequest(e *testbed.Exchange) {
	body := e.Body()
	n.Lock()
	defer n.Unlock()
	if e.HTTP.Context().Err() != nil {
		e.Hang()
		return
	}
	e.HTTP = e.HTTP.WithContext(n.sim.ctx) // not cancellable, so that no write completes after the lock is unlocked
	n.requestCount++
	fault, deletesPod := "", e.Verb == "delete" && e.Resource == "pods"
	if offset := n.requestCount - n.currentStep.RequestIndex; offset == 0 && n.currentStep.Fault == "" && n.currentStep.Race != "" {
		n.sim.incrementCounter("race")
		n.applyChange(n.currentStep.Race)
	} else if offset >= 0 && offset < n.currentStep.FaultCount && n.currentStep.Fault != "" || deletesPod && n.currentStep.Fault == "interrupted" {
		fault = n.currentStep.Fault
		n.sim.incrementCounter("fault: " + fault)
		n.nodeClaimReadFailed = n.nodeClaimReadFailed || e.Role == testbed.Drainer && e.Verb == "get" && e.Resource == "nodeclaims"
	}
	defer func() { n.appendTrace("  %s %s", e.Request, fault) }()
	if code, err := strconv.Atoi(fault); err == nil {
		e.Respond(code, "injected")
		return
	}
	if fault == "interrupted" && deletesPod {
		n.interruptPodDeletion(e, body)
		return
	}
	var before *corev1.Node
	if e.IsWrite() && e.Resource == "nodes" && n.node != nil && n.node.kubeletMachine.isAlive() {
		before = n.readNode()
	}
	_, heartbeatAge := n.getHeartbeatState()
	if e.Forward(); e.IsWrite() && e.Code < http.StatusMultipleChoices {
		n.sim.incrementCounter(fmt.Sprintf("%s: %s %s", e.Role, e.Verb, e.Path()))
		n.checkWrite(e.Request, body, before)
		if e.Path() == "nodes/status" || e.Resource == "nodes" && e.Verb == "create" {
			n.markVolumesUnused()
		}
	}
	n.fencerReadLease = n.fencerReadLease || e.Role == testbed.Fencer && e.Resource == "leases"
	// The reaper would now sleep until the heartbeat is 15 s old. Advancing the clock during this response avoids the
	// sleep.
	if e.Resource == "leases" && n.node != nil && (!n.node.providerMachine.isAlive() || n.node.providerMachine.state == "stopped") && heartbeatAge < 16*time.Second {
		n.sim.incrementCounter("wait for a stale heartbeat")
		n.sim.advanceClock(16 * time.Second)
	}
	switch fault {
	case "response lost":
		e.Respond(http.StatusInternalServerError, "the response was lost")
	case "interrupted":
		e.Respond(http.StatusGatewayTimeout, "the request did not complete in time")
	}
}

// interruptPodDeletion simulates a force deletion that stops between the API server's two writes: setting
// deletionTimestamp, and removing the pod.
func (n *simulatedNode) interruptPodDeletion(e *testbed.Exchange, body []byte) {
	if pod, err := testEnv.Kube.CoreV1().Pods(testbed.Namespace).Get(n.sim.ctx, e.Name, metav1.GetOptions{}); err == nil && e.Role == testbed.Reaper {
		n.checkWrite(e.Request, body, nil)
		pod.ResourceVersion, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = "", new(metav1.Now()), new(int64(0))
		n.checkHarnessError(testEnv.PutInEtcd(pod))
		n.partiallyDeletedPods = append(n.partiallyDeletedPods, pod.Name)
		n.sim.incrementCounter("pod partially deleted")
	}
	e.Respond(http.StatusGatewayTimeout, "the request did not complete in time")
}

// runControllers simulates Kubernetes' controllers between runs: it garbage-collects placeholders, and detaches unused
// volumes.
func (sim *simulation) runControllers(s snapshot) {
	sim.forEachNode(func(n *simulatedNode) {
		n.checkForeignFieldsPreserved(s)
		if node := s.nodes[n.name]; node != nil && len(node.OwnerReferences) > 0 && node.OwnerReferences[0].Kind == "Node" {
			n.checkHarnessError(testEnv.Client.Delete(sim.ctx, node))
		}
		n.volumes = slices.DeleteFunc(n.volumes, func(v *volume) bool {
			isDetachable := v.markedUnused && s.pods[v.pod] == nil
			if isDetachable {
				n.checkHarnessError(testEnv.Kube.StorageV1().VolumeAttachments().Delete(sim.ctx, v.attachment, metav1.DeleteOptions{}))
			}
			return isDetachable
		})
	})
}

// verifyConvergence clears the faults and runs the drainer's schedule, which finishes its stored drains. One sweep must
// then complete all work, and the next must write nothing.
func (sim *simulation) verifyConvergence(t *testing.T, proxy *testbed.APIProxy, reaper, drainer lambda.Handler) {
	sim.advanceClock(20 * time.Minute)
	sim.roundStartTime = sim.getTime()
	sim.injectEC2Faults(round{})
	sim.forEachNode(func(n *simulatedNode) {
		n.appendTrace("-- faults cleared")
		n.advanceBetweenRounds()
		n.hasValidWarning, n.inOutage = false, false
		n.prepareRound(step{})
	})
	var mu sync.Mutex
	var writes testbed.Requests
	proxy.SetHook(func(e *testbed.Exchange) {
		if n := sim.findNodeForRequest(e); n != nil {
			n.serveRequest(e)
		}
		mu.Lock()
		defer mu.Unlock()
		if e.IsWrite() {
			writes = append(writes, e.Request)
		}
	})
	testEnv.WaitForCacheSync(t, nodeKinds...)
	if _, err := drainer.Invoke(sim.ctx, testbed.ScheduledEvent()); err != nil {
		sim.violations = append(sim.violations, "the drainer's schedule failed without faults: "+err.Error())
	}
	timeoutCount := 0
	sweep := func() testbed.Requests {
		testEnv.WaitForCacheSync(t, nodeKinds...)
		_, err := reaper.Invoke(sim.ctx, testbed.ScheduledEvent())
		// On an overloaded machine requests can time out, which is an uninjected fault, so the sweep is repeated.
		if err != nil && timeoutCount < 3 && strings.Contains(err.Error(), context.DeadlineExceeded.Error()) {
			timeoutCount++
			sim.incrementCounter("sweep repeated after a timeout")
		} else if err != nil {
			sim.violations = append(sim.violations, "a sweep without faults failed: "+err.Error())
		}
		mu.Lock()
		defer mu.Unlock()
		defer func() { writes = nil }()
		return writes
	}

	for previousTimeoutCount := -1; previousTimeoutCount < timeoutCount; {
		previousTimeoutCount = timeoutCount
		before := sim.takeSnapshot(t)
		var evidence absenceEvidence
		for _, n := range sim.nodes {
			evidence.hasUnlistedLiveNode, evidence.hasVisibleLiveNode = evidence.hasUnlistedLiveNode || n.isUnlistedLiveNode(before), evidence.hasVisibleLiveNode || n.isVisibleLiveNode(before)
			evidence.hasOrphanedLease = evidence.hasOrphanedLease || n.hasOrphanedLease()
		}
		sweep()
		after := sim.takeSnapshot(t)
		if previousTimeoutCount == timeoutCount {
			sim.forEachNode(func(n *simulatedNode) { n.checkConverged(before, after, evidence) })
		}
		sim.runControllers(after)
	}
	for _, write := range sweep() {
		if n := sim.nodes[nodeKeyRegexp.FindString(write.URI)]; n != nil {
			n.recordViolation("the second sweep sent %s, expected no write", write)
		} else {
			sim.violations = append(sim.violations, "the second sweep wrote: "+write.String())
		}
	}
}
