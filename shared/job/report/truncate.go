package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// sizeLimits are the maximum sizes of the fields of one serialized entry.
type sizeLimits struct {
	listLength   int // of Evidence, Replaces and Related
	lineBytes    int // of one Evidence line
	podListBytes int // total of the names in one Pods list
	textBytes    int // of Message and of Fix
	diffBytes    int
}

// defaultLimits keep a typical entry well below the 256 KB limit of a log line and of an outcome event. fallbackLimits are
// tried in order for an entry or a result that is still too large.
var (
	defaultLimits  = sizeLimits{listLength: 100, lineBytes: 1000, podListBytes: 20_000, textBytes: 4000, diffBytes: 64_000}
	fallbackLimits = []sizeLimits{
		{listLength: 20, lineBytes: 500, podListBytes: 2000, textBytes: 2000, diffBytes: 8000},
		{listLength: 5, lineBytes: 300, podListBytes: 500, textBytes: 1000, diffBytes: 1000},
		{listLength: 1, lineBytes: 200, textBytes: 500},
	}
)

// maxNameBytes exceeds the length of any valid object name or IAM identity.
const maxNameBytes = 500

// maxEntryBytes is the maximum JSON size of an entry that is logged or published.
const maxEntryBytes = 200_000

// Truncate returns a copy of e that fits in a log line or an event. The copy indicates each truncation.
func (e Entry) Truncate() Entry {
	truncated := e.applyLimits(defaultLimits)
	for _, limits := range fallbackLimits {
		if data, _ := json.Marshal(truncated); len(data) <= maxEntryBytes {
			break
		}
		truncated = e.applyLimits(limits)
	}
	return truncated
}

func (e Entry) applyLimits(limits sizeLimits) Entry {
	e.Message = truncateText(e.Message, limits.textBytes)
	e.Diff = truncateText(e.Diff, limits.diffBytes)
	e.Trigger, e.EventID, e.Actor = truncateText(e.Trigger, maxNameBytes), truncateText(e.EventID, maxNameBytes), truncateText(e.Actor, maxNameBytes)
	e.Object.Name = truncateText(e.Object.Name, maxNameBytes)
	omittedCount := len(e.Evidence) - limits.listLength
	e.Evidence = slices.Clone(e.Evidence[:min(len(e.Evidence), limits.listLength)])
	for i, line := range e.Evidence {
		e.Evidence[i] = truncateText(line, limits.lineBytes)
	}
	if omittedCount > 0 {
		e.Evidence = append(e.Evidence, "and "+FormatCount(omittedCount, "more line"))
	}
	if len(e.Fix) > limits.textBytes { // a truncated command would be unsafe to paste
		e.Fix, e.Evidence = "", append(e.Evidence, "the suggested command is too long to be shown")
	}
	if omittedCount := len(e.Replaces) - limits.listLength; omittedCount > 0 {
		e.Replaces, e.Evidence = e.Replaces[:limits.listLength], append(e.Evidence, "nodes are also replaced in "+FormatCount(omittedCount, "more NodePool"))
	}
	if omittedCount := len(e.Related) - limits.listLength; omittedCount > 0 {
		e.Related, e.Evidence = e.Related[:limits.listLength], append(e.Evidence, "the entry also applies to "+FormatCount(omittedCount, "more object"))
	}
	e.Related = slices.Clone(e.Related)
	for i, object := range e.Related {
		e.Related[i].Name = truncateText(object.Name, maxNameBytes)
	}
	for _, names := range e.Pods.getNameLists() {
		keptCount := countNamesWithin(*names, limits.podListBytes)
		e.Pods.Omitted += len(*names) - keptCount
		*names = (*names)[:keptCount]
	}
	return e
}

func truncateText(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return fmt.Sprintf("%s… (%d more bytes)", strings.ToValidUTF8(text[:maxBytes], ""), len(text)-maxBytes)
}

// countNamesWithin returns the number of leading names whose total length is at most maxBytes.
func countNamesWithin(names []string, maxBytes int) int {
	for i, name := range names {
		if maxBytes -= len(name); maxBytes < 0 {
			return i
		}
	}
	return len(names)
}

// envelopeBytes is reserved for the other fields of a result and for the final Truncated entry.
const envelopeBytes = 600

// MarshalWithLimit encodes the result in at most limit bytes. It truncates fields first, and then drops whole entries.
func (r Result) MarshalWithLimit(limit int) ([]byte, error) {
	original := r.Entries
	for _, limits := range append([]sizeLimits{defaultLimits}, fallbackLimits...) {
		r.Entries = make([]Entry, len(original))
		for i, entry := range original {
			r.Entries[i] = entry.applyLimits(limits)
		}
		if data, err := json.Marshal(r); err != nil || len(data) <= limit {
			return data, err
		}
	}
	r.Entries = keepHighestRanked(r.Entries, limit-envelopeBytes)
	return json.Marshal(r)
}

// keepHighestRanked returns the highest-ranked entries that fit in maxBytes, followed by a Truncated entry that counts the
// rest.
func keepHighestRanked(entries []Entry, maxBytes int) []Entry {
	slices.SortStableFunc(entries, func(a, limits Entry) int { return cmp.Compare(a.Outcome.Rank(), limits.Outcome.Rank()) })
	for i, entry := range entries {
		data, _ := json.Marshal(entry)
		if maxBytes -= len(data) + 1; maxBytes < 0 {
			// The Truncated entry has the outcome of the highest-ranked dropped entry, so that no failure or finding is
			// hidden.
			outcome := entry.Outcome
			if outcome == Changed || outcome == Planned {
				outcome = Warning
			}
			return append(entries[:i], Entry{}.WithOutcome(outcome, Truncated, fmt.Sprintf(
				"%d more entries do not fit the response: see the function's log", len(entries)-i)))
		}
	}
	return entries
}
