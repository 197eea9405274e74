package reap

import (
	"cmp"
	"context"
	"fmt"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/placeholder"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// detachViaPlaceholder unblocks the detachment of a deleted Node's volumes.
func (m *removal) detachViaPlaceholder(ctx context.Context) error {
	created, err := placeholder.CreateAndDelete(ctx, m.Cluster, m.NodeName())
	m.placeholderAttempted, m.detachFailed = true, !created
	if created {
		// The creation also proves that no real Node had the name when the pods were listed.
		m.placeholderCreated, m.prepared = true, true
	}
	switch {
	case err == nil, isPreconditionFailure(err):
		return err
	case !created && kube.IsRejected(err):
		m.problems = append(m.problems, m.Entry().WithOutcome(report.Finding, report.PlaceholderRefused, fmt.Sprintf("the placeholder for Node %s was rejected, so its volumes stay attached for up to six minutes: %v", m.NodeName(), err)))
	default:
		m.problems = append(m.problems, m.Entry().WithError(err))
	}
	return nil
}

// markAttachments sets DetachRequestedAnnotation on each remaining VolumeAttachment. If its controller then fails to
// detach it, later sweeps report a finding instead of repeating the reap.
func (m *removal) markAttachments(ctx context.Context) error {
	var names []string
	switch {
	case m.detachFailed:
	case m.Node != nil:
		names = volume.AttachmentNames(m.Node)
	case m.OrphanedVolumes != nil && !m.OrphanedVolumes.DetachRequested:
		names = m.OrphanedVolumes.AttachmentNames
	}
	return cmp.Or(parallel.Map(parallel.Unlimited, names, func(name string) error {
		attachment, err := m.Cluster.VolumeAttachments().Get(ctx, name)
		if attachment == nil {
			return err
		}
		err = m.Cluster.VolumeAttachments().Guard(attachment, nil).Patch(ctx, func(attachment *storagev1.VolumeAttachment) *kube.Patch {
			// The name does not identify the instance: a new Node with the same name has the same VolumeAttachment names.
			if orphaned, ok := machine.ParseAttachment(attachment); !ok || orphaned.Instance != m.ID || orphaned.DetachRequested {
				return nil
			}
			return newTimestampPatch(machine.DetachRequestedAnnotation, m.Now())
		})
		if kube.IsStaleTarget(err) {
			return nil
		}
		return err
	})...)
}

func newTimestampPatch(key string, at time.Time) *kube.Patch {
	return kube.NewAnnotationPatch(key, new(at.UTC().Format(time.RFC3339)))
}
