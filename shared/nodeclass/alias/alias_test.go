package alias

import (
	"strings"
	"testing"
)

func TestParseNormalizesOrRejectsAlias(t *testing.T) {
	for text, expected := range map[string]string{
		"al2023@v20260201":    "al2023@v20260201",
		"bottlerocket@1.52.0": "bottlerocket@v1.52.0",
		"bottlerocket@latest": "bottlerocket@latest",
		"windows2025@latest":  "windows2025@latest",
		"windows2022@v1":      "cannot be pinned",
		"AL2023@latest":       "is not an alias",
		"al2023":              "has no version",
		"al2023@v1/../x":      "has no version",
	} {
		parsedAlias, err := Parse(text)
		if err == nil && parsedAlias.String() != expected || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("Parse(%q) returned %s and error %v, expected %q", text, parsedAlias, err, expected)
		}
	}
}

func TestParameterNamesPerVariant(t *testing.T) {
	const eks = "/aws/service/eks/optimized-ami/1.32/"
	for _, test := range []struct {
		alias    Alias
		variant  Variant
		expected string
	}{
		{Alias{al2023, "v1"}, Variant{"amd64", Neuron}, eks + "amazon-linux-2023/x86_64/neuron/amazon-eks-node-al2023-x86_64-neuron-1.32-v1/image_id"},
		{Alias{al2023, latest}, Variant{"arm64", Standard}, eks + "amazon-linux-2023/arm64/standard/recommended/image_id"},
		{Alias{al2, "v1"}, Variant{"amd64", Standard}, eks + "amazon-linux-2/amazon-eks-node-1.32-v1/image_id"},
		{Alias{al2, "v1"}, Variant{"amd64", Neuron}, eks + "amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v1/image_id"},
		{Alias{al2, "v1"}, Variant{"arm64", NVIDIA}, ""},
		{Alias{bottlerocket, "v1.5.0"}, Variant{"arm64", NVIDIA}, "/aws/service/bottlerocket/aws-k8s-1.32-nvidia/arm64/1.5.0/image_id"},
		{Alias{bottlerocket, latest}, Variant{"amd64", Neuron}, "/aws/service/bottlerocket/aws-k8s-1.32/x86_64/latest/image_id"},
		{Alias{"windows2022", latest}, Variant{"amd64", Standard}, "/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.32/image_id"},
	} {
		if actual := test.alias.ParameterNames("1.32")[test.variant]; actual != test.expected {
			t.Errorf("alias %s, variant %s: parameter name is %q, expected %q", test.alias, test.variant, actual, test.expected)
		}
	}
}

func TestWithVersionFromImageNameOrRelease(t *testing.T) {
	for _, test := range []struct{ family, text, expected string }{
		{al2023, "amazon-eks-node-al2023-x86_64-standard-1.34-v20260201", "v20260201"},
		{al2, "1.21.5-20220112", "v20220112"},
		{al2, `{"image_id":"ami-0123456789abcdef0","image_name":"amazon-eks-node-1.32-v20250101"}`, "v20250101"},
		{al2023, "golden-20260201", ""},
		{bottlerocket, "bottlerocket-aws-k8s-1.34-nvidia-aarch64-v1.52.0-0123abcd", "v1.52.0"},
		{bottlerocket, "1.11.1-104f8e0f", "v1.11.1"},
		{"windows2022", "Windows_Server-2022-English-Core-EKS_Optimized-1.34-2026.02.11", ""},
	} {
		if actual, found := (Alias{Family: test.family}).WithVersionFrom(test.text); actual.Version != test.expected || found != (test.expected != "") {
			t.Errorf("WithVersionFrom(%q) returned %s and %t, expected version %q", test.text, actual, found, test.expected)
		}
	}
}
