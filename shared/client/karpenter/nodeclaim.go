package karpenter

import (
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// NodeClaim is the subset of Karpenter's NodeClaim that nodemedic reads. It must only be patched, never updated whole.
type NodeClaim struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		NodeClassRef ClassRef `json:"nodeClassRef"`
	} `json:"spec"`
	Status struct {
		ProviderID string `json:"providerID"` // empty while the instance is launching
		NodeName   string `json:"nodeName"`   // can be stale
		ImageID    string `json:"imageID"`
		// Conditions are decoded lazily, so that an invalid timestamp in one cannot block a reap.
		Conditions json.RawMessage `json:"conditions"`
	} `json:"status"`
}

// Ref returns the NodeClaim's object reference.
func (c *NodeClaim) Ref() ref.Object {
	return ref.Object{APIVersion: APIVersion, Kind: "NodeClaim", Name: c.Name, UID: string(c.UID)}
}

// Conditions decodes status.conditions.
func (c *NodeClaim) Conditions() ([]metav1.Condition, error) {
	if len(c.Status.Conditions) == 0 {
		return nil, nil
	}
	var conditions []metav1.Condition
	if err := json.Unmarshal(c.Status.Conditions, &conditions); err != nil {
		return nil, kube.UndecodableError{Object: c.Ref(), Err: err}
	}
	return conditions, nil
}

// ClassRef is the nodeClassRef of a NodeClaim or a NodePool.
type ClassRef struct {
	Group string `json:"group"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
}

// EC2NodeClassName returns the class's name, or "" for another kind of class, such as EKS Auto Mode's.
func (r ClassRef) EC2NodeClassName() string {
	if r.Group != ClassGroup || r.Kind != ClassKind {
		return ""
	}
	return r.Name
}

// GetOwnerNodeClaimName returns the name of the NodeClaim in node's ownerReferences, or "".
func GetOwnerNodeClaimName(node metav1.Object) string {
	for _, owner := range node.GetOwnerReferences() {
		if owner.Kind == "NodeClaim" && strings.HasPrefix(owner.APIVersion, "karpenter.sh/") {
			return owner.Name
		}
	}
	return ""
}
