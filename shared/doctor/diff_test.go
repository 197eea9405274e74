package doctor

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func TestDiffFindings(t *testing.T) {
	urgent, routine := findingKey{Reason: report.PodOnMissingNode}, findingKey{Reason: report.AutoMode}
	type result struct{ isStored, isRaised, isCleared bool }
	for name, test := range map[string]struct {
		key           findingKey
		stored        *storedFinding
		isCurrent     bool
		isScopeFailed bool
		expected      result
	}{
		"new":                          {key: urgent, isCurrent: true, expected: result{isStored: true, isRaised: true}},
		"already raised":               {key: urgent, stored: &storedFinding{IsRaised: true}, isCurrent: true, expected: result{isStored: true}},
		"publish failed earlier":       {key: urgent, stored: &storedFinding{}, isCurrent: true, expected: result{isStored: true, isRaised: true}},
		"resolved":                     {key: urgent, stored: &storedFinding{IsRaised: true}, expected: result{isStored: true, isCleared: true}},
		"resolved before being raised": {key: urgent, stored: &storedFinding{}},
		"scope failed":                 {key: urgent, stored: &storedFinding{IsRaised: true}, isScopeFailed: true, expected: result{isStored: true}},
		"new with severity info":       {key: routine, isCurrent: true, expected: result{isStored: true}},
		"info after the grace period": {
			key: routine, stored: &storedFinding{FirstSeenTime: timeAgo(repairGracePeriod)}, isCurrent: true, expected: result{isStored: true, isRaised: true},
		},
	} {
		storedFindings, current := findingSet{}, map[findingKey]scopedFinding{}
		if test.stored != nil {
			test.stored.findingKey, test.stored.Scope = test.key, "nodes"
			storedFindings[test.key] = *test.stored
		}
		if test.isCurrent {
			current[test.key] = scopedFinding{scope: "nodes"}
		}

		diff := diffFindings(storedFindings, current, map[scope]bool{"nodes": test.isScopeFailed}, now)

		_, isStored := diff.stored[test.key]
		if actual := (result{isStored, slices.Contains(diff.toRaise, test.key), slices.Contains(diff.toClear, test.key)}); actual != test.expected {
			t.Errorf("%s: got %+v, expected %+v", name, actual, test.expected)
		}
	}
}

func TestHalfOfTheRecordIsReservedForHighSeverity(t *testing.T) {
	large := findingKey{Reason: report.UnownedInstance, Object: report.Object{Name: strings.Repeat("x", maxRecordBytes/2)}}
	low, high := findingKey{Reason: report.UnownedNode}, findingKey{Reason: report.PodOnMissingNode}

	diff := diffFindings(findingSet{large: {findingKey: large, IsRaised: true}}, map[findingKey]scopedFinding{large: {}, low: {}, high: {}}, nil, now)

	if !slices.Equal(diff.toRaise, []findingKey{high}) {
		t.Errorf("toRaise is %v, expected only %v", diff.toRaise, high)
	}
}

func TestIsLocked(t *testing.T) {
	for remaining, expected := range map[time.Duration]bool{-time.Second: false, 0: false, time.Second: true, lockDuration: true, lockDuration + time.Second: false} {
		if actual := (record{LockedUntil: now.Add(remaining)}).isLocked(now); actual != expected {
			t.Errorf("with %s remaining: got %t, expected %t", remaining, actual, expected)
		}
	}
}

func TestRecordStoredByVersion020RoundTrips(t *testing.T) {
	const stored = `{"heldUntil":"2027-01-02T12:01:30Z","findings":[` +
		`{"reason":"PodOnMissingNode","object":{"apiVersion":"v1","kind":"Pod","name":"default/db-0"},"area":"nodes","since":"2027-01-02T11:00:00Z","raised":true},` +
		`{"reason":"UnownedInstance","instanceId":"i-0123456789abcdef0","area":"nodes","since":"2027-01-02T12:00:00Z","raised":false}]}`
	var decoded record
	if err := json.Unmarshal([]byte(stored), &decoded); err != nil {
		t.Fatal(err)
	}
	findings := decoded.indexFindings()
	if actual := string(kube.MustMarshalJSON(newRecord(findings, decoded.LockedUntil))); actual != stored {
		t.Errorf("encoded as %s, expected %s", actual, stored)
	}
	key := newFindingKey(report.Entry{Reason: report.PodOnMissingNode, Object: report.Object{APIVersion: "v1", Kind: "Pod", Name: "default/db-0", UID: "any"}})
	if !findings[key].IsRaised {
		t.Errorf("expected the raised finding %v among %v", key, slices.Collect(maps.Keys(findings)))
	}
}
