package policy

import "testing"

func testStateObjects(t *testing.T) {
	assertAdmission(t, newCreator(`{apiVersion: v1, kind: Secret, metadata: {namespace: nodemedic, name: a, annotations: {kubernetes.io/service-account.name: default}}, %s}`), []writeCase{
		{"nodeclass", `data: {}`, admitted},
		{"nodeclass", `type: kubernetes.io/service-account-token`, "Opaque"},
	})
	assertAdmission(t, newCreator(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: nodemedic, name: %s}}`), []writeCase{
		{"fencer", "fencer", admitted},
		{"drainer", "drainer", admitted},
		{"fencer", "other", "its own name"},
		{"drainer", "fencer", "its own name"},
	})
	assertAdmission(t, newCreator(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: nodemedic, name: %s}}`), []writeCase{
		{"doctor", "doctor", admitted},
		{"doctor", "other", "its own name"},
		{"fencer", "doctor", "its own name"},
	})
}
