package startuptaint

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
)

var ebsTaint = corev1.Taint{Key: "ebs.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute}

func TestFindUndeclaredTaints(t *testing.T) {
	noScheduleTaint := corev1.Taint{Key: ebsTaint.Key, Effect: corev1.TaintEffectNoSchedule}
	type taints = []corev1.Taint
	for name, test := range map[string]struct {
		declared, presentDrivers taints
		userData                 string
		missing                  taints
		evidence                 int
	}{
		"declared":            {declared: taints{ebsTaint}, presentDrivers: taints{ebsTaint}},
		"present on a node":   {presentDrivers: taints{ebsTaint}, missing: taints{ebsTaint}, evidence: 1},
		"with another effect": {declared: taints{ebsTaint}, presentDrivers: taints{noScheduleTaint}, missing: taints{noScheduleTaint}, evidence: 1},
		"named in userData":   {userData: ebsTaint.Key, missing: taints{ebsTaint}, evidence: 1},
		"no evidence":         {missing: taints{ebsTaint}},
	} {
		pool, node := &karpenter.NodePool{}, &corev1.Node{Spec: corev1.NodeSpec{Taints: test.presentDrivers}}
		pool.Spec.Template.Spec.StartupTaints = test.declared
		actual := findUndeclaredTaints(ebsTaint.Key, pool, karpenter.ClassSpec{"userData": test.userData}, []*corev1.Node{node})
		if !slices.Equal(actual.missing, test.missing) || len(actual.evidence) != test.evidence {
			t.Errorf("%s: got missing taints %v and evidence %q, expected %v and %d lines", name, actual.missing, actual.evidence, test.missing, test.evidence)
		}
	}
}

func TestCheckTolerations(t *testing.T) {
	for _, test := range []struct {
		toleration corev1.Toleration
		expected   bool
	}{
		{corev1.Toleration{Operator: corev1.TolerationOpExists}, true},
		{corev1.Toleration{Key: ebsTaint.Key}, true},
		{corev1.Toleration{Key: ebsTaint.Key, Value: "true"}, false},
		{corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}, false},
		{corev1.Toleration{Key: "other", Operator: corev1.TolerationOpExists}, false},
	} {
		if err := checkTolerations(corev1.PodSpec{Tolerations: []corev1.Toleration{test.toleration}}, []corev1.Taint{ebsTaint}); (err == nil) != test.expected {
			t.Errorf("toleration %+v: checkTolerations returned %v, expected success to be %t", test.toleration, err, test.expected)
		}
	}
}
