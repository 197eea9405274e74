package history

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

func newRecord(minute int, outcome report.Outcome, node string) Record {
	entry := report.Entry{Outcome: outcome, Reason: "Some", Object: report.Object{Kind: "Node", Name: node}, Message: fmt.Sprint("at minute ", minute)}
	return Record{Time: time.Date(2027, 1, 2, 0, minute, 0, 0, time.UTC), Cluster: "demo", Entry: entry}
}

func TestPersistentEntriesAreDeduplicated(t *testing.T) {
	otherCluster, manual, raisedRecord := newRecord(51, report.Finding, "a"), newRecord(53, report.Failed, "a"), newRecord(54, report.Finding, "a")
	otherCluster.Cluster, manual.manual, raisedRecord.Action = "other", true, report.FindingRaised
	var duplicates deduplicator
	for _, test := range []struct {
		name        string
		record      Record
		isDuplicate bool
	}{
		{"a new finding", newRecord(0, report.Finding, "a"), false},
		{"the same finding", newRecord(25, report.Finding, "a"), true},
		{"the same finding, 50 minutes after the first", newRecord(50, report.Finding, "a"), true},
		{"a finding for another node", newRecord(50, report.Finding, "b"), false},
		{"a finding for another cluster", otherCluster, false},
		{"a failure", newRecord(52, report.Failed, "a"), false},
		{"the same failure", newRecord(53, report.Failed, "a"), true},
		{"a failure of a manual request", manual, false},
		{"the finding's announcement", raisedRecord, false},
		{"a change", newRecord(55, report.Changed, "a"), false},
		{"the same change", newRecord(55, report.Changed, "a"), false},
		{"the finding after a gap", newRecord(90, report.Finding, "a"), false},
	} {
		if actual := duplicates.isDuplicate(test.record); actual != test.isDuplicate {
			t.Errorf("%s: isDuplicate is %t, expected %t", test.name, actual, test.isDuplicate)
		}
	}
}

func TestDeduplicatorMemoryIsBounded(t *testing.T) {
	var duplicates deduplicator
	for i := range 3 * maxTrackedKeys {
		duplicates.isDuplicate(newRecord(0, report.Finding, fmt.Sprint(i)))
	}
	if keyCount := len(duplicates.current) + len(duplicates.previous); keyCount > 2*maxTrackedKeys {
		t.Errorf("%d keys are tracked, expected at most %d", keyCount, 2*maxTrackedKeys)
	}
}

func TestNodeFilterMatchesItsInstance(t *testing.T) {
	filter := newSubjectFilter([]string{"a"})
	nodeRecord, instanceRecord, other := newRecord(0, report.Finding, "a"), newRecord(1, report.Failed, ""), newRecord(2, report.Failed, "")
	nodeRecord.Instance, instanceRecord.Instance = "i-1", "i-1"
	if !filter.matchesRecord(nodeRecord) || !filter.matchesRecord(instanceRecord) || filter.matchesRecord(other) {
		t.Errorf("matchesRecord is %t for %+v, %t for %+v and %t for %+v, expected true, true and false",
			filter.matchesRecord(nodeRecord), nodeRecord, filter.matchesRecord(instanceRecord), instanceRecord, filter.matchesRecord(other), other)
	}
}
