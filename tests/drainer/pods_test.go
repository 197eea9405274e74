package drainer

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestUnevictablePodsNeverBlockDrain(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	createAnnotatedPod := func(option testbed.PodOption) *corev1.Pod {
		return env.CreatePod(t, node, option, testbed.WithPodAnnotation("karpenter.sh/do-not-evict", "true"), testbed.WithDoNotDisrupt())
	}
	static, tolerating, daemon := createAnnotatedPod(testbed.AsMirrorPod()), createAnnotatedPod(testbed.WithToleration("")), createAnnotatedPod(testbed.WithOwnerKind("DaemonSet"))
	succeededPod := createAnnotatedPod(testbed.WithPhase(corev1.PodSucceeded))
	env.BackdateDeletion(t, createAnnotatedPod(testbed.WithGracePeriod(time.Minute)), time.Hour)
	expiredPod := env.CreatePod(t, node, testbed.WithPodAnnotation("karpenter.sh/do-not-disrupt", "30m"), testbed.WithStartTimeAgo(time.Hour))
	mistypedPod := env.CreatePod(t, node, testbed.WithPodAnnotation("karpenter.sh/do-not-disrupt", "yes"))

	// Last call is over a minute away, so an invocation that waited for it would reach its 30 s timeout.
	pods := getInterruptedPods(t, startDrainer(t, testbed.WithTimeout(30*time.Second)).Invoke(t, draintest.NewWarning(node)))

	draintest.AssertPodNames(t, "evicted", pods.Evicted, expiredPod, mistypedPod)
	draintest.AssertPodNames(t, "last call", pods.LastCall)
	expect.NotDeleted(t, env, static, tolerating, daemon, succeededPod)
}

func TestBlockedPodsAreDeletedGracefullyAtLastCall(t *testing.T) {
	env.Reset(t)
	node, function := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour)), startDrainer(t)
	evictablePod, protectedPod := env.CreatePod(t, node, shortGrace), env.CreatePod(t, node, shortGrace, testbed.WithDoNotDisrupt())
	timedPod := env.CreatePod(t, node, testbed.WithGracePeriod(0), testbed.WithPodAnnotation("karpenter.sh/do-not-disrupt", "2h"), testbed.WithStartTimeAgo(time.Hour))
	blockedPod, multiplePDBs, stalePod := env.CreatePod(t, node, shortGrace, testbed.WithAppLabel("db")), env.CreatePod(t, node, shortGrace, testbed.WithAppLabel("two")), env.CreatePod(t, node, shortGrace, testbed.WithAppLabel("stale"))
	pdb := env.CreatePDB(t, "db", 0)
	env.Create(t, &policyv1.PodDisruptionBudget{Namespace: testbed.Namespace, Name: "second", Spec: env.CreatePDB(t, "two", 5).Spec})
	outdatedPDB := env.CreatePDB(t, "stale", 5) // a stale status makes the API server return 429 with Retry-After: 10
	env.UpdateStatus(t, outdatedPDB, func() { outdatedPDB.Status.ObservedGeneration = 0 })
	deadline, auditOffset := time.Now().Add(11*time.Second).Truncate(time.Second), env.GetAuditOffset(t)

	response := function.Invoke(t, testbed.SpotWarningEvent(node.InstanceID, deadline.Add(-2*time.Minute)))

	overrides := draintest.JoinText(draintest.FilterByReason(expect.DecodeResult(t, response).FilterByOutcome(report.Finding), report.DisruptionOverridden)...)
	expect.Contains(t, overrides, blockedPod.Name, pdb.Name, protectedPod.Name, doNotDisrupt, multiplePDBs.Name, "second")
	pods := getInterruptedPods(t, response)
	draintest.AssertPodNames(t, "evicted", pods.Evicted, evictablePod)
	draintest.AssertPodNames(t, "last call", pods.LastCall, protectedPod, timedPod, blockedPod, multiplePDBs, stalePod)
	assertTerminating(t, evictablePod, protectedPod, timedPod, blockedPod, multiplePDBs, stalePod)
	for _, deletion := range env.ListWrites(t, auditOffset).FilterByVerbAndPath("delete", "pods") {
		if deadline.Sub(deletion.Time) > 6*time.Second {
			t.Errorf("got deletion %s before last call, expected it at or after last call", deletion)
		}
	}
	evictions := env.ListWrites(t, auditOffset).FilterByVerbAndPath("", "pods/eviction")
	countAttempts := func(pod *corev1.Pod) int {
		return len(evictions.Filter(func(r testbed.Request) bool { return r.Name == pod.Name }))
	}
	if countAttempts(protectedPod) != 0 || countAttempts(multiplePDBs) > 2 || countAttempts(stalePod) < 2 {
		t.Errorf("expected 0 evictions of the protected pod, at most 2 under two PDBs, and at least 2 under a stale PDB, got:\n%s", evictions)
	}
}

func TestBlockedPodsAreReportedIfLastCallIsDisabled(t *testing.T) {
	env.Reset(t)
	node, function := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour)), startDrainer(t, "LAST_CALL=false")
	protectedPod, blockedPod := env.CreatePod(t, node, testbed.WithDoNotDisrupt()), env.CreatePod(t, node, testbed.WithAppLabel("db"))
	env.CreatePDB(t, "db", 0)

	finding := expect.FindEntry(t, function.Invoke(t, draintest.NewWarningExpiringIn(node, 4*time.Second)), report.Finding, "DrainBlocked")

	expect.Contains(t, strings.Join(finding.Evidence, "\n"), protectedPod.Name, blockedPod.Name)
	expect.NotDeleted(t, env, protectedPod, blockedPod)
}

func TestEvictionIsRetriedUntilUnblocked(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	blockedPod, throttledPod, flakyPod := env.CreatePod(t, node, testbed.WithAppLabel("db")), env.CreatePod(t, node), env.CreatePod(t, node)
	unprotectedPod := env.CreatePod(t, node, testbed.WithDoNotDisrupt())
	pdb := env.CreatePDB(t, "db", 0)
	var attempted sync.Map
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if _, isRetry := attempted.LoadOrStore(e.Name+e.Subresource, true); isRetry || e.Subresource != "eviction" {
			return
		}
		switch e.Name {
		case throttledPod.Name:
			e.RespondWithStatus(metav1.Status{Code: 429, Reason: metav1.StatusReasonTooManyRequests, Details: &metav1.StatusDetails{RetryAfterSeconds: 60}})
		case flakyPod.Name:
			e.Respond(500, "etcd is slow")
		case blockedPod.Name:
			e.Forward()
			env.UpdateStatus(t, pdb, func() { pdb.Status.DisruptionsAllowed = 1 })
			env.Update(t, unprotectedPod, func() { unprotectedPod.Annotations = nil })
		}
	})

	pods := getInterruptedPods(t, startDrainer(t, testbed.WithTimeout(30*time.Second)).Invoke(t, draintest.NewWarning(node)))

	draintest.AssertPodNames(t, "evicted", pods.Evicted, blockedPod, throttledPod, flakyPod, unprotectedPod)
}

func TestDeletedOrRecreatedPodIsNotEvicted(t *testing.T) {
	env.Reset(t)
	node, otherNode := env.CreateNode(t, testbed.WithSpotInstance()), env.CreateNode(t)
	deletedPod, replacedPod := env.CreatePod(t, node), env.CreatePod(t, node)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "patch" && e.Resource == "nodes" {
			env.ForceDelete(t, deletedPod)
			env.ForceDelete(t, replacedPod)
			env.CreatePod(t, otherNode, testbed.WithPodName(replacedPod.Name))
		}
	})

	draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, startDrainer(t).Invoke(t, draintest.NewWarning(node))).Evicted)
	expect.NotDeleted(t, env, replacedPod)
}

func TestCriticalPodsAreEvictedLastAndLatePodsAreIncluded(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	critical := env.CreatePod(t, node, testbed.WithPriorityClass("system-cluster-critical"))
	ordinary := env.CreatePods(t, []*testbed.Node{node}, 5)
	late := make(chan *corev1.Pod, 1)
	var evictionCount atomic.Int32
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		switch {
		case e.Verb == "patch" && e.Resource == "nodes" && len(late) == 0:
			late <- env.CreatePod(t, node)
		case e.Name == critical.Name && evictionCount.Load() < 5:
			t.Errorf("critical pod %s was evicted after %d other pods, expected 5", critical.Name, evictionCount.Load())
		case e.Subresource == "eviction":
			e.Forward()
			evictionCount.Add(1)
		}
	})

	draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, startDrainer(t).Invoke(t, draintest.NewWarning(node))).Evicted, append(ordinary, critical, <-late)...)
}

func TestEvictionConcurrencyIsLimitedAndHangingRequestsFreeTheirSlots(t *testing.T) {
	for podCount, concurrency := range map[int]int{12: 4, 64: 8} {
		t.Run(fmt.Sprint(podCount, " pods"), func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithSpotInstance())
			all := env.CreatePods(t, []*testbed.Node{node}, podCount)
			// The first batch of evictions hangs until the second arrives, which requires that the first has freed its slots.
			var requestCount atomic.Int32
			var first atomic.Pointer[time.Time]
			secondBatch := make(chan struct{})
			env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
				if e.Subresource != "eviction" {
					return
				}
				first.CompareAndSwap(nil, &e.Time)
				switch n := int(requestCount.Add(1)); {
				case n <= concurrency:
					if e.Time.Sub(*first.Load()) > 1500*time.Millisecond { // it waited for a slot
						t.Errorf("fewer than %d pods were evicted concurrently", concurrency)
					}
					select {
					case <-secondBatch:
					case <-time.After(10 * time.Second):
						t.Errorf("the eviction of pod %s was blocked for 10 s, expected it to release its concurrency slot", e.Name)
					case <-e.HTTP.Context().Done():
						t.Errorf("the eviction of pod %s timed out, expected it to release its concurrency slot earlier", e.Name)
					}
				case n == concurrency+1:
					if e.Time.Sub(*first.Load()) < 500*time.Millisecond {
						t.Errorf("more than %d pods were evicted concurrently", concurrency)
					}
					close(secondBatch)
				}
			})

			draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, startDrainer(t).Invoke(t, draintest.NewWarning(node))).Evicted, all...)
		})
	}
}

func TestThrottledEvictionKeepsItsSlot(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	all := env.CreatePods(t, []*testbed.Node{node}, 8)
	var mu sync.Mutex
	var requestedPods []string
	var first time.Time
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		mu.Lock()
		defer mu.Unlock()
		if e.Subresource != "eviction" || slices.Contains(requestedPods, e.Name) {
			return
		}
		if requestedPods = append(requestedPods, e.Name); len(requestedPods) == 1 {
			first = e.Time
		}
		if len(requestedPods) <= 4 {
			e.Respond(429, "too many requests")
		} else if e.Time.Sub(first) < 250*time.Millisecond { // the backoff before the first retry
			t.Errorf("pod %s was evicted during a throttled eviction, expected that eviction to retain its concurrency slot", e.Name)
		}
	})

	draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, startDrainer(t).Invoke(t, draintest.NewWarning(node))).Evicted, all...)
}

func TestTransientErrorsAreRetriedBeforeDeadline(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	pod := env.CreatePod(t, node)
	var mu sync.Mutex
	attempts := map[string]int{}
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		mu.Lock()
		defer mu.Unlock()
		if attempts[e.Verb+e.Resource]++; attempts[e.Verb+e.Resource] <= 3 && e.Resource != "events" && e.Subresource == "" {
			e.Respond(503, "the server is restarting")
		}
	})

	draintest.AssertPodNames(t, "evicted", getInterruptedPods(t, startDrainer(t).Invoke(t, draintest.NewWarning(node))).Evicted, pod)
}

func TestDrainEndsWhenInstanceTerminates(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithSpotInstance())
	protectedPod := env.CreatePod(t, node, testbed.WithDoNotDisrupt())
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "delete" {
			env.TerminateInstance(node)
		}
	})

	entry := expect.FindEntry(t, startDrainer(t, testbed.WithTimeout(time.Minute)).Invoke(t, draintest.NewWarning(node)), report.Changed, "Interrupted")

	expect.Contains(t, strings.Join(entry.Evidence, "\n"), "the reaper takes over")
	env.BackdateHeartbeats(t, time.Minute, node)
	env.StartLambda(t, testbed.Reaper).Invoke(t, testbed.TerminatedEvent(node.InstanceID))
	expect.NotFound(t, env, protectedPod, node.Object(), node.NodeClaim())
}

func TestWarningBatchDoesNotWaitForBlockedNode(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 50, testbed.WithSpotInstance(), testbed.WithFutureHeartbeat())
	blockedPod, evictablePods := env.CreatePod(t, nodes[0], testbed.WithAppLabel("db")), env.CreatePods(t, nodes, 2)
	pdb := env.CreatePDB(t, "db", 0)
	// One invocation gets all 50 warnings, which is a stricter test than one invocation for each.
	var warnings [][]byte
	for _, node := range nodes {
		warnings = append(warnings, draintest.NewWarning(node))
	}
	done := draintest.InvokeAsync(startDrainer(t), testbed.SQSBatch(warnings...))

	testbed.WaitUntil(t, "every pod without a PodDisruptionBudget to be evicted", func() bool {
		return !slices.ContainsFunc(evictablePods, func(p *corev1.Pod) bool { return testbed.Get(t, env, p).DeletionTimestamp == nil })
	})
	for _, node := range nodes {
		assertNodeState(t, node, cordonedAndExcluded)
	}
	expect.NotDeleted(t, env, blockedPod)

	env.UpdateStatus(t, pdb, func() { pdb.Status.DisruptionsAllowed = 1 })
	expect.Redelivered(t, <-done)
	assertTerminating(t, blockedPod)
}
