package inventory

import (
	"cmp"
	"encoding/json"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

func TestFindNodePoolBlockers(t *testing.T) {
	for disruptionBudget, expected := range map[string]string{
		`{"nodes":"0"}`:  "permanent",
		`{"nodes":"0%"}`: "permanent",
		`{"nodes":"0","reasons":["Empty","Drifted"]}`:       "permanent",
		`{"nodes":"0","schedule":"@daily","duration":"1h"}`: "temporary",
		`{"nodes":"0","reasons":["Underutilized"]}`:         "",
		`{"nodes":"10%"}`: "",
		`{"nodes":"100"}`: "",
	} {
		pool := &karpenter.NodePool{}
		pool.Spec.Disruption.DisruptionBudgets = []json.RawMessage{json.RawMessage(disruptionBudget)}
		actual := ""
		for _, blocker := range findNodePoolBlockers(pool) {
			actual = map[bool]string{true: "temporary", false: "permanent"}[blocker.IsTemporary]
		}
		if actual != expected {
			t.Errorf("%s: got %q, expected %q", disruptionBudget, actual, expected)
		}
	}
}

func TestFindPodBlocker(t *testing.T) {
	for name, test := range map[string]struct {
		annotation             string
		pdbStatus              *policyv1.PodDisruptionBudgetStatus
		phase                  corev1.PodPhase
		isBlocked, isTemporary bool
	}{
		"unprotected":                 {},
		"protected":                   {annotation: "true", isBlocked: true},
		"protected for a duration":    {annotation: "1h", isBlocked: true, isTemporary: true},
		"protected and terminal":      {annotation: "true", phase: corev1.PodSucceeded},
		"PDB allows a disruption":     {pdbStatus: &policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1}},
		"PDB allows none":             {pdbStatus: &policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 2, ExpectedPods: 2}, isBlocked: true},
		"PDB waits for a replacement": {pdbStatus: &policyv1.PodDisruptionBudgetStatus{CurrentHealthy: 1, ExpectedPods: 2}, isBlocked: true, isTemporary: true},
	} {
		p := &corev1.Pod{Annotations: map[string]string{pod.DoNotDisrupt: test.annotation}}
		p.Status.Phase = cmp.Or(test.phase, corev1.PodRunning)
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		var pdbs []*policyv1.PodDisruptionBudget
		if test.pdbStatus != nil {
			pdbs = append(pdbs, &policyv1.PodDisruptionBudget{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: *test.pdbStatus})
		}
		if blocker, isBlocked := findPodBlocker(p, pdbs, time.Now()); isBlocked != test.isBlocked || blocker.IsTemporary != test.isTemporary {
			t.Errorf("%s: got blocker %+v and isBlocked %t, expected IsTemporary %t and isBlocked %t", name, blocker, isBlocked, test.isTemporary, test.isBlocked)
		}
	}
}
