package cli

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestCheckWarnsOfUnenforcedPolicies(t *testing.T) {
	s := newShell(t)
	t.Cleanup(func() { testEnv.InstallManifests(t) })
	deployFunctions(t, testbed.Reaper, testbed.Drainer, testbed.NodeClass, testbed.Doctor)
	testEnv.Delete(t, &admissionv1.ValidatingAdmissionPolicy{Name: "nodemedic-nodes"})
	testEnv.Delete(t, &admissionv1.ValidatingAdmissionPolicyBinding{Name: "nodemedic-nodepools"})
	auditing := &admissionv1.ValidatingAdmissionPolicyBinding{Name: "nodemedic-pod-status"}
	testEnv.Update(t, auditing, func() { auditing.Spec.ValidationActions = []admissionv1.ValidationAction{admissionv1.Audit} })

	// The exit code stays 0: rbac.yaml alone is a working installation.
	for _, line := range []string{"check", "check --remote"} {
		assertContains(t, s.runCommand(0, line).stdout, "[PoliciesMissing]", "kubectl apply -k infra/kubernetes",
			"- nodemedic-pod-status has no binding with the action Deny - nodemedic-nodes is not installed - nodemedic-nodepools has no binding")
		result := s.runForReport(0, line)
		expect.Equal(t, "warnings", result.Count(report.Warning), 1)
	}
}
