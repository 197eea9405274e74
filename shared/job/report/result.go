package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// Result is the complete output of one run. The Lambda response, the logs, the metrics, the outcome events and the CLI
// output are derived from it.
type Result struct {
	Cluster  string  `json:"cluster"`
	Function string  `json:"function"`
	Version  string  `json:"version,omitempty"` // of the build that ran
	DryRun   bool    `json:"dryRun"`
	Manual   bool    `json:"-"` // an operator requested the run
	Entries  []Entry `json:"entries"`
}

// NormalizeVersion returns version, or "0.1.0" if it is empty. Only 0.1.0 omitted the version from results and log lines.
func NormalizeVersion(version string) string { return cmp.Or(version, "0.1.0") }

// FilterByOutcome returns the entries that have the outcome.
func (r Result) FilterByOutcome(outcome Outcome) []Entry {
	var matching []Entry
	for _, entry := range r.Entries {
		if entry.Outcome == outcome {
			matching = append(matching, entry)
		}
	}
	return matching
}

// FailureMatcher reports whether an event that refers to the given instances must be retried.
type FailureMatcher func([]instance.ID) bool

// NewFailureMatcher attributes the result's failures to events by instance ID. A failure without an instance matches every
// event, and an event without instances matches every failure.
func (r Result) NewFailureMatcher() FailureMatcher {
	failed := map[instance.ID]bool{}
	for _, failure := range r.FilterByOutcome(Failed) {
		failed[failure.Instance] = true
	}
	return func(ids []instance.ID) bool {
		if failed[""] || len(ids) == 0 {
			return len(failed) > 0
		}
		return slices.ContainsFunc(ids, func(id instance.ID) bool { return failed[id] })
	}
}

// maxErrorCauses keeps the error readable when thousands of objects fail. The log contains every failure.
const maxErrorCauses = 5

// Err returns an error that lists the run's failures, or nil if there were none.
func (r Result) Err() error {
	failed := r.FilterByOutcome(Failed)
	var causes []error
	for _, entry := range failed[:min(len(failed), maxErrorCauses)] {
		causes = append(causes, errors.New(truncateText(entry.FormatMessage(), defaultLimits.textBytes)))
	}
	if omittedCount := len(failed) - maxErrorCauses; omittedCount > 0 {
		causes = append(causes, fmt.Errorf("and %d more failures, which are in the log", omittedCount))
	}
	return errors.Join(causes...)
}

// Detail is the detail of an outcome event: one entry and its cluster.
type Detail struct {
	Cluster string `json:"cluster"`
	Entry
}
