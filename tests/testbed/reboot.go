package testbed

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// MarkRebooting sets the annotation and conditions that Karpenter puts on a NodeClaim whose instance it rebooted age ago.
func (env *Environment) MarkRebooting(t TB, n *Node, age time.Duration) {
	t.Helper()
	nodeClaim := n.NodeClaim()
	env.Update(t, nodeClaim, func() {
		metav1.SetMetaDataAnnotation(&nodeClaim.ObjectMeta, karpv1.RebootIssuedAtAnnotationKey, time.Now().Add(-age).UTC().Format(time.RFC3339Nano))
	})
	env.UpdateStatus(t, nodeClaim, func() {
		nodeClaim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeRebooting, karpv1.RebootReasonIssued, "rebooting")
		nodeClaim.StatusConditions().SetUnknownWithReason(karpv1.ConditionTypeInitialized, karpv1.RebootReasonRebooting, "node is rebooting")
	})
}

// MarkRebooted sets the conditions that Karpenter puts on a NodeClaim after a reboot. The reboot annotation remains.
func (env *Environment) MarkRebooted(t TB, n *Node) {
	t.Helper()
	nodeClaim := n.NodeClaim()
	env.UpdateStatus(t, nodeClaim, func() {
		nodeClaim.StatusConditions().SetFalse(karpv1.ConditionTypeRebooting, karpv1.RebootReasonSucceeded, "rebooted")
		nodeClaim.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized)
	})
}
