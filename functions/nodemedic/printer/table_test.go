package printer

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

func renderTable(table Table, entries ...report.Entry) string {
	r := Report{Cluster: "demo", Region: "us-west-2"}
	r.Add("", entries...)
	var text strings.Builder
	_ = table.Write(&text, &r)
	return text.String()
}

func TestPlanListsEveryChange(t *testing.T) {
	var entries []report.Entry
	for i := range 100 {
		entries = append(entries, report.Entry{Object: report.Object{Kind: "Node", Name: fmt.Sprint("node-", i)}}.WithOutcome(report.Planned, "Gone", "gone"))
	}
	if n := strings.Count(renderTable(Table{Width: 80}, entries...), "planned  Node"); n != len(entries) {
		t.Errorf("the plan lists %d changes, expected %d", n, len(entries))
	}
}

func TestNoFieldCanInjectControlCharactersOrCommandLines(t *testing.T) {
	fragments := rapid.SliceOf(rapid.SampledFrom([]string{"\x1b[2J", "\r", "\n  $ rm", "\u009b", "\x9b", "\b", "\u202e", "é", " ", "a"}))
	rapid.Check(t, func(t *rapid.T) {
		text := "x" + strings.Join(fragments.Draw(t, "text"), "")
		got := renderTable(Table{Width: 80}, report.Entry{
			Object: report.Object{Kind: text, Name: text}, Evidence: []string{text + "."}, Diff: text, Fix: text, Pods: report.Pods{Deleted: []string{text}},
		}.WithOutcome(report.Finding, report.Reason(text), text+" "+strings.Repeat("$ ", 60)))
		if strings.ContainsAny(got, "\x1b\r\u009b\b\u202e") || strings.Contains(got, "\x9b") || strings.Count(got, "\n"+commandPrefix) != 1 {
			t.Fatalf("got %q, expected no control characters and exactly one command line", got)
		}
	})
}

func TestPodListsOfAPlanAreInTheFutureTense(t *testing.T) {
	entry := report.Entry{Object: report.Object{Kind: "Node", Name: "node-1"}, Pods: report.Pods{Evicted: []string{"shop/web"}}}
	for outcome, expected := range map[report.Outcome]string{
		report.Planned: "pods that will be evicted: shop/web",
		report.Changed: "pods evicted: shop/web",
	} {
		entry.Outcome = outcome
		if got := renderTable(Table{Width: 80}, entry); !strings.Contains(got, expected) {
			t.Errorf("expected %q in:\n%s", expected, got)
		}
	}
}
