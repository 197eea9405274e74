package machine

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestGetZone(t *testing.T) {
	const id = "i-0123456789abcdef0"
	for name, testCase := range map[string]struct{ providerID, label, expected string }{
		"providerID and label agree": {"aws:///us-west-2a/" + id, "us-west-2a", "us-west-2a"},
		"label differs":              {"aws:///us-west-2a/" + id, "us-west-2c", "us-west-2a"},
		"label is missing":           {"aws:///us-west-2a/" + id, "", "us-west-2a"},
		"providerID has no zone":     {"aws:////" + id, "us-west-2c", "us-west-2c"},
		"HyperPod has a zone ID":     {"aws:///usw2-az1/sagemaker/cluster/hyperpod-abc-" + id, "us-west-2b", "us-west-2b"},
		"neither is set":             {"", "", ""},
	} {
		node := &corev1.Node{Labels: map[string]string{corev1.LabelTopologyZone: testCase.label}, Spec: corev1.NodeSpec{ProviderID: testCase.providerID}}
		if actual := GetZone(node); actual != testCase.expected {
			t.Errorf("%s: GetZone = %q, expected %q", name, actual, testCase.expected)
		}
	}
}
