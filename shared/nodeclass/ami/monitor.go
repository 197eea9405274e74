package ami

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/heal"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

const (
	// joinTimeout is how long a node may take to initialize. It is below the 15 minutes after which Karpenter deletes an
	// unregistered NodeClaim.
	joinTimeout = 10 * time.Minute
	// slowJoinTimeout replaces joinTimeout for Windows, bare-metal and accelerated nodes.
	slowJoinTimeout = 30 * time.Minute
	// monitoringWindow is how long after a proven change a join failure is still attributed to that change.
	monitoringWindow = 24 * time.Hour
)

// joinStatus groups the NodeClaims on a set of AMIs by initialization state.
type joinStatus struct {
	initialized, joining, failing inventory.NodeClaims
	// undecodable NodeClaims have unknown conditions, so they may have initialized.
	undecodable inventory.NodeClaims
	// waitingSince is the new value of history.WaitingSince.
	waitingSince time.Time
}

// classifyNodeClaims groups the nodeClaims whose AMI is in ids. Karpenter deletes and relaunches an unregistered slow node
// before slowJoinTimeout expires, so that timeout is measured from waitingSince, the launch time of the first such node.
func classifyNodeClaims(nodeClaims inventory.NodeClaims, ids []string, isWindows bool, waitingSince, now time.Time) joinStatus {
	status := joinStatus{waitingSince: waitingSince}
	for _, nodeClaim := range nodeClaims {
		onAMI := slices.Contains(ids, nodeClaim.ImageID)
		age := now.Sub(nodeClaim.LaunchedAt)
		switch isSlow := isWindows || nodeClaim.Metal || nodeClaim.Accelerated; {
		case nodeClaim.Undecodable && (onAMI || nodeClaim.Class == ""):
			status.undecodable = append(status.undecodable, nodeClaim)
		case !onAMI:
		case nodeClaim.Initialized:
			status.initialized = append(status.initialized, nodeClaim)
		case nodeClaim.LaunchedAt.IsZero() || age < joinTimeout || now.Before(nodeClaim.RebootDeadline):
			status.joining = append(status.joining, nodeClaim)
		case !isSlow || age >= slowJoinTimeout:
			status.failing = append(status.failing, nodeClaim)
		case !nodeClaim.Registered && !waitingSince.IsZero() && now.Sub(waitingSince) >= slowJoinTimeout:
			status.failing = append(status.failing, nodeClaim)
		default:
			status.joining = append(status.joining, nodeClaim)
			if !nodeClaim.Registered && status.waitingSince.IsZero() {
				status.waitingSince = nodeClaim.LaunchedAt
			}
		}
	}
	return status
}

func (e *classEvaluator) getJoinStatus(ids []string) joinStatus {
	return classifyNodeClaims(e.nodeClaims, ids, e.class.Spec.OS() == string(corev1.Windows), e.history.WaitingSince, e.run.Now())
}

// HistoryUpdate is a write of only the history annotation.
type HistoryUpdate struct {
	plan.Change
	Class   *karpenter.NodeClass
	History string
}

// planHistoryUpdate returns the history write that is due, or nil. It records one transition per run, so that each publishes
// its own event.
func (e *classEvaluator) planHistoryUpdate(ctx context.Context, status joinStatus) *HistoryUpdate {
	next := e.history
	change := plan.Change{Entry: e.newEntry(), Reason: report.AMIRecorded}
	isNewlyProven := len(status.initialized) > 0 && !next.Proven
	switch {
	case e.divergence == divergenceNoHistory:
		// Only the terms of a Ready class are a valid rollback target. A class that follows a parameter gets its history from its first
		// update: creating one here would mask that another tool erased it.
		if len(e.pools) == 0 || !heal.IsReady(e.class) || len(spec.GetFollowedParameters(e.class)) > 0 {
			return nil
		}
		next.Proven = isNewlyProven
		change.Message = "records the current AMIs " + e.liveSelection.String() + " as the baseline for the next change"
	case e.divergence == divergenceTermsChanged, e.divergence == divergenceAMIsChanged:
		change.Action, change.Reason = report.ClassAMIChanged, report.AMIChanged
		change.Entry.Evidence = e.formatPreviousTerms(ctx)
		change.Message = fmt.Sprintf("records that %s changed the AMIs to %s, and monitors the new nodes", e.describeChangeSource(), e.describeCurrentAMIs())
	case isNewlyProven && next.Source != sourceRollback:
		next.Proven, next.WaitingSince = true, time.Time{}
		change.Action, change.Reason = report.ClassAMIProven, report.AMIProven
		change.Entry.Evidence = []string{"initialized: " + status.initialized.String()}
		change.Message = fmt.Sprintf("records that a node has initialized on %s, which disables automatic rollback", status.initialized[0].ImageID)
	case e.divergence == divergenceAMIsResolved:
		change.Message = "records the resolved AMIs " + e.describeCurrentAMIs()
	case !status.waitingSince.Equal(next.WaitingSince) && !next.Proven && !isNewlyProven:
		next.WaitingSince = status.waitingSince
		change.Message = "records that new nodes have failed to register since " + status.waitingSince.UTC().Format(time.RFC3339)
	default:
		return nil
	}
	return &HistoryUpdate{Change: change, Class: e.class, History: next.String()}
}

// describeCurrentAMIs formats the terms and the AMI IDs that they resolve to.
func (e *classEvaluator) describeCurrentAMIs() string {
	if len(e.liveSelection.PinnedIDs()) > 0 || len(e.history.IDs) == 0 {
		return e.liveSelection.String()
	}
	return fmt.Sprintf("%s (%s)", e.liveSelection, strings.Join(e.history.IDs, ", "))
}

// formatPreviousTerms returns the previous terms as evidence lines, or nil if they are unknown.
func (e *classEvaluator) formatPreviousTerms(ctx context.Context) []string {
	previous := e.getPreviousTerms(ctx)
	if len(previous.Terms) == 0 {
		return nil
	}
	return append([]string{"to roll back, set these spec fields in the class's manifest:"}, previous.ToYAMLLines()...)
}

// planAutomaticRollback plans the rollback of a set-ami or followed change whose nodes fail to join. It never does so after a
// node has initialized, because that would replace healthy nodes. Other failures are returned as a Problem.
func (e *classEvaluator) planAutomaticRollback(ctx context.Context, status joinStatus) (*Update, error) {
	h := e.history
	proven := h.Proven || len(status.initialized) > 0
	recent := e.run.Now().Sub(h.ChangedAt) <= monitoringWindow && (h.Source != sourceFirstObserved || len(h.PreviousIDs) > 0)
	if len(status.failing) == 0 || proven && !recent {
		return nil, nil
	}
	first, phase := status.failing[0], "register"
	if first.Registered {
		phase = "initialize"
	}
	problem := fmt.Sprintf("%s on %s did not %s within the join timeout", report.FormatCount(len(status.failing), "node"), first.ImageID, phase)
	entry := e.newEntry()
	entry.Evidence = []string{"failing NodeClaims: " + status.failing.String()}
	entry.Related = status.failing.Refs()
	if first.InitializedMessage != "" {
		entry.Evidence = append(entry.Evidence, fmt.Sprintf("Initialized condition of NodeClaim %s: %.300s", first.Name, first.InitializedMessage))
	}
	entry.Fix = e.buildRollbackCommand(ctx, shell.FormatCommand("kubectl", "describe", "nodeclaim", first.Name))
	switch {
	case h.Source == sourceRollback:
		return nil, plan.Problemf(entry, report.NodesNotJoining, "%s, although the class was rolled back: the cause is probably not the AMI", problem)
	case proven:
		entry.Evidence = append(entry.Evidence, e.formatPreviousTerms(ctx)...)
		return nil, plan.Problemf(entry, report.NodesNotJoining, "%s; other nodes have joined since the change, so there is no automatic rollback", problem)
	case h.Source != sourceFollow && h.Source != sourceSetAMI:
		entry.Evidence = append(entry.Evidence, e.formatPreviousTerms(ctx)...)
		return nil, plan.Problemf(entry, report.NodesNotJoining, "%s, and no node has joined; %s set these AMIs, so there is no automatic rollback", problem, e.describeChangeSource())
	case len(status.undecodable) > 0:
		return nil, plan.Problemf(entry, report.NodesNotJoining, "%s; NodeClaim %s cannot be decoded and may have joined, so there is no automatic rollback", problem, status.undecodable)
	}
	rollbackTarget, err := e.findRollbackTarget(ctx)
	if err == nil && len(h.PreviousIDs) == 0 {
		err = newValidationError("the previous terms resolved to no AMIs")
	}
	if isValidationError(err) {
		entry.Evidence = append(entry.Evidence, err.Error())
		return nil, plan.Problemf(entry, report.NodesNotJoining, "%s, and no previous AMIs are available for a rollback", problem)
	} else if err != nil {
		return nil, err
	}
	entry.Evidence = append(entry.Evidence, "no node has initialized on "+strings.Join(h.getAddedIDs(), " or "))
	message := fmt.Sprintf("rolls back to %s, because %s", rollbackTarget.selection, problem)
	return e.planRollback(ctx, rollbackTarget, plan.Change{Entry: entry, Reason: report.NodesNotJoining, Message: message}), nil
}
