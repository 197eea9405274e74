// Package report defines the result of a run, and renders it as logs and metrics.
package report

import (
	"cmp"
	"slices"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// Outcome is the result of one run for one object.
type Outcome string

// The outcomes.
const (
	Changed Outcome = "changed" // the cluster was modified
	Planned Outcome = "planned" // a dry run suppressed the change
	Finding Outcome = "finding" // a problem was detected and not repaired
	Failed  Outcome = "failed"  // the work must be retried
	Skipped Outcome = "skipped" // no action was needed

	// These outcomes occur only in manual requests.
	Passed     Outcome = "ok"         // the check passed
	Warning    Outcome = "warning"    // the work succeeded, but a secondary step did not
	Unfinished Outcome = "unfinished" // the wire format of Failed in an attended request; causes no function error or alarm
)

// Rank returns the sort order of the outcome. The most important outcome has rank 0.
func (o Outcome) Rank() int {
	return slices.Index([]Outcome{Unfinished, Failed, Finding, Changed, Planned, Warning, Skipped, Passed}, o)
}

// Action is the type of a change, and the detail-type of its outcome event. A change without an action is logged but not
// announced.
type Action string

// The actions on nodes. The reasons_*.go files declare the others.
const (
	NodeReaped     Action = "Node Reaped"
	NodeFreed      Action = "Node Freed"
	NodeDrained    Action = "Node Drained"
	NodeUncordoned Action = "Node Uncordoned"
)

// The state transitions of a finding. The job publishes these entries itself, and they create no Kubernetes Event.
const (
	FindingRaised  Action = "Finding Raised"
	FindingCleared Action = "Finding Cleared"
)

// IsFindingTransition reports whether a is FindingRaised or FindingCleared, as opposed to a change to the cluster.
func (a Action) IsFindingTransition() bool { return a == FindingRaised || a == FindingCleared }

// Entry is one change, finding or failure of a run.
type Entry struct {
	Outcome  Outcome     `json:"outcome"`
	Action   Action      `json:"action,omitempty"`
	Object   Object      `json:"object,omitzero"`
	Instance instance.ID `json:"instanceId,omitempty"`
	Reason   Reason      `json:"reason"`  // machine-readable
	Message  string      `json:"message"` // one human-readable sentence
	Evidence []string    `json:"evidence,omitempty"`
	// BackgroundLineCount is the number of leading Evidence lines that only elaborate Message. A compact display may omit
	// them.
	BackgroundLineCount int    `json:"background,omitempty"`
	Fix                 string `json:"fix,omitempty"` // a command that the operator can run

	// Related are the objects that the entry also applies to, other than Object and Instance. It includes those that
	// Message and Evidence omit, so that filters never parse text. An EC2 instance has the kind "Instance".
	Related []Object `json:"related,omitempty"`

	Pods      Pods          `json:"pods,omitzero"`
	NodeClass NodeClass     `json:"nodeClass,omitzero"`
	Diff      string        `json:"diff,omitempty"`
	Replaces  []Replacement `json:"replaces,omitempty"`
	Rollout   *Rollout      `json:"roll,omitempty"`

	Origin // set by the runner, not by the job

	// Workloads are the controllers of the pods that a change removed, one element per pod. Each gets a Kubernetes Event.
	Workloads []Object `json:"-"`

	Err error `json:"-"` // the cause of a failure; Message includes its text
}

// Origin identifies the trigger and the actor of a run.
type Origin struct {
	Trigger string `json:"trigger,omitempty"` // an event's detail-type, or "request: " and a request's action
	EventID string `json:"eventId,omitempty"` // the EventBridge event ID, if the trigger is a single event
	Actor   string `json:"actor,omitempty"`   // an operator's IAM identity, or "function/" and the function name for an automatic run
}

// Object is a reference to a Kubernetes object.
type Object = ref.Object

// Pods lists a node's pods by result, each as namespace/name.
type Pods struct {
	Deleted   []string `json:"deleted,omitempty"`
	Evicted   []string `json:"evicted,omitempty"`
	LastCall  []string `json:"lastCall,omitempty"`
	Replaced  []string `json:"replaced,omitempty"`  // the removed pods that had a ready replacement first
	Ownerless []string `json:"ownerless,omitempty"` // the removed pods that no controller will recreate
	Remaining []string `json:"remaining,omitempty"` // the pods that should have been removed but still exist
	Omitted   int      `json:"omitted,omitempty"`   // the number of names truncated from the lists
}

func (p *Pods) getNameLists() []*[]string {
	return []*[]string{&p.Deleted, &p.Evicted, &p.LastCall, &p.Replaced, &p.Ownerless, &p.Remaining}
}

// NodeClass is the EC2NodeClass that a reaped NodeClaim referred to.
type NodeClass struct {
	Name        string `json:"name"`
	Terminating bool   `json:"terminating"`
}

// Replacement is the number of nodes in one NodePool that Karpenter will replace because of a change.
type Replacement struct {
	NodePool string `json:"nodePool"`
	Nodes    int    `json:"nodes"`
}

// WithOutcome returns a copy of e with Outcome, Reason and Message set.
func (e Entry) WithOutcome(outcome Outcome, reason Reason, message string) Entry {
	e.Outcome, e.Reason, e.Message = outcome, reason, message
	return e
}

// WithError returns a failed entry for err. It copies only Object and Instance from e.
func (e Entry) WithError(err error) Entry {
	return Entry{Object: e.Object, Instance: e.Instance, Err: UnclassifiedError{err}}.WithOutcome(Failed, Error, err.Error())
}

// UnclassifiedError wraps an error for which a job has no specific reason. The runner may assign one, such as OutOfTime.
type UnclassifiedError struct{ Cause error }

func (u UnclassifiedError) Error() string { return u.Cause.Error() }
func (u UnclassifiedError) Unwrap() error { return u.Cause }

// Subject returns the entry's object or else its instance ID, or "" if the entry applies to the whole run.
func (e Entry) Subject() string {
	if e.Object.Name == "" {
		return string(e.Instance)
	}
	return cmp.Or(e.Object.Kind, "object") + " " + e.Object.Name
}

// FormatMessage returns Message, prefixed with the subject if there is one.
func (e Entry) FormatMessage() string {
	if subject := e.Subject(); subject != "" {
		return subject + ": " + e.Message
	}
	return e.Message
}

// FromWireFormat converts Unfinished, which a function returns to an attended request, back to Failed.
func (e Entry) FromWireFormat() Entry {
	if e.Outcome == Unfinished {
		e.Outcome = Failed
	}
	return e
}
