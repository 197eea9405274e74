package ami

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
)

// changeSource identifies what last changed a class's AMIs.
type changeSource string

const (
	sourceApply    changeSource = "apply"
	sourceFollow   changeSource = "follow"
	sourceSetAMI   changeSource = "set-ami"
	sourceRollback changeSource = "rollback"
	// The remaining sources are changes that nodemedic observed and did not make.
	sourceExternal      changeSource = "other"     // another field manager changed the terms
	sourceKarpenter     changeSource = "karpenter" // the same terms now resolve to other AMIs
	sourceFirstObserved changeSource = "first-seen"
)

func (m changeSource) isNodemedic() bool {
	return m == sourceApply || m == sourceFollow || m == sourceSetAMI || m == sourceRollback
}

// history is the stored record of the last change to a class's AMIs. Later releases may add fields; an incompatible change
// increments Version.
type history struct {
	Version     int          `json:"version"`
	Source      changeSource `json:"by"`
	ChangedAt   time.Time    `json:"at"`                 // nanosecond precision distinguishes concurrent invocations' writes
	IDs         []string     `json:"ids,omitempty"`      // the resolved AMI IDs; empty until resolved
	PreviousIDs []string     `json:"previous,omitempty"` // the resolved AMI IDs of the previous terms
	Proven      bool         `json:"proven,omitempty"`   // a node has initialized on a new AMI
	// ParameterValues are the followed parameters' values at the time of the change. Following resumes when they differ.
	ParameterValues []string `json:"parameter,omitempty"`
	Rejected        []string `json:"rejected,omitempty"` // the rolled-back IDs and aliases, newest last

	// Release 0.1.0 wrote neither selection. Its terms are IDs and PreviousIDs, with the class's current family.
	Selection         *karpenter.AMISelection `json:"selection,omitempty"`
	PreviousSelection *karpenter.AMISelection `json:"previousSelection,omitempty"`
	// WaitingSince is the launch time of the first slow node that exceeded joinTimeout. It persists after that NodeClaim is
	// deleted.
	WaitingSince time.Time `json:"waitingSince,omitzero"`
}

const (
	historyVersion   = 1
	maxRejectedCount = 20
)

// parseHistory decodes class's history annotation. It returns the zero history if the annotation is absent.
func parseHistory(class *karpenter.NodeClass) (h history, err error) {
	text, exists := class.Annotations[spec.HistoryAnnotation]
	if exists && (json.Unmarshal([]byte(text), &h) != nil || h.Version != historyVersion) {
		return history{}, fmt.Errorf("annotation %s is invalid or from a later release, so the rejected AMIs and the rollback target are unknown", spec.HistoryAnnotation)
	}
	return h, nil
}

// isManaged reports whether class follows a parameter or nodemedic made its last AMI change.
func isManaged(class *karpenter.NodeClass, h history) bool {
	return len(spec.GetFollowedParameters(class)) > 0 || h.Source.isNodemedic()
}

// amiState is an AMI selection and, if known, the AMI IDs that it resolves to.
type amiState struct {
	selection karpenter.AMISelection
	ids       []string
}

func (evaluator amiState) isKnown() bool { return len(evaluator.selection.Terms) > 0 }

// toArguments returns the set-ami arguments for the state: the alias or the IDs.
func (evaluator amiState) toArguments() []string {
	if parsed, err := alias.Parse(evaluator.selection.Alias()); err == nil {
		return []string{parsed.String()}
	}
	return evaluator.ids
}

func newAMIState(selection *karpenter.AMISelection, ids []string, live karpenter.AMISelection) amiState {
	if selection == nil {
		return amiState{live.WithIDs(ids), ids}
	}
	return amiState{*selection, ids}
}

// getResultState returns the state after the recorded change. live is the class's current selection.
func (h history) getResultState(live karpenter.AMISelection) amiState {
	return newAMIState(h.Selection, h.IDs, live)
}

// getPreviousState returns the state before the recorded change, which is the rollback target.
func (h history) getPreviousState(live karpenter.AMISelection) amiState {
	return newAMIState(h.PreviousSelection, h.PreviousIDs, live)
}

// matchesSelection reports whether live equals the selection after the recorded change.
func (h history) matchesSelection(live karpenter.AMISelection) bool {
	return h.getResultState(live).selection.Equal(live)
}

// getAddedIDs returns the IDs that are not in PreviousIDs.
func (h history) getAddedIDs() []string { return subtractIDs(h.IDs, h.PreviousIDs) }

// recordChange returns the history after source changes the state from from to to.
func (h history) recordChange(source changeSource, from, to amiState, now time.Time) history {
	updated := history{Version: historyVersion, Source: source, ChangedAt: now.UTC(), IDs: to.ids, Selection: &to.selection, Rejected: h.Rejected}
	if source.isNodemedic() {
		updated.Rejected = subtractIDs(h.Rejected, to.toArguments())
	}
	if source == sourceRollback {
		rejected := slices.Concat(updated.Rejected, subtractIDs(from.toArguments(), to.toArguments()))
		updated.Rejected = rejected[max(0, len(rejected)-maxRejectedCount):]
		return updated
	}
	updated.PreviousIDs = from.ids
	if from.isKnown() {
		updated.PreviousSelection = &from.selection
	}
	return updated
}

func (h history) String() string { return string(kube.MustMarshalJSON(h)) }

// divergence is how a class differs from its history.
type divergence int

const (
	divergenceNone divergence = iota
	divergenceNoHistory
	divergenceTermsChanged
	divergenceAMIsChanged  // the terms are unchanged
	divergenceAMIsResolved // Karpenter has resolved the terms of the recorded change
)

// detectDivergence compares class with the history. It also returns the AMI IDs that the class's terms resolve to, if known.
func (h history) detectDivergence(class *karpenter.NodeClass) (divergence, []string) {
	live := class.Spec.AMISelection()
	ids := live.PinnedIDs()
	if len(ids) == 0 && h.isResolved(class) {
		ids = getStatusIDs(class)
	}
	unknownIDs := subtractIDs(ids, h.IDs)
	switch {
	case !h.getResultState(live).isKnown():
		return divergenceNoHistory, ids
	case !h.matchesSelection(live):
		return divergenceTermsChanged, ids
	case len(unknownIDs) == 0:
		return divergenceNone, h.IDs
	case len(h.IDs) == 0:
		return divergenceAMIsResolved, ids
	case live.Alias() != "" && len(unknownIDs) < len(ids) && !strings.HasSuffix(live.Alias(), "@latest"):
		return divergenceAMIsResolved, ids // an unrecognized variant of the same release
	}
	return divergenceAMIsChanged, ids
}

// isResolved reports whether status.amis reflects the class's current generation.
func (h history) isResolved(class *karpenter.NodeClass) bool {
	condition := meta.FindStatusCondition(class.Status.Conditions, "AMIsReady")
	if condition != nil && condition.ObservedGeneration != 0 {
		return condition.ObservedGeneration >= class.Generation
	}
	// Early Karpenter releases omit observedGeneration, so only an AMI ID absent from the history shows that status is current.
	return len(subtractIDs(getStatusIDs(class), slices.Concat(h.IDs, h.PreviousIDs))) > 0
}

func getStatusIDs(class *karpenter.NodeClass) []string {
	var ids []string
	for _, resolved := range class.Status.AMIs {
		ids = append(ids, resolved.ID)
	}
	return sortUnique(ids)
}
