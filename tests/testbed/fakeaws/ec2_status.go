package fakeaws

import (
	"maps"
	"slices"
	"strings"
	"time"
)

func init() { registerOperation("ec2:DescribeInstanceStatus", describeInstanceStatus) }

// StatusChecks has the time at which each of an instance's status checks started failing. A zero time means that the check passes.
type StatusChecks struct{ SystemImpairedSince, InstanceImpairedSince time.Time }

// ScheduledEvent is scheduled EC2 maintenance. The description of a finished event starts with "[Completed]" or "[Canceled]".
type ScheduledEvent struct {
	ID          string    `xml:"instanceEventId"`
	Code        string    `xml:"code"`
	Description string    `xml:"description"`
	NotBefore   time.Time `xml:"notBefore"`
}

type statusStore struct {
	checks map[string]StatusChecks
	events map[string][]ScheduledEvent
}

func getStatusStore(s *Server) *statusStore {
	all := getState[statusStore](s)
	if all.checks == nil {
		all.checks, all.events = map[string]StatusChecks{}, map[string][]ScheduledEvent{}
	}
	return all
}

// SetStatusChecks sets the results of an instance's status checks.
func (s *Server) SetStatusChecks(id string, checks StatusChecks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getStatusStore(s).checks[id] = checks
}

// SetScheduledEvents replaces an instance's scheduled events.
func (s *Server) SetScheduledEvents(id string, events ...ScheduledEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getStatusStore(s).events[id] = events
}

type checkXML struct {
	Status string          `xml:"status"`
	Detail *checkDetailXML `xml:"details>item"`
}

type checkDetailXML struct {
	Name          string     `xml:"name"`
	Status        string     `xml:"status"`
	ImpairedSince *time.Time `xml:"impairedSince"`
}

type statusXML struct {
	ID        string           `xml:"instanceId"`
	Zone      string           `xml:"availabilityZone"`
	StateCode int              `xml:"instanceState>code"`
	State     string           `xml:"instanceState>name"`
	System    checkXML         `xml:"systemStatus"`
	Instance  checkXML         `xml:"instanceStatus"`
	Events    []ScheduledEvent `xml:"eventsSet>item"`
}

func toCheckXML(i Instance, impairedSince time.Time) checkXML {
	switch {
	case i.State != "running":
		return checkXML{Status: "not-applicable"}
	case impairedSince.IsZero():
		return checkXML{"ok", &checkDetailXML{Name: "reachability", Status: "passed"}}
	}
	return checkXML{"impaired", &checkDetailXML{"reachability", "failed", new(impairedSince.UTC().Truncate(time.Second))}}
}

func describeInstanceStatus(s *Server, call *Call) (any, error) {
	ids, filters := call.ListParam("InstanceId"), call.Filters()
	popFilter := func(name string) []string {
		defer delete(filters, name)
		return filters[name]
	}
	codes, systemChecks, instanceChecks := popFilter("event.code"), popFilter("system-status.status"), popFilter("instance-status.status")
	switch {
	case len(filters) > 0:
		return nil, newBadRequest("InvalidParameterValue", "The filter '%s' is invalid", slices.Sorted(maps.Keys(filters))[0])
	case len(ids) > 100:
		return nil, newBadRequest("InvalidRequest", "%d Instance IDs specified, at most 100 are allowed", len(ids))
	case len(ids) > 0 && call.Params.Has("MaxResults"):
		return nil, newBadRequest("InvalidParameterCombination", "The parameter instanceIdsSet cannot be used with the parameter maxResults")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	store, all := getState[instanceStore](s), getStatusStore(s)
	if err := store.requireKnown(ids); err != nil {
		return nil, err
	}
	var found []Instance
	for _, i := range store.instances {
		isRequested := slices.Contains(ids, i.ID) || len(ids) == 0 && (!i.Managed || call.Params.Get("IncludeManagedResources") == "true")
		isListed := i.isListed() && (i.State == "running" || call.Params.Get("IncludeAllInstances") == "true")
		matches := len(codes) == 0 || slices.ContainsFunc(all.events[i.ID], func(e ScheduledEvent) bool { return slices.Contains(codes, e.Code) })
		hasCheckStatus := func(statuses []string, impairedSince time.Time) bool {
			return len(statuses) == 0 || slices.Contains(statuses, toCheckXML(i, impairedSince).Status)
		}
		checks := all.checks[i.ID]
		if isRequested && isListed && matches && hasCheckStatus(systemChecks, checks.SystemImpairedSince) && hasCheckStatus(instanceChecks, checks.InstanceImpairedSince) {
			found = append(found, i)
		}
	}
	slices.SortFunc(found, func(a, b Instance) int { return strings.Compare(a.ID, b.ID) })
	var out struct {
		Statuses  []statusXML `xml:"instanceStatusSet>item"`
		NextToken string      `xml:"nextToken,omitempty"`
	}
	if len(ids) == 0 {
		var err error
		if found, out.NextToken, err = store.getPage(found, call); err != nil {
			return nil, err
		}
	}
	for _, i := range found {
		checks := all.checks[i.ID]
		out.Statuses = append(out.Statuses, statusXML{
			i.ID, i.Zone, stateCodes[i.State], i.State, toCheckXML(i, checks.SystemImpairedSince), toCheckXML(i, checks.InstanceImpairedSince), all.events[i.ID],
		})
	}
	return out, nil
}
