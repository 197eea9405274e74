package ami

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/nodeclass/alias"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
)

// launchRequirements determines the architectures and accelerators that a class's AMIs must support.
type launchRequirements struct {
	class      *karpenter.NodeClass
	nodeClaims inventory.NodeClaims
	pools      []*karpenter.NodePool
	// hasUndecodablePool is set if a NodePool could not be decoded, and so may reference the class.
	hasUndecodablePool bool
}

// listVariants returns the variants in status.amis. It adds the NodeClaims' architectures, because a deregistered AMI is
// removed from the status.
func (r launchRequirements) listVariants() []alias.Variant {
	var variants []alias.Variant
	hasAlias := r.class.Spec.AMISelection().Alias() != ""
	for _, resolved := range r.class.Status.AMIs {
		variant := getVariant(resolved)
		// Without an alias the requirements state only the architecture, so the AMI's name identifies its accelerators.
		if !hasAlias {
			for _, hardware := range alias.ParseImageMetadata(resolved.Name, "").Hardware {
				variants = append(variants, alias.Variant{Architecture: variant.Architecture, Hardware: hardware})
			}
		}
		variants = append(variants, variant)
	}
	for _, nodeClaim := range r.nodeClaims {
		if !nodeClaim.Deleting {
			variants = append(variants, alias.Variant{Architecture: nodeClaim.Architecture, Hardware: alias.Standard})
		}
	}
	// Neuron instances exist only for amd64.
	return slices.DeleteFunc(variants, func(v alias.Variant) bool {
		return v.Architecture == "" || v.Hardware == alias.Neuron && v.Architecture != "amd64"
	})
}

func getVariant(resolved karpenter.ResolvedAMI) alias.Variant {
	variant := alias.Variant{Hardware: alias.Standard}
	for _, requirement := range resolved.Requirements {
		switch isPresent := requirement.Operator != corev1.NodeSelectorOpDoesNotExist; {
		case requirement.Key == corev1.LabelArchStable && len(requirement.Values) > 0:
			variant.Architecture = requirement.Values[0]
		case requirement.Key == karpenter.GPUCountLabel && isPresent:
			variant.Hardware = alias.NVIDIA
		case requirement.Key == karpenter.AcceleratorCountLabel && isPresent:
			variant.Hardware = alias.Neuron
		}
	}
	return variant
}

// checkRelease returns a validationError if found lacks one of the class's variants. Karpenter would silently stop
// launching the instances that need it.
func (r launchRequirements) checkRelease(desired alias.Alias, found release) error {
	for _, variant := range r.listVariants() {
		if found[variant] == "" {
			return newValidationError("%s has no %s variant, which the class uses", desired, variant)
		}
	}
	return nil
}

// checkVariants is checkRelease for AMI IDs. It returns a validationError if images lack an architecture in use, or are
// known to lack the drivers for an accelerator in use.
func (r launchRequirements) checkVariants(images imagesByID) error {
	groups := images.groupByArchitecture()
	for _, variant := range r.listVariants() {
		if !r.usesArchitecture(variant.Architecture) {
			continue
		}
		ids := groups[variant.Architecture]
		if len(ids) == 0 {
			return newValidationError("the class uses %s, and none of %s is for that architecture", variant.Architecture, strings.Join(images.listIDs(), ", "))
		}
		lacksHardware := slices.ContainsFunc(ids, func(id string) bool { return images.parseMetadata(id).LacksHardware(variant.Hardware) })
		if use := r.describeAcceleratorUse(variant.Hardware); lacksHardware && use != "" {
			return newValidationError("the class uses the %s variant, %s lacks its drivers, and %s", variant, strings.Join(ids, " or "), use)
		}
	}
	return nil
}

// checkIDs returns a validationError unless images can replace the class's AMIs with exactly one AMI per architecture.
func (r launchRequirements) checkIDs(images imagesByID) error {
	if liveAlias := r.class.Spec.AMISelection().Alias(); liveAlias != "" {
		if len(r.class.Status.AMIs) == 0 {
			return newValidationError("the alias %s has not been resolved, so the class's variants and architectures are unknown", liveAlias)
		}
		for _, variant := range r.listVariants() {
			if acceleratorUse := r.describeAcceleratorUse(variant.Hardware); acceleratorUse != "" {
				return newValidationError("the alias %s resolves to a GPU or accelerator variant, which an AMI id cannot express, and %s: "+
					"specify an alias, or exclude those instances from the class's NodePools", liveAlias, acceleratorUse)
			}
		}
	}
	groups := images.groupByArchitecture()
	for _, id := range images.listIDs() {
		if architecture := images[id].Architecture; len(groups[architecture]) > 1 {
			return newValidationError("%s are all for %s: specify one AMI for each architecture", strings.Join(groups[architecture], ", "), architecture)
		} else if architecture != "amd64" && architecture != "arm64" {
			return newValidationError("%s is for %s, which Karpenter does not launch", id, architecture)
		}
	}
	return r.checkVariants(images)
}

func (images imagesByID) groupByArchitecture() map[string][]string {
	groups := map[string][]string{}
	for _, id := range images.listIDs() {
		groups[images[id].Architecture] = append(groups[images[id].Architecture], id)
	}
	return groups
}

// usesArchitecture returns false only if all of the class's NodePools exclude architecture and none of its nodes has it.
func (r launchRequirements) usesArchitecture(architecture string) bool {
	return len(r.pools) == 0 || r.hasUndecodablePool ||
		slices.ContainsFunc(r.pools, func(pool *karpenter.NodePool) bool {
			return allowsLabelValue(pool, corev1.LabelArchStable, architecture)
		}) ||
		slices.ContainsFunc(r.nodeClaims, func(c inventory.NodeClaim) bool { return c.Architecture == architecture && !c.Deleting })
}

// describeAcceleratorUse names the NodePool or NodeClaims that need the drivers for hardware. It returns "" if none does.
func (r launchRequirements) describeAcceleratorUse(hardware alias.Hardware) string {
	if hardware == alias.Standard {
		return ""
	}
	for _, pool := range r.pools {
		if canLaunchAccelerators(pool, hardware) {
			return "NodePool " + pool.Name + " can launch such instances"
		}
	}
	running := r.nodeClaims.Filter(func(c inventory.NodeClaim) bool {
		return c.Accelerated && c.HasGPU == (hardware == alias.NVIDIA) && !c.Deleting
	})
	if len(running) > 0 {
		return "such instances run as NodeClaim " + running.String()
	}
	if r.hasUndecodablePool {
		return "an undecodable NodePool may launch such instances"
	}
	return ""
}

const (
	categoryLabel = karpenter.ClassGroup + "/instance-category"
	familyLabel   = karpenter.ClassGroup + "/instance-family"
)

// acceleratedInstances has, for each accelerator type, its EC2 instance categories and the prefix of its node labels.
var acceleratedInstances = map[alias.Hardware]struct {
	categories  []string
	labelPrefix string
}{
	alias.NVIDIA: {[]string{"g", "gr", "p", "dl"}, karpenter.ClassGroup + "/instance-gpu-"},
	alias.Neuron: {[]string{"inf", "trn"}, karpenter.ClassGroup + "/instance-accelerator-"},
}

// canLaunchAccelerators returns true unless pool's requirements exclude every instance category that has hardware.
func canLaunchAccelerators(pool *karpenter.NodePool, hardware alias.Hardware) bool {
	instances := acceleratedInstances[hardware]
	return slices.ContainsFunc(instances.categories, func(category string) bool {
		isInCategory := func(instanceType string) bool {
			return instanceType[:strings.IndexAny(instanceType+"0", "0123456789")] == category
		}
		excludesCategory := func(requirement corev1.NodeSelectorRequirement) bool {
			if requirement.Key == familyLabel || requirement.Key == corev1.LabelInstanceTypeStable {
				return requirement.Operator == corev1.NodeSelectorOpIn && !slices.ContainsFunc(requirement.Values, isInCategory)
			}
			return requirement.Operator == corev1.NodeSelectorOpDoesNotExist && strings.HasPrefix(requirement.Key, instances.labelPrefix)
		}
		return allowsLabelValue(pool, categoryLabel, category) && !slices.ContainsFunc(pool.Requirements(), excludesCategory)
	})
}

// allowsLabelValue reports whether pool's requirements allow a node to have label set to value.
func allowsLabelValue(pool *karpenter.NodePool, label, value string) bool {
	return !slices.ContainsFunc(pool.Requirements(), func(requirement corev1.NodeSelectorRequirement) bool {
		// An operator that only Karpenter defines, such as Gte, is an error here, and excludes nothing.
		matches, err := karpenter.MatchesLabels(requirement, map[string]string{label: value})
		return requirement.Key == label && !matches && err == nil
	})
}
