package alias

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseImageMetadata(t *testing.T) {
	standard, nvidia, neuron := []Hardware{Standard}, []Hardware{Standard, NVIDIA}, []Hardware{Standard, Neuron}
	for _, test := range []struct {
		name, description string
		expected          ImageMetadata
	}{
		{"amazon-eks-node-al2023-arm64-standard-1.34-v20260201", "", ImageMetadata{"AL2023", 34, standard}},
		{"amazon-eks-node-al2023-x86_64-nvidia-560-1.31-v20241016", "", ImageMetadata{"AL2023", 31, nvidia}},
		{"amazon-eks-node-al2023-x86_64-neuron-1.33-v20260903", "", ImageMetadata{"AL2023", 33, neuron}},
		{"amazon-eks-node-1.29-v20240213", "", ImageMetadata{"AL2", 29, standard}},
		{"amazon-eks-arm64-node-1.24-v20240807", "", ImageMetadata{"AL2", 24, standard}},
		{"amazon-eks-gpu-node-1.32-v20250101", "", ImageMetadata{"AL2", 32, []Hardware{Standard, NVIDIA, Neuron}}},
		{"bottlerocket-aws-k8s-1.35-aarch64-v1.58.0-0123abcd", "", ImageMetadata{"Bottlerocket", 35, neuron}},
		{"bottlerocket-aws-k8s-1.35-nvidia-fips-x86_64-v1.58.0-0123abcd", "", ImageMetadata{"Bottlerocket", 35, nvidia}},
		{"Windows_Server-2022-English-Full-EKS_Optimized-1.27-2023.06.14", "", ImageMetadata{"Windows2022", 27, standard}},
		{"ubuntu-eks/k8s_1.33/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20251007", "", ImageMetadata{KubernetesMinor: 33}},
		{"encrypted-amazon-eks-node-al2023-x86_64-standard-1.34-v20260201", "", ImageMetadata{"AL2023", 34, nil}},
		{"golden-7", "EKS-optimized Kubernetes node based on Amazon Linux 2023, (k8s: 1.35.1, containerd: 2.*)", ImageMetadata{"AL2023", 35, nil}},
		{"golden-8", "EKS Kubernetes Worker AMI with AmazonLinux2 image, (k8s: 1.29.0, containerd: 1.7.*)", ImageMetadata{KubernetesMinor: 29}},
		{"golden-k8s-1.10.0", "release 1.99", ImageMetadata{}},
	} {
		if difference := cmp.Diff(test.expected, ParseImageMetadata(test.name, test.description)); difference != "" {
			t.Errorf("%s (-expected +actual):\n%s", test.name, difference)
		}
	}
}
