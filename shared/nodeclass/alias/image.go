package alias

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ImageMetadata is what an AMI's name and description state about it. A zero field is unknown.
type ImageMetadata struct {
	Family          string // as spelled in spec.amiFamily
	KubernetesMinor int    // 34 for a kubelet of version 1.34
	// Hardware lists the accelerator types that the AMI has drivers for. Standard is always included if it is known.
	Hardware []Hardware
}

// LacksHardware reports whether the AMI is known not to support hardware.
func (m ImageMetadata) LacksHardware(hardware Hardware) bool {
	return len(m.Hardware) > 0 && !slices.Contains(m.Hardware, hardware)
}

// imageFormat is one of AWS's naming formats for EKS-optimized AMIs.
type imageFormat struct {
	family string // may refer to pattern's groups, as in ${year}
	// pattern has the group "minor", and optionally "variant".
	pattern *regexp.Regexp
	// accelerators maps each value of the "variant" group to the accelerator types that the variant supports.
	accelerators map[string][]Hardware
}

var imageFormats = []imageFormat{
	{
		"AL2023", regexp.MustCompile(`amazon-eks-node-al2023-(?:x86_64|arm64)-(?<variant>standard|nvidia|neuron)-(?:\d+-)?1\.(?<minor>\d+)`),
		map[string][]Hardware{"nvidia": {NVIDIA}, "neuron": {Neuron}},
	},
	{
		"AL2", regexp.MustCompile(`amazon-eks-(?:(?<variant>gpu|arm64)-)?node-1\.(?<minor>\d+)`),
		map[string][]Hardware{"gpu": {NVIDIA, Neuron}},
	},
	{
		"Bottlerocket", regexp.MustCompile(`bottlerocket-aws-k8s-1\.(?<minor>\d+)(?:-(?<variant>nvidia))?`),
		map[string][]Hardware{"": {Neuron}, "nvidia": {NVIDIA}},
	},
	{"Windows${year}", regexp.MustCompile(`Windows_Server-(?<year>\d{4})-English-(?:Core|Full)-EKS_Optimized-1\.(?<minor>\d+)`), nil},
}

// kubernetesMinorPattern matches the names of Canonical's EKS images, and the description that AWS's Packer template writes.
var kubernetesMinorPattern = regexp.MustCompile(`(?:ubuntu-eks(?:-pro)?/k8s_|\(k8s: )1\.(\d+)`)

const al2023Description = "Kubernetes node based on Amazon Linux 2023"

// ParseImageMetadata recognizes the name and description of an EKS-optimized AMI, including a renamed copy or a derived
// image that retains one of them. It does not guess from other text, because a false match would refuse a valid AMI.
func ParseImageMetadata(name, description string) (metadata ImageMetadata) {
	text := name + "\n" + description
	if match := kubernetesMinorPattern.FindStringSubmatch(text); match != nil {
		metadata.KubernetesMinor, _ = strconv.Atoi(match[1]) // the group has only digits
	}
	for _, format := range imageFormats {
		match := format.pattern.FindStringSubmatchIndex(text)
		if match == nil {
			continue
		}
		expand := func(template string) string { return string(format.pattern.ExpandString(nil, template, text, match)) }
		metadata.Family = expand(format.family)
		metadata.KubernetesMinor, _ = strconv.Atoi(expand("${minor}"))
		// A derived image may add drivers, so the variant is trusted only at the start of the name.
		if match[0] == 0 {
			metadata.Hardware = append([]Hardware{Standard}, format.accelerators[expand("${variant}")]...)
		}
		break
	}
	// The description takes precedence, because a custom AL2023 build may keep AL2's naming format.
	if strings.Contains(description, al2023Description) {
		metadata.Family = "AL2023"
	}
	return metadata
}
