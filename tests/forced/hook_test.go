package forced

import (
	"net/http"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestHookHeartbeatsContinueWhileAPIServerIsDown(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithoutNodeClaim())
	draintest.PutGroup(env, 30*time.Second, node) // the shortest timeout that Auto Scaling allows
	protectedPod, proxy := env.CreatePod(t, node, testbed.WithDoNotDisrupt()), env.StartAPIProxy(t)
	waitForHeartbeat := func(description string) {
		t.Helper()
		initialCount := env.AWS.ListLifecycleActions()[0].HeartbeatCount
		testbed.WaitUntil(t, description, func() bool {
			action := env.AWS.ListLifecycleActions()[0]
			if action.Result != "" {
				t.Fatalf("hook %s ended with %q while waiting for %s", action.Hook, action.Result, description)
			}
			return action.HeartbeatCount > initialCount
		})
	}
	kill := draintest.StartInvocation(startDrainer(t, draintest.GroupSetting), draintest.BeginScaleIn(env, node))
	draintest.WaitForDrainState(t, env, "active", node)
	draintest.WaitForReconciles(t, env, 1)

	proxy.SetHook(func(e *testbed.Exchange) { e.Hang() })
	waitForHeartbeat("a heartbeat from the running invocation")
	kill()
	proxy.SetHook(func(e *testbed.Exchange) { e.Respond(http.StatusServiceUnavailable, "the server is restarting") })
	kill = draintest.StartInvocation(startDrainer(t, draintest.GroupSetting), testbed.ScheduledEvent())
	waitForHeartbeat("a heartbeat from the schedule of a new environment")
	kill()

	expect.NotDeleted(t, env, protectedPod)
	proxy.SetHook(nil)
	env.Update(t, protectedPod, func() { protectedPod.Annotations = nil })
	startDrainer(t, draintest.GroupSetting).Invoke(t, testbed.ScheduledEvent())
	expect.Equal(t, "completed hooks", draintest.ListCompletedHooks(env, node), draintest.HookContinued)
}
