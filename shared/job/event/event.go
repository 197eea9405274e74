// Package event decodes the functions' input: EventBridge events and manual requests.
//
// An event only identifies the objects to evaluate; it does not authorize a change. Each event type has a Go type in
// payloads.go.
package event

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// Function is the name of one of the Lambda functions.
type Function string

// The functions.
const (
	Reaper    Function = "reaper"
	Drainer   Function = "drainer"
	NodeClass Function = "nodeclass"
	Fencer    Function = "fencer"
	// DoctorFunction handles the action Doctor.
	DoctorFunction Function = "doctor"
)

// Event is one EventBridge event.
type Event struct {
	Envelope
	Payload Payload
	Raw     json.RawMessage // the event's JSON, without wrappers
}

// Envelope contains the fields common to all events. A handwritten event may have only Source and DetailType.
type Envelope struct {
	ID, Account, Region string
	Source, DetailType  string
	Time                time.Time
	ReplayName          string // set if an archive replay delivered the event
}

// Payload is the parsed detail of an event.
type Payload interface {
	// Owners returns the functions that handle the event.
	Owners() []Function
	// Instances returns the IDs of the instances that the event refers to.
	Instances() []instance.ID
}

// IsOwnedBy reports whether function f handles the event. The fencer handles its own schedule but is not in Schedule.Owners,
// so that no replay is routed to it.
func (e Event) IsOwnedBy(f Function) bool {
	return slices.Contains(e.Payload.Owners(), f) || f == Fencer && e.Payload == Schedule{}
}

// Work is the input of one run: either a request or a list of events.
type Work struct {
	Mode
	Request *Request // nil for events, including a replay request
	Events  []Event
}

// Mode describes how a run was requested. It is zero for an event that AWS delivers.
type Mode struct {
	Manual   bool // an operator sent the request
	DryRun   bool // the run must not write
	Attended bool // the caller waits for and reads the result
}

// IsScheduled reports whether the work is a function's periodic run.
func (w Work) IsScheduled() bool {
	return !w.Manual && slices.ContainsFunc(w.Events, func(e Event) bool { return e.Payload == Schedule{} })
}
