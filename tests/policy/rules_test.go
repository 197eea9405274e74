package policy

import (
	"os"
	"path/filepath"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// denialMessages holds the message of each rule that has denied a request.
var denialMessages = sets.New[string]()

func TestEachRuleDeniesForbiddenWrites(t *testing.T) {
	tables := map[string]func(*testing.T){
		"pod status": testPodStatus, "pod release": testPodRelease, "pod restore": testPodRestore, "legacy pod restore": testLegacyPodRestore,
		"node status": testNodeStatus, "new nodes": testNodeCreation, "nodes": testNodeUpdates, "placeholders": testPlaceholders,
		"finalizers": testFinalizers, "node claims": testNodeClaims, "node pools": testNodePools, "classes": testNodeClasses, "class status": testNodeClassStatus,
		"attachments": testVolumeAttachments, "state objects": testStateObjects, "strict": testStrictPolicy,
	}
	completedCount := 0
	for name, table := range tables {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			table(t)
			completedCount++
		})
	}
	if completedCount < len(tables) {
		return // -run selected a subset
	}
	installStrictPolicy(t, env)
	for _, policy := range listInstalledPolicies(t, env) {
		for _, rule := range policy.Spec.Validations {
			if !denialMessages.Has(rule.Message) {
				t.Errorf("%s: no test case is denied with %q", policy.Name, rule.Message)
			}
		}
	}
}

// The controller manager checks expressions against the schemas, and its warnings would show in `kubectl describe`.
func TestThePoliciesPassTypeChecking(t *testing.T) {
	env := testbed.New(t, testbed.Options{Controllers: true, NoAudit: true})
	installStrictPolicy(t, env)
	for _, policy := range listInstalledPolicies(t, env) {
		testbed.WaitUntil(t, "policy "+policy.Name+" to have status.typeChecking", func() bool { return testbed.Get(t, env, &policy).Status.TypeChecking != nil })
		for _, warning := range policy.Status.TypeChecking.ExpressionWarnings {
			t.Errorf("policy %s, field %s: got type-checking warning %q, expected none", policy.Name, warning.FieldRef, warning.Warning)
		}
	}
}

func listInstalledPolicies(t *testing.T, env *testbed.Environment) []admissionv1.ValidatingAdmissionPolicy {
	var policies admissionv1.ValidatingAdmissionPolicyList
	requireNoError(t, env.Client.List(t.Context(), &policies))
	if len(policies.Items) == 0 {
		t.Fatal("found 0 ValidatingAdmissionPolicies, expected at least 1")
	}
	return policies.Items
}

func installStrictPolicy(t *testing.T, env *testbed.Environment) {
	manifest, err := os.ReadFile(filepath.Join(testbed.RepositoryRoot(), "infra", "kubernetes", "strict.yaml"))
	requireNoError(t, err)
	env.Apply(t, string(manifest))
	env.WaitForPolicies(t)
}
