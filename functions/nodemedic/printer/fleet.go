package printer

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Fleet is the result of one command for multiple clusters.
type Fleet struct {
	Clusters []*Report `json:"clusters"`
}

// WriteData writes every report as JSON, or as YAML.
func (f Fleet) WriteData(w io.Writer, asYAML bool) error {
	var sorted Fleet
	for _, r := range f.Clusters {
		sorted.Clusters = append(sorted.Clusters, r.cloneSorted())
	}
	return WriteData(w, sorted, asYAML)
}

// WriteFleet writes the report of each cluster that has a failure, finding or warning (of every cluster if t.Wide), then a
// summary.
func (t Table) WriteFleet(w io.Writer, f Fleet) error {
	var lines []string
	var failureCount, findingCount int
	rows := [][]string{{"CLUSTER", "ACCOUNT", "REGION", "RESULT"}}
	for _, r := range f.Clusters {
		rows = append(rows, []string{cmp.Or(r.Cluster, "?"), cmp.Or(r.Account, "?"), cmp.Or(r.Region, "?"), t.formatSummary(r)})
		switch {
		case r.Count(report.Failed) > 0:
			failureCount++
		case r.Count(report.Finding) > 0:
			findingCount++
		case r.Count(report.Warning) == 0 && !t.Wide:
			continue
		}
		heading := "== " + r.Title()
		if r.Account != "" {
			heading += ", account " + r.Account
		}
		lines = appendBlankLine(slices.Concat(lines, []string{EscapeControls(heading), ""}, t.formatBody(r)))
	}
	parts := []string{fmt.Sprint(len(f.Clusters)-failureCount-findingCount, " healthy")}
	if findingCount > 0 {
		parts = append(parts, fmt.Sprint(findingCount, " with findings"))
	}
	if failureCount > 0 {
		parts = append(parts, fmt.Sprint(failureCount, " with failures"))
	}
	summary := fmt.Sprintf("%s: %s.", report.FormatCount(len(f.Clusters), "cluster"), strings.Join(parts, ", "))
	return t.writeLines(w, slices.Concat(lines, alignColumns(rows), []string{"", summary}))
}
