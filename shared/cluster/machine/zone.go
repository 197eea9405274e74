package machine

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// GetZone returns the Availability Zone of node, or "" if it is unknown. The zone in an EC2 providerID takes precedence
// over the topology label: the providerID is immutable, while the label can be missing or edited.
func GetZone(node *corev1.Node) string {
	providerID, _ := instance.ParseProviderID(node.Spec.ProviderID)
	return cmp.Or(providerID.Zone, node.Labels[corev1.LabelTopologyZone])
}
