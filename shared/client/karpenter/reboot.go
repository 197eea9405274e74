package karpenter

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
)

// Karpenter 1.16 can reboot an instance to repair it or to replace its root volume. The EC2 launch time does not change.
const (
	rebootIssuedAnnotation = "karpenter.sh/reboot-issued-at"
	// rebootTimeout is how long Karpenter waits for a rebooted node to initialize.
	rebootTimeout = 20 * time.Minute
)

// RebootDeadline returns the time by which a rebooted node must initialize. It is zero if there was no reboot or the node has
// initialized.
func (c *NodeClaim) RebootDeadline() time.Time {
	issuedAt, err := time.Parse(time.RFC3339, c.Annotations[rebootIssuedAnnotation])
	if err != nil {
		return time.Time{}
	}
	// The annotation persists after the reboot. Undecodable conditions count as not initialized.
	if conditions, _ := c.Conditions(); meta.IsStatusConditionTrue(conditions, "Initialized") {
		return time.Time{}
	}
	return issuedAt.Add(rebootTimeout)
}
