package printer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func newStaleNodeEntry(n int, state string, evidence ...string) report.Entry {
	name, id := fmt.Sprintf("ip-10-0-0-%03d.ec2.internal", n), fmt.Sprintf("i-%017d", n)
	return report.Entry{
		Object: report.Object{Kind: "Node", Name: name}, Instance: instance.ID(id), Fix: "kubectl describe node " + name,
		Evidence: append([]string{fmt.Sprintf("last heartbeat %ds ago", n)}, evidence...), BackgroundLineCount: 1,
	}.WithOutcome(report.Finding, report.SilentButAlive, "instance "+id+" is "+state)
}

func TestFindingsAreGroupedOnlyIfTheyDifferInNameAlone(t *testing.T) {
	for name, c := range map[string]struct {
		other  report.Entry
		blocks int
	}{
		"duplicate":       {newStaleNodeEntry(2, "stopped", "pod a waits"), 1},
		"different state": {newStaleNodeEntry(2, "shutting-down", "pod a waits"), 2},
		"different pod":   {newStaleNodeEntry(2, "stopped", "pod b waits"), 2},
	} {
		text := renderTable(Table{Width: 80, FitScreen: true}, newStaleNodeEntry(1, "stopped", "pod a waits"), c.other)
		if blocks := strings.Count(text, "[SilentButAlive]"); blocks != c.blocks || !strings.Contains(text, c.other.Object.Name) {
			t.Errorf("%s: expected %d blocks and both names:\n%s", name, c.blocks, text)
		}
	}
}

func TestManyFindingsAreTruncatedToFitOneScreen(t *testing.T) {
	var entries []report.Entry
	for n := range 100 {
		entries = append(entries, newStaleNodeEntry(n, "stopped", slices.Repeat([]string{"long evidence"}, 30)...))
	}
	text := renderTable(Table{Width: 80, FitScreen: true}, entries...)
	if rows := strings.Count(text, "\n"); rows > screenRows || !strings.Contains(text, "ip-10-0-0-099") || !strings.Contains(text, ".ec2.internal)") {
		t.Errorf("got %d rows, expected at most %d, with every name abbreviated:\n%s", rows, screenRows, text)
	}
}

func TestEveryFindingIsNamedEvenIfThatTakesMoreThanOneScreen(t *testing.T) {
	var entries []report.Entry
	for n := range 300 {
		entry := newStaleNodeEntry(n, "stopped", fmt.Sprintf("pod db-%d waits", n%40))
		entry.Reason = report.Reason(fmt.Sprint("Reason", n%3))
		entries = append(entries, entry)
	}
	text := renderTable(Table{Width: 80, FitScreen: true}, entries...)
	for n := range entries {
		if name := fmt.Sprintf("ip-10-0-0-%03d", n); strings.Count(text, name) == 0 {
			t.Errorf("expected node %s in the output:\n%s", name, text)
		}
	}
}
