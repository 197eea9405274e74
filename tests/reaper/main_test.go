// Package reaper tests the reaper's real binary against a real API server.
package reaper

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{}) }

const (
	threeWeeks = 21 * 24 * time.Hour
	// withEmptyPages makes the fake EC2 return a page with only a token before each page of instances.
	withEmptyPages = true
)

func startReaper(t *testing.T, settings ...string) *testbed.Lambda {
	return env.StartLambda(t, testbed.Reaper, settings...)
}

func invokeSweep(t *testing.T, settings ...string) testbed.Response {
	t.Helper()
	return startReaper(t, settings...).Invoke(t, testbed.ScheduledEvent())
}

func sendTerminatedEvent(t *testing.T, node *testbed.Node) testbed.Response {
	t.Helper()
	return startReaper(t).Invoke(t, testbed.TerminatedEvent(node.InstanceID))
}

func newReapRequest(node *testbed.Node) []byte {
	return fmt.Appendf(nil, `{"action":"reap","instanceIds":[%q]}`, node.InstanceID)
}

// createPurgedNode creates a node whose instance was terminated so long ago that EC2 no longer lists it.
func createPurgedNode(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	return env.CreateNode(t, append([]testbed.NodeOption{testbed.WithoutInstance(), testbed.WithHeartbeatAge(threeWeeks), testbed.WithNotReady()}, options...)...)
}

// runBeforeRequest runs action once, before the first request with the given verb and path is forwarded. The test fails if
// there is no such request.
func runBeforeRequest(t *testing.T, verb, path string, action func()) {
	var once sync.Once
	requestReceived := make(chan struct{})
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == verb && e.Path() == path {
			once.Do(func() { action(); close(requestReceived) })
		}
	})
	t.Cleanup(func() {
		select {
		case <-requestReceived:
		default:
			t.Errorf("expected a request %s %s, got none", verb, path)
		}
	})
}
