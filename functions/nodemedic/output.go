package main

import (
	"cmp"
	"os"
	"slices"

	"golang.org/x/term"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

const (
	defaultWidth = 80
	maxWidth     = 120
)

func getTerminalWidth(file *os.File) int {
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width >= defaultWidth/2 {
		return min(width, maxWidth)
	}
	return defaultWidth
}

// The values of --output.
const (
	tableOutput = "table"
	wideOutput  = "wide"
	nameOutput  = "name"
	jsonOutput  = "json"
	yamlOutput  = "yaml"
)

var outputFormats = []string{tableOutput, wideOutput, nameOutput, jsonOutput, yamlOutput}

func (o *options) isStructuredOutput() bool { return o.output == jsonOutput || o.output == yamlOutput }

// configureTable sets the width, color and verbosity of table from the terminal and --output.
func (o *options) configureTable(table printer.Table) printer.Table {
	table.Width, table.Wide = getTerminalWidth(os.Stdout), o.output == wideOutput
	table.Color = term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	return table
}

// printReport prints the session's report and returns its exit code.
func (s *session) printReport() (err error) {
	switch {
	case s.isStructuredOutput():
		err = s.report.WriteData(os.Stdout, s.output == yamlOutput)
	case s.output == nameOutput:
		err = s.report.WriteNames(os.Stdout)
		for _, entry := range s.report.Entries {
			if entry.Outcome == report.Failed {
				printMessage("error: ", entry.FormatMessage())
			}
		}
	default:
		err = s.configureTable(s.table).Write(os.Stdout, &s.report)
	}
	if !s.approve && s.report.Count(report.Planned) > 0 {
		advice := "add --approve."
		if s.dryRun {
			advice = "use --approve without --dry-run."
		}
		printMessage("", "Nothing was changed. To apply this plan, "+advice)
	}
	return cmp.Or(err, computeExitCode(&s.report))
}

// printFleetReport prints the reports of sessions with one summary, and returns the highest exit code.
func (o *options) printFleetReport(sessions []*session) (err error) {
	var fleet printer.Fleet
	var table printer.Table
	var messages []string
	clustersByMessage := map[string][]string{}
	for _, s := range sessions {
		fleet.Clusters, table = append(fleet.Clusters, &s.report), cmp.Or(table, s.table)
		for _, message := range s.messages {
			messages, clustersByMessage[message] = append(messages, message), append(clustersByMessage[message], s.report.Cluster)
		}
	}
	for _, message := range removeDuplicates(messages) {
		printMessage("", report.JoinTruncated(clustersByMessage[message], 3)+": "+message)
	}
	if o.isStructuredOutput() {
		err = fleet.WriteData(os.Stdout, o.output == yamlOutput)
	} else {
		err = o.configureTable(table).WriteFleet(os.Stdout, fleet)
	}
	return cmp.Or(err, computeExitCode(fleet.Clusters...))
}

func computeExitCode(reports ...*printer.Report) error {
	hasOutcome := func(outcome report.Outcome) bool {
		return slices.ContainsFunc(reports, func(r *printer.Report) bool { return r.Count(outcome) > 0 })
	}
	switch {
	case hasOutcome(report.Failed):
		return exitFailure
	case hasOutcome(report.Finding):
		return exitFindings
	}
	return nil
}
