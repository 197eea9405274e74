// Package ownership describes how a write affects the other field managers of an object. It makes no API calls.
//
// A write makes nodemedic a manager of the fields that it sets, so another manager's server-side apply of a different
// value conflicts. That ownership is kept deliberately: without it, an unrelated helm upgrade would silently revert an
// AMI change and replace every node.
package ownership

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

const maxListedFields = 5

// Write lists the fields that a planned write sets. A path includes every field below it.
type Write struct {
	// Changed are the fields whose values change.
	Changed []fieldpath.Path
	// Unchanged are the fields that are set to their current values, which also makes nodemedic their manager.
	Unchanged []fieldpath.Path
	// IsTemporary is set if nodemedic restores the changed fields afterwards.
	IsTemporary bool
}

// SpecPath returns the path of a field below spec.
func SpecPath(names ...string) fieldpath.Path {
	path := fieldpath.MakePathOrDie("spec")
	for _, name := range names {
		path = append(path, fieldpath.FieldNameElement(name))
	}
	return path
}

// manager is the union of one field manager's managedFields entries.
type manager struct {
	fields              *fieldpath.Set
	usesServerSideApply bool
}

// ownsField reports whether the manager owns path, a field below it, or an atomic value that contains it.
func (m manager) ownsField(path fieldpath.Path) (found bool) {
	m.fields.Leaves().Iterate(func(leaf fieldpath.Path) {
		depth := min(len(leaf), len(path))
		found = found || leaf[:depth].Equals(path[:depth])
	})
	return found
}

func (m manager) filterOwned(paths []fieldpath.Path) []fieldpath.Path {
	return slices.DeleteFunc(slices.Clone(paths), func(path fieldpath.Path) bool { return !m.ownsField(path) })
}

func parseManagers(object metav1.Object) map[string]manager {
	managers := map[string]manager{kube.FieldManager: {fields: fieldpath.NewSet()}}
	for _, entry := range object.GetManagedFields() {
		merged := manager{kube.ParseManagedFields(entry), entry.Operation == metav1.ManagedFieldsOperationApply}
		if existing, exists := managers[entry.Manager]; exists {
			merged = manager{merged.fields.Union(existing.fields), merged.usesServerSideApply || existing.usesServerSideApply}
		}
		managers[entry.Manager] = merged
	}
	return managers
}

// Describe returns one evidence line for each other manager of object that write affects. The line names the manager and
// its fields, and states what happens to its next write.
func Describe(object metav1.Object, write Write) (lines []string) {
	managers := parseManagers(object)
	ownedByNodemedic := managers[kube.FieldManager].filterOwned(write.Changed)
	delete(managers, kube.FieldManager)
	for _, name := range slices.Sorted(maps.Keys(managers)) {
		other := managers[name]
		var clauses []string
		if owned := other.filterOwned(write.Changed); len(owned) > 0 {
			clauses = append(clauses, "owns "+formatPaths(owned))
		} else if other.usesServerSideApply && len(ownedByNodemedic) > 0 && other.ownsField(SpecPath()) {
			// An earlier write took these fields over, so managedFields no longer shows whether the manager declares them.
			clauses = append(clauses, "applies the object and may declare "+formatPaths(ownedByNodemedic))
		}
		needsSourceChange := len(clauses) > 0 && !write.IsTemporary
		if other.usesServerSideApply && len(other.filterOwned(write.Unchanged)) > 0 {
			clauses = append(clauses, "owns unchanged fields that nodemedic will also own")
		}
		if len(clauses) == 0 {
			continue
		}
		effect, source := describeNextWrite(name, other)
		if needsSourceChange && source != "" {
			effect += "; to keep this change, also make it in " + source
		}
		lines = append(lines, fmt.Sprintf("field manager %s %s: %s", name, strings.Join(clauses, ", and "), effect))
	}
	return lines
}

// describeNextWrite returns the effect of nodemedic's ownership on the named manager's next write, and where that
// manager's values are defined. source is "" for a manager that does not use server-side apply.
func describeNextWrite(name string, m manager) (effect, source string) {
	const conflict = " fails with a conflict whenever its value differs from the live one, unless "
	switch {
	case !m.usesServerSideApply:
		return "its next write does not conflict, and may overwrite this change", ""
	case name == "helm":
		return "helm upgrade" + conflict + "it has --force-conflicts", "the chart"
	case name == "kubectl":
		return "kubectl apply --server-side" + conflict + "it has --force-conflicts", "the manifest"
	case name == "argocd-controller", name == "kustomize-controller", name == "helm-controller":
		return "its next sync overwrites a live value that differs from its own, unless it ignores the field", "git"
	}
	return "its server-side apply" + conflict + "it forces conflicts", "its manifest"
}

func formatPaths(paths []fieldpath.Path) string {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = strings.TrimPrefix(path.String(), ".")
	}
	return report.JoinTruncated(names, maxListedFields)
}
