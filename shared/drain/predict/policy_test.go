package predict

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

func TestLastCallAndEvictionTimes(t *testing.T) {
	for name, test := range map[string]struct {
		rules                             []Rules
		graceSeconds                      int64
		expectedLastCall, expectedEvictBy time.Duration
	}{
		"spot, default grace period":                 {[]Rules{spotRules}, 30, 85 * time.Second, 85 * time.Second},
		"spot, no grace period":                      {[]Rules{spotRules}, 0, 115 * time.Second, 115 * time.Second},
		"spot, grace period above the cap":           {[]Rules{spotRules}, 60, 85 * time.Second, 55 * time.Second},
		"spot, grace period above the notice":        {[]Rules{spotRules}, 300, 85 * time.Second, 85 * time.Second},
		"hook, grace period within half the notice":  {[]Rules{hookRules}, 295, 55 * time.Minute, 55 * time.Minute},
		"hook, grace period of a week":               {[]Rules{hookRules}, 7 * 86400, 29*time.Minute + 55*time.Second, 29*time.Minute + 55*time.Second},
		"several causes use the earliest of the due": {[]Rules{hookRules, spotRules, voluntaryRules}, 30, 85 * time.Second, 85 * time.Second},
	} {
		policy, p := NewPolicy(defaultSettings, test.rules...), newPod("a", withGracePeriod(test.graceSeconds))
		if actual := policy.GetLastCallTime(p).Sub(startTime); actual != test.expectedLastCall {
			t.Errorf("%s: last call after %s, expected %s", name, actual, test.expectedLastCall)
		}
		if actual := policy.GetEvictBy(p, startTime).Sub(startTime); actual != test.expectedEvictBy {
			t.Errorf("%s: eviction after %s, expected %s", name, actual, test.expectedEvictBy)
		}
	}
}

func TestLastCallNeedsADeadlineAndNoOptOut(t *testing.T) {
	disabledSettings := defaultSettings
	disabledSettings.LastCall = false
	for name, test := range map[string]struct {
		policy   Policy
		pod      *corev1.Pod
		expected bool
	}{
		"forced drain":     {policy: NewPolicy(defaultSettings, spotRules), pod: newPod("a"), expected: true},
		"voluntary drain":  {policy: NewPolicy(defaultSettings, forceFlagRules), pod: newPod("a")},
		"LAST_CALL=false":  {policy: NewPolicy(disabledSettings, spotRules), pod: newPod("a")},
		"the pod opts out": {policy: NewPolicy(defaultSettings, spotRules), pod: newPod("a", withAnnotation(pod.LastCallKey, "false"))},
	} {
		if actual := test.policy.HasLastCall(test.pod); actual != test.expected {
			t.Errorf("%s: HasLastCall is %v, expected %v", name, actual, test.expected)
		}
	}
}
