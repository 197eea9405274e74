package report

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// newLargeEntry returns an entry whose strings are char repeated length times, and whose lists have count elements. JSON may
// escape char to six bytes.
func newLargeEntry(char string, length, count int) Entry {
	text := strings.Repeat(char, length)
	list := slices.Repeat([]string{text}, count)
	return Entry{
		Outcome: Finding, Object: Object{Kind: "Node", Name: text}, Message: text, Evidence: list, Fix: text, Diff: text,
		Pods:     Pods{Deleted: list, Evicted: list, LastCall: list, Ownerless: list},
		Related:  slices.Repeat([]Object{{Kind: "Node", Name: text}}, count),
		Replaces: slices.Repeat([]Replacement{{NodePool: "pool"}}, count), Origin: Origin{Trigger: text, EventID: text, Actor: text},
	}
}

func TestTruncatedEntryFitsAnEventAndCountsOmissions(t *testing.T) {
	for _, char := range []string{"a", "<", "\x00", "é"} {
		for _, size := range [][2]int{{1, 50_000}, {60, 1000}, {999, 200}, {300_000, 2}} {
			original := newLargeEntry(char, size[0], size[1])
			truncatedEntry := original.Truncate()
			data, _ := json.Marshal(Detail{Cluster: strings.Repeat("c", 100), Entry: truncatedEntry})
			if len(data) > maxEntryBytes+200 || !utf8.ValidString(truncatedEntry.Message) {
				t.Errorf("%q %v: the entry has %d bytes and Message %.50q, expected at most %d bytes and valid UTF-8", char, size, len(data), truncatedEntry.Message, maxEntryBytes+200)
			}
			keptCount := len(slices.Concat(truncatedEntry.Pods.Deleted, truncatedEntry.Pods.Evicted, truncatedEntry.Pods.LastCall, truncatedEntry.Pods.Ownerless))
			if keptCount+truncatedEntry.Pods.Omitted != 4*size[1] {
				t.Errorf("%q %v: %d pods are listed and %d omitted, expected a total of %d", char, size, keptCount, truncatedEntry.Pods.Omitted, 4*size[1])
			}
			evidence := strings.Join(truncatedEntry.Evidence, "\n")
			if truncatedEntry.Fix != original.Fix && (truncatedEntry.Fix != "" || !strings.Contains(evidence, "command is too long")) {
				t.Errorf("%q %v: Fix is %.50q, expected it to be unchanged, or empty with an explanation in Evidence", char, size, truncatedEntry.Fix)
			}
			if size[1] > defaultLimits.listLength && !strings.Contains(evidence, "more lines") {
				t.Errorf(`%q %v: Evidence is %.200q, expected it to contain "more lines"`, char, size, evidence)
			}
			if omittedCount := size[1] - len(truncatedEntry.Related); omittedCount > 0 && !strings.Contains(evidence, FormatCount(omittedCount, "more object")) {
				t.Errorf("%q %v: Evidence does not count the %d omitted Related objects", char, size, omittedCount)
			}
			if unmodifiedEntry := newLargeEntry(char, size[0], size[1]); !slices.Equal(original.Evidence, unmodifiedEntry.Evidence) || !slices.Equal(original.Related, unmodifiedEntry.Related) {
				t.Errorf("%q %v: Truncate modified its receiver", char, size)
			}
		}
	}
}

func TestSmallEntryIsNotTruncated(t *testing.T) {
	original := newLargeEntry("a", 50, 10)
	before, _ := json.Marshal(original)
	if after, _ := json.Marshal(original.Truncate()); string(after) != string(before) {
		t.Errorf("got %s, expected the entry to be unchanged", after)
	}
}

func TestResponseFitsLimitAndPreservesFailures(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		result := Result{Cluster: strings.Repeat("c", 100), Function: "reaper"}
		for _, outcome := range []Outcome{Skipped, Changed, Finding, Failed} {
			entry := newLargeEntry("<", rapid.IntRange(1, 300).Draw(t, "length"), rapid.IntRange(0, 3).Draw(t, "count")).WithOutcome(outcome, Error, "text")
			result.Entries = append(result.Entries, slices.Repeat([]Entry{entry}, rapid.IntRange(0, 10).Draw(t, "entries"))...)
		}
		limit := rapid.IntRange(1000, 100_000).Draw(t, "limit")
		data, err := result.MarshalWithLimit(limit)
		var response Result
		if err != nil || len(data) > limit || json.Unmarshal(data, &response) != nil {
			t.Fatalf("the response has %d bytes (error: %v), expected valid JSON of at most %d bytes", len(data), err, limit)
		}
		if (result.Err() == nil) != (response.Err() == nil) {
			t.Fatalf("the response's error is %v and the result's is %v, expected both or neither to be nil", response.Err(), result.Err())
		}
		if len(response.Entries) < len(result.Entries) && response.Entries[len(response.Entries)-1].Reason != Truncated {
			t.Fatalf("the response has %d of %d entries and ends with reason %s, expected %s", len(response.Entries), len(result.Entries), response.Entries[len(response.Entries)-1].Reason, Truncated)
		}
	})
}
