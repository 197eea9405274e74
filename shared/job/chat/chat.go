// Package chat formats the Slack or Teams notice for the changes and findings of one run. The notice is a custom
// notification for Amazon Q Developer in chat applications, with Markdown text.
package chat

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// DetailType is the detail-type of the EventBridge event that contains a notice.
const DetailType = "Chat Notice"

// Detail is the detail of that event. It has no "cluster" field, so the rule for outcome events does not match it.
type Detail struct {
	ForCluster   string       `json:"forCluster"`
	Notification Notification `json:"notification"`
}

// Notification is the message that is published to the SNS topic.
type Notification struct {
	Version string  `json:"version"`
	Source  string  `json:"source"`
	Content Content `json:"content"`
}

// Content is the part of a Notification that the channel displays.
type Content struct {
	TextType    string `json:"textType"`
	Title       string `json:"title"`
	Description string `json:"description"`
}

// Notice contains the entries of one run, and identifies their cluster and function.
type Notice struct {
	Account, Region, Cluster string
	Function                 string
	Entries                  []report.Entry
	// MutedUntil, if set, is the time until which the rate limit suppresses the function's further change notices.
	MutedUntil time.Time
}

const (
	// maxEntries is the number of entries that a notice shows in full. The rest are only counted.
	maxEntries = 5
	// The limits of the lists in each entry.
	maxWorkloadsPerEntry = 5
	maxEvidencePerEntry  = 3
	// maxEntriesBytes keeps the description within Amazon Q's limit of 8,000 characters, with a margin for the header and
	// footer.
	maxEntriesBytes = 7000
)

// BuildDetail returns the notice as an event's detail.
func (n Notice) BuildDetail() Detail {
	content := Content{TextType: "client-markdown", Title: n.formatTitle(), Description: n.formatDescription()}
	return Detail{ForCluster: n.Cluster, Notification: Notification{Version: "1.0", Source: "custom", Content: content}}
}

// formatTitle needs no escaping: the actions are constants, and the cluster name is validated at startup.
func (n Notice) formatTitle() string {
	counts := map[report.Action]int{}
	var actions []string
	for _, entry := range n.Entries {
		if counts[entry.Action]++; counts[entry.Action] == 1 {
			actions = append(actions, string(entry.Action))
		}
	}
	for i, action := range actions {
		if count := counts[report.Action(action)]; count > 1 {
			actions[i] = fmt.Sprintf("%s (%d)", action, count)
		}
	}
	return fmt.Sprintf("%s in cluster %s", report.JoinTruncated(actions, 3), n.Cluster)
}

func (n Notice) formatDescription() string {
	paragraphs := []string{fmt.Sprintf("Account %s, region %s, cluster %s.", formatCodeSpan(cmp.Or(n.Account, "unknown")), formatCodeSpan(n.Region), formatCodeSpan(n.Cluster))}
	entries := slices.SortedStableFunc(slices.Values(n.Entries), func(a, b report.Entry) int {
		return cmp.Or(cmp.Compare(a.Outcome.Rank(), b.Outcome.Rank()), report.CompareReasons(a.Reason, b.Reason))
	})
	var shownCount, size int
	for _, entry := range entries[:min(len(entries), maxEntries)] {
		paragraph := n.formatEntry(entry)
		if size += len(paragraph); size > maxEntriesBytes {
			break
		}
		paragraphs, shownCount = append(paragraphs, paragraph), shownCount+1
	}
	history := formatCodeSpan(n.addClusterFlags("nodemedic history --since 1h"))
	if omittedCount := len(entries) - shownCount; omittedCount > 0 {
		paragraphs = append(paragraphs, fmt.Sprintf("And %d more. %s lists them all.", omittedCount, history))
	}
	if !n.MutedUntil.IsZero() {
		paragraphs = append(paragraphs, fmt.Sprintf("The %s function reached its rate limit, and posts no more changes until %s UTC. %s lists them.",
			n.Function, n.MutedUntil.UTC().Format("15:04"), history))
	}
	return strings.Join(paragraphs, "\n\n")
}

func (n Notice) formatEntry(entry report.Entry) string {
	heading := string(entry.Action)
	if subject := entry.Subject(); subject != "" {
		heading += ": " + formatCodeSpan(subject)
	}
	lines := []string{fmt.Sprintf("%s (%s)", heading, entry.Reason), "- " + formatCodeSpan(entry.Message)}
	if entry.Action == report.FindingRaised { // the evidence lists the affected workloads
		evidence := entry.Evidence[min(entry.BackgroundLineCount, len(entry.Evidence)):]
		for _, line := range evidence[:min(len(evidence), maxEvidencePerEntry)] {
			lines = append(lines, "- "+formatCodeSpan(line))
		}
	}
	if len(entry.Workloads) > 0 {
		lines = append(lines, "- Workloads: "+report.JoinTruncated(formatWorkloadNames(entry.Workloads), maxWorkloadsPerEntry))
	}
	if entry.Fix != "" && entry.Action != report.FindingCleared {
		lines = append(lines, n.formatFix(entry.Fix))
	}
	if entry.Actor != "" {
		lines = append(lines, "- By "+formatCodeSpan(entry.Actor)+", on "+formatCodeSpan(entry.Trigger))
	}
	return strings.Join(lines, "\n")
}

func formatWorkloadNames(workloads []report.Object) []string {
	names := make([]string, len(workloads))
	for i, workload := range workloads {
		names[i] = formatCodeSpan(workload.Kind + " " + workload.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// formatFix includes command only if escaping and truncation leave it unchanged, because users will paste it.
func (n Notice) formatFix(command string) string {
	if command = n.addClusterFlags(command); formatCodeSpan(command) == "`"+command+"`" {
		return "- Fix: " + formatCodeSpan(command)
	}
	return "- For the fix, run " + formatCodeSpan(n.addClusterFlags("nodemedic doctor"))
}

// addClusterFlags adds --cluster and --region to a nodemedic command, so that a command pasted from a channel shared by
// several clusters targets the right one.
func (n Notice) addClusterFlags(command string) string {
	if !strings.HasPrefix(command, "nodemedic ") {
		return command
	}
	return shell.WithFlags(command, shell.Flag{Name: "--cluster", Value: n.Cluster}, shell.Flag{Name: "--region", Value: n.Region})
}
