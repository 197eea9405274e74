package event

import (
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// Action is the operation of a manual request.
type Action string

// The actions.
const (
	Sweep       Action = "sweep"
	Reap        Action = "reap"
	Replay      Action = "replay"
	Drain       Action = "drain"
	Fence       Action = "fence"
	Apply       Action = "apply"
	SetAMI      Action = "set-ami"
	Rollback    Action = "rollback"
	Heal        Action = "heal"
	Release     Action = "release"
	Rescue      Action = "rescue"
	ClassStatus Action = "class-status"
	TaintPool   Action = "taint-pool"
	LiftTaint   Action = "lift-taint"
	Check       Action = "check"
	Doctor      Action = "doctor"
)

// Request is a manual request. The CLI builds the same requests that the functions accept.
type Request struct {
	Action      Action          `json:"action"`
	DryRun      bool            `json:"dryRun,omitempty"`
	InstanceIDs []instance.ID   `json:"instanceIds,omitempty"`
	Nodes       []string        `json:"nodes,omitempty"`
	Event       json.RawMessage `json:"event,omitempty"`
	Manifest    string          `json:"manifest,omitempty"`
	Wait        bool            `json:"wait,omitempty"`
	NoWait      bool            `json:"noWait,omitempty"`
	NodeClass   string          `json:"nodeClass,omitempty"`
	AMIIDs      []string        `json:"amiIds,omitempty"`
	NodePool    string          `json:"nodePool,omitempty"`
	Driver      string          `json:"driver,omitempty"`

	// Force, DeleteEmptyDirData and MaxUnavailable are the drain command's flags. MaxUnavailable defaults to 1.
	Force              bool `json:"force,omitempty"`
	DeleteEmptyDirData bool `json:"deleteEmptyDirData,omitempty"`
	MaxUnavailable     int  `json:"maxUnavailable,omitempty"`

	// Selector is a label selector for Nodes. Every action that accepts Nodes accepts it as an alternative.
	Selector string `json:"selector,omitempty"`
	// Events are replayed in one run, so that they share their API reads.
	Events []json.RawMessage `json:"events,omitempty"`
	// Attended is true if the caller reads the result. Failures are then entries of the result, together with
	// the changes, instead of a function error that would replace the result.
	Attended bool `json:"attended,omitempty"`
}

// actions lists the functions that handle each action, and the fields that it accepts. Any other field is
// rejected: {"action":"sweep","nodes":[…]} must not silently sweep the whole cluster.
var actions = map[Action]struct {
	owners   []Function
	required []string // "a|b" requires at least one of a and b
	optional []string
	readOnly bool
}{
	Sweep:       {owners: []Function{Reaper, NodeClass}},
	Reap:        {owners: []Function{Reaper}, required: []string{"instanceIds|nodes"}},
	Replay:      {required: []string{"event|events"}},
	Drain:       {owners: []Function{Drainer}, required: []string{"instanceIds|nodes"}, optional: []string{"noWait", "force", "deleteEmptyDirData", "maxUnavailable"}},
	Fence:       {owners: []Function{Fencer}, required: []string{"instanceIds|nodes"}},
	Apply:       {owners: []Function{NodeClass}, required: []string{"manifest"}, optional: []string{"wait"}},
	SetAMI:      {owners: []Function{NodeClass}, required: []string{"nodeClass", "amiIds"}},
	Rollback:    {owners: []Function{NodeClass}, required: []string{"nodeClass"}},
	Heal:        {owners: []Function{NodeClass}, optional: []string{"nodeClass"}},
	Release:     {owners: []Function{NodeClass}, required: []string{"nodeClass"}},
	Rescue:      {owners: []Function{NodeClass}, required: []string{"nodeClass"}},
	ClassStatus: {owners: []Function{NodeClass}, optional: []string{"nodeClass"}, readOnly: true},
	TaintPool:   {owners: []Function{NodeClass}, required: []string{"nodePool"}, optional: []string{"driver"}},
	LiftTaint:   {owners: []Function{NodeClass}, required: []string{"nodes"}, optional: []string{"driver"}},
	Check:       {owners: []Function{Reaper, Drainer, NodeClass, DoctorFunction, Fencer}, readOnly: true},
	Doctor:      {owners: []Function{DoctorFunction}, optional: []string{"instanceIds", "nodes"}, readOnly: true},
}

func decodeRequest(data []byte) (Work, error) {
	var wire struct {
		Request
		// OpenTofu's aws_lambda_invocation adds this field when its lifecycle_scope is "CRUD".
		TF struct {
			Action    string          `json:"action"`
			PrevInput json.RawMessage `json:"prev_input"`
		} `json:"tf"`
	}
	// A misspelt "dryRun" must not become a real run.
	if err := unmarshal(data, &wire, jsonv2.RejectUnknownMembers(true)); err != nil {
		return Work{}, fmt.Errorf("manual request: %w", err)
	}
	if wire.TF.Action == "delete" {
		return Work{Events: []Event{{Envelope: Envelope{DetailType: "OpenTofu destroy"}, Payload: Unknown{}}}}, nil
	}
	return wire.ToWork()
}

// Owners returns the functions that handle the request. It is empty for a replay, whose events determine the functions.
func (r Request) Owners() []Function { return actions[r.Action].owners }

// ToWork validates the request, and converts it to Work.
func (r Request) ToWork() (Work, error) {
	if err := r.validateFields(); err != nil {
		return Work{}, fmt.Errorf("manual request: %w", err)
	}
	mode := Mode{Manual: true, DryRun: r.DryRun || actions[r.Action].readOnly, Attended: r.Attended}
	if r.Action != Replay {
		return Work{Mode: mode, Request: &r}, nil
	}
	events, err := r.decodeReplayEvents()
	if err != nil {
		return Work{}, err
	}
	return Work{Mode: mode, Events: events}, nil
}

func (r Request) decodeReplayEvents() ([]Event, error) {
	if len(r.Event) > 0 {
		event, err := DecodeEvent(r.Event)
		if err != nil {
			return nil, fmt.Errorf("the event to replay: %w", err)
		}
		return []Event{event}, nil
	}
	events := make([]Event, len(r.Events))
	for i, data := range r.Events {
		var err error
		if events[i], err = DecodeEvent(data); err != nil {
			return nil, fmt.Errorf("event %d to replay: %w", i+1, err)
		}
	}
	return events, nil
}

func (r Request) validateFields() error {
	rule, isKnown := actions[r.Action]
	if !isKnown {
		return fmt.Errorf("unknown action %.40q: expected one of %s", r.Action, slices.Sorted(maps.Keys(actions)))
	}
	isSet := map[string]bool{
		"instanceIds": len(r.InstanceIDs) > 0, "nodes": len(r.Nodes) > 0 || r.Selector != "", "event": len(r.Event) > 0,
		"manifest": r.Manifest != "", "wait": r.Wait, "noWait": r.NoWait, "nodeClass": r.NodeClass != "", "amiIds": len(r.AMIIDs) > 0,
		"nodePool": r.NodePool != "", "driver": r.Driver != "", "events": len(r.Events) > 0,
		"force": r.Force, "deleteEmptyDirData": r.DeleteEmptyDirData, "maxUnavailable": r.MaxUnavailable != 0,
	}
	if r.MaxUnavailable < 0 {
		return fmt.Errorf("maxUnavailable is %d, expected 1 or more", r.MaxUnavailable)
	}
	if isSet["event"] && isSet["events"] {
		return errors.New("event and events are mutually exclusive")
	}
	accepted := slices.Clone(rule.optional)
	for _, requirement := range rule.required {
		alternatives := strings.Split(requirement, "|")
		if !slices.ContainsFunc(alternatives, func(field string) bool { return isSet[field] }) {
			return fmt.Errorf("%s needs %s", r.Action, strings.Join(alternatives, " or "))
		}
		accepted = append(accepted, alternatives...)
	}
	for _, field := range slices.Sorted(maps.Keys(isSet)) {
		if isSet[field] && !slices.Contains(accepted, field) {
			return fmt.Errorf("%s does not take %s", r.Action, field)
		}
	}
	return r.validateNames()
}

func (r Request) validateSelector() error {
	selector, err := labels.Parse(r.Selector)
	switch {
	case err != nil:
		return fmt.Errorf("%.80q is not a label selector: %.200s", r.Selector, err.Error())
	case selector.Empty():
		return errors.New("the selector is empty")
	case len(r.Nodes)+len(r.InstanceIDs) > 0:
		return errors.New("names and a selector are mutually exclusive")
	}
	return nil
}

func (r Request) validateNames() error {
	if r.Selector != "" {
		return r.validateSelector()
	}
	for _, id := range r.InstanceIDs {
		if _, err := instance.ParseID(string(id)); err != nil {
			return err
		}
	}
	optional := slices.DeleteFunc([]string{r.NodeClass, r.NodePool}, func(name string) bool { return name == "" })
	for _, name := range slices.Concat(r.Nodes, optional) {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("%.80q is not a Kubernetes object's name", name)
		}
	}
	return nil
}
