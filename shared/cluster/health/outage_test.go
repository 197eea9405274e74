package health

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/machine"
)

// newStaleAssessment returns a machine whose zone is only in its providerID.
func newStaleAssessment(zone string, heartbeatAge time.Duration) *Assessment {
	node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: "aws:///" + zone + "/i-0123456789abcdef0"}}
	return &Assessment{Machine: &machine.Machine{Node: node}, Observation: Observation{LastHeartbeatTime: timeAgo(heartbeatAge)}}
}

func TestFindOutages(t *testing.T) {
	inA, inB, withoutZone := newStaleAssessment("a", time.Minute), newStaleAssessment("b", time.Minute), newStaleAssessment("", time.Minute)
	for name, testCase := range map[string]struct {
		stale           []*Assessment
		nodeCountByZone map[string]int
		expected        []string
	}{
		"below the threshold":  {[]*Assessment{inA, inA}, map[string]int{"a": 10, "b": 10}, nil},
		"one of several zones": {[]*Assessment{inA, inA}, map[string]int{"a": 3, "b": 3}, []string{`zone "a": 2 of 3`}},
		"the only zone":        {[]*Assessment{inA, inA}, map[string]int{"a": 3}, []string{`zone "": 2 of 3`}},
		"two zones":            {[]*Assessment{inA, inB}, map[string]int{"a": 3, "b": 3}, []string{`zone "": 2 of 6`}},
		"two small zones":      {[]*Assessment{inA, inA, inB, inB}, map[string]int{"a": 2, "b": 2, "c": 99}, []string{`zone "a": 2 of 2`, `zone "b": 2 of 2`}},
		"unknown zone":         {[]*Assessment{withoutZone, withoutZone}, map[string]int{"": 2, "a": 99}, nil},
		"5 minutes apart":      {[]*Assessment{inA, newStaleAssessment("a", 6*time.Minute)}, map[string]int{"a": 3}, []string{`zone "": 2 of 3`}},
		"6 minutes apart":      {[]*Assessment{inA, newStaleAssessment("a", 7*time.Minute)}, map[string]int{"a": 3}, nil},
	} {
		var actual []string
		for _, outage := range findOutages(testCase.stale, testCase.nodeCountByZone) {
			actual = append(actual, fmt.Sprintf("zone %q: %d of %d", outage.Zone, len(outage.Machines), outage.NodeCount))
		}
		if !slices.Equal(actual, testCase.expected) {
			t.Errorf("%s: got %q, expected %q", name, actual, testCase.expected)
		}
	}
}
