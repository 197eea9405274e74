// Package heal diagnoses why a class is not Ready, and whether a forced reconcile would fix it. It makes no writes.
package heal

import (
	"encoding/json"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/util/retry"
)

const (
	initialBackoff = 4 * time.Minute // slightly less than the schedule's interval
	maxBackoff     = time.Hour
)

// backoffState is the stored count and time of consecutive heal attempts.
type backoffState struct {
	Version         int       `json:"version"`
	Attempts        int       `json:"attempts"`
	LastAttemptTime time.Time `json:"last"`
}

// parseBackoffState returns the zero state if the annotation is invalid or expired, because an extra heal is harmless.
func parseBackoffState(class *karpenter.NodeClass, now time.Time) (b backoffState) {
	if json.Unmarshal([]byte(class.Annotations[spec.HealAnnotation]), &b) != nil || b.Attempts < 1 || now.Sub(b.LastAttemptTime).Abs() > 2*maxBackoff {
		return backoffState{}
	}
	return b
}

func (b backoffState) getNextAttemptTime() time.Time {
	if b.Attempts == 0 {
		return time.Time{}
	}
	return b.LastAttemptTime.Add(retry.Policy{InitialDelay: initialBackoff, MaxDelay: maxBackoff}.Delay(b.Attempts - 1))
}

// Plan forces Karpenter to recompute a Ready=False condition that may be stale. It never sets a condition's status.
type Plan struct {
	plan.Change
	Class *karpenter.NodeClass
	// BackoffAnnotation is the new value of HealAnnotation. Karpenter's validation cache is keyed on the annotations, so the write
	// also invalidates cached failures.
	BackoffAnnotation string
	// RemovesCondition is set if RemovedConditionType must also be removed.
	RemovesCondition bool

	fault fault
	now   time.Time
}

// IsStillNeeded reports whether latest has the same fault and no concurrent run has healed it.
func (p *Plan) IsStillNeeded(latest *karpenter.NodeClass) bool {
	latestBackoff := latest.Annotations[spec.HealAnnotation]
	isBackoffExpected := latestBackoff == p.Class.Annotations[spec.HealAnnotation] || latestBackoff == p.BackoffAnnotation
	return isBackoffExpected && latest.DeletionTimestamp == nil && diagnoseFault(latest, p.now) == p.fault
}

// Assess returns the heal for class, or its fault as a Problem. Both are nil if it has no fault. isRequested overrides
// HEAL_NODECLASSES and the backoff.
func Assess(run *plan.Run, class *karpenter.NodeClass, isRequested bool) (*Plan, error) {
	now := run.Now()
	diagnosis, backoff := diagnoseFault(class, now), parseBackoffState(class, now)
	if diagnosis.reason == "" {
		return nil, nil
	}
	entry := run.NewClassEntry(class)
	entry.Evidence, entry.Fix = DescribeUnmetConditions(class), diagnosis.fix
	if len(entry.Evidence) == 0 {
		entry.Evidence = []string{"status.conditions has no Ready condition"}
	}
	notReady := "EC2NodeClass " + class.Name + " is not Ready, so its NodePools cannot launch nodes: " + diagnosis.description
	switch {
	case diagnosis.remediation == remediationNone, !isRequested && !run.Settings.NodeClass.Heal:
		return nil, plan.Problemf(entry, diagnosis.reason, "%s", notReady)
	case !isRequested && now.Before(backoff.getNextAttemptTime()):
		entry.Evidence = append(entry.Evidence, "the next heal is due at "+backoff.getNextAttemptTime().UTC().Format(time.RFC3339))
		return nil, plan.Problemf(entry, diagnosis.reason, "%s; the fault persists after %s, so check that API call", notReady, report.FormatCount(backoff.Attempts, "heal"))
	}

	heal := &Plan{Class: class, RemovesCondition: diagnosis.remediation == remediationRemoveCondition, fault: diagnosis, now: now}
	heal.BackoffAnnotation = string(kube.MustMarshalJSON(backoffState{Version: 1, Attempts: backoff.Attempts + 1, LastAttemptTime: now.UTC()}))
	entry.Diff = "+ metadata.annotations." + spec.HealAnnotation + ": " + heal.BackoffAnnotation + "\n"
	if heal.RemovesCondition {
		entry.Diff += "- status.conditions: " + RemovedConditionType + "\n"
	}
	heal.Change = plan.Change{
		Entry: entry, Action: report.ClassHealed, Reason: diagnosis.reason,
		Message: "forces Karpenter to recompute the Ready condition, which replaces no node: " + diagnosis.description,
	}
	return heal, nil
}
