package karpenter

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// NodePool is the subset of Karpenter's NodePool that nodemedic reads. It must only be patched, never updated whole.
type NodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Metadata struct {
				Labels map[string]string `json:"labels"`
			} `json:"metadata"`
			Spec struct {
				NodeClassRef  ClassRef                         `json:"nodeClassRef"`
				Requirements  []corev1.NodeSelectorRequirement `json:"requirements"`
				Taints        []corev1.Taint                   `json:"taints"`
				StartupTaints []corev1.Taint                   `json:"startupTaints"`
				// TerminationGracePeriod, if set, lets drift override PodDisruptionBudgets and pods' do-not-disrupt annotations.
				TerminationGracePeriod string `json:"terminationGracePeriod"`
			} `json:"spec"`
		} `json:"template"`
		Disruption struct {
			DisruptionBudgets []json.RawMessage `json:"budgets"`
			// ConsolidateAfter is required, so it is empty only if spec.disruption is absent. Karpenter 1.0.4 and later default that field.
			ConsolidateAfter string `json:"consolidateAfter"`
		} `json:"disruption"`
	} `json:"spec"`
}

// ClassName returns the name of the pool's EC2NodeClass, or "" for a pool of EKS Auto Mode.
func (p *NodePool) ClassName() string { return p.Spec.Template.Spec.NodeClassRef.EC2NodeClassName() }

// Requirements returns the pool's requirements, with one for each label of its template.
func (p *NodePool) Requirements() []corev1.NodeSelectorRequirement {
	requirements := slices.Clone(p.Spec.Template.Spec.Requirements)
	for key, value := range p.Spec.Template.Metadata.Labels {
		requirements = append(requirements, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
	}
	return requirements
}

// DisruptionBudget is an entry of a NodePool's spec.disruption.budgets.
type DisruptionBudget struct {
	Nodes    string   `json:"nodes"`
	Reasons  []string `json:"reasons"`
	Schedule string   `json:"schedule"`
	Duration string   `json:"duration"`
}

// DisruptionBudgets decodes the pool's disruption budgets.
func (p *NodePool) DisruptionBudgets() (disruptionBudgets []DisruptionBudget) {
	_ = json.Unmarshal(kube.MustMarshalJSON(p.Spec.Disruption.DisruptionBudgets), &disruptionBudgets) // the CRD admits only strings in these fields
	return disruptionBudgets
}

// BlocksDrift reports whether the disruption budget, while active, allows zero disruptions for the reason Drifted.
func (b DisruptionBudget) BlocksDrift() bool {
	return strings.Trim(b.Nodes, "0%") == "" && (b.Reasons == nil || slices.Contains(b.Reasons, "Drifted"))
}

// minimalNodePool has only the NodePool fields whose decoding cannot fail.
type minimalNodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Template struct {
			Spec struct {
				NodeClassRef ClassRef `json:"nodeClassRef"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// ListNodePoolsForClass lists the NodePools that reference className, uncached. An undecodable NodePool is an error only if it
// references className.
func ListNodePoolsForClass(ctx context.Context, c *kube.Client, className string) ([]*NodePool, error) {
	pools, err := NodePools(c).List(ctx, kube.Query{})
	undecodable, err := kube.SplitUndecodable(err)
	if err != nil {
		return nil, err
	}
	for _, decodeErr := range undecodable {
		pool, err := kube.NewCustomResource[minimalNodePool](c, APIVersion, "NodePool", "nodepools").Get(ctx, decodeErr.Object.Name)
		if err != nil {
			return nil, err
		}
		if pool != nil && pool.Spec.Template.Spec.NodeClassRef.EC2NodeClassName() == className {
			return nil, decodeErr
		}
	}
	return slices.DeleteFunc(pools, func(pool *NodePool) bool { return pool.ClassName() != className }), nil
}
