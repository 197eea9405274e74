package cli

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/admin/status"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestStatusOfHealthyDeployment(t *testing.T) {
	s := newShell(t)
	s.runCommand(1, "status")
	d := createStaticDeployment(testEnv.AWS, "demo")
	s.runCommand(1, "status") // no schedule has run yet
	d.appendLog("reaper", 2*time.Minute, formatEntryLine("finding", "SilentButAlive", 1, "it has cleared since"), formatSweepMetrics(0))
	d.logSuccessfulSweeps()
	createStaticDeployment(testEnv.AWS, "demo-eu").putAlarm("reaper", "errors", "", "ALARM")
	auditOffset := testEnv.GetAuditOffset(t)
	testEnv.AWS.ClearCalls()
	s.runCommand(0, "status")
	s.assertNormalizedGolden()

	expect.Equal(t, "requests to the cluster", len(testEnv.ListRequests(t, auditOffset)), 0)
	for _, call := range testEnv.AWS.ListCalls() {
		_, operation, _ := strings.Cut(call.Operation, ":")
		if !slices.ContainsFunc([]string{"Get", "Describe", "Filter"}, func(verb string) bool { return strings.HasPrefix(operation, verb) }) {
			t.Errorf("status called %s, expected only reads", call.Operation)
		}
	}
	if data := s.runUnrecorded(0, "status", "-o", "json").stdout; strings.Contains(data, "secret") {
		t.Errorf("the output includes an environment variable that is not a setting:\n%s", data)
	}
}

func TestStatusOfUnhealthyDeployment(t *testing.T) {
	s := newShell(t)
	d := createStaticDeployment(testEnv.AWS, "demo")
	d.setVariable("drainer", "DRY_RUN", "true")
	d.appendLog("drainer", time.Minute, formatEntryLine("skipped", "DrainInProgress", 2, "2 pods remain"), formatSweepMetrics(0))
	d.appendLog("reaper", time.Minute, formatEntryLine("finding", "SilentButAlive", 1, "no heartbeat for 9h"), formatSweepMetrics(0))
	d.appendLog("nodeclass", longDuration, formatSweepMetrics(0))
	d.appendLog("nodeclass", time.Minute, formatEntryLine("failed", "Error", 3, "the webhook denied it"), formatSweepMetrics(1))
	d.putAlarm("nodeclass", "sweep-stopped", "Sweeps", "ALARM")
	testEnv.AWS.Enqueue(d.getQueueName(), "one", "two")
	testEnv.AWS.DisableRule("nodemedic-demo-warnings")
	s.runCommand(1, "status --cluster demo")
	s.assertNormalizedGolden()
}

func TestStatusProtection(t *testing.T) {
	for name, c := range map[string]struct {
		arrange  func(staticDeployment)
		exitCode int
		expected status.Protection
	}{
		"dry run":         {func(d staticDeployment) { d.setVariable("reaper", "DRY_RUN", "true") }, 1, status.Unprotected},
		"a dead letter":   {func(d staticDeployment) { testEnv.AWS.Enqueue(d.getQueueName(), "one") }, 1, status.Unprotected},
		"a disabled rule": {func(staticDeployment) { testEnv.AWS.DisableRule("nodemedic-demo-warnings") }, 1, status.Unprotected},
		"errors":          {func(d staticDeployment) { d.putAlarm("drainer", "errors", "", "ALARM") }, 1, status.Unprotected},
		"an inactive function": {func(d staticDeployment) {
			testEnv.AWS.UpdateFunction(d.arns["drainer"], func(f *fakeaws.Function) { f.State = "Inactive" })
		}, 1, status.Unprotected},
		"no cluster": {func(d staticDeployment) {
			d.appendLog("reaper", 0, formatEntryLine("finding", "NoSuchCluster", 1, "gone"), formatSweepMetrics(0))
		}, 1, status.Unprotected},
		"no reaper": {func(staticDeployment) {
			testEnv.Deploy(t, nil, func(d *testbed.Deployment) { d.Functions[testbed.Reaper] = "" })
		}, 1, status.Unprotected},
		"open findings":  {func(d staticDeployment) { d.putAlarm("reaper", "findings", "Findings", "ALARM") }, 1, status.Protected},
		"one failed run": {func(d staticDeployment) { d.appendLog("reaper", 0, formatSweepMetrics(1)) }, 0, status.Protected},
		"alarms denied":  {func(staticDeployment) { testEnv.AWS.SetHook("monitoring:DescribeAlarms", fakeaws.Deny) }, 2, status.Unknown},
		"logs denied":    {func(staticDeployment) { testEnv.AWS.SetHook("logs:FilterLogEvents", fakeaws.Deny) }, 2, status.Unknown},
		"logs throttled": {func(staticDeployment) {
			testEnv.AWS.SetHook("logs:FilterLogEvents", fakeaws.ForFirstCalls(7, fakeaws.Throttle))
		}, 0, status.Protected},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			c.arrange(createStaticDeployment(testEnv.AWS, "demo").logSuccessfulSweeps())
			expect.Equal(t, "the protection", s.runForReport(c.exitCode, "status").Status.Protection, c.expected)
		})
	}
}

func TestStatusAndVersionReadTheRealFunctions(t *testing.T) {
	s := newShell(t)
	reaper := testEnv.StartLambda(t, testbed.Reaper)
	testEnv.Deploy(t, map[testbed.Role]*testbed.Lambda{testbed.Reaper: reaper})
	createNode(t, 1, testbed.WithFutureHeartbeat())
	createNode(t, 2, testbed.WithHeartbeatAge(longDuration), testbed.WithNotReady())
	reaper.Invoke(t, testbed.ScheduledEvent())

	got := s.runForReport(1, "status")
	if f := got.Status.Functions[0]; f.Version == "" || f.Version == "0.1.0" || f.LastSuccessfulRun.IsZero() || got.Status.Protection != status.Protected {
		t.Errorf("the status is %+v, expected Protected, with the reaper's version and last successful run", got.Status)
	}
	if len(got.Entries) != 1 || got.Entries[0].Instance != instance.ID(formatInstanceID(2)) {
		t.Errorf("expected the stale node as the only open finding, got %+v", got.Entries)
	}

	auditOffset := testEnv.GetAuditOffset(t)
	assertContains(t, s.runCommand(0, "version --remote").stdout, "reaper version "+got.Status.Functions[0].Version)
	expect.Equal(t, "requests to the cluster", len(testEnv.ListRequests(t, auditOffset)), 0)

	d := createStaticDeployment(testEnv.AWS, "demo")
	for function, arn := range d.arns {
		testEnv.AWS.UpdateFunction(arn, func(f *fakeaws.Function) {
			f.Invoke = func([]byte, string) ([]byte, bool) {
				return []byte(`{"cluster":"demo","function":"` + function + `","dryRun":true,"entries":[]}`), false // the response format of 0.1.0
			}
		})
	}
	assertContains(t, s.runCommand(0, "version --remote").stdout, "drainer version 0.1.0 nodeclass version 0.1.0 reaper version 0.1.0")
	s.assertNormalizedGolden()
}
