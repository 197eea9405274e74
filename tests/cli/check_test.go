package cli

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestCheckPasses(t *testing.T) {
	s := newShell(t)
	deployFunctions(t, testbed.Reaper, testbed.Drainer, testbed.NodeClass, testbed.Doctor)
	s.runCommand(0, "check")
	s.runCommand(0, "check --remote")
	s.assertGolden()
}

func TestCheckDistinguishesAccessFailures(t *testing.T) {
	s := newShell(t)
	s.env = testEnv.BuildEnv(testbed.Unmapped)
	s.runCommand(1, "check")

	s.env = testEnv.BuildEnv(testbed.Operator)
	testEnv.AWS.SetHook("ec2:DescribeInstances", fakeaws.Deny)
	testEnv.AWS.SetHook("events:PutEvents", fakeaws.Deny)
	testEnv.AWS.SetHook("ssm:GetParameters", fakeaws.Deny)
	s.runCommand(1, "check")
	testEnv.AWS.ClearFaults()

	s.runCommand(1, "check --cluster other")

	otherServer := httptest.NewTLSServer(http.NotFoundHandler())
	testEnv.AWS.UpdateCluster(func(c *fakeaws.Cluster) {
		c.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: otherServer.Certificate().Raw})
	})
	s.runCommand(1, "check")

	otherServer.Close()
	testEnv.AWS.UpdateCluster(func(c *fakeaws.Cluster) { c.Endpoint, c.Private = otherServer.URL, true })
	s.runCommand(1, "check")
	s.assertGolden()
}

func TestRemoteCheckUsesEachFunctionRole(t *testing.T) {
	s := newShell(t)
	testEnv.Deploy(t, map[testbed.Role]*testbed.Lambda{
		testbed.Reaper:  testEnv.StartLambda(t, testbed.Reaper, append(testbed.CredentialsEnv(testbed.Unmapped), "AWS_LAMBDA_FUNCTION_NAME=nodemedic-demo-reaper")...),
		testbed.Drainer: testEnv.StartLambda(t, testbed.Drainer, testbed.CredentialsEnv(testbed.Unbound)...),
	})
	s.runCommand(1, "check --remote")
	s.assertGolden()
}

func (s *shell) listFindings(line string) (reasons []string) {
	s.t.Helper()
	for _, entry := range s.runForReport(1, line).Entries {
		if entry.Outcome == report.Finding {
			reasons = append(reasons, entry.Object.Name+" "+string(entry.Reason))
		}
	}
	return reasons
}

func TestCheckTimesOutOnUnresponsiveServices(t *testing.T) {
	s := newShell(t)
	testEnv.StartAPIProxy(t).SetHook((*testbed.Exchange).Hang)
	testEnv.AWS.SetHook("events:PutEvents", fakeaws.Hang)
	if got, expected := s.listFindings("check"), []string{"events:PutEvents Network", "API server Network"}; !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

func TestCheckReportsMissingCredentialsOnce(t *testing.T) {
	s := newShell(t)
	s.env = append(s.env, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
	s.runCommand(1, "check")
	s.assertGolden()
}
