package pod

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// FindBlockingPDBs returns the names of those of pdbs that would reject the pod's eviction now.
func FindBlockingPDBs(p *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget) []string {
	return NewPDBAllowance(pdbs).Consume(p)
}

// ListPDBNames returns the names of those of pdbs that select the pod.
func ListPDBNames(p *corev1.Pod, pdbs []*policyv1.PodDisruptionBudget) (names []string) {
	for _, pdb := range pdbs {
		if isSelectedByPDB(p, pdb) {
			names = append(names, pdb.Name)
		}
	}
	return names
}

func isSelectedByPDB(p *corev1.Pod, pdb *policyv1.PodDisruptionBudget) bool {
	return pdb.Namespace == p.Namespace && MatchesSelector(pdb.Spec.Selector, p.Labels)
}

// PDBAllowance predicts the eviction API's responses to a sequence of evictions.
type PDBAllowance struct {
	pdbs     []*policyv1.PodDisruptionBudget
	consumed map[*policyv1.PodDisruptionBudget]int32
}

// NewPDBAllowance starts from the current status of pdbs.
func NewPDBAllowance(pdbs []*policyv1.PodDisruptionBudget) PDBAllowance {
	return PDBAllowance{pdbs: pdbs, consumed: map[*policyv1.PodDisruptionBudget]int32{}}
}

// Consume returns the names of the PodDisruptionBudgets that reject the pod's eviction. If none does, it counts the eviction.
func (a PDBAllowance) Consume(p *corev1.Pod) []string {
	var names []string
	var pdb *policyv1.PodDisruptionBudget
	for _, candidate := range a.pdbs {
		if isSelectedByPDB(p, candidate) {
			names, pdb = append(names, candidate.Name), candidate
		}
	}
	switch {
	case pdb == nil, p.Status.Phase == corev1.PodPending:
		return nil
	case len(names) > 1: // the API server rejects the eviction regardless of their status
		return names
	case !IsReady(p) && allowsUnhealthyEviction(pdb):
		return nil
	case pdb.Status.ObservedGeneration < pdb.Generation, a.consumed[pdb] >= pdb.Status.DisruptionsAllowed:
		return names
	}
	a.consumed[pdb]++
	return nil
}

func allowsUnhealthyEviction(pdb *policyv1.PodDisruptionBudget) bool {
	if policy := pdb.Spec.UnhealthyPodEvictionPolicy; policy != nil && *policy == policyv1.AlwaysAllow {
		return true
	}
	return pdb.Status.DesiredHealthy > 0 && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
}

// MatchesSelector reports whether selector matches podLabels. It is false for a nil or malformed selector.
func MatchesSelector(selector *metav1.LabelSelector, podLabels map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(podLabels))
}
