package karpenter

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// Labels for an instance's accelerator counts. The label is absent if the count is zero.
const (
	GPUCountLabel         = ClassGroup + "/instance-gpu-count"
	AcceleratorCountLabel = ClassGroup + "/instance-accelerator-count"
)

// AMISelection is the amiSelectorTerms and amiFamily of an EC2NodeClass spec.
type AMISelection struct {
	// Terms are stored unparsed, so that a rollback restores every term type without loss.
	Terms []kube.Unstructured `json:"amiSelectorTerms"`
	// ExplicitFamily is spec.amiFamily. It is empty if the family is derived from the alias.
	ExplicitFamily string `json:"amiFamily,omitempty"`
}

// AMISelection returns the class's amiSelectorTerms and amiFamily.
func (s ClassSpec) AMISelection() (selection AMISelection) {
	_ = json.Unmarshal(kube.MustMarshalJSON(s[AMITermsField]), &selection.Terms) // the API server validates malformed terms
	selection.ExplicitFamily, _ = s[AMIFamilyField].(string)
	return selection
}

// WithAMIs returns a copy of the spec with its AMI fields replaced by selection.
func (s ClassSpec) WithAMIs(selection AMISelection) ClassSpec {
	updatedSpec := maps.Clone(s)
	delete(updatedSpec, AMIFamilyField)
	_ = json.Unmarshal(kube.MustMarshalJSON(selection), &updatedSpec) // cannot fail: the input was just marshaled
	return updatedSpec
}

// ToMergePatch returns the spec of a JSON merge patch that sets this selection.
func (s AMISelection) ToMergePatch() json.RawMessage {
	patch := kube.Unstructured{AMITermsField: s.Terms, AMIFamilyField: nil}
	if s.ExplicitFamily != "" {
		patch[AMIFamilyField] = s.ExplicitFamily
	}
	return kube.MustMarshalJSON(patch)
}

func (s AMISelection) collectTermValues(field string) (values []string) {
	for _, term := range s.Terms {
		if value, _ := term[field].(string); value != "" {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return values
}

// IDs returns the sorted, unique AMI IDs of the terms that have an id field.
func (s AMISelection) IDs() []string { return slices.Compact(s.collectTermValues("id")) }

// PinnedIDs returns IDs if every term has an id field, and otherwise nil.
func (s AMISelection) PinnedIDs() []string {
	if len(s.collectTermValues("id")) == len(s.Terms) {
		return s.IDs()
	}
	return nil
}

// Alias returns the alias, which is always the only term, or "".
func (s AMISelection) Alias() string { return strings.Join(s.collectTermValues("alias"), "") }

var aliasFamilies = strings.NewReplacer("al2", "AL2", "bottlerocket", "Bottlerocket", "windows", "Windows")

// CustomFamily is the AMI family for which Karpenter generates no bootstrap userData.
const CustomFamily = "Custom"

// Family returns the effective AMI family: ExplicitFamily if set, otherwise the alias's family.
func (s AMISelection) Family() string {
	name, _, _ := strings.Cut(s.Alias(), "@")
	return cmp.Or(s.ExplicitFamily, aliasFamilies.Replace(name), CustomFamily)
}

// WithIDs returns a selection of exactly ids. It sets ExplicitFamily, which the CRD requires without an alias.
func (s AMISelection) WithIDs(ids []string) AMISelection {
	pinned := AMISelection{ExplicitFamily: s.Family()}
	for _, id := range ids {
		pinned.Terms = append(pinned.Terms, kube.Unstructured{"id": id})
	}
	return pinned
}

// WithAlias returns a selection of alias with the same ExplicitFamily.
func (s AMISelection) WithAlias(alias string) AMISelection {
	return AMISelection{Terms: []kube.Unstructured{{"alias": alias}}, ExplicitFamily: s.ExplicitFamily}
}

// Equal reports whether two selections have the same family and the same terms, in any order.
func (s AMISelection) Equal(other AMISelection) bool {
	return s.Family() == other.Family() && s.toTermSet().Equal(other.toTermSet())
}

func (s AMISelection) toTermSet() sets.Set[string] {
	terms := sets.New[string]()
	for _, term := range s.Terms {
		terms.Insert(string(kube.MustMarshalJSON(term)))
	}
	return terms
}

// ToYAMLLines returns the lines to paste into a manifest's spec.
func (s AMISelection) ToYAMLLines() []string {
	lines := []string{AMITermsField + ": " + string(kube.MustMarshalJSON(s.Terms))}
	if s.ExplicitFamily != "" {
		lines = append(lines, AMIFamilyField+": "+s.ExplicitFamily)
	}
	return lines
}

// String returns the alias, the pinned IDs, or the JSON of any other terms.
func (s AMISelection) String() string {
	return cmp.Or(s.Alias(), strings.Join(s.PinnedIDs(), ", "), string(kube.MustMarshalJSON(s.Terms)))
}
