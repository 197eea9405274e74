package predict

import (
	"context"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/state"
)

type outcomes = map[string]outcome

func TestPredictOrdersEvictions(t *testing.T) {
	app, protectedPod, mount, agent := newPod("app"), newPod("protected", setDoNotDisrupt), newPod("mount", setNodeCritical), newPod("agent", setToleration)
	terminatingPod, stuckPod := newPod("terminating", withDeletionAge(0)), newPod("stuck", withDeletionAge(time.Hour))
	ignoredPod := newPod("ignored", func(p *corev1.Pod) { p.Labels[kube.IgnoreLabel] = "true" })
	waitsForOthers, awaitsExit, isProtected := outcome{ActionWait, AwaitsOtherPods}, outcome{Action: ActionAwaitExit}, outcome{ActionBlock, Protected}
	ending := newInput(spotRules, 0, agent, terminatingPod)
	ending.IsInstanceEnding = true

	for name, test := range map[string]struct {
		input    Input
		expected outcomes
	}{
		"at the start": {newInput(spotRules, 0, app, protectedPod, mount, agent),
			outcomes{"app": evict, "protected": isProtected, "mount": waitsForOthers, "agent": waitsForOthers}},
		"after a quarter of the notice": {newInput(spotRules, 30*time.Second, protectedPod, agent), outcomes{"protected": isProtected, "agent": evict}},
		"at last call": {newInput(spotRules, 85*time.Second, app, protectedPod, mount, agent),
			outcomes{"app": lastCall, "protected": lastCall, "mount": waitsForOthers, "agent": lastCall}},
		"after the latest last call":                      {newInput(spotRules, 116*time.Second, protectedPod, mount), outcomes{"protected": lastCall, "mount": lastCall}},
		"a node-critical pod waits for a terminating pod": {newInput(spotRules, 0, terminatingPod, mount), outcomes{"terminating": awaitsExit, "mount": waitsForOthers}},
		"a node-critical pod ignores a stuck pod":         {newInput(spotRules, 0, stuckPod, mount), outcomes{"stuck": awaitsExit, "mount": evict}},
		"a tolerating pod waits for exits in a hook":      {newInput(hookRules, 0, agent, terminatingPod), outcomes{"agent": waitsForOthers, "terminating": awaitsExit}},
		"a tolerating pod is evicted in a hook":           {newInput(hookRules, 0, agent), outcomes{"agent": evict}},
		"a tolerating pod is evicted in a planned drain":  {newInput(voluntaryRules, 0, agent), outcomes{"agent": evict}},
		"another tool ends the instance":                  {ending, outcomes{"agent": lastCall, "terminating": awaitsExit}},
		"a voluntary drain has no last call":              {newInput(forceFlagRules, 100*time.Hour, protectedPod), outcomes{"protected": isProtected}},
		"an ignored pod blocks a voluntary drain":         {newInput(voluntaryRules, 0, ignoredPod), outcomes{"ignored": {ActionBlock, Ignored}}},
		"pods that are never deleted": {
			newInput(spotRules, 119*time.Second, ignoredPod, newPod("daemon", withController("DaemonSet", "d")), newPod("mirror", withAnnotation(corev1.MirrorPodAnnotationKey, "x")),
				newPod("succeeded", func(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded })),
			outcomes{"ignored": {ActionSkip, Ignored}, "daemon": {Action: ActionNone}, "mirror": {Action: ActionNone}}},
	} {
		if actual := predictOutcomes(test.input); !maps.Equal(actual, test.expected) {
			t.Errorf("%s: outcomes are %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestPredictRefusesLossInAVoluntaryDrain(t *testing.T) {
	withVolume := func(source corev1.VolumeSource) podOption {
		return func(p *corev1.Pod) { p.Spec.Volumes = []corev1.Volume{{VolumeSource: source}} }
	}
	emptyDir, pvc := withVolume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}), withVolume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}})
	removeOwners := func(p *corev1.Pod) { p.OwnerReferences = nil }
	for name, test := range map[string]struct {
		rules           Rules
		option          podOption
		observation     Observation
		nodeAnnotations map[string]string
		expected        outcome
	}{
		"no controller":                  {rules: voluntaryRules, option: removeOwners, expected: outcome{ActionBlock, Unmanaged}},
		"no controller, with --force":    {rules: forceFlagRules, option: removeOwners, expected: evict},
		"emptyDir, with only --force":    {rules: forceFlagRules, option: emptyDir, expected: outcome{ActionBlock, EmptyDir}},
		"emptyDir, with its flag":        {rules: Rules{DeleteEmptyDirData: true}, option: emptyDir, expected: evict},
		"emptyDir, in a forced drain":    {rules: spotRules, option: emptyDir, expected: evict},
		"local volume":                   {rules: voluntaryRules, option: pvc, observation: Observation{LocalVolume: "disk"}, expected: outcome{ActionBlock, LocalVolume}},
		"network volume":                 {rules: voluntaryRules, option: pvc, expected: evict},
		"volume that cannot be read":     {rules: voluntaryRules, option: pvc, observation: Observation{Err: context.DeadlineExceeded, IsRetryExhausted: true}, expected: outcome{ActionWait, ReadFailed}},
		"do-not-disrupt on the Node":     {rules: voluntaryRules, option: pvc, nodeAnnotations: map[string]string{pod.DoNotDisrupt: "true"}, expected: outcome{ActionBlock, NodeProtected}},
		"safe-to-evict=false, and force": {rules: forceFlagRules, option: withAnnotation(pod.SafeToEvict, "false"), expected: outcome{ActionBlock, Protected}},
	} {
		input := newInput(test.rules, 0, newPod("a", test.option))
		input.Node.Annotations, input.Observations = test.nodeAnnotations, map[types.UID]*Observation{"a": &test.observation}
		if actual := predictOutcomes(input)["a"]; actual != test.expected {
			t.Errorf("%s: outcome is %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestPredictEvictsAReturnedPodOnlyOnce(t *testing.T) {
	exhaustedPDBs := []*policyv1.PodDisruptionBudget{{Name: "db", Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}}
	for name, test := range map[string]struct {
		rules       Rules
		podName     string
		observation Observation
		expected    outcome
	}{
		"it blocks a planned drain":                     {voluntaryRules, "returned", Observation{}, outcome{ActionBlock, Returned}},
		"it does not block a forced drain":              {spotRules, "returned", Observation{PDBs: exhaustedPDBs}, outcome{ActionSkip, Returned}},
		"it does not block a hook":                      {hookRules, "returned", Observation{}, outcome{ActionSkip, Returned}},
		"its PodDisruptionBudget blocks a hook":         {hookRules, "returned", Observation{PDBs: exhaustedPDBs}, outcome{ActionBlock, PDBExhausted}},
		"an original pod of the same owner is evicted":  {hookRules, "original", Observation{}, evict},
		"a returned peer on another ending node blocks": {hookRules, "original", Observation{ReturnedPeer: "db-0"}, outcome{ActionWait, AwaitsReturnedPeer}},
	} {
		p := newPod(test.podName, setToleration)
		input := newInput(test.rules, 0, p)
		input.Progress = state.Progress{EvictedOwners: []types.UID{"db"}, OriginalPods: []types.UID{"original"}}
		input.Observations = map[types.UID]*Observation{p.UID: &test.observation}
		if actual := predictOutcomes(input)[p.Name]; actual != test.expected {
			t.Errorf("%s: outcome is %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestPredictBlocksAHookOnThePDBOfAPodThatIsNeverEvicted(t *testing.T) {
	exhaustedPDBs := []*policyv1.PodDisruptionBudget{{Name: "db", Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}}}
	for reason, p := range map[Reason]*corev1.Pod{
		OptedOut: newPod("a", setToleration, withAnnotation(pod.LastCallKey, "false")),
		Ignored:  newPod("a", func(p *corev1.Pod) { p.Labels[kube.IgnoreLabel] = "true" }),
	} {
		input := newInput(hookRules, 0, p)
		input.Observations = map[types.UID]*Observation{p.UID: {PDBs: exhaustedPDBs}}
		if actual, expected := predictOutcomes(input)[p.Name], (outcome{ActionBlock, PDBExhausted}); actual != expected {
			t.Errorf("%s: outcome is %v, expected %v", reason, actual, expected)
		}
		input.Now = input.Policy.GetLastCallTime(p)
		if actual, expected := predictOutcomes(input)[p.Name], (outcome{ActionSkip, reason}); actual != expected {
			t.Errorf("%s: outcome at last call is %v, expected %v", reason, actual, expected)
		}
	}
}
