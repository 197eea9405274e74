package volume

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// IsLocal reports whether volume, which is mounted on node, stores its data on that node's disks. Any one indication
// is sufficient, because a false negative can lose data.
func IsLocal(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	pinnedNames, _ := ListPinnedNodeNames(volume)
	return volume.Spec.Local != nil || volume.Spec.HostPath != nil || len(pinnedNames) > 0 || IsPinnedToNode(volume, node)
}

// IsPinnedToNode reports whether the node affinity of volume selects node individually: by its name under any key, or
// by its value of a label that identifies one node. The volume need not be mounted.
func IsPinnedToNode(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	for _, term := range getAffinityTerms(volume) {
		for _, requirement := range listInRequirements(term) {
			label, hasLabel := node.Labels[requirement.Key]
			matchesLabel := hasLabel && isNodeIdentityKey(requirement.Key) && slices.Contains(requirement.Values, label)
			if matchesLabel || slices.Contains(requirement.Values, node.Name) {
				return true
			}
		}
	}
	return false
}

// ListPinnedNodeNames returns the values by which the node affinity of volume selects individual nodes. It needs no
// Node, so it also works after the Node is deleted. isExclusive reports that every term has such a value, so that no
// other node can mount the volume.
func ListPinnedNodeNames(volume *corev1.PersistentVolume) (names []string, isExclusive bool) {
	terms := getAffinityTerms(volume)
	isExclusive = len(terms) > 0
	for _, term := range terms {
		previousCount := len(names)
		for _, requirement := range listInRequirements(term) {
			if isNodeIdentityKey(requirement.Key) {
				names = append(names, requirement.Values...)
			}
		}
		isExclusive = isExclusive && len(names) > previousCount
	}
	return names, isExclusive
}

// isNodeIdentityKey reports whether key is the field metadata.name, the label kubernetes.io/hostname, or a label that
// a CSI driver for local disks uses instead, such as topology.topolvm.io/node or openebs.io/nodename.
func isNodeIdentityKey(key string) bool {
	suffix := strings.ToLower(key[strings.LastIndex(key, "/")+1:])
	return slices.Contains([]string{"metadata.name", "hostname", "node", "nodename", "nodeid"}, suffix)
}

func getAffinityTerms(volume *corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return nil
	}
	return volume.Spec.NodeAffinity.Required.NodeSelectorTerms
}

// listInRequirements returns the label and field requirements of term whose operator is In.
func listInRequirements(term corev1.NodeSelectorTerm) []corev1.NodeSelectorRequirement {
	return slices.DeleteFunc(slices.Concat(term.MatchExpressions, term.MatchFields), func(requirement corev1.NodeSelectorRequirement) bool {
		return requirement.Operator != corev1.NodeSelectorOpIn
	})
}
