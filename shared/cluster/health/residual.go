package health

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// This file has the findings about objects of a terminated instance that the reaper cannot delete.

// ForeignFinalizerFinding returns the finding for a Node or NodeClaim whose deletion is blocked by other controllers'
// finalizers.
func ForeignFinalizerFinding(object report.Object, id instance.ID, finalizers []string) report.Entry {
	return report.Entry{Object: object, Instance: id}.WithOutcome(report.Finding, report.ForeignFinalizer, fmt.Sprintf(
		"instance %s no longer exists, but finalizer %s blocks the deletion of %s %s: add it to EXTRA_FINALIZERS to allow its removal",
		id, strings.Join(finalizers, ", "), object.Kind, object.Name))
}

// VolumeNotDetachedFinding returns the finding for volumes that were marked as not in use, and whose detachment has not
// started.
func (a *Assessment) VolumeNotDetachedFinding() report.Entry {
	finding := a.VerdictEntry(report.Finding).WithOutcome(report.Finding, report.VolumeNotDetached,
		fmt.Sprintf("the volumes of terminated instance %s were marked as not in use, but Kubernetes has not detached them", a.ID))
	for _, name := range a.OrphanedVolumes.AttachmentNames {
		finding.Evidence = append(finding.Evidence, "VolumeAttachment "+name+" still exists")
	}
	finding.Fix = shell.FormatCommand(append([]string{"kubectl", "delete", "volumeattachment"}, a.OrphanedVolumes.AttachmentNames...)...)
	return finding
}

// RemovableFinalizers returns the finalizers that the reaper may remove: Karpenter's, and those in extra.
func RemovableFinalizers(extra []string) []string {
	return append([]string{karpenter.TerminationFinalizer}, extra...)
}

// ListResidualFindings returns the findings about the objects that would remain after a reap of the machine. alreadyReaped
// reports that only those objects remain, so that another reap would change nothing.
func (a *Assessment) ListResidualFindings(extraFinalizers []string) (findings []report.Entry, alreadyReaped bool) {
	if a.Action != ActionDelete {
		return nil, false
	}
	isFinalized := true
	checkFinalizers := func(object metav1.Object, name report.Object) {
		foreign := kube.FinalizersExcept(object, RemovableFinalizers(extraFinalizers)...)
		if len(foreign) > 0 {
			findings = append(findings, ForeignFinalizerFinding(name, a.ID, foreign))
		}
		isFinalized = isFinalized && object.GetDeletionTimestamp() != nil && len(foreign) == len(object.GetFinalizers())
	}
	if a.Node != nil {
		checkFinalizers(a.Node, a.Object)
	}
	if a.NodeClaim != nil {
		checkFinalizers(a.NodeClaim, a.NodeClaim.Ref())
	}
	if a.OrphanedVolumes != nil && a.OrphanedVolumes.DetachRequested {
		findings = append(findings, a.VolumeNotDetachedFinding())
	}
	return findings, isFinalized && len(findings) > 0 && (a.OrphanedVolumes == nil || a.OrphanedVolumes.DetachRequested)
}
