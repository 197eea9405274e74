// Package ref defines a reference to a Kubernetes object. The clients and package report share it, so that neither imports
// the other.
package ref

import "strings"

// Object is a reference to a Kubernetes object.
type Object struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind"`
	Name       string `json:"name"` // namespace/name for a namespaced object
	UID        string `json:"uid,omitempty"`
}

// SplitName returns the object's namespace, which is empty if it is cluster-scoped, and its name.
func (o Object) SplitName() (namespace, name string) {
	if namespace, name, found := strings.Cut(o.Name, "/"); found {
		return namespace, name
	}
	return "", o.Name
}
