package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const admissionAPIVersion = "admissionregistration.k8s.io/v1"

// AdmissionPolicy is the metadata of a ValidatingAdmissionPolicy.
type AdmissionPolicy struct {
	metav1.ObjectMeta `json:"metadata"`
}

// AdmissionBinding is a subset of the fields of a ValidatingAdmissionPolicyBinding.
type AdmissionBinding struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		PolicyName        string   `json:"policyName"`
		ValidationActions []string `json:"validationActions"`
	} `json:"spec"`
}

// AdmissionPolicies returns the ValidatingAdmissionPolicy resource. Before Kubernetes 1.30, a list is empty.
func (c *Client) AdmissionPolicies() Resource[AdmissionPolicy, *AdmissionPolicy] {
	return NewCustomResource[AdmissionPolicy](c, admissionAPIVersion, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
}

// AdmissionBindings returns the ValidatingAdmissionPolicyBinding resource.
func (c *Client) AdmissionBindings() Resource[AdmissionBinding, *AdmissionBinding] {
	return NewCustomResource[AdmissionBinding](c, admissionAPIVersion, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
}
