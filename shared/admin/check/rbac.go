package check

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// manifestObject contains the name of any manifest object, and the fields of a role or a role binding.
type manifestObject struct {
	Kind     string
	Metadata struct{ Name, Namespace string }
	Rules    []policyRule
	RoleRef  reference
	Subjects []reference
}

type reference struct{ Kind, Name string }

type policyRule struct{ APIGroups, Resources, ResourceNames, Verbs []string }

func decodeManifest(manifest string) ([]manifestObject, error) {
	var objects []manifestObject
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)); ; {
		var object manifestObject
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("read the embedded manifests: %w", err)
		}
		objects = append(objects, object)
	}
}

// listGrantedPermissions returns every permission that manifest grants to group.
func listGrantedPermissions(manifest, group string) ([]kube.Permission, error) {
	objects, err := decodeManifest(manifest)
	if err != nil {
		return nil, err
	}
	var permissions []kube.Permission
	for _, binding := range objects {
		if !slices.Contains(binding.Subjects, reference{"Group", group}) {
			continue
		}
		namespace := binding.Metadata.Namespace
		for _, role := range objects {
			if binding.RoleRef == (reference{role.Kind, role.Metadata.Name}) && cmp.Or(role.Metadata.Namespace, namespace) == namespace {
				for _, r := range role.Rules {
					permissions = append(permissions, r.expandPermissions(namespace)...)
				}
			}
		}
	}
	if len(permissions) == 0 {
		return nil, fmt.Errorf("rbac.yaml grants nothing to %s", group)
	}
	return permissions, nil
}

func (r policyRule) expandPermissions(namespace string) []kube.Permission {
	names := r.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	var permissions []kube.Permission
	for _, group := range r.APIGroups {
		for _, path := range r.Resources {
			resource, subresource, _ := strings.Cut(path, "/")
			for _, name := range names {
				for _, verb := range r.Verbs {
					permissions = append(permissions, kube.Permission{
						Verb: verb, Group: group, Resource: resource, Subresource: subresource, Name: name, Namespace: namespace,
					})
				}
			}
		}
	}
	return permissions
}
