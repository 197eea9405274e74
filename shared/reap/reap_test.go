package reap

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

const testInstanceID instance.ID = "i-0123456789abcdef0"

var (
	testTime  = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	errServer = errors.New("internal server error")
)

// newTestReaper returns a reaper without clients, and the entries that it reports.
func newTestReaper() (*reaper, *[]report.Entry) {
	r, entries := &reaper{}, &[]report.Entry{}
	r.Settings.ClusterName = "demo"
	r.Now = func() time.Time { return testTime }
	r.Report = func(reported ...report.Entry) { *entries = append(*entries, reported...) }
	return r, entries
}

// entryKey has the fields of a report.Entry that programs match on.
type entryKey struct {
	outcome report.Outcome
	reason  report.Reason
	action  report.Action
}

var failureKey = entryKey{outcome: report.Failed, reason: report.Error}

func assertEntries(t *testing.T, entries []report.Entry, expected []entryKey) {
	t.Helper()
	var actual []entryKey
	for _, entry := range entries {
		actual = append(actual, entryKey{entry.Outcome, entry.Reason, entry.Action})
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got entries %+v, expected %+v", actual, expected)
	}
}

func TestGetRecheckDelay(t *testing.T) {
	for name, testCase := range map[string]struct {
		heartbeatAges []time.Duration
		expected      time.Duration
	}{
		"no machines":             {nil, 0},
		"one machine":             {[]time.Duration{11 * time.Second}, 4 * time.Second},
		"newest heartbeat counts": {[]time.Duration{11 * time.Second, time.Second, 14 * time.Second}, 14 * time.Second},
		"already stale":           {[]time.Duration{time.Minute}, 0},
		"heartbeat in the future": {[]time.Duration{-time.Hour}, 17 * time.Second},
	} {
		var assessments []*health.Assessment
		for _, age := range testCase.heartbeatAges {
			assessments = append(assessments, &health.Assessment{Machine: &machine.Machine{}, Observation: health.Observation{LastHeartbeatTime: testTime.Add(-age)}})
		}
		if actual := getRecheckDelay(assessments, testTime); actual != testCase.expected {
			t.Errorf("%s: got %s, expected %s", name, actual, testCase.expected)
		}
	}
}

func TestSkipIfIrrelevant(t *testing.T) {
	ownTags, otherTags := map[string]string{"eks:cluster-name": "demo"}, map[string]string{"eks:cluster-name": "other"}
	alive := []entryKey{{outcome: report.Skipped, reason: report.Alive}}
	for name, testCase := range map[string]struct {
		described instance.Instance
		lookupErr error
		requested bool
		expected  []entryKey // empty if the instance is relevant
	}{
		"terminated":                 {described: instance.Instance{State: instance.Terminated, Tags: ownTags}},
		"terminated without tags":    {described: instance.Instance{State: instance.Terminated}},
		"stopped":                    {described: instance.Instance{State: instance.Stopped, Tags: ownTags}},
		"unlisted":                   {},
		"running":                    {described: instance.Instance{State: instance.Running, Tags: ownTags}, expected: alive},
		"shutting down":              {described: instance.Instance{State: instance.ShuttingDown, Tags: ownTags}, expected: alive},
		"running, requested":         {described: instance.Instance{State: instance.Running}, requested: true},
		"another cluster, requested": {described: instance.Instance{State: instance.Terminated, Tags: otherTags}, requested: true},
		"lookup error":               {lookupErr: errServer, expected: []entryKey{failureKey}},
		"lookup error, requested":    {lookupErr: errServer, requested: true, expected: []entryKey{failureKey}},
		"another cluster": {
			described: instance.Instance{State: instance.Terminated, Tags: otherTags},
			expected:  []entryKey{{outcome: report.Skipped, reason: report.OtherCluster}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, entries := newTestReaper()
			lookup := instance.LookupResult{
				Instances: map[instance.ID]instance.Instance{testInstanceID: testCase.described},
				Errors:    map[instance.ID]error{testInstanceID: testCase.lookupErr},
			}
			if actual, expected := r.skipIfIrrelevant(testInstanceID, lookup, testCase.requested), len(testCase.expected) > 0; actual != expected {
				t.Errorf("skipIfIrrelevant = %t, expected %t", actual, expected)
			}
			assertEntries(t, *entries, testCase.expected)
		})
	}
}
