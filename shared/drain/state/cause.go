// Package state defines how a drain is stored in the cluster, so that any later run can resume it.
// Its types are stored formats: later versions must continue to read them.
package state

import (
	"encoding/json/jsontext"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/workload"
)

// Kind is the type of a Cause. Package trigger has one implementation for each.
type Kind string

// The kinds of cause.
const (
	Interruption  Kind = "interruption"
	CapacityBlock Kind = "capacity-block"
	LifecycleHook Kind = "lifecycle-hook"
	Maintenance   Kind = "maintenance"
	Rebalance     Kind = "rebalance"
	Operator      Kind = "operator"
)

// Cause is one reason to drain a node.
type Cause struct {
	Kind     Kind      `json:"kind"`
	At       time.Time `json:"at"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Name distinguishes causes of one kind: a warning's action, a hook's name, a maintenance event's code, or a reservation's ID.
	Name string `json:"name,omitzero"`
	Done bool   `json:"done,omitzero"`

	Spot             bool      `json:"spot,omitzero"`             // Interruption
	Group            string    `json:"group,omitzero"`            // LifecycleHook
	HeartbeatSeconds int       `json:"heartbeatSeconds,omitzero"` // LifecycleHook
	NotBefore        time.Time `json:"notBefore,omitzero"`        // Maintenance
	CordonOnly       bool      `json:"cordonOnly,omitzero"`       // Rebalance

	NoWait             bool   `json:"noWait,omitzero"`             // Operator
	Force              bool   `json:"force,omitzero"`              // Operator
	DeleteEmptyDirData bool   `json:"deleteEmptyDirData,omitzero"` // Operator
	Batch              *Batch `json:"batch,omitzero"`              // Operator

	// UnknownFields preserves what a later version has stored, across a rollback.
	UnknownFields jsontext.Value `json:",embed"`
}

// Batch is a node's membership in a request that drains several nodes, MaxUnavailable at a time.
type Batch struct {
	// ID is derived from the node names, so a repeated request rejoins its batch.
	ID             string `json:"id"`
	Index          int    `json:"index"`
	MaxUnavailable int    `json:"maxUnavailable"`
	// StartedAt is zero while the node is queued.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Baseline has the workloads that had a ready pod on the node at the time of the request.
	Baseline []Availability `json:"baseline,omitempty"`
}

// Availability is a workload's number of ready replicas.
type Availability struct {
	Workload      workload.Key `json:"workload"`
	ReadyReplicas int          `json:"readyReplicas"`
}

// IsQueued reports whether the cause waits for earlier nodes of its batch.
func (c Cause) IsQueued() bool { return c.Batch != nil && c.Batch.StartedAt.IsZero() }

// StartTime returns when the cause first allowed pods to be moved. For a queued cause it is the time of the request.
func (c Cause) StartTime() time.Time {
	if c.Batch != nil && !c.IsQueued() {
		return c.Batch.StartedAt
	}
	return c.At
}

// IsSameEvent reports whether two causes result from the same event. Warnings differ only in their deadlines, whereas
// the deadline of a hook depends on when it was observed.
func (c Cause) IsSameEvent(other Cause) bool {
	hasSameDeadline := c.Kind != Interruption || c.Deadline.Equal(other.Deadline)
	return c.Kind == other.Kind && c.Name == other.Name && c.NotBefore.Equal(other.NotBefore) && hasSameDeadline
}

// BlockedThreshold is how long after its start time a drain that still has pods to evict is a finding.
const BlockedThreshold = 15 * time.Minute
