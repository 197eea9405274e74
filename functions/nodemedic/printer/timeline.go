package printer

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/shared/admin/history"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// ClusterID uniquely identifies a cluster.
type ClusterID struct{ Account, Region, Cluster string }

// GetClusterID returns the ID of the cluster that record belongs to.
func GetClusterID(record history.Record) ClusterID {
	return ClusterID{record.Account, record.Region, record.Cluster}
}

// Timeline streams history records, and retains only their counts.
type Timeline struct {
	w           io.Writer
	table       Table
	output      string
	showCluster bool // show each record's cluster

	counts       map[report.Outcome]int
	writtenNames map[string]bool
}

// NewTimeline returns a Timeline that writes to w in the --output format output.
func NewTimeline(w io.Writer, table Table, output string, showCluster bool) *Timeline {
	table.showOrigins = true
	return &Timeline{w: w, table: table, output: output, showCluster: showCluster, counts: map[report.Outcome]int{}, writtenNames: map[string]bool{}}
}

// maxRecordEvidenceLines limits a record's evidence unless Table.Wide is set.
const maxRecordEvidenceLines = 3

// Write writes record as a JSON line, a YAML document, a name or a table entry.
func (t *Timeline) Write(record history.Record) error {
	t.counts[record.Outcome]++
	switch t.output {
	case "json":
		line, err := encodeJSON(record, "")
		if err == nil {
			_, err = t.w.Write(line)
		}
		return err
	case "yaml":
		if _, err := io.WriteString(t.w, "---\n"); err != nil {
			return err
		}
		return WriteData(t.w, record, true)
	case "name":
		return writeName(t.w, record.Entry, t.writtenNames)
	}
	return t.table.writeLines(t.w, t.formatRecord(record))
}

func (t *Timeline) formatRecord(record history.Record) []string {
	header := fmt.Sprintf("%s  %s", record.Time.Format(time.RFC3339), record.Function)
	if t.showCluster {
		header += fmt.Sprintf("  %s (%s, %s)", record.Cluster, record.Account, record.Region)
	}
	if !t.table.Wide {
		record.Evidence, record.Diff = truncateEvidence(record.Evidence, record.BackgroundLineCount, maxRecordEvidenceLines), ""
	}
	lines := append([]string{EscapeControls(header)}, t.table.formatEntry(&Entry{Entry: record.Entry}, fullDetail)...)
	return append(lines, "")
}

// Summary returns the outcome counts of the records written so far.
func (t *Timeline) Summary() string {
	counted := formatOutcomeCounts(func(outcome report.Outcome) int { return t.counts[outcome] })
	return cmp.Or(strings.Join(counted, ", "), "no changes or findings")
}
