package karpenter

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// MatchesLabels reports whether a node with labels satisfies requirement, as the scheduler evaluates it.
func MatchesLabels(requirement corev1.NodeSelectorRequirement, labels map[string]string) (bool, error) {
	terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{requirement}}}
	return nodeaffinity.NewLazyErrorNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: terms}).Match(&corev1.Node{Labels: labels})
}
