package rescue

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/nodeclass/ownership"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/terminating"
)

// zeroBudgetJSON is a NodePool disruption budget of zero nodes, with no schedule.
const zeroBudgetJSON = `{"nodes":"0"}`

// defaultReasons are the defaults that the Karpenter 1.16 CRD sets on a disruption budget without reasons.
var defaultReasons = sets.New("Empty", "Drifted", "Underutilized")

// isZeroBudget reports whether b is zeroBudgetJSON, with or without CRD defaults.
func isZeroBudget(b karpenter.DisruptionBudget) bool {
	return b.Nodes == "0" && b.Schedule == "" && (b.Reasons == nil || defaultReasons.Equal(sets.New(b.Reasons...)))
}

// addedDisruptionAnnotation marks a pool that had no spec.disruption before its pause, as is possible on Karpenter 1.0.0 to 1.0.3.
const addedDisruptionAnnotation = "nodemedic.io/paused-without-disruption"

// consolidateNever is the consolidateAfter value that such a pool requires before it accepts a disruption budget. On those
// versions it is equivalent to the absent field.
const consolidateNever = "Never"

// disruptionSpec is the part of a pool's spec.disruption that a pause changes.
type disruptionSpec struct {
	Budgets          []json.RawMessage `json:"budgets"`
	ConsolidateAfter string            `json:"consolidateAfter,omitempty"`
}

// describePause returns the evidence lines for the pause of pool, including the field managers that it affects.
func describePause(pool *karpenter.NodePool) []string {
	lines := []string{"disruption of NodePool " + pool.Name + " is paused during the rescue"}
	if slices.ContainsFunc(pool.DisruptionBudgets(), isZeroBudget) {
		return lines // pauseDisruption makes no write
	}
	write := ownership.Write{Changed: []fieldpath.Path{ownership.SpecPath("disruption", "budgets")}, IsTemporary: true}
	for _, line := range ownership.Describe(pool, write) {
		lines = append(lines, "on NodePool "+pool.Name+", "+line)
	}
	return lines
}

// pauseDisruption adds a disruption budget of zero to pool. Disruption budgets are not in the NodePool hash, so no node drifts.
// A pool that already has one is not annotated, so that resumeDisruption does not remove the owner's.
func pauseDisruption(ctx context.Context, run *plan.Run, pool *karpenter.NodePool) error {
	return karpenter.NodePools(run.Cluster).Guard(pool, nil).Patch(ctx, func(pool *karpenter.NodePool) *kube.Patch {
		if slices.ContainsFunc(pool.DisruptionBudgets(), isZeroBudget) {
			return nil
		}
		paused := &disruptionSpec{Budgets: append(slices.Clone(pool.Spec.Disruption.DisruptionBudgets), json.RawMessage(zeroBudgetJSON))}
		annotations := map[string]*string{terminating.PausedAnnotation: new(run.Now().UTC().Format(time.RFC3339))}
		if pool.Spec.Disruption.ConsolidateAfter == "" {
			paused.ConsolidateAfter, annotations[addedDisruptionAnnotation] = consolidateNever, new("true")
		}
		return newDisruptionPatch(paused, annotations)
	})
}

// resumeDisruption removes what pauseDisruption added, and preserves any other change to spec.disruption.
func resumeDisruption(ctx context.Context, run *plan.Run, pool *karpenter.NodePool) (wrote bool, err error) {
	writer := karpenter.NodePools(run.Cluster).Guard(pool, nil)
	err = writer.Patch(ctx, func(pool *karpenter.NodePool) *kube.Patch {
		if _, paused := terminating.GetPauseTime(pool); !paused {
			return nil
		}
		resumed := &disruptionSpec{Budgets: slices.Clone(pool.Spec.Disruption.DisruptionBudgets)}
		// pauseDisruption appends, so an earlier identical entry is the owner's.
		for i, disruptionBudget := range slices.Backward(pool.DisruptionBudgets()) {
			if isZeroBudget(disruptionBudget) {
				resumed.Budgets = slices.Delete(resumed.Budgets, i, i+1)
				break
			}
		}
		if pool.Annotations[addedDisruptionAnnotation] != "" && len(resumed.Budgets) == 0 && pool.Spec.Disruption.ConsolidateAfter == consolidateNever {
			resumed = nil
		}
		return newDisruptionPatch(resumed, map[string]*string{terminating.PausedAnnotation: nil, addedDisruptionAnnotation: nil})
	})
	return writer.HasWritten, err
}

// newDisruptionPatch returns the patch that sets spec.disruption to desired, or removes it if desired is nil.
func newDisruptionPatch(desired *disruptionSpec, annotations map[string]*string) *kube.Patch {
	return &kube.Patch{
		Metadata: kube.MetadataPatch{Annotations: annotations},
		Spec:     fmt.Appendf(nil, `{"disruption":%s}`, kube.MustMarshalJSON(desired)),
	}
}
