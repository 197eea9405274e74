// Package alias parses Karpenter's AMI aliases, maps them to AWS's public SSM parameters, and parses the names of EKS-optimized
// AMIs. It makes no API calls.
package alias

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// The families that support version pinning, and the unpinned version.
const (
	al2          = "al2"
	al2023       = "al2023"
	bottlerocket = "bottlerocket"
	latest       = "latest"
)

// Alias is a family and a version, as in al2023@v20260201.
type Alias struct{ Family, Version string }

// ErrUnknownFamily is wrapped by Parse if the alias's family is not recognized.
var ErrUnknownFamily = errors.New("expected al2023, al2, bottlerocket or windows2022 (or another year) before the @")

var (
	windowsFamilyPattern = regexp.MustCompile(`^windows(\d{4})$`)
	versionPattern       = regexp.MustCompile(`^[\w.-]{1,40}$`)
)

// Parse parses text as family@version. Karpenter accepts a Bottlerocket version with or without the v prefix, so Parse adds it.
func Parse(text string) (Alias, error) {
	family, version, _ := strings.Cut(text, "@")
	isWindows := windowsFamilyPattern.MatchString(family)
	switch {
	case family != al2 && family != al2023 && family != bottlerocket && !isWindows:
		return Alias{}, fmt.Errorf("%.60q is not an alias: %w", text, ErrUnknownFamily)
	case !versionPattern.MatchString(version):
		return Alias{}, fmt.Errorf("%.60q has no version after its @", text)
	case isWindows && version != latest:
		return Alias{}, fmt.Errorf("%s cannot be pinned to a version: use %[1]s@latest, or AMI ids", family)
	case family == bottlerocket && version != latest:
		version = "v" + strings.TrimLeft(version, "v")
	}
	return Alias{family, version}, nil
}

func (a Alias) String() string { return a.Family + "@" + a.Version }

// IsLatest reports whether the version is "latest", which resolves to each new release.
func (a Alias) IsLatest() bool { return a.Version == latest }

// Latest returns the alias of the family's recommended release.
func (a Alias) Latest() Alias { return Alias{a.Family, latest} }

// Hardware is the accelerator type that an AMI is built for.
type Hardware string

// The Hardware values, as they appear in AWS's parameter names.
const (
	Standard Hardware = "standard"
	NVIDIA   Hardware = "nvidia"
	Neuron   Hardware = "neuron"
)

// Variant identifies one AMI of a release by architecture and hardware.
type Variant struct {
	Architecture string // amd64 or arm64
	Hardware     Hardware
}

func (v Variant) String() string { return v.Architecture + " " + string(v.Hardware) }

var variants = []Variant{{"amd64", Standard}, {"arm64", Standard}, {"amd64", NVIDIA}, {"arm64", NVIDIA}, {"amd64", Neuron}}

const (
	amazonLinuxPrefix  = "/aws/service/eks/optimized-ami/"
	bottlerocketPrefix = "/aws/service/bottlerocket/"
)

// ParameterNames returns the SSM parameter that Karpenter reads for each variant of the alias at kubernetesVersion.
func (a Alias) ParameterNames(kubernetesVersion string) map[Variant]string {
	names := map[Variant]string{}
	for _, variant := range variants {
		if parameterPath := a.buildParameterPath(kubernetesVersion, variant); parameterPath != "" {
			names[variant] = parameterPath + "/image_id"
		}
	}
	return names
}

func (a Alias) buildParameterPath(kubernetesVersion string, variant Variant) string {
	architecture := strings.Replace(variant.Architecture, "amd64", "x86_64", 1)
	releaseName := func(name string) string {
		if a.IsLatest() {
			return "recommended"
		}
		return name + "-" + kubernetesVersion + "-" + a.Version
	}
	switch a.Family {
	case al2023:
		name := fmt.Sprintf("amazon-eks-node-al2023-%s-%s", architecture, variant.Hardware)
		return fmt.Sprintf("%s%s/amazon-linux-2023/%s/%s/%s", amazonLinuxPrefix, kubernetesVersion, architecture, variant.Hardware, releaseName(name))
	case al2:
		suffix, isSupported := al2VariantSuffixes[variant]
		if !isSupported {
			return ""
		}
		return fmt.Sprintf("%s%s/amazon-linux-2%s/%s", amazonLinuxPrefix, kubernetesVersion, suffix, releaseName("amazon-eks"+suffix+"-node"))
	case bottlerocket:
		suffix := "" // the standard AMI also supports Neuron
		if variant.Hardware == NVIDIA {
			suffix = "-nvidia"
		}
		return fmt.Sprintf("%saws-k8s-%s%s/%s/%s", bottlerocketPrefix, kubernetesVersion, suffix, architecture, strings.TrimPrefix(a.Version, "v"))
	}
	if variant != (Variant{"amd64", Standard}) {
		return ""
	}
	year := strings.TrimPrefix(a.Family, "windows")
	return fmt.Sprintf("/aws/service/ami-windows-latest/Windows_Server-%s-English-Core-EKS_Optimized-%s", year, kubernetesVersion)
}

var al2VariantSuffixes = map[Variant]string{
	{"amd64", Standard}: "", {"arm64", Standard}: "-arm64", {"amd64", NVIDIA}: "-gpu", {"amd64", Neuron}: "-gpu",
}

var (
	// Matches the AMI name amazon-eks-node-1.32-v20260201 and the release version 1.32.9-20260201.
	amazonLinuxVersionPattern = regexp.MustCompile(`\d\.\d+-v?(20\d{6})\b`)
	// Matches the AMI name bottlerocket-aws-k8s-1.34-x86_64-v1.52.0-0123abcd and the release version 1.52.0-0123abcd.
	bottlerocketVersionPattern = regexp.MustCompile(`(?:^|-v)(\d+\.\d+\.\d+)(?:-[0-9a-f]+)?$`)
)

// WithVersionFrom returns the alias pinned to the version in release, which is an AMI name or an AWS release version.
func (a Alias) WithVersionFrom(releaseName string) (pinned Alias, found bool) {
	var match []string
	switch a.Family {
	case al2, al2023:
		match = amazonLinuxVersionPattern.FindStringSubmatch(releaseName)
	case bottlerocket:
		match = bottlerocketVersionPattern.FindStringSubmatch(releaseName)
	}
	if match == nil {
		return Alias{}, false
	}
	return Alias{a.Family, "v" + match[1]}, true
}

// ParseParameterFamily returns the family of an AWS public parameter, given by name or ARN. found is false for any other
// parameter.
func ParseParameterFamily(parameter string) (family Alias, found bool) {
	switch isAmazonLinux := strings.Contains(parameter, amazonLinuxPrefix); {
	case isAmazonLinux && strings.Contains(parameter, "/amazon-linux-2023/"):
		return Alias{al2023, latest}, true
	case isAmazonLinux:
		return Alias{al2, latest}, true
	case strings.Contains(parameter, bottlerocketPrefix):
		return Alias{bottlerocket, latest}, true
	}
	return Alias{}, false
}
