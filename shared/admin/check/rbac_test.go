package check

import (
	"slices"
	"testing"
)

func TestPermissionsComeFromRolesBoundToTheGroup(t *testing.T) {
	const manifest = `
kind: ClusterRole
metadata: {name: wide}
rules: [{apiGroups: ["", apps], resources: [pods/status], verbs: [patch]}]
---
kind: Role
metadata: {name: narrow, namespace: ours}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [saved], verbs: [get, delete]}]
---
kind: Role
metadata: {name: narrow, namespace: theirs}
rules: [{apiGroups: [""], resources: [secrets], verbs: [list]}]
---
kind: ClusterRoleBinding
roleRef: {kind: ClusterRole, name: wide}
subjects: [{kind: Group, name: us}]
---
kind: RoleBinding
metadata: {namespace: ours}
roleRef: {kind: Role, name: narrow}
subjects: [{kind: Group, name: them}, {kind: Group, name: us}]
---
kind: RoleBinding
metadata: {namespace: theirs}
roleRef: {kind: Role, name: narrow}
subjects: [{kind: User, name: us}]`
	permissions, err := listGrantedPermissions(manifest, "us")
	var actual []string
	for _, p := range permissions {
		actual = append(actual, p.Verb+" "+p.FormatTarget())
	}
	expected := []string{"patch pods/status", "patch pods.apps/status", "get secrets/saved in ours", "delete secrets/saved in ours"}
	if err != nil || !slices.Equal(actual, expected) {
		t.Errorf("got %q, %v; expected %q", actual, err, expected)
	}
	if _, err := listGrantedPermissions(manifest, "nobody"); err == nil {
		t.Error(`listGrantedPermissions returned no error for the unbound group "nobody", expected an error`)
	}
}
