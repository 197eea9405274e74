package report

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Literal output of version 0.2.0, with every field set. Existing log groups contain such lines, so do not edit them.
const (
	entryLineV020 = `{"timestamp":"2027-01-08T20:41:28.619274713Z","level":"INFO","msg":"changed","version":"0.2.0","cluster":"demo","function":"reaper","dryRun":true,"manual":true,"entry":{"outcome":"changed","action":"Node Reaped","object":{"apiVersion":"v1","kind":"Node","name":"a","uid":"u1"},"instanceId":"i-00000001","reason":"InstanceTerminated","message":"m","evidence":["e1","e2"],"background":1,"fix":"f","pods":{"deleted":["n/1"],"evicted":["n/2"],"lastCall":["n/3"],"replaced":["n/4"],"ownerless":["n/5"],"remaining":["n/6"],"omitted":7},"nodeClass":{"name":"default","terminating":true},"diff":"d","replaces":[{"nodePool":"p","nodes":2}],"roll":{"inUse":"al2023@v2","amis":["ami-1"],"proven":true,"previous":"al2023@v1","changedBy":"c","changedAt":"2027-01-02T15:00:00Z","pending":"al2023@v3","soakLeftSeconds":60,"pools":[{"nodePool":"p","old":1,"new":2,"joining":3,"failing":4,"failingClaims":["p-1"],"holds":["h"]}]},"trigger":"Scheduled Event","eventId":"id1","actor":"function/reaper"}}`

	metricsLineV020 = `{"_aws":{"Timestamp":1798902000000,"CloudWatchMetrics":[{"Namespace":"nodemedic","Dimensions":[["Cluster","Function"]],"Metrics":[{"Name":"Changes","Unit":"Count"},{"Name":"Failures","Unit":"Count"},{"Name":"Findings","Unit":"Count"},{"Name":"Sweeps","Unit":"Count"}]}]},"Cluster":"demo","Function":"reaper","version":"0.2.0","Changes":1,"Failures":0,"Findings":0,"Sweeps":1}`
)

var entryV020 = Entry{
	Outcome: Changed, Action: NodeReaped, Object: Object{APIVersion: "v1", Kind: "Node", Name: "a", UID: "u1"}, Instance: "i-00000001",
	Reason: "InstanceTerminated", Message: "m", Evidence: []string{"e1", "e2"}, BackgroundLineCount: 1, Fix: "f",
	Pods: Pods{
		Deleted: []string{"n/1"}, Evicted: []string{"n/2"}, LastCall: []string{"n/3"},
		Replaced: []string{"n/4"}, Ownerless: []string{"n/5"}, Remaining: []string{"n/6"}, Omitted: 7,
	},
	NodeClass: NodeClass{Name: "default", Terminating: true}, Diff: "d", Replaces: []Replacement{{NodePool: "p", Nodes: 2}},
	Rollout: &Rollout{
		InUse: "al2023@v2", AMIs: []string{"ami-1"}, Verified: true, Previous: "al2023@v1",
		ChangedBy: "c", ChangedAt: timeV020, Pending: "al2023@v3", SoakRemainingSeconds: 60,
		Pools: []PoolRollout{{NodePool: "p", Old: 1, New: 2, Joining: 3, Failing: 4, FailingNodeClaims: []string{"p-1"}, Blockers: []string{"h"}}},
	},
	Origin: Origin{Trigger: "Scheduled Event", EventID: "id1", Actor: "function/reaper"},
}

var timeV020 = time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)

func TestParseLogLineReadsVersion020(t *testing.T) {
	for text, expected := range map[string]LogLine{
		entryLineV020:   {Function: "reaper", Version: "0.2.0", DryRun: true, Manual: true, Entry: &entryV020},
		metricsLineV020: {Function: "reaper", Version: "0.2.0", Failures: new(0), Sweeps: new(1)},

		"START RequestId: 1 Version: $LATEST": {},
	} {
		if diff := cmp.Diff(expected, ParseLogLine(text)); diff != "" {
			t.Errorf("%.60s (-expected +actual):\n%s", text, diff)
		}
	}
}

func TestOutputKeepsTheFormatOfVersion020(t *testing.T) {
	if actual, err := json.Marshal(entryV020); err != nil || !strings.HasSuffix(entryLineV020, `"entry":`+string(actual)+"}") {
		t.Errorf("got %s, %v; expected the entry in %s", actual, err, entryLineV020)
	}
	var metrics strings.Builder
	result := Result{Cluster: "demo", Function: "reaper", Version: "0.2.0", Entries: []Entry{entryV020}}
	const isScheduled = true
	if err := result.WriteMetrics(&metrics, timeV020, isScheduled); err != nil || metrics.String() != metricsLineV020+"\n" {
		t.Errorf("got %s, %v; expected %s", &metrics, err, metricsLineV020)
	}
}

func TestRelatedIsEncodedOnlyIfSet(t *testing.T) {
	for expected, entry := range map[string]Entry{
		`{"outcome":"","reason":"","message":""}`:                                        {Related: []Object{}},
		`{"outcome":"","reason":"","message":"","related":[{"kind":"Node","name":"a"}]}`: {Related: []Object{{Kind: "Node", Name: "a"}}},
	} {
		if actual, err := json.Marshal(entry.Truncate()); err != nil || string(actual) != expected {
			t.Errorf("got %s, %v; expected %s", actual, err, expected)
		}
	}
}
