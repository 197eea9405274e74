package drain

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
)

// nodeClaimState is the progress of the NodeClaim's deletion.
type nodeClaimState struct {
	// isDone is true after the deletion has succeeded, or has failed permanently.
	isDone bool
	err    error
	// dataAtRisk lists what the end of the instance destroys. It is valid if hasCheckedData is true.
	dataAtRisk     []string
	hasCheckedData bool
}

func (d *drain) getNodeClaimDeletion() (deletion trigger.NodeClaimDeletion) {
	for _, cause := range d.listCauses() {
		deletion = max(deletion, trigger.GetTraits(cause).NodeClaimDeletion)
	}
	return deletion
}

// canDeleteNodeClaim reports whether the NodeClaim may be deleted. From then on Karpenter applies its own rules: it does not wait
// for pods that tolerate its taint, and it deletes blocked pods after the NodePool's terminationGracePeriod.
// The deletion is irreversible, so it also needs EC2's confirmation of the cause.
func (d *drain) canDeleteNodeClaim(decisions predict.Decisions) bool {
	deletion := d.getNodeClaimDeletion()
	if deletion == trigger.DeleteNever || !d.IsConfirmed() || d.NodeClaim == nil || d.nodeClaim.isDone {
		return false
	}
	if deletion == trigger.DeleteWhenEmpty && (!d.nodeClaim.hasCheckedData || len(d.nodeClaim.dataAtRisk) > 0) {
		return false
	}
	return !slices.ContainsFunc(decisions, func(decision predict.Decision) bool {
		if decision.Action == predict.ActionNone || decision.Action == predict.ActionAwaitExit || d.evictor.GetResult(decision.Pod).IsAccepted {
			return false
		}
		return deletion == trigger.DeleteWhenEmpty || pod.ToleratesCordon(decision.Pod) && decision.Action != predict.ActionSkip
	})
}

// deleteNodeClaim makes Karpenter launch a replacement now. The finalizer stays, so Karpenter terminates the instance.
func (d *drain) deleteNodeClaim(ctx context.Context) {
	writer := karpenter.NodeClaims(d.Cluster).Guard(d.NodeClaim, nil)
	err := writer.Delete(ctx)
	d.nodeClaim.err = trigger.IgnoreStaleTarget(err)
	d.nodeClaim.isDone = d.nodeClaim.err == nil || trigger.IsPermanent(err)
	verb := "was"
	if d.Mode.DryRun {
		verb = "will be"
	}
	if writer.HasWritten {
		d.changes.markNodeChanged()
		d.changes.addNote("NodeClaim " + d.NodeClaim.Name + " " + verb + " deleted, so that Karpenter launches a replacement")
	}
}

// checkDataAtRisk finds, once, what a scheduled stop or retirement would destroy: the node's local volumes, and whatever
// its do-not-disrupt annotation protects. After an error it is repeated in the next reconcile.
func (d *drain) checkDataAtRisk(ctx context.Context, pods []*corev1.Pod) {
	if d.nodeClaim.hasCheckedData || d.getNodeClaimDeletion() != trigger.DeleteWhenEmpty {
		return
	}
	boundVolumes, err := d.persistentVolumes.Get(time.Minute, func() ([]*corev1.PersistentVolume, error) {
		return volume.ListBound(ctx, d.Cluster, kube.Query{Cached: true})
	})
	if d.nodeClaim.err = err; err != nil {
		d.nodeClaim.isDone = trigger.IsPermanent(err)
		d.nodeClaim.hasCheckedData = d.nodeClaim.isDone
		return
	}
	d.nodeClaim.hasCheckedData = true
	for _, name := range volume.ListLocalNames(boundVolumes, d.node.Object, pods) {
		d.nodeClaim.dataAtRisk = append(d.nodeClaim.dataAtRisk, "the data of the local PersistentVolume "+name+" will be lost")
	}
	if d.node.Object.Annotations[pod.DoNotDisrupt] == "true" || d.NodeClaim != nil && d.NodeClaim.Annotations[pod.DoNotDisrupt] == "true" {
		d.nodeClaim.dataAtRisk = append(d.nodeClaim.dataAtRisk, "the node has the annotation "+pod.DoNotDisrupt+", which EC2 does not honour")
	}
}
