// Package karpenter defines Karpenter's API constants and the subset of its types that nodemedic reads.
package karpenter

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// Karpenter's API versions, finalizers, labels and tags.
const (
	APIVersion           = "karpenter.sh/v1"
	TerminationFinalizer = "karpenter.sh/termination"
	NodePoolLabel        = "karpenter.sh/nodepool"
	CapacityTypeLabel    = "karpenter.sh/capacity-type"
	NodeClaimTag         = "karpenter.sh/nodeclaim" // an EC2 instance tag

	ClassGroup      = "karpenter.k8s.aws"
	ClassKind       = "EC2NodeClass"
	ClassAPIVersion = ClassGroup + "/v1"
	ClassFinalizer  = ClassGroup + "/termination"
)

// NodeClaims returns the NodeClaim resource. Without Karpenter's CRDs, lists of this package's resources are empty.
func NodeClaims(c *kube.Client) kube.Resource[NodeClaim, *NodeClaim] {
	return kube.NewCustomResource[NodeClaim](c, APIVersion, "NodeClaim", "nodeclaims")
}

// NodePools returns the NodePool resource.
func NodePools(c *kube.Client) kube.Resource[NodePool, *NodePool] {
	return kube.NewCustomResource[NodePool](c, APIVersion, "NodePool", "nodepools")
}

// NodeClasses returns the EC2NodeClass resource.
func NodeClasses(c *kube.Client) kube.Resource[NodeClass, *NodeClass] {
	return kube.NewCustomResource[NodeClass](c, ClassAPIVersion, ClassKind, "ec2nodeclasses")
}

// NodeClassMetadata returns the EC2NodeClass resource, decoding only metadata.
func NodeClassMetadata(c *kube.Client) kube.Resource[metav1.PartialObjectMetadata, *metav1.PartialObjectMetadata] {
	return kube.NewCustomResource[metav1.PartialObjectMetadata](c, ClassAPIVersion, ClassKind, "ec2nodeclasses")
}
