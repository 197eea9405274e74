package fakeaws

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

func init() {
	registerOperation("autoscaling:DescribeAutoScalingInstances", withGroups(describeAutoScalingInstances))
	registerOperation("autoscaling:DescribeAutoScalingGroups", withGroups(describeAutoScalingGroups))
	registerOperation("autoscaling:DescribeWarmPool", withGroups(describeWarmPool))
	registerOperation("autoscaling:DescribeLifecycleHooks", withGroups(describeLifecycleHooks))
	registerOperation("autoscaling:RecordLifecycleActionHeartbeat", withGroups(recordLifecycleActionHeartbeat))
	registerOperation("autoscaling:CompleteLifecycleAction", withGroups(completeLifecycleAction))
}

// AutoScalingGroup is an Auto Scaling group.
type AutoScalingGroup struct {
	Name     string
	Hooks    []LifecycleHook
	WarmPool bool
}

// LifecycleHook is a lifecycle hook of an Auto Scaling group. Timeout defaults to one hour.
type LifecycleHook struct {
	Name      string
	Timeout   time.Duration
	Launching bool // the transition is EC2_INSTANCE_LAUNCHING instead of EC2_INSTANCE_TERMINATING
}

func (h LifecycleHook) globalTimeout() time.Duration { return min(48*time.Hour, 100*h.Timeout) }

// LifecycleAction is the state of one lifecycle hook for one instance.
type LifecycleAction struct {
	Instance, Hook string
	HeartbeatCount int
	// Result is empty while the action is pending, CONTINUE or ABANDON once it is completed, and "timed out" after a timeout.
	Result string

	hook                         LifecycleHook
	startTime, lastHeartbeatTime time.Time
}

type groupMember struct{ group, state string }

type autoScaling struct {
	groups  map[string]AutoScalingGroup
	members map[string]groupMember
	actions []*LifecycleAction
	now     func() time.Time
}

// getAutoScaling returns the Auto Scaling state, after finishing the actions that have timed out. The caller must lock s.mu.
func getAutoScaling(s *Server) *autoScaling {
	a := getState[autoScaling](s)
	if a.groups == nil {
		a.groups, a.members, a.now = map[string]AutoScalingGroup{}, map[string]groupMember{}, time.Now
	}
	for _, action := range a.actions {
		if action.Result == "" && (a.now().Sub(action.lastHeartbeatTime) > action.hook.Timeout || a.now().Sub(action.startTime) > action.hook.globalTimeout()) {
			a.finishAction(action, "timed out")
		}
	}
	return a
}

func (a *autoScaling) finishAction(action *LifecycleAction, result string) {
	action.Result = result
	if !slices.ContainsFunc(a.actions, func(other *LifecycleAction) bool { return other.Instance == action.Instance && other.Result == "" }) {
		m := a.members[action.Instance]
		a.members[action.Instance] = groupMember{m.group, strings.Replace(m.state, ":Wait", ":Proceed", 1)}
	}
}

// SetAutoScalingClock replaces the clock that is used for lifecycle hook timeouts.
func (s *Server) SetAutoScalingClock(now func() time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getAutoScaling(s).now = now
}

// PutAutoScalingGroup creates or replaces group, and adds instanceIDs to it in the InService state.
func (s *Server) PutAutoScalingGroup(group AutoScalingGroup, instanceIDs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := getAutoScaling(s)
	for i := range group.Hooks {
		group.Hooks[i].Timeout = cmp.Or(group.Hooks[i].Timeout, time.Hour)
	}
	a.groups[group.Name] = group
	for _, id := range instanceIDs {
		a.members[id] = groupMember{group.Name, "InService"}
	}
}

// SetLifecycleState sets an instance's lifecycle state. A state that ends in ":Wait" starts an action for each termination hook of its group.
func (s *Server) SetLifecycleState(id, state string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := getAutoScaling(s)
	a.members[id] = groupMember{a.members[id].group, state}
	for _, hook := range a.groups[a.members[id].group].Hooks {
		if strings.HasSuffix(state, ":Wait") && !hook.Launching {
			a.actions = append(a.actions, &LifecycleAction{Instance: id, Hook: hook.Name, hook: hook, startTime: a.now(), lastHeartbeatTime: a.now()})
		}
	}
}

// ListLifecycleActions returns every lifecycle action, pending or finished, oldest first.
func (s *Server) ListLifecycleActions() []LifecycleAction {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []LifecycleAction
	for _, action := range getAutoScaling(s).actions {
		all = append(all, *action)
	}
	return all
}

func withGroups(operation func(*autoScaling, *Call) (any, error)) Handler {
	return func(s *Server, call *Call) (any, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return operation(getAutoScaling(s), call)
	}
}

type memberXML struct {
	ID    string `xml:"InstanceId"`
	Group string `xml:"AutoScalingGroupName,omitempty"`
	State string `xml:"LifecycleState"`
}

// listMembers returns the instances in group's warm pool if inWarmPool is true, and its other instances otherwise.
func (a *autoScaling) listMembers(group string, inWarmPool bool) []memberXML {
	var members []memberXML
	for _, id := range slices.Sorted(maps.Keys(a.members)) {
		if m := a.members[id]; m.group == group && strings.HasPrefix(m.state, "Warmed:") == inWarmPool {
			members = append(members, memberXML{ID: id, State: m.state})
		}
	}
	return members
}

func describeAutoScalingInstances(a *autoScaling, call *Call) (any, error) {
	ids := call.ListParam("InstanceIds.member")
	if len(ids) > 50 {
		return nil, newBadRequest("ValidationError", "The number of instance ids that may be passed in is limited to 50")
	}
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(a.members))
	}
	var out struct {
		Members []memberXML `xml:"DescribeAutoScalingInstancesResult>AutoScalingInstances>member"`
	}
	for _, id := range ids {
		if m, known := a.members[id]; known {
			out.Members = append(out.Members, memberXML{id, m.group, m.state})
		}
	}
	return out, nil
}

type groupXML struct {
	Name     string      `xml:"AutoScalingGroupName"`
	Members  []memberXML `xml:"Instances>member"`
	WarmPool *struct {
		PoolState string
	} `xml:"WarmPoolConfiguration"`
}

func describeAutoScalingGroups(a *autoScaling, call *Call) (any, error) {
	names := call.ListParam("AutoScalingGroupNames.member")
	var out struct {
		Groups []groupXML `xml:"DescribeAutoScalingGroupsResult>AutoScalingGroups>member"`
	}
	for _, name := range slices.Sorted(maps.Keys(a.groups)) {
		if len(names) > 0 && !slices.Contains(names, name) {
			continue
		}
		group := groupXML{Name: name, Members: a.listMembers(name, false)}
		if a.groups[name].WarmPool {
			group.WarmPool = &struct{ PoolState string }{"Stopped"}
		}
		out.Groups = append(out.Groups, group)
	}
	return out, nil
}

func (a *autoScaling) findGroup(call *Call) (AutoScalingGroup, error) {
	name := call.Params.Get("AutoScalingGroupName")
	group, known := a.groups[name]
	if !known {
		return group, newBadRequest("ValidationError", "AutoScalingGroup name not found - AutoScalingGroup %s not found", name)
	}
	return group, nil
}

func describeWarmPool(a *autoScaling, call *Call) (any, error) {
	group, err := a.findGroup(call)
	return struct {
		Members []memberXML `xml:"DescribeWarmPoolResult>Instances>member"`
	}{a.listMembers(group.Name, true)}, err
}

type hookXML struct {
	LifecycleHookName, LifecycleTransition string
	HeartbeatTimeout, GlobalTimeout        int
}

func describeLifecycleHooks(a *autoScaling, call *Call) (any, error) {
	group, err := a.findGroup(call)
	var out struct {
		Hooks []hookXML `xml:"DescribeLifecycleHooksResult>LifecycleHooks>member"`
	}
	for _, hook := range group.Hooks {
		transition := "autoscaling:EC2_INSTANCE_TERMINATING"
		if hook.Launching {
			transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
		}
		out.Hooks = append(out.Hooks, hookXML{hook.Name, transition, int(hook.Timeout.Seconds()), int(hook.globalTimeout().Seconds())})
	}
	return out, err
}

// findPendingAction returns the pending action for call's group, hook and instance.
func (a *autoScaling) findPendingAction(call *Call) (*LifecycleAction, error) {
	id := call.Params.Get("InstanceId")
	for _, action := range a.actions {
		isMatch := action.Instance == id && action.Hook == call.Params.Get("LifecycleHookName") && a.members[id].group == call.Params.Get("AutoScalingGroupName")
		if isMatch && action.Result == "" {
			return action, nil
		}
	}
	return nil, newBadRequest("ValidationError", "No active Lifecycle Action found with instance ID %s", id)
}

func recordLifecycleActionHeartbeat(a *autoScaling, call *Call) (any, error) {
	action, err := a.findPendingAction(call)
	if err == nil {
		action.HeartbeatCount, action.lastHeartbeatTime = action.HeartbeatCount+1, a.now()
	}
	return struct{ RecordLifecycleActionHeartbeatResult struct{} }{}, err
}

func completeLifecycleAction(a *autoScaling, call *Call) (any, error) {
	action, err := a.findPendingAction(call)
	if err == nil {
		a.finishAction(action, call.Params.Get("LifecycleActionResult"))
	}
	return struct{ CompleteLifecycleActionResult struct{} }{}, err
}
