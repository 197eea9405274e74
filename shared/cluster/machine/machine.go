// Package machine finds the Kubernetes objects that represent an EC2 instance.
//
// No selector can match a providerID, so a search starts from candidate names. A name alone is never trusted: each object
// is read, and is assigned to the instance in its own providerID.
package machine

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Machine is the set of Kubernetes objects of one instance. Any of them may be nil.
type Machine struct {
	instance.ProviderID
	Object          report.Object // the object that report entries refer to
	Node            *corev1.Node
	NodeClaim       *karpenter.NodeClaim
	OrphanedVolumes *OrphanedVolumes
	// NodeClaimErr is the error in reading the Node's NodeClaim, which may have the opt-out label.
	NodeClaimErr error
}

// Entry returns a report entry for the machine, without an outcome.
func (m *Machine) Entry() report.Entry { return report.Entry{Object: m.Object, Instance: m.ID} }

// IsIgnored reports whether the Node or the NodeClaim has the opt-out label, which applies to both and to their pods.
func (m *Machine) IsIgnored() bool {
	return m.Node != nil && kube.IsIgnored(m.Node) || m.NodeClaim != nil && kube.IsIgnored(m.NodeClaim)
}

// IgnoredEntry returns the entry for a machine that is skipped because of the opt-out label.
func (m *Machine) IgnoredEntry() report.Entry {
	return m.Entry().WithOutcome(report.Skipped, report.Ignored, "skipped: "+kube.ErrIgnored.Error())
}

// NodeName returns the node name that the machine's pods are bound to, or "" if the machine has only a NodeClaim.
func (m *Machine) NodeName() string {
	switch {
	case m.Node != nil:
		return m.Node.Name
	case m.OrphanedVolumes != nil:
		return m.OrphanedVolumes.NodeName
	}
	return ""
}

// Candidates are the objects that a search reads.
type Candidates struct {
	NodeNames, NodeClaimNames []string
	OrphanedVolumes           []OrphanedVolumes
}

// IsValidName reports whether text is a valid object name. It keeps arbitrary text, such as a Name tag, out of request
// paths.
func IsValidName(text string) bool { return len(validation.IsDNS1123Subdomain(text)) == 0 }

// ProviderIDs returns the ProviderID of each machine.
func ProviderIDs(machines []*Machine) []instance.ProviderID {
	ids := make([]instance.ProviderID, len(machines))
	for i, m := range machines {
		ids[i] = m.ProviderID
	}
	return ids
}
