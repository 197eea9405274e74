//go:build e2e

package e2e

import (
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// TestKubelet checks on real kubelets what the testbed's stand-in and the reaper assume. The subtests run in parallel,
// because they mostly wait for Kubernetes' timers. Each has its own nodes.
func TestKubelet(t *testing.T) {
	env.Reset(t)
	testbed.BuildBinary(t, string(testbed.Reaper))
	for name, test := range map[string]func(*testing.T){
		"pod termination":     testPodTermination,
		"last heartbeat time": testLastHeartbeatTime,
		"reap":                testReapAfterPowerOff,
		"placeholder":         testKubeletCannotAdoptPlaceholder,
		"adoption":            testAdoptedNodeIsNotReaped,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}
