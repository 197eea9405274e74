package machine

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// FilterPossibleAdopters returns the candidates whose kubelet may be using node, regardless of its providerID.
func FilterPossibleAdopters(node *corev1.Node, candidates []instance.Instance) []instance.Instance {
	identity := getNodeIdentity(&Machine{Node: node})
	return slices.DeleteFunc(slices.Clone(candidates), func(candidate instance.Instance) bool { return !identity.matchesInstance(candidate) })
}
