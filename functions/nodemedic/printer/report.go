// Package printer formats reports as a table, JSON or YAML.
package printer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/admin/status"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Report is the result of one command, which may have queried several functions.
type Report struct {
	Cluster  string         `json:"cluster"`
	Account  string         `json:"account,omitempty"` // set only with multiple clusters
	Region   string         `json:"region"`
	DryRun   bool           `json:"dryRun"`
	Settings SettingsSource `json:"settings,omitempty"`
	Status   *status.Status `json:"status,omitempty"`
	Entries  []*Entry       `json:"entries"`

	index map[entryKey]int
}

// SettingsSource is the origin of a local run's settings. It is empty if there is no deployment, or the run was remote.
type SettingsSource string

// The sources of settings.
const (
	SettingsDeployed SettingsSource = "deployment"
	SettingsUnknown  SettingsSource = "unknown" // the shell's, because the deployment's could not be read
)

// Entry is a report.Entry with the functions that returned it.
type Entry struct {
	Functions []event.Function `json:"functions,omitempty"`
	report.Entry
}

// entryKey is the deduplication key of an entry.
type entryKey struct {
	outcome      report.Outcome
	object       report.Object
	instance     instance.ID
	reason       report.Reason
	message, fix string
}

// Add appends entries, merging duplicates. function is their source, or empty for the command itself.
func (r *Report) Add(function event.Function, entries ...report.Entry) {
	if r.index == nil {
		r.index = map[entryKey]int{}
	}
	for _, e := range entries {
		key := entryKey{e.Outcome, e.Object, e.Instance, e.Reason, e.Message, e.Fix}
		// One root cause, such as an unreachable server, fails many steps ("list Nodes: …", "list Pods: …"), so the step is not
		// part of the key.
		if _, cause, found := strings.Cut(e.Message, ": "); found && e.Outcome == report.Failed && e.Subject() == "" {
			key.message = cause
		}
		index, known := r.index[key]
		if !known {
			index, r.index[key] = len(r.Entries), len(r.Entries)
			r.Entries = append(r.Entries, &Entry{Entry: e})
		}
		if entry := r.Entries[index]; function != "" && !slices.Contains(entry.Functions, function) {
			entry.Functions = append(entry.Functions, function)
		}
	}
}

// Count returns the number of entries with outcome.
func (r *Report) Count(outcome report.Outcome) (n int) {
	for _, e := range r.Entries {
		if e.Outcome == outcome {
			n++
		}
	}
	return n
}

// sortEntries returns a copy of the entries, sorted by severity, reason and name.
func (r *Report) sortEntries() []*Entry {
	entries := append([]*Entry{}, r.Entries...)
	slices.SortStableFunc(entries, func(a, b *Entry) int {
		return cmp.Or(
			cmp.Compare(a.Outcome.Rank(), b.Outcome.Rank()), report.CompareReasons(a.Reason, b.Reason),
			cmp.Compare(a.Object.Kind, b.Object.Kind), cmp.Compare(a.Object.Name, b.Object.Name),
			cmp.Compare(a.Instance, b.Instance))
	})
	return entries
}
