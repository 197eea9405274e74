package fakeaws

import (
	"encoding/xml"
	"net/http"
	"slices"
)

func init() {
	registerOperation("ec2:TerminateInstances", terminateInstances)
	registerOperation("ec2:DescribeInstanceAttribute", describeInstanceAttribute)
}

// The instance attributes that make TerminateInstances fail.
const (
	terminationProtection = "disableApiTermination"
	stopProtection        = "disableApiStop"
)

type protection struct{ instanceID, attribute string }

type protectionStore struct{ enabled []protection }

// ProtectFromTermination enables an instance's termination protection.
func (s *Server) ProtectFromTermination(id string) {
	s.enableProtection(protection{id, terminationProtection})
}

// ProtectFromStop enables an instance's stop protection, which also prevents its termination.
func (s *Server) ProtectFromStop(id string) { s.enableProtection(protection{id, stopProtection}) }

func (s *Server) enableProtection(p protection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[protectionStore](s)
	store.enabled = append(store.enabled, p)
}

func hasProtection(s *Server, id, attribute string) bool {
	return slices.Contains(getState[protectionStore](s).enabled, protection{id, attribute})
}

type stateChangeXML struct {
	ID       string `xml:"instanceId"`
	Current  string `xml:"currentState>name"`
	Previous string `xml:"previousState>name"`
}

// terminateInstances sets the state to shutting-down. The test sets it to terminated when it chooses.
func terminateInstances(s *Server, call *Call) (any, error) {
	ids := call.ListParam("InstanceId")
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[instanceStore](s)
	if err := store.requireKnown(ids); err != nil {
		return nil, err
	}
	if call.Params.Get("DryRun") == "true" {
		return nil, &Error{http.StatusPreconditionFailed, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."}
	}
	for _, id := range ids {
		if hasProtection(s, id, terminationProtection) || hasProtection(s, id, stopProtection) || store.instances[id].Managed {
			return nil, newBadRequest("OperationNotPermitted", "The instance '%s' may not be terminated.", id)
		}
	}
	var out struct {
		Changes []stateChangeXML `xml:"instancesSet>item"`
	}
	for _, id := range ids {
		i := store.instances[id]
		previous := i.State
		if previous != "terminated" {
			i.State = "shutting-down"
		}
		store.instances[id] = i
		out.Changes = append(out.Changes, stateChangeXML{id, i.State, previous})
	}
	return out, nil
}

func describeInstanceAttribute(s *Server, call *Call) (any, error) {
	id, attribute := call.Params.Get("InstanceId"), call.Params.Get("Attribute")
	if attribute != terminationProtection && attribute != stopProtection {
		return nil, newBadRequest("InvalidParameterValue", "Value (%s) for parameter attribute is invalid. Unknown attribute.", attribute)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[instanceStore](s)
	if err := store.requireKnown([]string{id}); err != nil {
		return nil, err
	}
	type attributeXML struct {
		XMLName xml.Name
		Value   bool `xml:"value"`
	}
	return struct {
		ID        string `xml:"instanceId"`
		Attribute attributeXML
	}{id, attributeXML{xml.Name{Local: attribute}, hasProtection(s, id, attribute)}}, nil
}
