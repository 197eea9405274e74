package pod

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var webSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}

func newWebPod() *corev1.Pod {
	return &corev1.Pod{
		Labels: webSelector.MatchLabels,
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
}

func TestPDBAllowanceMatchesTheEvictionAPI(t *testing.T) {
	type pdbs = []*policyv1.PodDisruptionBudget
	newPDB := func(allowed, healthy int32, policy policyv1.UnhealthyPodEvictionPolicyType, generation int64) *policyv1.PodDisruptionBudget {
		return &policyv1.PodDisruptionBudget{
			Generation: generation,
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: webSelector, UnhealthyPodEvictionPolicy: &policy},
			Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed, CurrentHealthy: healthy, DesiredHealthy: 1},
		}
	}
	unreadyPod, pendingPod := newWebPod(), newWebPod()
	unreadyPod.Status.Conditions, pendingPod.Status.Phase = nil, corev1.PodPending
	const strict = policyv1.IfHealthyBudget
	for name, test := range map[string]struct {
		pod           *corev1.Pod
		pdbs          pdbs
		expectedCount int // how many of two such pods may be evicted
	}{
		"no PDB":                     {newWebPod(), nil, 2},
		"one disruption allowed":     {newWebPod(), pdbs{newPDB(1, 2, strict, 0)}, 1},
		"a stale status":             {newWebPod(), pdbs{newPDB(5, 6, strict, 1)}, 0},
		"two PDBs":                   {newWebPod(), pdbs{newPDB(5, 6, strict, 0), newPDB(5, 6, strict, 0)}, 0},
		"a pending pod":              {pendingPod, pdbs{newPDB(0, 0, strict, 0)}, 2},
		"unready, in a healthy app":  {unreadyPod, pdbs{newPDB(0, 1, strict, 0)}, 2},
		"unready, in a degraded app": {unreadyPod, pdbs{newPDB(0, 0, strict, 0)}, 0},
		"unready, and AlwaysAllow":   {unreadyPod, pdbs{newPDB(0, 0, policyv1.AlwaysAllow, 0)}, 2},
	} {
		allowance := NewPDBAllowance(test.pdbs)
		allowedCount := 0
		for range 2 {
			if allowance.Consume(test.pod) == nil {
				allowedCount++
			}
		}
		if allowedCount != test.expectedCount {
			t.Errorf("%s: %d evictions are allowed, expected %d", name, allowedCount, test.expectedCount)
		}
	}
}
