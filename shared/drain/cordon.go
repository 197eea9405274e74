package drain

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/drain/eviction"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// cordonTimeout is how long the evictions wait for a Node patch that fails or hangs.
const cordonTimeout = 10 * time.Second

// patchParts selects the changes to a Node that begin a drain.
type patchParts struct{ cordon, exclude, store bool }

// fallbackPatches are tried in order, since an admission policy or webhook may reject only one part.
var fallbackPatches = []patchParts{
	{cordon: true, exclude: true, store: true},
	{cordon: true, store: true},
	{cordon: true},
	{store: true},
}

// beginDrain cordons the Node for the requested cause, and returns the pods that were on it just before. The list is by
// node name, and the guarded request that follows proves that the Node was not recreated.
func (d *drain) beginDrain(ctx context.Context) ([]*corev1.Pod, error) {
	cause := *d.causes.requested
	pods, listErr := d.Cluster.ListPodsOnNode(ctx, d.Node.Name, kube.Cached)
	shouldExclude := listErr == nil && d.needsExclusion() && !d.hasLastLocalEndpoint(ctx, pods)
	if err := d.cordonNode(ctx, cause, startOptions{shouldExclude: shouldExclude, hasEvictablePods: slices.ContainsFunc(pods, isEvictable)}); err != nil {
		return nil, err
	}
	d.hasBegun, d.settleTimer = true, timeutil.StartTimer(settleDuration)
	d.Reader.InvalidateDrains()
	stored, isStored := d.getRecord().Find(cause)
	if trigger.GetTraits(cause).IsRequest {
		d.causes.isRequestStored = !d.Mode.DryRun
	} else if isStored && !stored.Done {
		d.causes.requested = nil
	}
	return pods, listErr
}

func isEvictable(p *corev1.Pod) bool { return pod.IsEvictable(p) && !kube.IsIgnored(p) }

type startOptions struct{ shouldExclude, hasEvictablePods bool }

// cordonNode cordons the Node, excludes it from load balancers and stores cause, in one patch. A forced drain
// continues whatever is rejected. A voluntary drain fails without the cordon and the record, as it could not surge.
func (d *drain) cordonNode(ctx context.Context, cause state.Cause, options startOptions) error {
	timeout, isForced := cordonTimeout, trigger.GetTraits(cause).IsForced
	if !cause.Deadline.IsZero() {
		timeout = max(min(timeout, cause.Deadline.Sub(d.Now())/4), eviction.SlowRequestTimeout)
	}
	patchCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var firstErr, err error
	for _, parts := range fallbackPatches {
		// A stored cause with no deadline counts as cancelled on a Node that is not cordoned.
		if parts.exclude && !options.shouldExclude || !parts.store && !isForced || !parts.cordon && cause.Deadline.IsZero() {
			continue
		}
		err = trigger.Retry(patchCtx, timeout, func(ctx context.Context) error {
			return d.node.Patch(ctx, func(node *corev1.Node) *kube.Patch { return d.newStartPatch(node, cause, parts, options) })
		})
		if firstErr = cmp.Or(firstErr, err); !kube.IsRejected(err) {
			break
		}
	}
	if kube.IsStaleTarget(err) || err != nil && !isForced {
		return err
	}
	d.cordonErr = firstErr
	if d.node.HasWritten {
		d.changes.markNodeChanged()
		return nil
	}
	return d.node.Revalidate(ctx)
}

func (d *drain) newStartPatch(node *corev1.Node, cause state.Cause, parts patchParts, options startOptions) (patch *kube.Patch) {
	traits := trigger.GetTraits(cause)
	if parts.cordon {
		traits.Cordon.At, traits.Cordon.SkipExclusion = d.Now(), !parts.exclude
		patch = cordon.Apply(traits.Cordon)(node)
	}
	record := state.GetRecord(node)
	stored, isStored := record.Find(cause)
	// A duplicate event reopens a finished drain only if there is work. A hook has been confirmed to be active again.
	isRedundant := stored.Done && (cause.CordonOnly || patch == nil && !options.hasEvictablePods && !traits.EndsOnCompletion)
	if !parts.store || isRedundant {
		return patch
	}
	if isStored && !stored.Done && !traits.IsRequest {
		return addRecordToPatch(patch, node, record) // a duplicate keeps the stored deadline
	}
	cause.Done = cause.CordonOnly
	record = record.WithCause(cause)
	// A new request evicts returned pods again, and an instance that is back in a hook has returned to service in between.
	if (traits.IsRequest || traits.EndsOnCompletion) && len(record.ListUnfinished()) == 1 {
		record.Progress = state.Progress{}
	}
	return addRecordToPatch(patch, node, record)
}
