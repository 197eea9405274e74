package state

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

var now = time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)

func newNode(record string) *corev1.Node {
	return &corev1.Node{Annotations: map[string]string{"nodemedic.io/drain": record}}
}

// recordOfVersion020 has every field that version 0.2.0 stored.
const recordOfVersion020 = `{"causes":[` +
	`{"kind":"interruption","at":"2027-01-02T15:00:00Z","deadline":"2027-01-02T15:02:00Z","name":"terminate","done":true,"spot":true},` +
	`{"kind":"lifecycle-hook","at":"2027-01-02T15:00:00Z","deadline":"2027-01-02T15:15:00Z","name":"nodemedic","group":"workers","heartbeatSeconds":300},` +
	`{"kind":"maintenance","at":"2027-01-02T15:00:00Z","name":"instance-stop","notBefore":"2027-01-02T14:00:00Z"},` +
	`{"kind":"rebalance","at":"2027-01-02T15:00:00Z","done":true,"cordonOnly":true},` +
	`{"kind":"operator","at":"2027-01-02T15:00:00Z","noWait":true}],"stopped":["1"]}`

func TestRecordOfVersion020RoundTrips(t *testing.T) {
	record := GetRecord(newNode(recordOfVersion020))
	if encodedRecord := string(record.encodeJSON()); encodedRecord != recordOfVersion020 {
		t.Errorf("encoded record is %s, expected %s", encodedRecord, recordOfVersion020)
	}
	hook, _ := record.Find(Cause{Kind: LifecycleHook, Name: "nodemedic"})
	if hook.Group != "workers" || hook.HeartbeatSeconds != 300 || !hook.Deadline.Equal(now.Add(15*time.Minute)) || !slices.Equal(record.EvictedOwners, []types.UID{"1"}) {
		t.Errorf("decoded record is %+v, expected a hook with group workers, a 300 s heartbeat and a deadline in 15m, and EvictedOwners [1]", record)
	}
}

func TestUnknownCausesAndFieldsSurviveAnUpdate(t *testing.T) {
	const stored = `{"causes":[{"kind":"future","at":"2027-01-02T15:00:00Z","detail":{"a":1}},{"kind":"operator","at":"2027-01-02T15:00:00Z"}],"extra":true}`
	const expected = `{"causes":[{"kind":"future","at":"2027-01-02T15:00:00Z","detail":{"a":1}},{"kind":"operator","at":"2027-01-02T15:00:00Z","done":true}],"extra":true}`
	if encodedRecord := string(GetRecord(newNode(stored)).WithDone([]Cause{{Kind: Operator}}).encodeJSON()); encodedRecord != expected {
		t.Errorf("encoded record is %s, expected %s", encodedRecord, expected)
	}
}

func TestWithCauseReplacesTheSameEventAndRetriesSurges(t *testing.T) {
	first, second := Cause{Kind: Interruption, Deadline: now}, Cause{Kind: Interruption, Deadline: now.Add(time.Hour)}
	for name, test := range map[string]struct {
		stored        Record
		added         Cause
		expectedCount int
	}{
		"another kind":             {Record{Causes: []Cause{first}}, Cause{Kind: Operator}, 2},
		"another warning":          {Record{Causes: []Cause{first}}, second, 2},
		"after a finished warning": {Record{Causes: []Cause{first}}.WithDone([]Cause{first}), second, 1},
		"a repeated request":       {Record{Causes: []Cause{{Kind: Operator, NoWait: true}}}, Cause{Kind: Operator, Force: true}, 1},
	} {
		test.stored.FailedSurges = []FailedSurge{{PodUID: "a"}}
		if record := test.stored.WithCause(test.added); len(record.Causes) != test.expectedCount || len(record.FailedSurges) > 0 {
			t.Errorf("%s: record is %+v, expected %d causes and no failed surge", name, record, test.expectedCount)
		}
	}
}
