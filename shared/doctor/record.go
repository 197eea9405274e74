package doctor

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

const (
	recordConfigMapName = "doctor"
	recordDataKey       = "findings.json"
)

// record is the state that persists between scheduled runs. It is a stored format: later releases must be able to read it.
type record struct {
	// LockedUntil is set while one run publishes. No other run may publish before that time.
	LockedUntil time.Time       `json:"heldUntil,omitzero"`
	Findings    []storedFinding `json:"findings"`
}

// findingKey identifies a finding across runs. The message and the evidence may change.
type findingKey struct {
	Reason   report.Reason `json:"reason"`
	Object   report.Object `json:"object,omitzero"`
	Instance instance.ID   `json:"instanceId,omitempty"`
}

func newFindingKey(finding report.Entry) findingKey {
	finding.Object.UID = ""
	return findingKey{finding.Reason, finding.Object, finding.Instance}
}

// compareKeys sorts the most severe reason first.
func compareKeys(a, b findingKey) int {
	return cmp.Or(report.CompareReasons(a.Reason, b.Reason), cmp.Compare(a.Object.Kind, b.Object.Kind),
		cmp.Compare(a.Object.Name, b.Object.Name), cmp.Compare(a.Instance, b.Instance))
}

// storedFinding is one finding in the record.
type storedFinding struct {
	findingKey
	Scope         scope     `json:"area"`
	FirstSeenTime time.Time `json:"since"`
	IsRaised      bool      `json:"raised"`
}

// getEncodedSize returns the number of bytes that f adds to the record.
func (f storedFinding) getEncodedSize() int { return len(kube.MustMarshalJSON(f)) + len(",") }

// findingSet is the record's findings, indexed by key.
type findingSet map[findingKey]storedFinding

// newRecordStore has no Decode function, so a record with invalid JSON is read as empty. Its findings are then raised
// a second time, which is better than never.
func newRecordStore(cluster *kube.Client) kube.RecordStore[record] {
	return kube.RecordStore[record]{Location: cluster.ConfigMapKey(recordConfigMapName, recordDataKey)}
}

func newRecord(findings findingSet, lockedUntil time.Time) record {
	sorted := slices.SortedFunc(maps.Values(findings), func(a, b storedFinding) int { return compareKeys(a.findingKey, b.findingKey) })
	return record{LockedUntil: lockedUntil, Findings: sorted}
}

func (r record) indexFindings() findingSet {
	findings := findingSet{}
	for _, finding := range r.Findings {
		findings[finding.findingKey] = finding
	}
	return findings
}

// isLocked reports whether another run has the lock at the time now. It ignores a LockedUntil that is more than
// lockDuration ahead, which no run can have set.
func (r record) isLocked(now time.Time) bool {
	return now.Before(r.LockedUntil) && r.LockedUntil.Sub(now) <= lockDuration
}
