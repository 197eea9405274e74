package spec

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
)

// selectorFields cause drift only if they no longer match a node's resources, which only Karpenter can resolve.
var selectorFields = []string{"subnetSelectorTerms", "securityGroupSelectorTerms", "capacityReservationSelectorTerms"}

// PredictCost predicts which nodeClaims drift when the spec changes from before to after. amis are the AMI IDs that the class
// will launch, or nil if only Karpenter can resolve them.
func PredictCost(before, after karpenter.ClassSpec, nodeClaims inventory.NodeClaims, amis []string) inventory.Cost {
	cost := nodeClaims.ComputeCost()
	oldValues, newValues := computeHashInputs(before), computeHashInputs(after)
	if oldValues != newValues {
		versionsDisagree := oldValues.kubeletParsed == newValues.kubeletParsed || oldValues.kubeletVerbatim == newValues.kubeletVerbatim
		// If the change reverts an earlier one, nodes that drifted because of that one are not replaced.
		mayRevert := slices.ContainsFunc(nodeClaims, func(c inventory.NodeClaim) bool { return !c.DriftedAt.IsZero() })
		cost.IsUpperBound = versionsDisagree || mayRevert
		return cost
	}
	changed := func(field string) bool {
		return canonicalizeValue(field, before[field]) != canonicalizeValue(field, after[field])
	}
	switch {
	case slices.ContainsFunc(selectorFields, changed), changed(karpenter.AMITermsField) && len(amis) == 0:
		cost.IsUpperBound = true
		return cost
	case changed(karpenter.AMITermsField):
		return nodeClaims.Filter(func(c inventory.NodeClaim) bool { return c.ImageID != "" && !slices.Contains(amis, c.ImageID) }).ComputeCost()
	}
	return inventory.Cost{}
}

// hashInputs has one canonical string per Karpenter hash version. Two specs have equal strings if and only if their hashes are
// equal.
type hashInputs struct {
	kubeletParsed   string // hash version 5, as in Karpenter 1.14
	kubeletVerbatim string // hash version 6, as in Karpenter 1.16
}

// computeHashInputs includes unrecognized fields, so that a newer Karpenter's field overestimates the cost.
func computeHashInputs(spec karpenter.ClassSpec) (h hashInputs) {
	fields := maps.Clone(kube.Unstructured(spec))
	for _, ignored := range append([]string{karpenter.AMITermsField, "ipPrefixCount", "amiDriftAction"}, selectorFields...) {
		delete(fields, ignored)
	}
	fields[karpenter.AMIFamilyField] = spec.Family()
	h.kubeletParsed = canonicalizeValue("spec", fields)

	kubelet, _ := fields["kubelet"].(kube.Unstructured)
	delete(fields, "kubelet")
	h.kubeletVerbatim = canonicalizeValue("spec", fields)
	if len(kubelet) > 0 {
		h.kubeletVerbatim += string(kube.MustMarshalJSON(kubelet))
	}
	return h
}

// canonicalizeValue serializes value with the semantics of Karpenter's hash: lists are sets, and quantities and durations are
// parsed.
func canonicalizeValue(field string, value any) string {
	var parts []string
	switch value := value.(type) {
	case kube.Unstructured:
		for key, item := range value {
			switch {
			case key == "rootVolume" && item == false: // the one optional field that is not a pointer
			case field == "evictionSoftGracePeriod":
				parts = append(parts, key+":"+canonicalizeValue("gracePeriod", item))
			default:
				parts = append(parts, string(kube.MustMarshalJSON(key))+":"+canonicalizeValue(key, item))
			}
		}
	case []any:
		for _, item := range value {
			parts = append(parts, canonicalizeValue("", item))
		}
	default:
		text := string(bytes.Trim(kube.MustMarshalJSON(value), `"`))
		if size, err := resource.ParseQuantity(text); err == nil && field == "volumeSize" {
			return size.String()
		}
		if period, err := time.ParseDuration(text); err == nil && field == "gracePeriod" {
			return period.String()
		}
		return string(kube.MustMarshalJSON(value))
	}
	slices.Sort(parts)
	return "(" + strings.Join(parts, ",") + ")"
}
