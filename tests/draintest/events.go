package draintest

import (
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	// GroupName is the name of the Auto Scaling group that PutGroup creates.
	GroupName = "workers"
	// GroupSetting makes the drainer's schedule poll that group.
	GroupSetting = "AUTO_SCALING_GROUPS=" + GroupName
	// HookContinued is the result of ListCompletedHooks once the drainer has completed its hook.
	HookContinued = "nodemedic CONTINUE"
)

// NewWarning returns a spot warning for node with the full two minutes of notice.
func NewWarning(node *testbed.Node) []byte { return NewWarningExpiringIn(node, 2*time.Minute) }

// NewWarningExpiringIn returns a spot warning for node whose deadline is remaining from now.
func NewWarningExpiringIn(node *testbed.Node, remaining time.Duration) []byte {
	return testbed.SpotWarningEvent(node.InstanceID, time.Now().Add(remaining-2*time.Minute))
}

// ScheduleMaintenance sets the instance's scheduled event in EC2, and returns the AWS Health event for it.
// A description that starts with "[Completed]" or "[Canceled]" marks the event as ended.
func ScheduleMaintenance(env *testbed.Environment, node *testbed.Node, code string, notBefore time.Time, description string) []byte {
	env.AWS.SetScheduledEvents(node.InstanceID, fakeaws.ScheduledEvent{
		ID: "instance-event-1", Code: code, NotBefore: notBefore.UTC().Truncate(time.Second), Description: description,
	})
	return testbed.HealthEvent("arn:aws:ec2:" + testbed.Region + ":" + testbed.Account + ":instance/" + node.InstanceID)
}

// ScheduleRetirement is ScheduleMaintenance for a retirement that starts remaining from now.
func ScheduleRetirement(env *testbed.Environment, node *testbed.Node, remaining time.Duration) []byte {
	return ScheduleMaintenance(env, node, "instance-retirement", time.Now().Add(remaining), "Degraded hardware")
}

// PutGroup puts nodes in an Auto Scaling group that has a warm pool, two other hooks, and nodemedic's hook with heartbeatTimeout.
func PutGroup(env *testbed.Environment, heartbeatTimeout time.Duration, nodes ...*testbed.Node) {
	hooks := []fakeaws.LifecycleHook{{Name: "nodemedic", Timeout: heartbeatTimeout}, {Name: "Terminate-LC-Hook"}, {Name: "launch", Launching: true}}
	env.AWS.PutAutoScalingGroup(fakeaws.AutoScalingGroup{Name: GroupName, Hooks: hooks, WarmPool: true}, testbed.InstanceIDs(nodes...)...)
}

// BeginScaleIn puts the instance in Terminating:Wait, and returns the lifecycle event of nodemedic's hook.
func BeginScaleIn(env *testbed.Environment, node *testbed.Node) []byte {
	env.AWS.SetLifecycleState(node.InstanceID, "Terminating:Wait")
	return testbed.LifecycleEvent(node.InstanceID, GroupName, "nodemedic")
}

// ListCompletedHooks returns the hook name and result of each of the node's lifecycle actions that has ended, joined by commas.
func ListCompletedHooks(env *testbed.Environment, node *testbed.Node) string {
	var results []string
	for _, action := range env.AWS.ListLifecycleActions() {
		if action.Instance == node.InstanceID && action.Result != "" {
			results = append(results, action.Hook+" "+action.Result)
		}
	}
	return strings.Join(results, ", ")
}
