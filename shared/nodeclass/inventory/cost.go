package inventory

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Cost is the set of nodes that Karpenter will replace because of a change.
type Cost struct {
	NodeClaims   NodeClaims
	Replacements []report.Replacement
	// IsUpperBound is set if Karpenter may replace only some of them.
	IsUpperBound bool
}

// ComputeCost returns the cost of replacing the NodeClaims. It excludes those that have no NodePool or are deleting, which
// Karpenter does not replace.
func (c NodeClaims) ComputeCost() Cost {
	cost := Cost{NodeClaims: c.Filter(func(nodeClaim NodeClaim) bool { return nodeClaim.Pool != "" && !nodeClaim.Deleting })}
	counts := map[string]int{}
	for _, nodeClaim := range cost.NodeClaims {
		counts[nodeClaim.Pool]++
	}
	for _, pool := range slices.Sorted(maps.Keys(counts)) {
		cost.Replacements = append(cost.Replacements, report.Replacement{NodePool: pool, Nodes: counts[pool]})
	}
	return cost
}

func (c Cost) String() string {
	total, pools := 0, make([]string, len(c.Replacements))
	for i, replaced := range c.Replacements {
		total += replaced.Nodes
		pools[i] = fmt.Sprintf("%d in %s", replaced.Nodes, replaced.NodePool)
	}
	if total == 0 {
		return "no node is replaced"
	}
	qualifier := ""
	if c.IsUpperBound {
		qualifier = "up to "
	}
	return fmt.Sprintf("Karpenter replaces %s%s (%s)", qualifier, report.FormatCount(total, "node"), report.JoinTruncated(pools, maxListedNames))
}
