package printer

import (
	"strings"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Text from the cluster never starts a line, so these prefixes identify the line's type.
const (
	commandPrefix = "  $ "
	diffIndent    = "  | "
)

// ANSI SGR codes.
const (
	bold, dim                = "1", "2"
	red, green, yellow, cyan = "31", "32", "33", "36"
)

var (
	outcomeColors = map[report.Outcome]string{
		report.Failed: red, report.Finding: yellow, report.Warning: yellow,
		report.Changed: green, report.Passed: green, report.Planned: cyan, report.Skipped: dim,
	}
	lineColors = map[string]string{commandPrefix: bold, diffIndent + "+": green, diffIndent + "-": red}
)

func applyColor(color, text string) string { return "\x1b[" + color + "m" + text + "\x1b[0m" }

// colorizeLines adds color to lines after layout, so that escape sequences cannot affect line widths.
func (t Table) colorizeLines(lines []string) []string {
	if !t.Color {
		return lines
	}
	for i, line := range lines {
		if word, rest, _ := strings.Cut(line, " "); outcomeColors[report.Outcome(word)] != "" {
			lines[i] = applyColor(outcomeColors[report.Outcome(word)], word) + " " + rest
		}
		for start, color := range lineColors {
			if strings.HasPrefix(line, start) {
				lines[i] = applyColor(color, line)
			}
		}
	}
	return lines
}
