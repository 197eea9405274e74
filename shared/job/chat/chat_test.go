package chat

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

func newNotice(entries ...report.Entry) Notice {
	return Notice{Account: "111122223333", Region: "us-west-2", Cluster: "demo", Function: "reaper", Entries: entries}
}

var reapedEntry = report.Entry{
	Outcome: report.Changed, Action: report.NodeReaped, Object: report.Object{Kind: "Node", Name: "ip-10-0-0-1"},
	Reason: "InstanceTerminated", Message: "instance i-01 is terminated",
	Workloads: []report.Object{{Kind: "StatefulSet", Name: "shop/db"}, {Kind: "Deployment", Name: "shop/web"}, {Kind: "Deployment", Name: "shop/web"}},
	Origin:    report.Origin{Trigger: "Scheduled Event", Actor: "function/reaper"},
}

func TestNoticeIncludesClusterWorkloadsAndFix(t *testing.T) {
	finding := report.Entry{
		Outcome: report.Finding, Action: report.FindingRaised, Object: report.Object{Kind: "EC2NodeClass", Name: "default"},
		Reason: "AMIUnavailable", Message: "its AMI is deregistered", Evidence: []string{"background", "pool default cannot launch"}, BackgroundLineCount: 1,
		Fix: "nodemedic nodeclass set-ami default al2023@v20260201 --approve",
	}
	expected := Content{TextType: "client-markdown", Title: "Node Reaped, Finding Raised in cluster demo", Description: strings.ReplaceAll(
		`Account '111122223333', region 'us-west-2', cluster 'demo'.

Finding Raised: 'EC2NodeClass default' (AMIUnavailable)
- 'its AMI is deregistered'
- 'pool default cannot launch'
- Fix: 'nodemedic nodeclass set-ami default al2023@v20260201 --approve --cluster demo --region us-west-2'

Node Reaped: 'Node ip-10-0-0-1' (InstanceTerminated)
- 'instance i-01 is terminated'
- Workloads: 'Deployment shop/web', 'StatefulSet shop/db'
- By 'function/reaper', on 'Scheduled Event'`, "'", "`")}
	if diff := cmp.Diff(expected, newNotice(reapedEntry, finding).BuildDetail().Notification.Content); diff != "" {
		t.Error(diff)
	}
}

func TestNoticeTruncatesManyEntries(t *testing.T) {
	notice := newNotice(slices.Repeat([]report.Entry{reapedEntry}, 1000)...)
	notice.MutedUntil = time.Date(2027, 1, 2, 9, 10, 0, 0, time.UTC)
	content := notice.BuildDetail().Notification.Content
	for _, expected := range []string{"Node Reaped (1000) in cluster demo", "And 995 more.", "no more changes until 09:10 UTC"} {
		if !strings.Contains(content.Title+content.Description, expected) {
			t.Errorf("%q is missing from %+v", expected, content)
		}
	}
}

func TestFixIsOmittedIfEscapingWouldAlterIt(t *testing.T) {
	for _, command := range []string{"kubectl get pdb 'a`b'", "kubectl get pdb 'a\nb'", "kubectl get pdb '<!here>'", "kubectl get " + strings.Repeat("a", 500)} {
		if actual := newNotice().formatFix(command); actual != "- For the fix, run `nodemedic doctor --cluster demo --region us-west-2`" {
			t.Errorf("command %q is formatted as %q, expected a reference to `nodemedic doctor`", command, actual)
		}
	}
}

var codeSpanPattern = regexp.MustCompile("`[^`\n]+`")

func TestUntrustedTextIsEscapedAndTruncated(t *testing.T) {
	fragments := rapid.SampledFrom([]string{"§", "`", "```", "\n", "\r", "\u2028", "\u202e", "<!channel>", " @here", "[§](http://x)", "*§*", `"`, `\`, "\xff", strings.Repeat("§", 300)})
	text := rapid.Map(rapid.SliceOfN(fragments, 0, 8), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		untrustedText := text.Draw(t, "text")
		entry := report.Entry{
			Outcome: report.Finding, Action: report.FindingRaised, Reason: "Some", Object: report.Object{Kind: untrustedText, Name: untrustedText}, Message: untrustedText,
			Evidence: []string{untrustedText, untrustedText, untrustedText}, Fix: untrustedText, Workloads: []report.Object{{Name: untrustedText}}, Origin: report.Origin{Trigger: untrustedText, Actor: untrustedText},
		}
		description := newNotice(slices.Repeat([]report.Entry{entry}, 6)...).BuildDetail().Notification.Content.Description
		if outside := codeSpanPattern.ReplaceAllString(description, ""); strings.ContainsAny(outside, "§`*[\"\\") {
			t.Fatalf("untrusted text is outside a code span:\n%s", description)
		}
		if strings.ContainsAny(description, "<>\r\u2028\u202e") || strings.Contains(description, " @here") || strings.Contains(description, "`@here") {
			t.Fatalf("the description contains a mention or a control character:\n%q", description)
		}
		if length := utf8.RuneCountInString(description); length > 8000 {
			t.Fatalf("the description has %d characters, expected at most 8000", length)
		}
	})
}
