package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
)

// Permission contains the resource attributes of an RBAC access review.
type Permission struct {
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
	Name        string `json:"name,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
}

// FormatTarget formats the permission without its verb, like kubectl: "leases.coordination.k8s.io in kube-node-lease".
func (p Permission) FormatTarget() string {
	target := path.Join(strings.TrimSuffix(p.Resource+"."+p.Group, "."), p.Subresource, p.Name)
	if p.Namespace != "" {
		target += " in " + p.Namespace
	}
	return target
}

// IsAllowed reports whether the caller has permission p, using a SelfSubjectAccessReview. Every authenticated identity may
// create one, and it is not persisted.
func (c *Client) IsAllowed(ctx context.Context, p Permission) (bool, error) {
	var review struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Spec       struct {
			ResourceAttributes Permission `json:"resourceAttributes"`
		} `json:"spec"`
		Status struct {
			Allowed bool `json:"allowed"`
		} `json:"status"`
	}
	review.APIVersion, review.Kind, review.Spec.ResourceAttributes = "authorization.k8s.io/v1", "SelfSubjectAccessReview", p
	result, err := c.sendWithRetry(ctx, apiRequest{
		operation: "create SelfSubjectAccessReview", method: http.MethodPost, path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
		accept: jsonMediaType, contentType: jsonMediaType, body: MustMarshalJSON(review), sendInDryRun: true,
	})
	if err != nil {
		return false, err
	}
	body, _ := result.Raw()
	if err := json.Unmarshal(body, &review); err != nil {
		return false, fmt.Errorf("decode SelfSubjectAccessReview: %w", err)
	}
	return review.Status.Allowed, nil
}
