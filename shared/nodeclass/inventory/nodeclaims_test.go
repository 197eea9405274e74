package inventory

import (
	"testing"
)

func TestNodeClaimWithUnknownClassMatchesEveryClass(t *testing.T) {
	nodeClaims := NodeClaims{{Name: "class-a", Class: "a"}, {Name: "class-b", Class: "b", Undecodable: true}, {Name: "unknown", Undecodable: true}}
	for class, expected := range map[string]string{"a": "class-a, unknown", "b": "class-b, unknown", "c": "unknown"} {
		if actual := nodeClaims.FilterByClass(class).String(); actual != expected {
			t.Errorf("class %s: got %q, expected %q", class, actual, expected)
		}
	}
}

func TestCostExcludesDeletingAndStandaloneNodeClaims(t *testing.T) {
	nodeClaims := NodeClaims{{Pool: "web"}, {Pool: "web"}, {Pool: "batch"}, {Pool: "batch", Deleting: true}, {Name: "standalone"}}
	if actual, expected := nodeClaims.ComputeCost().String(), "Karpenter replaces 3 nodes (1 in batch, 2 in web)"; actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}
