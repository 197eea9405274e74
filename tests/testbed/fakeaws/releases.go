package fakeaws

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
)

// Release is a version of one of AWS's EKS-optimized AMI families.
type Release struct {
	Family, Version string // as in an alias: "al2023" and "v20260201", or "windows2022" and "latest"
	Kubernetes      string // defaults to "1.34"
	Recommended     bool   // @latest also resolves to this release
	// ExcludedVariant omits the variants whose names contain this substring, such as "nvidia".
	ExcludedVariant string
}

// variant is one AMI of a release, with the SSM paths of its pinned and recommended parameters.
type variant struct{ architecture, hardware, name, pinned, recommended string }

func (r Release) listVariants() (all []variant) {
	kubernetesVersion := cmp.Or(r.Kubernetes, "1.34")
	addAmazonLinuxVariant := func(architecture, hardware, directory, namePrefix string) {
		root, name := "/aws/service/eks/optimized-ami/"+kubernetesVersion+"/"+directory+"/", namePrefix+"-"+kubernetesVersion+"-"+r.Version
		all = append(all, variant{architecture, hardware, name, root + name, root + "recommended"})
	}
	switch r.Family {
	case "al2023":
		for _, v := range [][2]string{{"x86_64", "standard"}, {"arm64", "standard"}, {"x86_64", "nvidia"}, {"arm64", "nvidia"}, {"x86_64", "neuron"}} {
			addAmazonLinuxVariant(v[0], v[1], "amazon-linux-2023/"+v[0]+"/"+v[1], "amazon-eks-node-al2023-"+v[0]+"-"+v[1])
		}
	case "al2":
		addAmazonLinuxVariant("x86_64", "standard", "amazon-linux-2", "amazon-eks-node")
		addAmazonLinuxVariant("arm64", "standard", "amazon-linux-2-arm64", "amazon-eks-arm64-node")
		addAmazonLinuxVariant("x86_64", "nvidia", "amazon-linux-2-gpu", "amazon-eks-gpu-node")
	case "bottlerocket":
		for _, v := range [][3]string{{"x86_64", "standard", ""}, {"arm64", "standard", ""}, {"x86_64", "nvidia", "-nvidia"}, {"arm64", "nvidia", "-nvidia"}} {
			root := "/aws/service/bottlerocket/aws-k8s-" + kubernetesVersion + v[2] + "/" + v[0] + "/"
			name := "bottlerocket-aws-k8s-" + kubernetesVersion + v[2] + "-" + strings.Replace(v[0], "arm64", "aarch64", 1) + "-" + r.Version + "-0123abcd"
			all = append(all, variant{v[0], v[1], name, root + strings.TrimPrefix(r.Version, "v"), root + "latest"})
		}
	default:
		name := "Windows_Server-" + strings.TrimPrefix(r.Family, "windows") + "-English-Core-EKS_Optimized-" + kubernetesVersion
		directory := "/aws/service/ami-windows-latest/" + name
		all = append(all, variant{"x86_64", "standard", name + "-2026.02.11", directory, directory})
	}
	return slices.DeleteFunc(all, func(v variant) bool { return r.ExcludedVariant != "" && strings.Contains(v.name, r.ExcludedVariant) })
}

// PublishedAMI is one of a release's AMIs.
type PublishedAMI struct {
	Image
	Hardware string // standard, nvidia or neuron
}

// PublishRelease registers a release's AMIs and their public SSM parameters. The first AMI is the standard x86_64 variant.
func (s *Server) PublishRelease(r Release) (amis []PublishedAMI) {
	for _, v := range r.listVariants() {
		hash := fnv.New64a()
		hash.Write([]byte(v.name))
		image := Image{ID: fmt.Sprintf("ami-0%016x", hash.Sum64()), Name: v.name, Architecture: v.architecture}
		s.PutImage(image)
		s.PutParameter(Parameter{Name: v.pinned + "/image_id", Value: image.ID})
		if r.Recommended {
			s.PutParameter(Parameter{Name: v.recommended + "/image_id", Value: image.ID})
		}
		amis = append(amis, PublishedAMI{image, v.hardware})
	}
	return amis
}
