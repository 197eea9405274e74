package limit

import "testing"

func TestMaxDisruptedNodes(t *testing.T) {
	for nodeCount, expected := range map[int]int{0: 0, 1: 1, 10: 1, 11: 2, 20: 2, 5000: 500} {
		if actual := MaxDisruptedNodes(nodeCount); actual != expected {
			t.Errorf("MaxDisruptedNodes(%d) = %d, expected %d", nodeCount, actual, expected)
		}
	}
}

func TestIsOutage(t *testing.T) {
	for name, testCase := range map[string]struct {
		unresponsiveCount, nodeCount int
		expected                     bool
	}{
		"empty cluster":     {},
		"the only node":     {unresponsiveCount: 1, nodeCount: 1},
		"one of two nodes":  {unresponsiveCount: 1, nodeCount: 2},
		"both of two nodes": {unresponsiveCount: 2, nodeCount: 2, expected: true},
		"exactly 20%":       {unresponsiveCount: 2, nodeCount: 10},
		"just over 20%":     {unresponsiveCount: 2, nodeCount: 9, expected: true},
	} {
		if actual := IsOutage(testCase.unresponsiveCount, testCase.nodeCount); actual != testCase.expected {
			t.Errorf("%s: IsOutage = %t, expected %t", name, actual, testCase.expected)
		}
	}
}
