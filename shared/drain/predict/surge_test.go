package predict

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/drain/state"
)

type surgeTest struct {
	rules   Rules
	elapsed time.Duration
	// pods are the Deployment's pods. The decision for the first is compared.
	pods         []*corev1.Pod
	failedSurges []state.FailedSurge
	expected     outcome
}

func runSurgeTests(t *testing.T, tests map[string]surgeTest) {
	t.Helper()
	for name, test := range tests {
		target := test.pods[0]
		input := newInput(test.rules, test.elapsed, target)
		input.Progress.FailedSurges = test.failedSurges
		input.Observations = map[types.UID]*Observation{target.UID: newWebObservation(2, test.pods...)}
		if actual := predictOutcomes(input)[target.Name]; actual != test.expected {
			t.Errorf("%s: outcome is %v, expected %v", name, actual, test.expected)
		}
	}
}

type pods = []*corev1.Pod

func TestPredictChoosesWhichPodsToRelease(t *testing.T) {
	plain, longGrace, protectedPod, sibling := newWebPod("a"), newWebPod("a", withGracePeriod(300)), newWebPod("a", setDoNotDisrupt), newWebPod("sibling", setOtherNode)
	failedSurgeRecords := []state.FailedSurge{{PodUID: "a"}}
	runSurgeTests(t, map[string]surgeTest{
		"plain pod":                                {rules: spotRules, pods: pods{plain, sibling}, expected: release},
		"long grace period, last endpoint":         {rules: spotRules, pods: pods{longGrace}, expected: release},
		"long grace period, another ready replica": {rules: spotRules, pods: pods{longGrace, sibling}, expected: evict},
		"long grace period, no deadline":           {rules: voluntaryRules, pods: pods{longGrace, sibling}, expected: release},
		"protected pod, forced drain":              {rules: spotRules, pods: pods{protectedPod}, expected: release},
		"protected pod, voluntary drain":           {rules: forceFlagRules, pods: pods{protectedPod}, expected: outcome{ActionBlock, Protected}},
		"failed surge, last ready pod":             {rules: voluntaryRules, pods: pods{plain}, failedSurges: failedSurgeRecords, expected: outcome{ActionBlock, SurgeFailed}},
		"failed surge, another ready replica":      {rules: voluntaryRules, pods: pods{plain, sibling}, failedSurges: failedSurgeRecords, expected: evict},
		"failed surge, with --force":               {rules: forceFlagRules, pods: pods{plain}, failedSurges: failedSurgeRecords, expected: evict},
	})
}

func TestPredictFinishesARelease(t *testing.T) {
	only, oneOfTwo, sibling := newWebPod("a", withRelease(1)), newWebPod("a", withRelease(2)), newWebPod("sibling", setOtherNode)
	longGrace, protectedPod := newWebPod("a", withGracePeriod(60), withRelease(1)), newWebPod("a", setDoNotDisrupt, withRelease(1))
	gatedPod := newWebPod("a", withRelease(1), func(p *corev1.Pod) { p.Spec.ReadinessGates = []corev1.PodReadinessGate{{}} })
	ready := newWebPod("new", setOtherNode, withAge(0))
	starting := newWebPod("new", setOtherNode, withAge(0), func(p *corev1.Pod) { p.Status.Conditions = nil })
	unschedulable := newWebPod("new", withAge(0), func(p *corev1.Pod) {
		p.Spec.NodeName = ""
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, LastTransitionTime: metav1.NewTime(startTime)}}
	})
	crashLooping := starting.DeepCopy()
	crashLooping.Status.InitContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}}}
	awaitsReplacement, awaitsOverlap := outcome{ActionWait, AwaitsReplacement}, outcome{ActionWait, AwaitsOverlap}

	runSurgeTests(t, map[string]surgeTest{
		"during the overlap":                      {rules: spotRules, elapsed: 29 * time.Second, pods: pods{only, ready}, expected: awaitsOverlap},
		"after the overlap":                       {rules: spotRules, elapsed: 31 * time.Second, pods: pods{only, ready}, expected: evict},
		"a readiness gate needs no overlap":       {rules: spotRules, pods: pods{gatedPod, ready}, expected: evict},
		"a protected pod runs until last call":    {rules: spotRules, elapsed: 84 * time.Second, pods: pods{protectedPod, ready}, expected: outcome{ActionBlock, Protected}},
		"a restart alone is no failure":           {rules: spotRules, elapsed: 60 * time.Second, pods: pods{only, crashLooping}, expected: awaitsReplacement},
		"a crash loop just before last call":      {rules: spotRules, elapsed: 83 * time.Second, pods: pods{only, crashLooping}, expected: restore},
		"whole grace period, no replacement node": {rules: spotRules, elapsed: 55 * time.Second, pods: pods{longGrace, unschedulable}, expected: evict},
		"last endpoint, replacement is starting":  {rules: spotRules, elapsed: 62 * time.Second, pods: pods{longGrace, starting}, expected: awaitsReplacement},
		"last ready pod, hook":                    {rules: hookRules, elapsed: 20 * time.Minute, pods: pods{only, unschedulable}, expected: awaitsReplacement},

		"last ready pod, before SURGE_TIMEOUT":   {rules: voluntaryRules, elapsed: 9 * time.Minute, pods: pods{only, unschedulable}, expected: awaitsReplacement},
		"last ready pod, at SURGE_TIMEOUT":       {rules: voluntaryRules, elapsed: 10 * time.Minute, pods: pods{only, unschedulable}, expected: restore},
		"last ready pod, with --force":           {rules: forceFlagRules, elapsed: 10 * time.Minute, pods: pods{only, unschedulable}, expected: evict},
		"another replica, unschedulable for 2m":  {rules: voluntaryRules, elapsed: 2 * time.Minute, pods: pods{oneOfTwo, sibling, unschedulable}, expected: awaitsReplacement},
		"another replica, unschedulable for 3m":  {rules: voluntaryRules, elapsed: 3 * time.Minute, pods: pods{oneOfTwo, sibling, unschedulable}, expected: evict},
		"another replica, slow start":            {rules: voluntaryRules, elapsed: 9 * time.Minute, pods: pods{oneOfTwo, sibling, starting}, expected: awaitsReplacement},
		"another replica, at SURGE_TIMEOUT":      {rules: voluntaryRules, elapsed: 10 * time.Minute, pods: pods{oneOfTwo, sibling, starting}, expected: evict},
		"a stored failure is restored":           {rules: voluntaryRules, pods: pods{only, starting}, failedSurges: []state.FailedSurge{{PodUID: "a"}}, expected: restore},
		"a list from before the release is kept": {rules: voluntaryRules, pods: pods{only, newWebPod("a")}, expected: awaitsReplacement},
	})
}
