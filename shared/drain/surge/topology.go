package surge

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

// A released pod keeps its labels, so the scheduler counts it when it evaluates the replacement's topology constraints.

// excludesReplacement reports whether a required term of the pod can make its replacement unschedulable while the pod
// runs: anti-affinity to itself in a zone, or affinity to itself on its cordoned host.
func excludesReplacement(p *corev1.Pod) bool {
	affinity := ptr.Deref(p.Spec.Affinity, corev1.Affinity{})
	antiAffinityTerms := ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution
	affinityTerms := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{}).RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(antiAffinityTerms, func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey != corev1.LabelHostname && pod.MatchesSelector(term.LabelSelector, p.Labels)
	}) || slices.ContainsFunc(affinityTerms, func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey == corev1.LabelHostname && pod.MatchesSelector(term.LabelSelector, p.Labels)
	})
}

// hasSelfSpread reports whether a spread constraint or a preferred anti-affinity term of the pod selects the pod itself,
// in a domain larger than a host. The replacement would then avoid the domain that the eviction is about to vacate.
func hasSelfSpread(p *corev1.Pod) bool {
	antiAffinity := ptr.Deref(ptr.Deref(p.Spec.Affinity, corev1.Affinity{}).PodAntiAffinity, corev1.PodAntiAffinity{})
	return slices.ContainsFunc(p.Spec.TopologySpreadConstraints, func(constraint corev1.TopologySpreadConstraint) bool {
		return constraint.TopologyKey != corev1.LabelHostname && pod.MatchesSelector(constraint.LabelSelector, p.Labels)
	}) || slices.ContainsFunc(antiAffinity.PreferredDuringSchedulingIgnoredDuringExecution, func(weighted corev1.WeightedPodAffinityTerm) bool {
		term := weighted.PodAffinityTerm
		return term.TopologyKey != corev1.LabelHostname && pod.MatchesSelector(term.LabelSelector, p.Labels)
	})
}
