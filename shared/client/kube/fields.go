package kube

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// ParseManagedFields returns the fields that a managedFields entry owns. The set is empty if the entry cannot be parsed.
func ParseManagedFields(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	var fields fieldpath.Set
	if entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(MustMarshalJSON(entry.FieldsV1))) != nil {
		return &fieldpath.Set{}
	}
	return &fields
}

// FindFieldManagers returns the managedFields entries of object that own field. They record who last set it, and when.
func FindFieldManagers(object metav1.Object, field fieldpath.Path) []metav1.ManagedFieldsEntry {
	var owners []metav1.ManagedFieldsEntry
	for _, entry := range object.GetManagedFields() {
		if ParseManagedFields(entry).Has(field) {
			owners = append(owners, entry)
		}
	}
	return owners
}
