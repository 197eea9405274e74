package drainer

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestLastCallDeletesToleratingPodsOnceAndSkipsOptedOutPods(t *testing.T) {
	env.Reset(t)
	node, function := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour)), startDrainer(t)
	tolerating := env.CreatePod(t, node, testbed.WithToleration(""), testbed.WithDoNotDisrupt())
	optedOut := env.CreatePod(t, node, testbed.WithToleration(""), testbed.WithOwnerKind("StatefulSet"), testbed.WithPodAnnotation("nodemedic.io/last-call", "false"))
	daemon, payload := env.CreatePod(t, node, testbed.WithToleration(""), testbed.WithOwnerKind("DaemonSet")), draintest.NewWarningExpiringIn(node, 34*time.Second)

	draintest.AssertPodNames(t, "last call", getInterruptedPods(t, function.Invoke(t, payload)).LastCall, tolerating)

	assertTerminating(t, tolerating)
	recreatedPod := env.CreatePod(t, node, testbed.WithToleration(""))
	function.Invoke(t, payload)
	expect.NotDeleted(t, env, optedOut, daemon, recreatedPod)
}

func TestNodeCriticalPodIsEvictedAfterProtectedPod(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	nodeCritical, protectedPod := env.CreatePod(t, node, testbed.WithPriorityClass("system-node-critical")), env.CreatePod(t, node, testbed.WithDoNotDisrupt())
	done := draintest.InvokeAsync(startDrainer(t), draintest.NewWarningExpiringIn(node, 36*time.Second))

	draintest.WaitForEviction(t, env, protectedPod)
	draintest.WaitForReconciles(t, env, 2)
	expect.NotDeleted(t, env, nodeCritical)
	env.ForceDelete(t, protectedPod)

	draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, <-done).Evicted, nodeCritical)
}

func TestBlockedPodsPollTheirPDBInsteadOfRetryingEvictions(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	pods := env.CreatePods(t, []*testbed.Node{node}, 110, testbed.WithAppLabel("db"))
	pdb, auditOffset := env.CreatePDB(t, "db", 0), env.GetAuditOffset(t)
	done := draintest.InvokeAsync(startDrainer(t), draintest.NewWarning(node))

	testbed.WaitUntil(t, "three list requests for PodDisruptionBudgets", func() bool {
		return len(env.ListRequests(t, auditOffset).FilterByVerbAndPath("list", "poddisruptionbudgets")) >= 3
	})
	expect.Equal(t, "evictions", len(env.ListRequests(t, auditOffset).FilterByVerbAndPath("", "pods/eviction")), len(pods))
	expect.Equal(t, "reads of single pods", len(env.ListRequests(t, auditOffset).FilterByVerbAndPath("get", "pods")), 0)

	env.Delete(t, pdb)
	draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, <-done).Evicted, pods...)
}

func TestUnblockedPodsNeedOnlyOneEvictionRequestEach(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	env.CreatePods(t, []*testbed.Node{node}, 5)
	function, auditOffset := startDrainer(t), env.GetAuditOffset(t)

	function.Invoke(t, draintest.NewWarning(node))

	counts := map[string]int{}
	for _, r := range env.ListRequests(t, auditOffset, testbed.Drainer) {
		if r.Resource != "events" && r.Resource != "replicasets" { // used only to record Kubernetes Events
			counts[r.Verb+" "+r.Path()]++
		}
	}
	expect.Equal(t, "requests", fmt.Sprint(counts), "map[create pods/eviction:5 delete nodeclaims:1 get nodeclaims:1 get nodes:1 list pods:2 patch nodes:2]")
}

func TestPlanAgreesWithTheEvictionAPI(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithoutNodeClaim())
	clearConditions := func(p *corev1.Pod) { p.Status.Conditions = nil }
	deniedPod, unhealthyPod := env.CreatePod(t, node, testbed.WithPodName("kafka-0")), env.CreatePod(t, node, testbed.WithAppLabel("always-allow"), clearConditions)
	env.CreatePod(t, node, testbed.WithAppLabel("if-healthy"), clearConditions)
	env.CreatePods(t, []*testbed.Node{node}, 3, testbed.WithAppLabel("one"))
	env.CreatePDB(t, "one", 1)
	alwaysAllow, ifHealthy := env.CreatePDB(t, "always-allow", 0), env.CreatePDB(t, "if-healthy", 0)
	env.Update(t, alwaysAllow, func() { alwaysAllow.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow) })
	for _, pdb := range []*policyv1.PodDisruptionBudget{alwaysAllow, ifHealthy} {
		env.UpdateStatus(t, pdb, func() { pdb.Status.CurrentHealthy, pdb.Status.ObservedGeneration = 0, pdb.Generation })
	}
	var denials atomic.Int32
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Subresource == "eviction" && e.Name == deniedPod.Name { // the API server's response when Strimzi's webhook denies an eviction
			denials.Add(1)
			e.Respond(http.StatusInternalServerError, `admission webhook "strimzi-drain-cleaner.strimzi.io" denied the request: The pod will be rolled`)
		}
	})
	function, auditOffset := startDrainer(t), env.GetAuditOffset(t)

	plan := function.Invoke(t, fmt.Appendf(nil, `{"action":"drain","dryRun":true,"nodes":[%q]}`, node.Name))
	expect.NoWrites(t, env, auditOffset)
	done := startDrainer(t, testbed.WithTimeout(8*time.Second)).Invoke(t, newDrainRequest(node))

	for outcome, response := range map[report.Outcome]testbed.Response{report.Planned: plan, report.Changed: done} {
		evictedPods, blockedFinding := expect.FindEntry(t, response, outcome, "Requested").Pods.Evicted, expect.FindEntry(t, response, report.Finding, "DrainBlocked").Evidence
		expect.Equal(t, string(outcome)+": evicted and blocked", fmt.Sprint(len(evictedPods), len(blockedFinding)), "2 4")
		expect.Contains(t, strings.Join(evictedPods, " "), unhealthyPod.Name)
		expect.Contains(t, strings.Join(blockedFinding, "\n"), deniedPod.Name, "strimzi")
	}
	expect.Equal(t, "at most 4 webhook denials", denials.Load() <= 4, true)
}

func TestPlannedDrainSucceedsAfterPodsTerminateAndVolumesDetach(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t)
	volume, daemonSetVolume := env.CreateVolume(t, "data"), env.CreateVolume(t, "logs")
	pod, tolerating := env.CreatePod(t, node, testbed.WithVolume(volume)), env.CreatePod(t, node, testbed.WithToleration(""))
	env.CreatePod(t, node, testbed.WithOwnerKind("DaemonSet"), testbed.WithVolume(daemonSetVolume))
	attachment := env.CreateVolumeAttachment(t, node, volume)
	env.CreateVolumeAttachment(t, node, daemonSetVolume)
	done := draintest.InvokeAsync(startDrainer(t), newDrainRequest(node))

	draintest.WaitForEviction(t, env, pod)
	draintest.WaitForReconciles(t, env, 2)
	expect.NotDeleted(t, env, tolerating)
	env.ForceDelete(t, pod)
	draintest.WaitForEviction(t, env, tolerating)
	env.ForceDelete(t, tolerating)
	draintest.WaitForReconciles(t, env, 2)
	draintest.WaitForDrainState(t, env, "active", node)
	env.ForceDelete(t, attachment)

	response := <-done
	entry := expect.FindEntry(t, response, report.Changed, "Requested")
	expect.Equal(t, "action", entry.Action, report.NodeDrained)
	draintest.AssertPodNames(t, "evicted", entry.Pods.Evicted, pod, tolerating)
	expect.Equal(t, "findings", len(expect.DecodeResult(t, response).FilterByOutcome(report.Finding)), 0)
	draintest.WaitForDrainState(t, env, "finished", node)
}

func TestPlannedDrainReportsLostKubelet(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithHeartbeatAge(10*time.Minute))
	pod := env.CreatePod(t, node)

	finding := expect.FindEntry(t, startDrainer(t).Invoke(t, newDrainRequest(node)), report.Finding, "KubeletLost")

	expect.Contains(t, strings.Join(finding.Evidence, "\n"), pod.Name)
}
