//go:build peers

package peers_test

import (
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// interruptionResult contains the effects of one spot warning while Karpenter is running.
type interruptionResult struct {
	downtimeByService map[string]time.Duration
	launchedCPU       string // the total CPU request of the new NodeClaims
}

// runSpotInterruption sends a spot warning for a node that has all pods of four Deployments. The replacement node joins after launchTime.
// Karpenter's queue receives the warning queueDelay after the drainer, or before it if queueDelay is negative.
func runSpotInterruption(t *testing.T, env *testbed.Environment, queueDelay time.Duration, settings ...string) interruptionResult {
	const queue, launchTime = "interruptions", 15 * time.Second
	env.Reset(t)
	env.CreateEC2NodeClass(t, "default")
	env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}} })
	node := env.CreateNode(t, testbed.WithSpotInstance(), testbed.WithAge(time.Hour))
	pod := []testbed.PodOption{testbed.WithStartupDelay(2 * time.Second), func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}
	}}
	workloads := []testbed.Workload{
		{Name: "one", PodOptions: pod}, {Name: "two", PodOptions: pod, Replicas: 2},
		{Name: "with-pdb", PodOptions: pod, MinAvailable: 1}, {Name: "pair", PodOptions: pod, Replicas: 2, MaxUnavailable: 1},
	}
	env.CreateWorkloads(t, workloads...)
	outages, function := env.WatchOutages(t, workloads...), env.StartLambda(t, testbed.Drainer, settings...)
	function.Invoke(t, testbed.ScheduledEvent()) // warms the function, as its schedule does
	env.StartKarpenter(t, testbed.KarpenterOptions{Binary: os.Getenv("KARPENTER_BIN"), Queue: queue})
	testbed.WaitUntil(t, "Karpenter to poll its queue", func() bool { return len(env.AWS.ListCalls("sqs:ReceiveMessage")) > 0 })
	time.Sleep(idlePeriod / 3)

	warning := testbed.SpotWarningEvent(node.InstanceID, time.Now())
	time.AfterFunc(-queueDelay, func() { function.TryInvoke(warning) })
	defer time.AfterFunc(queueDelay, func() { env.AWS.Enqueue(queue, string(warning)) }).Stop()
	time.Sleep(launchTime)
	var nodeClaims karpv1.NodeClaimList
	if err := env.Client.List(t.Context(), &nodeClaims); err != nil {
		t.Fatal(err)
	}
	var cpu resource.Quantity
	for _, nodeClaim := range nodeClaims.Items {
		if nodeClaim.Name != node.NodeClaimName {
			cpu.Add(*nodeClaim.Spec.Resources.Requests.Cpu())
		}
	}
	env.CreateNode(t, testbed.WithoutNodeClaim())

	result := interruptionResult{map[string]time.Duration{}, cpu.String()}
	for _, w := range workloads {
		testbed.WaitUntil(t, w.Name+" to serve from the new node", func() bool {
			return len(outages.ListEndpointNodes(w)) > 0 && (len(settings) > 0 || outages.HasMovedOff(w, node))
		})
		result.downtimeByService[w.Name] = outages.GetDowntime(w).Round(100 * time.Millisecond)
	}
	t.Logf("queue delay %s, %v: downtime %v; CPU launched %s", queueDelay, settings, result.downtimeByService, result.launchedCPU)
	return result
}

func TestSurgeWithKarpenter(t *testing.T) {
	env := testbed.New(t, testbed.Options{Controllers: true})
	const noQueue = time.Hour

	plain := runSpotInterruption(t, env, noQueue, "SURGE=false")
	for _, queueDelay := range []time.Duration{noQueue, 5 * time.Second} {
		surgeResult := runSpotInterruption(t, env, queueDelay)
		for name, downtime := range surgeResult.downtimeByService {
			expect.Equal(t, "downtime of "+name, downtime, 0)
		}
		expect.Equal(t, "CPU launched, compared with plain evictions", surgeResult.launchedCPU, plain.launchedCPU)
	}
	expect.Equal(t, "CPU launched for six pods", plain.launchedCPU, "600m")

	// Without a delay the drainer and Karpenter race, so the downtime is only logged. A pod with a PodDisruptionBudget has none in either order.
	for _, queueDelay := range []time.Duration{0, -time.Second} {
		expect.Equal(t, "downtime of with-pdb", runSpotInterruption(t, env, queueDelay).downtimeByService["with-pdb"], 0)
	}
}
