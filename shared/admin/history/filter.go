package history

import (
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// subjectFilter selects records by the names in a Query.
type subjectFilter struct {
	names sets.Set[string]
	// instances are the IDs of the named Nodes and NodeClaims, because a later record may contain only the instance ID.
	instances sets.Set[instance.ID]
}

func newSubjectFilter(names []string) subjectFilter {
	return subjectFilter{names: sets.New(names...), instances: sets.New[instance.ID]()}
}

func (s subjectFilter) matchesRecord(record Record) bool {
	if s.names.Len() == 0 {
		return true
	}
	if s.names.Has(record.Object.Name) && record.Instance != "" {
		s.instances.Insert(record.Instance)
	}
	return s.instances.Has(record.Instance) ||
		s.names.HasAny(record.Object.Name, string(record.Instance), record.NodeClass.Name) ||
		s.names.HasAny(slices.Concat(record.Pods.Deleted, record.Pods.Evicted, record.Pods.LastCall)...)
}

const (
	// deduplicationWindow exceeds every function's schedule interval, so an entry that recurs within it is the same
	// condition.
	deduplicationWindow = 30 * time.Minute
	// maxTrackedKeys bounds memory use. If more conditions are active, some duplicates are not suppressed.
	maxTrackedKeys = 50_000
)

// deduplicator detects the entries that each scheduled run repeats while a condition persists: a finding, a failure, or a
// planned change in a dry run.
type deduplicator struct {
	// When current is full, it replaces previous, whose keys are discarded.
	current, previous map[uint64]time.Time
}

var hashSeed = maphash.MakeSeed()

func (r *deduplicator) isDuplicate(record Record) bool {
	if record.Outcome == report.Changed || record.manual {
		return false
	}
	if r.current == nil || len(r.current) >= maxTrackedKeys {
		r.previous, r.current = r.current, map[uint64]time.Time{}
	}
	key := maphash.String(hashSeed, getDeduplicationKey(record))
	lastSeen, exists := r.current[key]
	if !exists {
		lastSeen = r.previous[key]
	}
	r.current[key] = record.Time
	return record.Time.Sub(lastSeen) < deduplicationWindow && !record.Action.IsFindingTransition()
}

// getDeduplicationKey omits the message where possible, because a message can contain a duration that changes between runs.
func getDeduplicationKey(record Record) string {
	key := fmt.Sprintln(record.Account, record.Region, record.Cluster, record.Outcome, record.Reason, record.Subject(), record.Instance)
	if record.Outcome == report.Failed && record.Subject() == "" {
		key += record.Message
	}
	return key
}
