package printer

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/nodemedic/nodemedic/shared/admin/status"
	"github.com/nodemedic/nodemedic/shared/job/settings"
)

var protectionLabels = map[status.Protection]string{
	status.Protected: "protected", status.Unprotected: "NOT protected", status.Unknown: "protection unknown",
}

// maxDrainsShown is the maximum number of drains that are listed unless Table.Wide is set.
const maxDrainsShown = 10

// formatStatus formats the functions, alarms, dead letters and drains of s. It returns nil if there is no deployment.
func (t Table) formatStatus(s *status.Status) []string {
	if s == nil || len(s.Functions) == 0 {
		return nil
	}
	rows := [][]string{{"FUNCTION", "MODE", "VERSION", "LAST SUCCESS"}}
	for _, f := range s.Functions {
		rows = append(rows, []string{string(f.Name), string(f.Mode), cmp.Or(f.Version, "-"), formatAge(f.LastSuccessfulRun)})
	}
	table := alignColumns(rows)
	lines := []string{table[0]}
	for i, f := range s.Functions {
		lines = append(lines, table[i+1])
		if shown := formatSettings(f.Settings); shown != "" {
			lines = append(lines, WrapText("  ", shown, t.Width)...)
		}
	}
	lines = append(lines, "", "Alarms: "+formatAlarmCount(s), "Dead letters: "+formatDeadLetterCount(s), fmt.Sprint("Drains in progress: ", len(s.Drains)))
	for i, drain := range s.Drains {
		if i == maxDrainsShown && !t.Wide {
			lines = append(lines, fmt.Sprintf("  ... and %d more (-o wide lists them)", len(s.Drains)-i))
			break
		}
		lines = append(lines, WrapText("  - ", drain.FormatMessage(), t.Width)...)
	}
	return append(lines, "")
}

// formatSettings omits empty values, and CLUSTER_NAME and DRY_RUN, which the table shows elsewhere.
func formatSettings(values map[string]string) string {
	shown := maps.Clone(values)
	maps.DeleteFunc(shown, func(name, value string) bool {
		return value == "" || name == settings.ClusterNameVariable || name == settings.DryRunVariable
	})
	return strings.Join(settings.FormatEnviron(shown), " ")
}

func formatAge(timestamp time.Time) string {
	if timestamp.IsZero() {
		return "-"
	}
	return duration.ShortHumanDuration(max(time.Since(timestamp), 0)) + " ago"
}

func formatAlarmCount(s *status.Status) string {
	if s.Alarms == nil {
		return "unknown"
	}
	var firing int
	for _, alarm := range s.Alarms {
		if alarm.IsFiring() {
			firing++
		}
	}
	return fmt.Sprintf("%d of %d firing", firing, len(s.Alarms))
}

func formatDeadLetterCount(s *status.Status) string {
	if s.DeadLetters == nil {
		return "unknown"
	}
	return strconv.Itoa(*s.DeadLetters)
}

// alignColumns aligns the cells of rows, and returns one line for each row.
func alignColumns(rows [][]string) []string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = EscapeControls(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // writes to a strings.Builder cannot fail
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}
