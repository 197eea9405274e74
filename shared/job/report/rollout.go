package report

import (
	"time"
)

// Rollout is the progress of an EC2NodeClass's nodes towards its current AMIs.
type Rollout struct {
	InUse     string    `json:"inUse"`          // the alias, the AMI IDs, or any other selector terms as JSON
	AMIs      []string  `json:"amis,omitempty"` // the resolved AMI IDs; empty until Karpenter has resolved them
	Verified  bool      `json:"proven"`         // a node has initialized on these AMIs
	Previous  string    `json:"previous,omitempty"`
	ChangedBy string    `json:"changedBy,omitempty"`
	ChangedAt time.Time `json:"changedAt,omitzero"`
	// Pending is the AMI selection that the class's SSM parameters will apply after SoakRemainingSeconds.
	Pending              string        `json:"pending,omitempty"`
	SoakRemainingSeconds int           `json:"soakLeftSeconds,omitempty"`
	Pools                []PoolRollout `json:"pools,omitempty"`
}

// PoolRollout contains the node counts of one NodePool.
type PoolRollout struct {
	NodePool string `json:"nodePool"`
	Old      int    `json:"old"`     // not on the class's AMIs
	New      int    `json:"new"`     // initialized on the class's AMIs
	Joining  int    `json:"joining"` // launched on the class's AMIs, within the initialization timeout
	Failing  int    `json:"failing"` // launched on the class's AMIs, past the initialization timeout

	FailingNodeClaims []string `json:"failingClaims,omitempty"` // the first few failing NodeClaims
	Blockers          []string `json:"holds,omitempty"`         // what prevents Karpenter from replacing the old nodes
}
