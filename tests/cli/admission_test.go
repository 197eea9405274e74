package cli

import (
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// getOutcomesByName runs line and returns each entry's outcome, keyed by object name.
func (s *shell) getOutcomesByName(exitCode int, line string) map[string]report.Outcome {
	s.t.Helper()
	outcomes := map[string]report.Outcome{}
	for _, entry := range s.runForReport(exitCode, line).Entries {
		outcomes[entry.Object.Name] = entry.Outcome
	}
	return outcomes
}

var dryRunWrites = []string{"cordon", "placeholder Node", "finalizer patch on a Node", "finalizer patch on a NodeClaim"}

func TestCheckDryRunsWrites(t *testing.T) {
	s := newShell(t)
	deployFunctions(t, testbed.Reaper, testbed.Drainer)
	live := createNode(t, 1, testbed.WithFutureHeartbeat())
	before := []string{testbed.Get(t, testEnv, live.Object()).ResourceVersion, testbed.Get(t, testEnv, live.NodeClaim()).ResourceVersion}
	for _, line := range []string{"check", "check --remote"} {
		outcomes := s.getOutcomesByName(0, line)
		for _, write := range dryRunWrites {
			expect.Equal(t, line+": "+write, outcomes[write], report.Passed)
		}
	}
	after := []string{testbed.Get(t, testEnv, live.Object()).ResourceVersion, testbed.Get(t, testEnv, live.NodeClaim()).ResourceVersion}
	assertDeepEqual(t, "the objects' versions", after, before)
}

func TestCheckNamesThePolicyThatRefusesAWrite(t *testing.T) {
	s := newShell(t)
	deployFunctions(t, testbed.Reaper)
	createNode(t, 1, testbed.WithFutureHeartbeat())
	t.Cleanup(func() { testEnv.InstallManifests(t) })
	objectMeta := metav1.ObjectMeta{Name: "frozen"}
	rule := admissionv1.Rule{APIGroups: []string{"", "karpenter.sh"}, APIVersions: []string{"v1"}, Resources: []string{"nodes", "nodeclaims"}}
	testEnv.Create(t,
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: objectMeta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
				RuleWithOperations: admissionv1.RuleWithOperations{Rule: rule, Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}},
			}}},
			Validations: []admissionv1.Validation{{Expression: "!('nodemedic:reaper' in request.userInfo.groups)", Message: "nodes are frozen"}},
		}},
		&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: objectMeta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: objectMeta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		}})
	testEnv.WaitForPolicies(t)
	output := s.runCommand(1, "check --remote").stdout
	assertContains(t, output, "Kubernetes placeholder Node [NotAdmitted]", "a dead Node cannot be removed", "nodes are frozen")
	expect.Equal(t, "writes refused", strings.Count(output, "[NotAdmitted]"), len(dryRunWrites))

	testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Verb == "patch" {
			e.Respond(http.StatusBadRequest, `admission webhook "audit.example.com" does not support dry run`)
		}
	})
	expect.Equal(t, "behind a webhook with side effects", s.getOutcomesByName(0, "check")["cordon"], report.Skipped)
}

func TestCheckReportsInsufficientLambdaConcurrency(t *testing.T) {
	s := newShell(t)
	d := createStaticDeployment(testEnv.AWS, "demo")
	const quota = "Lambda concurrency"
	testEnv.AWS.SetConcurrencyQuota(10)
	assertContains(t, s.runCommand(1, "check").stdout, "[LowConcurrency]", "concurrency is 10", "needs 20", "request-service-quota-increase")

	testEnv.AWS.SetConcurrencyQuota(21)
	for n := range 11 {
		createNode(t, n, testbed.WithFutureHeartbeat(), testbed.WithSpotInstance())
	}
	expect.Equal(t, "with eleven spot nodes", s.getOutcomesByName(0, "check")[quota], report.Passed)
	createNode(t, 11, testbed.WithFutureHeartbeat(), testbed.WithSpotInstance())
	expect.Equal(t, "with twelve spot nodes", s.getOutcomesByName(1, "check")[quota], report.Finding)

	testEnv.AWS.SetConcurrencyQuota(1000)
	testEnv.AWS.UpdateFunction(d.arns["drainer"], func(f *fakeaws.Function) { f.ReservedConcurrency = new(5) })
	assertContains(t, s.runCommand(1, "check").stdout, "the drainer's reserved concurrency is 5")

	testEnv.AWS.SetHook("lambda:GetAccountSettings", fakeaws.Deny)
	expect.Equal(t, "without the permission", s.getOutcomesByName(0, "check")[quota], report.Skipped)
}

func TestCheckWarnsOfDryRunAndDeadLetters(t *testing.T) {
	s := newShell(t)
	testEnv.Deploy(t, map[testbed.Role]*testbed.Lambda{testbed.Reaper: testEnv.StartLambda(t, testbed.Reaper, "DRY_RUN=true")})
	testEnv.AWS.Enqueue(testbed.DeadLetterQueue, "one")
	assertContains(t, s.runCommand(0, "check --remote").stdout, "[InDryRun]", "replay --dlq", "2 warnings.")
}
