package doctor

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// assertNodeReasons checks the reasons of the findings that a doctor request for nodeName returns.
func assertNodeReasons(t *testing.T, nodeName string, expected ...report.Reason) {
	t.Helper()
	response := env.StartLambda(t, testbed.Doctor).Invoke(t, fmt.Appendf(nil, `{"action":"doctor","nodes":[%q]}`, nodeName))
	var actual []report.Reason
	for _, finding := range expect.DecodeResult(t, response).FilterByOutcome(report.Finding) {
		actual = append(actual, finding.Reason)
	}
	slices.Sort(actual)
	if !slices.Equal(actual, expected) {
		t.Errorf("reasons for Node %s are %v, expected %v", nodeName, actual, expected)
	}
}

func TestNamedNodeSelectsFindingsByRelatedObject(t *testing.T) {
	resetCluster(t)
	affectedNode, unaffectedNode := createHealthyNode(t), createHealthyNode(t)
	env.BackdateDeletion(t, env.CreatePod(t, affectedNode), staleAge)
	attachment := env.CreateVolumeAttachment(t, affectedNode, env.CreateVolume(t, "data"))
	env.UpdateStatus(t, attachment, func() { // the message names a Node that the finding does not concern
		attachment.Status = storagev1.VolumeAttachmentStatus{AttachError: &storagev1.VolumeError{Message: "last mounted by " + unaffectedNode.Name}}
	})
	env.Backdate(t, attachment, staleAge)
	env.ForceDelete(t, affectedNode.NodeClaim())

	assertNodeReasons(t, affectedNode.Name, report.PodStuckTerminating, report.UnownedNode, report.VolumeStuckAttaching)
	assertNodeReasons(t, unaffectedNode.Name)
}

func TestNamedNodeIncludesClusterWideFindings(t *testing.T) {
	env.Reset(t)
	node := createHealthyNode(t)
	env.CreatePod(t, createHealthyNode(t), testbed.WithPodLabel("app.kubernetes.io/name", "karpenter"), testbed.WithPhase(corev1.PodFailed))

	assertNodeReasons(t, node.Name, report.KarpenterDown)
}
