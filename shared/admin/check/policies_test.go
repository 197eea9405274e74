package check

import (
	"testing"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

func TestPolicyIsEnforcedOnlyWithDenyBinding(t *testing.T) {
	const unbound = "has no binding with the action Deny"
	installedPolicies := []*kube.AdmissionPolicy{{Name: "ours"}}
	binding := func(policy string, actions ...string) *kube.AdmissionBinding {
		var b kube.AdmissionBinding
		b.Spec.PolicyName, b.Spec.ValidationActions = policy, actions
		return &b
	}
	for name, test := range map[string]struct {
		policies []*kube.AdmissionPolicy
		bindings []*kube.AdmissionBinding
		expected string
	}{
		"bound":                    {installedPolicies, []*kube.AdmissionBinding{binding("ours", "Audit", "Deny")}, ""},
		"bound twice":              {installedPolicies, []*kube.AdmissionBinding{binding("ours", "Warn"), binding("ours", "Deny")}, ""},
		"only audited":             {installedPolicies, []*kube.AdmissionBinding{binding("ours", "Audit")}, unbound},
		"another policy's binding": {installedPolicies, []*kube.AdmissionBinding{binding("theirs", "Deny")}, unbound},
		"binding without a policy": {nil, []*kube.AdmissionBinding{binding("ours", "Deny")}, "is not installed"},
	} {
		if actual := diagnosePolicy("ours", test.policies, test.bindings); actual != test.expected {
			t.Errorf("%s: got %q, expected %q", name, actual, test.expected)
		}
	}
}
