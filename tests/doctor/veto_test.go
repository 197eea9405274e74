package doctor

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	doNotRepair     = "karpenter.sh/do-not-repair"
	doNotDisrupt    = "karpenter.sh/do-not-disrupt"
	zonalShiftTaint = "eks-arc-zonal-shift/impaired-zone"
)

func withNodeAnnotation(key string) testbed.NodeOption {
	return testbed.EditNode(func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, "true") })
}

func withNodeClaimAnnotation(key string) testbed.NodeOption {
	return testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, key, "true") })
}

func TestFenceIsNotAdvisedWhereAVetoApplies(t *testing.T) {
	withZonalShift := testbed.EditNode(func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: zonalShiftTaint, Effect: corev1.TaintEffectNoSchedule})
	})
	for name, test := range map[string]struct {
		option       testbed.NodeOption
		setup        func(*testing.T, *testbed.Node)
		expectedText string
	}{
		"do-not-repair on Node":      {option: withNodeAnnotation(doNotRepair), expectedText: doNotRepair},
		"do-not-repair on NodeClaim": {option: withNodeClaimAnnotation(doNotRepair), expectedText: doNotRepair},
		"zonal shift taint on Node":  {option: withZonalShift, expectedText: zonalShiftTaint},
		"zonal shift taint on another Node of the zone": {
			setup: func(t *testing.T, _ *testbed.Node) { createHealthyNode(t, withZonalShift) }, expectedText: zonalShiftTaint,
		},
		"missing owner tag": {option: testbed.EditInstance(func(i *fakeaws.Instance) { i.Tags = nil }), expectedText: "=owned"},
		"pod opted out": {
			setup: func(t *testing.T, n *testbed.Node) {
				env.CreatePod(t, n, testbed.WithPodName("agent"), testbed.WithPodLabel("nodemedic.io/ignore", "true"))
			},
			expectedText: "default/agent",
		},
		"unmounted local volume": {
			setup: func(t *testing.T, n *testbed.Node) { env.CreateVolume(t, "disk", withLocalDisk(n.Name)) }, expectedText: "local volume disk",
		},
	} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t)
			options := []testbed.NodeOption{testbed.WithSpotInstance()}
			if test.option != nil {
				options = append(options, test.option)
			}
			node := createUnresponsiveNode(t, options...)
			env.CreateStatefulSet(t, "db", node)
			if test.setup != nil {
				test.setup(t, node)
			}

			finding := assertSingleFinding(t, report.SilentButAlive, test.expectedText)

			if strings.Contains(finding.Fix, "fence") {
				t.Errorf("the fix is %q, expected a command other than fence", finding.Fix)
			}
			runCommand(t, finding.Fix)
			expect.Contains(t, runCommand(t, "nodemedic fence "+node.Name+"; test $? = 1"), string(report.NotFenceable))
		})
	}
}

func TestStopAdviceNamesVetoMarker(t *testing.T) {
	resetCluster(t)
	env.CreateStatefulSet(t, "db", createUnresponsiveNode(t, withNodeAnnotation(doNotRepair)))

	assertSingleFinding(t, report.SilentButAlive, "stop-instances", doNotRepair)
}
