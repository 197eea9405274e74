package reap

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

var errLaunched = errors.New("the NodeClaim's status.providerID was set after it was read")

// finalizeUnlaunchedNodeClaims handles the requested names for which no Node exists. If one is a deleting NodeClaim that
// never launched, its finalizers are removed. Without a providerID there is no instance whose termination could be
// verified, so only an operator's request does this.
func (r *reaper) finalizeUnlaunchedNodeClaims(ctx context.Context, unknown []report.Object) {
	parallel.ForEach(machineConcurrency, unknown, func(object report.Object) {
		entry := report.Entry{Object: object}
		nodeClaim, err := karpenter.NodeClaims(r.Cluster).Get(ctx, object.Name)
		switch {
		case err != nil:
			r.Report(entry.WithError(err))
		case nodeClaim == nil:
			r.Report(entry.WithOutcome(report.Skipped, report.NothingLeft, "no Node or NodeClaim is named "+object.Name+"; a sweep finds the remaining objects of a deleted Node"))
		default:
			r.Report(r.finalizeUnlaunchedNodeClaim(ctx, nodeClaim))
		}
	})
}

func (r *reaper) finalizeUnlaunchedNodeClaim(ctx context.Context, nodeClaim *karpenter.NodeClaim) report.Entry {
	entry := report.Entry{Object: nodeClaim.Ref()}
	blocker, err := r.findFinalizationBlocker(ctx, nodeClaim)
	if err != nil {
		return entry.WithError(err)
	}
	if blocker != "" {
		return entry.WithOutcome(report.Finding, report.ClaimNotReleased, "the finalizers of NodeClaim "+nodeClaim.Name+" were not removed: "+blocker)
	}
	writer := karpenter.NodeClaims(r.Cluster).Guard(nodeClaim, func(latest *karpenter.NodeClaim) error {
		if latest.Status.ProviderID != "" {
			return errLaunched
		}
		return nil
	})
	switch err := writer.RemoveFinalizers(ctx, health.RemovableFinalizers(r.Settings.Reaper.ExtraFinalizers)...); {
	case kube.IsStaleTarget(err) || errors.Is(err, errLaunched):
		return entry.WithOutcome(report.Skipped, report.Overtaken, "skipped: "+err.Error())
	case err != nil:
		return entry.WithError(err)
	case !writer.HasWritten:
		return entry.WithOutcome(report.Finding, report.ForeignFinalizer, fmt.Sprintf(
			"finalizer %s blocks the deletion of NodeClaim %s: add it to EXTRA_FINALIZERS to allow its removal", strings.Join(nodeClaim.Finalizers, ", "), nodeClaim.Name))
	}
	entry.Action = report.NodeReaped
	entry.Evidence = []string{"EC2 has no live instance with the tag " + karpenter.NodeClaimTag + "=" + nodeClaim.Name, "no Node has an owner reference to the NodeClaim"}
	return entry.WithOutcome(r.ChangeOutcome(), report.ClaimNeverLaunched, "NodeClaim "+nodeClaim.Name+" never launched an instance, so its finalizers can be removed")
}

// findFinalizationBlocker returns the reason why nodeClaim may still have an instance or a Node, or "".
func (r *reaper) findFinalizationBlocker(ctx context.Context, nodeClaim *karpenter.NodeClaim) (string, error) {
	switch {
	case nodeClaim.Status.ProviderID != "":
		return "it has launched " + nodeClaim.Status.ProviderID, nil
	case nodeClaim.DeletionTimestamp == nil:
		return "it is not being deleted, so it may be launching: delete it first", nil
	case r.Now().Sub(machine.DeletionTime(nodeClaim)) < health.StuckDeletionThreshold:
		return "it has been deleting for less than 15 minutes, and Karpenter may still finish that", nil
	}
	tagged, err := r.AWS.DescribeInstancesByFilter(ctx, "tag:"+karpenter.NodeClaimTag, []string{nodeClaim.Name})
	if err != nil {
		return "", err
	}
	for _, described := range tagged {
		if described.State.IsAlive() {
			return fmt.Sprintf("instance %s is tagged with its name, and is %s", described.ID, described.State), nil
		}
	}
	// The garbage collector would delete such a Node along with its owner.
	var blocker string
	err = r.Cluster.Nodes().ForEachMetadata(ctx, kube.Query{}, func(node *metav1.PartialObjectMetadata) {
		if karpenter.GetOwnerNodeClaimName(node) == nodeClaim.Name {
			blocker = "Node " + node.Name + " has an owner reference to it"
		}
	})
	return blocker, err
}
