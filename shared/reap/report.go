package reap

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// reapedAnnotation stores the time at which the reap was announced, on a Node whose deletion a foreign finalizer blocks.
const reapedAnnotation = "nodemedic.io/reaped-at"

// reportOutcome waits for the pod deletions and reports the removal. Only the run that completes a reap announces it with
// an outcome event. Changes by earlier or later runs are only logged.
func (m *removal) reportOutcome(ctx context.Context) {
	pods := summarizeDeletions(ctx, m.deletions)
	wroteNode := m.node != nil && m.node.HasWritten
	changed := pods.changed || wroteNode || m.deleted || m.placeholderCreated
	entry := m.VerdictEntry(m.ChangeOutcome())
	entry.Pods, entry.Workloads = pods.pods, pods.workloads
	problems := slices.Concat(m.problems, pods.buildProblemEntries(m.Entry()))

	switch {
	case m.err != nil:
		problems = append(problems, m.handleAbort(ctx, m.err))
		// On a live node the cordon is reverted and the kubelet restores status.volumesInUse, so those two writes are not
		// reported as a change.
		if pods.changed || m.deleted || changed && !isPreconditionFailure(m.err) {
			m.Report(entry.WithOutcome(m.ChangeOutcome(), report.PartlyReaped, entry.Message+"; its objects were only partially deleted"))
		}
	case changed && (m.deleted || !m.isAlreadyAnnounced()):
		entry.Action = report.NodeReaped
		var nodeClassErr error
		entry.NodeClass, nodeClassErr = m.getNodeClass()
		m.Report(entry)
		if err := cmp.Or(nodeClassErr, m.markNode(ctx), m.markAttachments(ctx)); err != nil {
			problems = append(problems, m.Entry().WithError(err))
		}
	case changed:
		m.Report(entry.WithOutcome(m.ChangeOutcome(), report.LeftoversRemoved, entry.Message+" and was already reaped, but new pods were bound to its Node"))
	case m.OrphanedVolumes != nil && m.OrphanedVolumes.DetachRequested:
		problems = append(problems, m.VolumeNotDetachedFinding())
	case len(problems) == 0:
		m.Report(m.Entry().WithOutcome(report.Skipped, report.NothingLeft, m.Object.Kind+" "+m.Object.Name+" was already deleted"))
	}
	m.Report(problems...)
}

func (m *removal) isAlreadyAnnounced() bool {
	return m.Node != nil && metav1.HasAnnotation(m.Node.ObjectMeta, reapedAnnotation) || m.OrphanedVolumes != nil && m.OrphanedVolumes.DetachRequested
}

func (m *removal) markNode(ctx context.Context) error {
	if !m.hasForeignFinalizer || m.isAlreadyAnnounced() {
		return nil
	}
	err := m.node.Patch(ctx, func(*corev1.Node) *kube.Patch { return newTimestampPatch(reapedAnnotation, m.Now()) })
	if isPreconditionFailure(err) {
		return nil
	}
	return err
}

// getNodeClass returns the NodeClaim's EC2NodeClass and whether it is terminating. The nodeclass function uses this to
// detect that the last NodeClaim of a terminating class may have been deleted.
func (m *removal) getNodeClass() (report.NodeClass, error) {
	if m.NodeClaim == nil || m.NodeClaim.Spec.NodeClassRef.EC2NodeClassName() == "" {
		return report.NodeClass{}, nil
	}
	name := m.NodeClaim.Spec.NodeClassRef.Name
	terminating, err := m.listTerminatingNodeClasses()
	return report.NodeClass{Name: name, Terminating: slices.Contains(terminating, name)}, err
}
