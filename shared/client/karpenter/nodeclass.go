package karpenter

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// NodeClass is Karpenter's EC2NodeClass.
type NodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              ClassSpec   `json:"spec"`
	Status            ClassStatus `json:"status,omitzero"`
}

// ClassStatus is the status of an EC2NodeClass.
type ClassStatus struct {
	AMIs            []ResolvedAMI      `json:"amis"`
	InstanceProfile string             `json:"instanceProfile"`
	Conditions      []metav1.Condition `json:"conditions"`
}

// ResolvedAMI is an entry of status.amis: an AMI and the requirements of the instances that use it.
type ResolvedAMI struct {
	ID           string                           `json:"id"`
	Name         string                           `json:"name"`
	Requirements []corev1.NodeSelectorRequirement `json:"requirements"`
}

// ClassSpec is a map, because Karpenter releases add fields, and unknown fields must survive a read and a write.
type ClassSpec kube.Unstructured

// The ClassSpec keys that nodemedic reads.
const (
	AMITermsField  = "amiSelectorTerms"
	AMIFamilyField = "amiFamily"
	UserDataField  = "userData"
)

// Family returns the effective AMI family.
func (s ClassSpec) Family() string { return s.AMISelection().Family() }

// OS returns the value of the kubernetes.io/os label on the class's nodes.
func (s ClassSpec) OS() string {
	if strings.HasPrefix(s.Family(), "Windows") {
		return string(corev1.Windows)
	}
	return string(corev1.Linux)
}

// UserData returns spec.userData. It often contains credentials, so it must never be reported.
func (s ClassSpec) UserData() string {
	text, _ := s[UserDataField].(string)
	return text
}
