package drain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// This file renders a Status and a changeLog as text. No decision depends on that text.

// tense is the form of "to be" in a message about changes.
type tense struct{ singular, plural string }

var (
	pastTense   = tense{"was", "were"}
	futureTense = tense{"will be", "will be"}
)

func (t tense) formatClause(podCount int, participle string) string {
	verb := t.plural
	if podCount == 1 {
		verb = t.singular
	}
	return fmt.Sprintf("%s %s %s", report.FormatCount(podCount, "pod"), verb, participle)
}

func (c *changeLog) formatCounts(t tense) string {
	clauses := []string{t.formatClause(len(c.pods[podEvicted]), "evicted")}
	if count := len(c.pods[podReplaced]); count > 0 {
		clauses[0] += fmt.Sprintf(" (%d replaced first)", count)
	}
	if count := len(c.pods[podLastCall]); count > 0 {
		clauses = append(clauses, t.formatClause(count, "deleted at last call"))
	}
	if count := len(c.pods[podReleased]) - len(c.pods[podReplaced]); count > 0 {
		clauses = append(clauses, t.formatClause(count, "released"))
	}
	if count := len(c.pods[podRestored]); count > 0 {
		clauses = append(clauses, t.formatClause(count, "restored"))
	}
	if count := len(c.pods[podUnmanaged]); count > 0 {
		clauses = append(clauses, report.FormatCount(count, "pod")+" will not be recreated")
	}
	return strings.Join(clauses, "; ")
}

func describeDecisions(decisions predict.Decisions) (lines []string) {
	for _, decision := range decisions {
		lines = append(lines, decision.Describe())
	}
	return lines
}

// describeAll returns one line for each item that the drain waits for.
func (s Status) describeAll() []string {
	lines := slices.Concat(describeDecisions(s.listBlockedDecisions()), describeDecisions(s.WaitingPods), s.describeOther())
	for _, failed := range s.FailedPods {
		lines = append(lines, failed.Err.Error())
	}
	return lines
}

// describeOther returns one line for each item other than an unevicted pod.
func (s Status) describeOther() (lines []string) {
	for _, p := range s.TerminatingPods {
		line := "pod " + kube.NamespacedName(p) + " is terminating"
		if len(p.Finalizers) > 0 {
			line += fmt.Sprintf(", and has the finalizers %v", p.Finalizers)
		}
		lines = append(lines, line)
	}
	for _, name := range s.AttachedVolumes {
		lines = append(lines, "volume "+name+" is still attached")
	}
	if !s.LoadBalancerHoldEnd.IsZero() {
		lines = append(lines, "LOAD_BALANCER_HOLD ends at "+timeutil.FormatUTC(s.LoadBalancerHoldEnd))
	}
	if s.Queue == nil {
		return lines
	}
	for _, baseline := range s.Queue.Workloads {
		lines = append(lines, fmt.Sprintf("queued until %s has %s again", baseline.Workload, report.FormatCount(baseline.ReadyReplicas, "ready pod")))
	}
	if len(s.Queue.Nodes) > 0 {
		return append(lines, "queued behind "+report.JoinTruncated(s.Queue.Nodes, 3))
	}
	if len(s.Queue.Workloads) == 0 {
		return append(lines, "queued until the other nodes of the request are cordoned")
	}
	return lines
}
