package printer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// groupDuplicates groups entries that differ only in their subject's name, preserving their order.
func groupDuplicates(entries []*Entry) [][]*Entry {
	var groups [][]*Entry
	indexByKey := map[string]int{}
	for _, e := range entries {
		key := computeGroupKey(e)
		if _, known := indexByKey[key]; !known {
			indexByKey[key], groups = len(groups), append(groups, nil)
		}
		groups[indexByKey[key]] = append(groups[indexByKey[key]], e)
	}
	return groups
}

// computeGroupKey returns the content of e without its subject's identifiers. Background evidence is omitted, because it only
// elaborates on the message.
func computeGroupKey(e *Entry) string {
	primaryEvidence := e.Evidence[min(e.BackgroundLineCount, len(e.Evidence)):]
	text := fmt.Sprintf("%q %q %q %q %q %v %v %v", e.Object.Kind, e.Message, primaryEvidence, e.Fix, e.Diff, e.Pods, e.Origin, e.Functions)
	if e.Subject() == "" {
		return text
	}
	_, name := e.Object.SplitName()
	for _, identifier := range []string{e.Object.UID, string(e.Instance), name} {
		if identifier != "" {
			text = strings.ReplaceAll(text, identifier, "\x00")
		}
	}
	return text
}

// formatProblems formats the first entry of each group of duplicates, and lists the names of the others.
func (t Table) formatProblems(entries []*Entry, d detailLevel) (lines []string) {
	groups := groupDuplicates(entries)
	shownCount := min(len(groups), maxGroupsShown)
	for _, group := range groups[:shownCount] {
		lines = append(appendBlankLine(lines), t.formatEntry(group[0], d)...)
		if others := group[1:]; len(others) > 0 {
			lines = append(lines, WrapText("  ", fmt.Sprintf("... and %d similar: %s", len(others), joinNames(others, d.abbreviateNames)), t.Width)...)
		}
	}
	if rest := slices.Concat(groups[shownCount:]...); len(rest) > 0 {
		text := fmt.Sprintf("Also %s, with other details that -o wide shows: %s", rest[0].Reason, joinNames(rest, d.abbreviateNames))
		lines = append(appendBlankLine(lines), WrapText("", text, t.Width)...)
	}
	return lines
}

// maxGroupsShown is the maximum number of groups of one reason that are shown in full. The rest are listed by name.
const maxGroupsShown = 10

// joinNames returns the comma-separated names of entries. If abbreviate is set, a common domain suffix is printed once.
func joinNames(entries []*Entry, abbreviate bool) string {
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = cmp.Or(e.Object.Name, string(e.Instance), e.Message)
	}
	_, domain, hasDomain := strings.Cut(names[0], ".")
	hasCommonDomain := hasDomain && len(names) > 1 && !slices.ContainsFunc(names, func(name string) bool { return !strings.HasSuffix(name, "."+domain) })
	if !abbreviate || !hasCommonDomain {
		return strings.Join(names, ", ")
	}
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, "."+domain)
	}
	return strings.Join(names, ", ") + " (each ends in ." + domain + ")"
}
