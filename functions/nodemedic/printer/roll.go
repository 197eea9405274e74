package printer

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

const rollIndent = "  "

// formatRoll formats the progress of a class's AMI rollout.
func (t Table) formatRoll(e *Entry) []string {
	roll := e.Rollout
	lines := t.formatHeading(e, e.Subject())
	appendField := func(name, text string) {
		lines = append(lines, WrapText(fmt.Sprintf("%s%-9s ", rollIndent, name), text, t.Width)...)
	}
	state := "no node has initialized on it yet"
	if roll.Verified {
		state = "proven"
	}
	appendField("in use", roll.InUse+" ("+state+")")
	if amis := strings.Join(roll.AMIs, ", "); amis != roll.InUse {
		appendField("AMIs", cmp.Or(amis, "Karpenter has not resolved them"))
	}
	if roll.ChangedBy != "" {
		appendField("changed", "by "+roll.ChangedBy+" at "+roll.ChangedAt.UTC().Format(time.RFC3339))
	}
	if roll.Previous != "" {
		appendField("previous", roll.Previous)
	}
	if roll.Pending != "" {
		appendField("pending", fmt.Sprintf("%s (%s of soak left)", roll.Pending, time.Duration(roll.SoakRemainingSeconds)*time.Second))
	}
	if len(roll.Pools) == 0 {
		return append(lines, "")
	}
	lines = append(append(lines, ""), formatPoolRows(roll.Pools)...)
	for _, pool := range roll.Pools {
		if pool.Failing > 0 {
			appendField("failing", strings.Join(pool.FailingNodeClaims, ", "))
		}
		for _, blocker := range pool.Blockers {
			appendField("blocked", blocker)
		}
	}
	return append(lines, "")
}

func formatPoolRows(pools []report.PoolRollout) []string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	fmt.Fprint(columns, rollIndent+"NODEPOOL\tOLD\tNEW\tJOINING\tFAILING")
	for _, pool := range pools {
		fmt.Fprintf(columns, "\n%s%s\t%d\t%d\t%d\t%d", rollIndent, EscapeControls(pool.NodePool), pool.Old, pool.New, pool.Joining, pool.Failing)
	}
	_ = columns.Flush() // writes to a strings.Builder cannot fail
	return strings.Split(text.String(), "\n")
}
