package printer

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Table configures the human-readable format of a report.
type Table struct {
	Width         int
	Color         bool
	FitScreen     bool // truncate evidence until the output fits screenRows, if possible
	Wide          bool // truncate nothing, and show each entry's actor and trigger
	ReadOnly      bool // the command is a diagnosis, so an empty report means no problems
	ShowFunctions bool // show the functions that returned each entry

	showOrigins bool // show each entry's actor and trigger
}

const screenRows = 40

// detailLevel limits the output. No level omits a problem, its suggested command, or the name of an affected object.
type detailLevel struct {
	maxEvidenceLines int  // per entry
	abbreviateNames  bool // abbreviate the names of grouped entries
}

const unlimited = math.MaxInt

var fullDetail = detailLevel{maxEvidenceLines: unlimited}

// detailLevels is ordered from most to least verbose.
var detailLevels = []detailLevel{fullDetail, {maxEvidenceLines: 12}, {maxEvidenceLines: 8}, {maxEvidenceLines: 4}, {maxEvidenceLines: 4, abbreviateNames: true}, {maxEvidenceLines: 1, abbreviateNames: true}}

// maxSkippedShown is the maximum number of skipped entries of one reason that are listed.
const maxSkippedShown = 5

// Write writes the entries of r in order of severity, then a summary.
func (t Table) Write(w io.Writer, r *Report) error {
	lines := t.formatBody(r)
	return t.writeLines(w, append(appendBlankLine(lines), WrapText("", r.Title()+": "+t.formatSummary(r)+".", t.Width)...))
}

func (t Table) writeLines(w io.Writer, lines []string) error {
	_, err := io.WriteString(w, strings.Join(t.colorizeLines(lines), "\n")+"\n")
	return err
}

// formatBody formats r without its summary.
func (t Table) formatBody(r *Report) []string {
	entries := r.sortEntries()
	if t.Wide {
		return append(t.formatStatus(r.Status), t.formatEntries(entries, fullDetail)...)
	}
	var lines []string
	for _, d := range detailLevels {
		if lines = t.formatEntries(entries, d); !t.FitScreen || t.countRows(lines) <= screenRows-2 {
			break
		}
	}
	return append(t.formatStatus(r.Status), lines...)
}

func (t Table) countRows(lines []string) (rows int) {
	for _, line := range lines {
		rows += 1 + max(utf8.RuneCountInString(line)-1, 0)/t.Width
	}
	return rows
}

// appendBlankLine appends an empty line, unless lines is empty or already ends with one.
func appendBlankLine(lines []string) []string {
	if len(lines) > 0 && lines[len(lines)-1] != "" {
		return append(lines, "")
	}
	return lines
}

func (t Table) formatEntries(entries []*Entry, d detailLevel) (lines []string) {
	for len(entries) > 0 {
		first := entries[0]
		groupSize := slices.IndexFunc(entries, func(e *Entry) bool { return e.Outcome != first.Outcome || e.Reason != first.Reason })
		if groupSize < 0 {
			groupSize = len(entries)
		}
		switch {
		case first.Rollout != nil:
			for _, e := range entries[:groupSize] {
				lines = append(appendBlankLine(lines), t.formatRoll(e)...)
			}
		case first.Outcome == report.Skipped || first.Outcome == report.Passed:
			lines = append(lines, t.formatBriefEntries(entries[:groupSize])...)
		case t.Wide || first.Outcome == report.Changed || first.Outcome == report.Planned: // the operator must see every change to approve it
			for _, e := range entries[:groupSize] {
				lines = appendBlankLine(append(appendBlankLine(lines), t.formatEntry(e, d)...))
			}
		default:
			lines = appendBlankLine(append(appendBlankLine(lines), t.formatProblems(entries[:groupSize], d)...))
		}
		entries = entries[groupSize:]
	}
	return lines
}

// formatBriefEntries formats skipped or passed entries of one reason, one line each.
func (t Table) formatBriefEntries(entries []*Entry) (lines []string) {
	for i, e := range entries {
		if i == maxSkippedShown && e.Outcome == report.Skipped && !t.Wide {
			return append(lines, WrapText("  ", fmt.Sprintf("... and %d similar (-o json lists them)", len(entries)-i), t.Width)...)
		}
		lines = append(lines, t.formatHeading(e, e.FormatMessage())...)
	}
	return lines
}

func (t Table) formatHeading(e *Entry, text string) []string {
	if t.ShowFunctions && len(e.Functions) > 0 {
		text += " (" + strings.Trim(strings.ReplaceAll(fmt.Sprint(e.Functions), " ", ", "), "[]") + ")"
	}
	return WrapText(fmt.Sprintf("%-8s ", EscapeControls(string(e.Outcome))), text, t.Width)
}

func (t Table) formatEntry(e *Entry, d detailLevel) []string {
	lines := t.formatHeading(e, e.Message)
	if subject := e.Subject(); subject != "" {
		lines = append(t.formatHeading(e, subject+" ["+cmp.Or(string(e.Action), string(e.Reason))+"]"), WrapText("  ", e.Message, t.Width)...)
	}
	evidence := slices.DeleteFunc(slices.Concat(e.Evidence, t.formatPods(e)), func(line string) bool { return strings.Contains(e.Message, line) })
	for _, line := range truncateEvidence(evidence, e.BackgroundLineCount, d.maxEvidenceLines) {
		lines = append(lines, WrapText("  - ", line, t.Width)...)
	}
	if t.Wide && e.Instance != "" && e.Object.Name != "" {
		lines = append(lines, WrapText("  - ", "instance: "+string(e.Instance), t.Width)...)
	}
	if (t.Wide || t.showOrigins) && e.Actor != "" {
		lines = append(lines, WrapText("  - ", "by "+e.Actor+", on "+e.Trigger, t.Width)...)
	}
	// Diffs and commands are never wrapped: a diff depends on alignment, and a command must be copyable.
	if e.Diff != "" && (t.Wide || !t.FitScreen) {
		for line := range strings.Lines(e.Diff) {
			lines = append(lines, strings.TrimRight(diffIndent+EscapeControls(strings.TrimSuffix(line, "\n")), " "))
		}
	}
	if e.Fix != "" {
		lines = append(lines, commandPrefix+EscapeControls(e.Fix))
	}
	return lines
}

// truncateEvidence limits evidence to maxLines. It drops the first backgroundCount lines first, so that the blockers remain.
func truncateEvidence(evidence []string, backgroundCount, maxLines int) []string {
	if len(evidence) <= maxLines {
		return evidence
	}
	primaryEvidence := slices.Clone(evidence[min(backgroundCount, len(evidence)):])
	if len(primaryEvidence) == 0 {
		return evidence[:maxLines]
	}
	if more := len(primaryEvidence) - maxLines; more > 0 {
		primaryEvidence = primaryEvidence[:maxLines]
		primaryEvidence[maxLines-1] += fmt.Sprintf(" (and %s)", report.FormatCount(more, "more line"))
	}
	return primaryEvidence
}

const maxPodsShown = 8

// formatPods formats the pod lists of e. Those of a planned change are in the future tense.
func (t Table) formatPods(e *Entry) (lines []string) {
	pods := e.Pods
	maxCount := maxPodsShown
	if t.Wide {
		maxCount = unlimited
	}
	for _, group := range []struct {
		label, plannedLabel string
		pods                []string
	}{
		{"pods deleted", "pods that will be deleted", pods.Deleted},
		{"pods evicted", "pods that will be evicted", pods.Evicted},
		{"pods replaced before eviction", "pods that will be replaced before eviction", pods.Replaced},
		{"pods deleted at last call", "pods that will be deleted at last call", pods.LastCall},
		{"pods with no controller to recreate them", "pods with no controller to recreate them", pods.Ownerless},
		{"pods remaining", "pods that will remain", pods.Remaining},
	} {
		label := group.label
		if e.Outcome == report.Planned {
			label = group.plannedLabel
		}
		if len(group.pods) > 0 {
			lines = append(lines, label+": "+report.JoinTruncated(group.pods, maxCount))
		}
	}
	return lines
}

// Title returns the cluster and region of r. The cluster is empty if the region's deployments could not be listed.
func (r *Report) Title() string {
	title := "Cluster " + cmp.Or(r.Cluster, "list")
	if r.Region != "" {
		title += " in " + r.Region
	}
	return title
}

// formatSummary returns the one-line summary of r.
func (t Table) formatSummary(r *Report) string {
	parts := formatOutcomeCounts(r.Count)
	if r.Status != nil {
		parts = slices.Insert(parts, 0, protectionLabels[r.Status.Protection])
	}
	emptySummary := "nothing to do"
	if t.ReadOnly || r.Count(report.Passed) > 0 {
		emptySummary = "no problems found"
	}
	return cmp.Or(strings.Join(parts, ", "), emptySummary)
}

// formatOutcomeCounts formats the non-zero counts of changes, failures, findings and warnings.
func formatOutcomeCounts(count func(report.Outcome) int) []string {
	var parts []string
	for _, part := range []struct {
		outcome    report.Outcome
		noun, verb string
	}{
		{report.Changed, "change", " made"}, {report.Planned, "change", " planned"},
		{report.Failed, "failure", ""}, {report.Finding, "finding", ""}, {report.Warning, "warning", ""},
	} {
		if n := count(part.outcome); n > 0 {
			parts = append(parts, report.FormatCount(n, part.noun)+part.verb)
		}
	}
	return parts
}
