package trigger

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/nodemedic/nodemedic/shared/client/aws/scaling"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/job/settings"
)

var (
	now       = time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)
	spotCause = state.Cause{Kind: state.Interruption, At: now, Deadline: now.Add(2 * time.Minute), Name: "terminate", Spot: true}
	hookCause = state.Cause{Kind: state.LifecycleHook, At: now, Deadline: now.Add(time.Hour), Name: "nodemedic", Group: "workers"}
)

func getReason(rejected *rejection) report.Reason { return ptr.Deref(rejected, rejection{}).reason }

func markDone(cause state.Cause) state.Cause {
	cause.Done = true
	return cause
}

func TestCheckInstance(t *testing.T) {
	newRunning := func(lifecycle string) instance.Instance {
		return instance.Instance{State: instance.Running, Lifecycle: lifecycle}
	}
	for name, test := range map[string]struct {
		required  lifecycle
		described instance.Instance
		expected  report.Reason
	}{
		"spot instance":           {spotLifecycle, newRunning("spot"), ""},
		"unlisted instance":       {spotLifecycle, instance.Instance{}, ""},
		"on-demand instance":      {spotLifecycle, newRunning(""), report.NotInterruptible},
		"no reservation":          {reservedLifecycle, newRunning(""), report.NotInterruptible},
		"capacity block":          {reservedLifecycle, newRunning("capacity-block"), ""},
		"stopped instance":        {anyLifecycle, instance.Instance{State: instance.Stopped}, report.AlreadyDown},
		"started after the event": {anyLifecycle, instance.Instance{State: instance.Running, LaunchTime: now.Add(90 * time.Second)}, report.Restarted},
	} {
		if actual := getReason(checkInstance(spotCause, test.described, test.required)); actual != test.expected {
			t.Errorf("%s: reason is %q, expected %q", name, actual, test.expected)
		}
	}
}

func TestCheckCapacityLabels(t *testing.T) {
	for _, test := range []struct {
		key, value string
		accepted   []lifecycle
	}{
		{"other", "x", []lifecycle{spotLifecycle, reservedLifecycle}},
		{karpenterCapacityType, "spot", []lifecycle{spotLifecycle}},
		{karpenterCapacityType, "on-demand", nil},
		{karpenterCapacityType, "reserved", []lifecycle{reservedLifecycle}},
		{eksCapacityType, "SPOT", []lifecycle{spotLifecycle}},
		{eksCapacityType, "ON_DEMAND", []lifecycle{reservedLifecycle}},
		{eksCapacityType, "CAPACITY_BLOCK", []lifecycle{reservedLifecycle}},
	} {
		acceptedLifecycles := slices.DeleteFunc([]lifecycle{spotLifecycle, reservedLifecycle}, func(required lifecycle) bool {
			return checkCapacityLabels(required, map[string]string{test.key: test.value}) != nil
		})
		if !slices.Equal(acceptedLifecycles, test.accepted) {
			t.Errorf("%s=%s: accepted lifecycles are %v, expected %v", test.key, test.value, acceptedLifecycles, test.accepted)
		}
	}
}

func TestGetBlockDeadline(t *testing.T) {
	for untilEnd, expected := range map[time.Duration]time.Time{
		40 * time.Minute: now.Add(10 * time.Minute),
		70 * time.Minute: now.Add(10 * time.Minute), // an UltraServer
		20 * time.Minute: now.Add(-10 * time.Minute),
		50 * time.Minute: {},
		24 * time.Hour:   {},
	} {
		if actual := getBlockDeadline(now.Add(untilEnd), now); !actual.Equal(expected) {
			t.Errorf("%s before the end time: deadline is %s, expected %s", untilEnd, actual, expected)
		}
	}
}

func TestDrainTimeoutOnlyShortensAHook(t *testing.T) {
	hook := scaling.Hook{HeartbeatTimeout: 30 * time.Second, GlobalTimeout: 50 * time.Minute}
	const hookLimit = 49*time.Minute + 30*time.Second
	for name, test := range map[string]struct {
		drainTimeout *time.Duration
		expected     time.Duration
	}{"unset": {nil, hookLimit}, "shorter": {new(15 * time.Minute), 15 * time.Minute}, "longer": {new(2 * time.Hour), hookLimit}} {
		if actual := newHookCause(hook, test.drainTimeout, now).Deadline.Sub(now); actual != test.expected {
			t.Errorf("%s: notice is %s, expected %s", name, actual, test.expected)
		}
	}
}

func TestFindDueMaintenance(t *testing.T) {
	newEvent := func(code string, delay time.Duration) instance.ScheduledEvent {
		return instance.ScheduledEvent{Code: code, NotBefore: now.Add(delay)}
	}
	type events = []instance.ScheduledEvent
	type result struct {
		code                  string
		hasDeadline, isUrgent bool
		deletion              NodeClaimDeletion
	}
	for name, test := range map[string]struct {
		events   events
		mode     settings.MaintenanceMode
		expected result
	}{
		"before the lead time":    {events{newEvent("instance-retirement", 61*time.Minute)}, "retirement", result{}},
		"within the lead time":    {events{newEvent("instance-retirement", time.Hour)}, "retirement", result{code: "instance-retirement", hasDeadline: true, deletion: DeleteWhenEmpty}},
		"half of the lead time":   {events{newEvent("instance-stop", 30*time.Minute)}, "retirement", result{code: "instance-stop", hasDeadline: true, isUrgent: true, deletion: DeleteWhenEmpty}},
		"overdue":                 {events{newEvent("instance-stop", -time.Minute)}, "retirement", result{code: "instance-stop", isUrgent: true, deletion: DeleteWhenEmpty}},
		"reboot":                  {events{newEvent("system-reboot", time.Minute)}, "retirement", result{}},
		"the earlier of two, all": {events{newEvent("system-reboot", 40*time.Minute), newEvent("instance-stop", time.Hour)}, "all", result{code: "system-reboot", hasDeadline: true}},
	} {
		var actual result
		drainerSettings := settings.Drainer{Maintenance: test.mode, MaintenanceLead: time.Hour}
		if cause, isDue := findDueMaintenance(test.events, drainerSettings, now); isDue {
			actual = result{cause.Name, !cause.Deadline.IsZero(), isUrgent(cause, drainerSettings, now), GetTraits(cause).NodeClaimDeletion}
		}
		if actual != test.expected {
			t.Errorf("%s: result is %+v, expected %+v", name, actual, test.expected)
		}
	}
}

func TestIsCordonExpired(t *testing.T) {
	runningInstance := instance.Instance{State: instance.Running}
	reboot, recommendation := markDone(state.Cause{Kind: state.Maintenance, Name: "system-reboot", NotBefore: now}), markDone(state.Cause{Kind: state.Rebalance, At: now})
	newMemberState := func(lifecycleState string) AWSState {
		return AWSState{Instance: runningInstance, Member: scaling.Member{Group: "workers", State: lifecycleState}}
	}
	newRebootState := func(notBefore time.Time) AWSState {
		return AWSState{Instance: runningInstance, Status: instance.Status{Events: []instance.ScheduledEvent{{Code: "system-reboot", NotBefore: notBefore}}}}
	}
	type causes = []state.Cause
	for name, test := range map[string]struct {
		causes   causes
		observed AWSState
		expected bool
	}{
		"back in service":           {causes: causes{markDone(hookCause)}, observed: newMemberState("InService"), expected: true},
		"terminating":               {causes: causes{markDone(hookCause)}, observed: newMemberState("Terminating:Proceed")},
		"in a warm pool":            {causes: causes{markDone(hookCause)}, observed: newMemberState("Warmed:Running")},
		"unfinished drain":          {causes: causes{hookCause}, observed: newMemberState("InService")},
		"a warning too":             {causes: causes{markDone(hookCause), markDone(spotCause)}, observed: newMemberState("InService")},
		"a request too":             {causes: causes{markDone(hookCause), {Kind: state.Operator, Done: true}}, observed: newMemberState("InService")},
		"a cause of unknown kind":   {causes: causes{markDone(hookCause), {Kind: "future", Done: true}}, observed: newMemberState("InService")},
		"reboot is still scheduled": {causes: causes{reboot}, observed: newRebootState(now)},
		"reboot was postponed":      {causes: causes{reboot}, observed: newRebootState(now.Add(24 * time.Hour)), expected: true},
		"instance is stopping":      {causes: causes{reboot}, observed: AWSState{Instance: instance.Instance{State: instance.Stopping}}},
		"rebalance":                 {causes: causes{recommendation}, observed: AWSState{Instance: runningInstance}},
		"rebalance, then a restart": {causes: causes{recommendation}, observed: AWSState{Instance: instance.Instance{State: instance.Running, LaunchTime: now.Add(time.Hour)}}, expected: true},
	} {
		if actual := IsCordonExpired(state.Record{Causes: test.causes}, test.observed, now); actual != test.expected {
			t.Errorf("%s: IsCordonExpired is %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestAdmitNodesWithinTheLimit(t *testing.T) {
	retirement, recommendation := state.Cause{Kind: state.Maintenance}, state.Cause{Kind: state.Rebalance}
	newNodes := func(causes ...state.Cause) []*corev1.Node {
		annotations := map[string]string{cordon.DrainAnnotation: string(kube.MustMarshalJSON(state.Record{Causes: causes}))}
		return []*corev1.Node{{Name: "x", Annotations: annotations, Spec: corev1.NodeSpec{Unschedulable: true}}}
	}
	for name, test := range map[string]struct {
		input        limitInput
		reservations []reservation
		expected     []string
	}{
		"at least one node":              {limitInput{state.Maintenance, 3, nil}, nil, []string{"a"}},
		"rounded up":                     {limitInput{state.Maintenance, 11, nil}, nil, []string{"a", "b"}},
		"an unfinished drain has a slot": {limitInput{state.Maintenance, 11, newNodes(retirement)}, nil, []string{"a", "x"}},
		"a finished drain has none":      {limitInput{state.Maintenance, 11, newNodes(markDone(retirement))}, []reservation{{state.Maintenance, "x", now}}, []string{"a", "b"}},
		"a finished rebalance has one":   {limitInput{state.Rebalance, 11, newNodes(markDone(recommendation))}, nil, []string{"a", "x"}},
		"other kinds have none":          {limitInput{state.Rebalance, 11, newNodes(retirement, spotCause)}, []reservation{{state.Maintenance, "y", now}}, []string{"a", "b"}},
		"a reservation has one":          {limitInput{state.Rebalance, 11, nil}, []reservation{{state.Rebalance, "y", now}}, []string{"a", "y"}},
		"an expired reservation":         {limitInput{state.Rebalance, 11, nil}, []reservation{{state.Rebalance, "y", now.Add(-2 * time.Minute)}}, []string{"a", "b"}},
	} {
		if admittedNodes, _ := test.input.admitNodes([]string{"a", "b", "c"}, test.reservations, now); !slices.Equal(sets.List(admittedNodes), test.expected) {
			t.Errorf("%s: admitted nodes are %v, expected %v", name, sets.List(admittedNodes), test.expected)
		}
	}
}
