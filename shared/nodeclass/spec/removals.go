package spec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// manifestManagers are the field managers that write whole manifests. A field that they own is removed if the next manifest
// omits it.
var manifestManagers = []string{kube.FieldManager, "kubectl", "kubectl-client-side-apply", "kubectl-create", "kubectl-replace"}

// fieldsByManager maps each manager's name to the fields that it owns below one path.
type fieldsByManager map[string]*fieldpath.Set

func groupFieldsByManager(class *karpenter.NodeClass) fieldsByManager {
	all := fieldsByManager{}
	for _, entry := range class.ManagedFields {
		all[entry.Manager] = kube.ParseManagedFields(entry).Union(cmp.Or(all[entry.Manager], fieldpath.NewSet()))
	}
	return all
}

func (o fieldsByManager) selectField(field string) fieldsByManager {
	element := fieldpath.PathElement{FieldName: &field}
	childOwners := fieldsByManager{}
	for manager, fields := range o {
		if children := fields.WithPrefix(element); fields.Members.Has(element) || !children.Empty() {
			childOwners[manager] = children
		}
	}
	return childOwners
}

// GetAMITermsOwners returns the managedFields entries that own spec.amiSelectorTerms.
func GetAMITermsOwners(class *karpenter.NodeClass) []metav1.ManagedFieldsEntry {
	return kube.FindFieldManagers(class, fieldpath.MakePathOrDie("spec", karpenter.AMITermsField))
}

// ComputeRemovals returns the declared fields of desired, with nil for each field of live that must be removed.
func ComputeRemovals(live, desired *karpenter.NodeClass) (fields kube.Unstructured, found Removals) {
	fields = GetDeclaredFields(desired)
	found.markRemovals("", GetDeclaredFields(live), fields, groupFieldsByManager(live))
	return fields, found
}

// Removals describes the handling of the live fields that a manifest omits.
type Removals struct {
	HasRemovals    bool
	RetainedFields []string // evidence lines for the spec fields that another manager owns
}

// markRemovals sets desired[field] to nil for each field of live that the manifest omits. A field that another manager owns is
// retained.
func (r *Removals) markRemovals(path string, live, desired kube.Unstructured, o fieldsByManager) {
	for _, field := range slices.Sorted(maps.Keys(live)) {
		childOwners := o.selectField(field)
		otherManagers := slices.DeleteFunc(slices.Sorted(maps.Keys(childOwners)), func(manager string) bool { return slices.Contains(manifestManagers, manager) })
		liveBranch, isBranch := live[field].(kube.Unstructured)
		desiredBranch, isDesiredBranch := desired[field].(kube.Unstructured)
		switch _, isDeclared := desired[field]; {
		case isBranch && isDesiredBranch:
			r.markRemovals(path+field+".", liveBranch, desiredBranch, childOwners)
		case isDeclared:
		case len(childOwners) == 0 && (!isBranch || len(liveBranch) > 0): // a defaulted field; an emptied map also has no owner
		case isBranch && (len(otherManagers) > 0 || path == "metadata."): // live excludes state annotations, which must be retained
			branch := kube.Unstructured{}
			if r.markRemovals(path+field+".", liveBranch, branch, childOwners); len(branch) > 0 {
				desired[field] = branch
			}
		case len(otherManagers) == 0:
			desired[field], r.HasRemovals = nil, true
		case strings.HasPrefix(path, "spec."):
			r.RetainedFields = append(r.RetainedFields, fmt.Sprintf("%s%s is not in the manifest, and is retained because %s owns it", path, field, strings.Join(otherManagers, " and ")))
		}
	}
}
