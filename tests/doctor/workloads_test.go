package doctor

import (
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func withFinalizer(p *corev1.Pod) { p.Finalizers = []string{"example.com/backup"} }

func TestTransientStatesAreNoFinding(t *testing.T) {
	node := resetCluster(t)
	env.Delete(t, env.CreatePod(t, node, withFinalizer))
	env.CreatePod(t, deletedNode, testbed.WithOwnerKind("DaemonSet"))
	env.CreatePod(t, deletedNode, testbed.WithPhase(corev1.PodSucceeded))
	env.Delete(t, env.CreateVolumeAttachment(t, node, env.CreateVolume(t, "detaching")))
	attaching := env.CreateVolumeAttachment(t, node, env.CreateVolume(t, "attaching"))
	env.UpdateStatus(t, attaching, func() { attaching.Status.Attached = false })
	createUnschedulablePod(t, testbed.WithVolume(env.CreateVolume(t, "local", withLocalDisk(node.Name))))
	createUnschedulablePod(t, testbed.WithVolume(env.CreateVolume(t, "zonal", withNodeAffinity(corev1.LabelTopologyZone, testbed.Zone))))
	createHealthyNode(t, testbed.WithDeletionAge(time.Minute), testbed.WithInstanceState("shutting-down"))

	assertNoFindings(t)
}

func TestPodBoundToDeletedNode(t *testing.T) {
	for name, options := range map[string][]testbed.PodOption{"running": nil, "finalizer": {withFinalizer, testbed.WithPhase(corev1.PodFailed)}} {
		t.Run(name, func(t *testing.T) {
			node := resetCluster(t)
			p := env.CreatePod(t, deletedNode, append(options, testbed.WithPodName("db-0"), testbed.WithVolume(env.CreateVolume(t, "data")))...)
			if name == "finalizer" {
				env.Delete(t, p)
			}
			finding := assertSingleFinding(t, report.PodOnMissingNode, append(p.Finalizers, "Pod default/db-0", deletedNode.Name, "PersistentVolumeClaim data")...)

			runCommand(t, finding.Fix)
			expect.NotFound(t, env, p)

			replacement := env.CreatePod(t, node, testbed.WithPodName("db-0"), withFinalizer)
			runCommand(t, finding.Fix+" || true")
			expect.NotDeleted(t, env, replacement)
			expect.Equal(t, "the replacement's finalizers", len(replacement.Finalizers), 1)
		})
	}
}

func TestPodStuckTerminatingOnHealthyNode(t *testing.T) {
	for name, test := range map[string]struct {
		options      []testbed.PodOption
		expectedText []string
	}{
		"no finalizer":                 {nil, []string{"kubelet has not confirmed", "kubectl describe"}},
		"finalizer on a running pod":   {[]testbed.PodOption{withFinalizer}, []string{"example.com/backup", "kubectl describe"}},
		"finalizer on a succeeded pod": {[]testbed.PodOption{withFinalizer, testbed.WithPhase(corev1.PodSucceeded)}, []string{"example.com/backup", "kubectl patch"}},
	} {
		t.Run(name, func(t *testing.T) {
			node := resetCluster(t)
			env.BackdateDeletion(t, env.CreatePod(t, node, test.options...), staleAge)

			runCommand(t, assertSingleFinding(t, report.PodStuckTerminating, append(test.expectedText, node.Name)...).Fix)
		})
	}
}

func TestStuckAttachmentIncludesDriverError(t *testing.T) {
	failure := &storagev1.VolumeError{Time: metav1.Now(), Message: "rpc error: code = Internal desc = VolumeInUse"}
	for reason, injectFault := range map[report.Reason]func(*testing.T, *storagev1.VolumeAttachment){
		report.VolumeStuckAttaching: func(t *testing.T, a *storagev1.VolumeAttachment) {
			env.UpdateStatus(t, a, func() { a.Status = storagev1.VolumeAttachmentStatus{AttachError: failure} })
			env.Backdate(t, a, staleAge)
		},
		report.VolumeStuckDetaching: func(t *testing.T, a *storagev1.VolumeAttachment) {
			env.UpdateStatus(t, a, func() { a.Status.DetachError = failure })
			env.BackdateDeletion(t, a, staleAge)
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			node := resetCluster(t)
			volume := env.CreateVolume(t, "data")
			injectFault(t, env.CreateVolumeAttachment(t, node, volume))
			env.CreatePod(t, node, testbed.WithPodName("db-0"), testbed.WithVolume(volume), testbed.WithPhase(corev1.PodPending))

			runCommand(t, assertSingleFinding(t, reason, failure.Message, "default/db-0").Fix)
		})
	}
}

func TestAttachmentOfDeletedNodeWithRunningInstance(t *testing.T) {
	resetCluster(t)
	removedNode := createHealthyNode(t, testbed.WithoutNodeClaim(), testbed.WithoutNode())
	env.CreateVolumeAttachment(t, removedNode, env.CreateVolume(t, "data"))

	runCommand(t, assertSingleFinding(t, report.VolumeOnMissingNode, removedNode.Name, "kubectl describe").Fix)
}

func TestPodPendingOnLocalVolumeOfDeletedNode(t *testing.T) {
	for name, edit := range map[string]func(*corev1.PersistentVolume){
		"local": withLocalDisk(deletedNode.Name), "a CSI driver's own key": withNodeAffinity("topology.topolvm.io/node", deletedNode.Name),
	} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t)
			p := createUnschedulablePod(t, testbed.WithPodName("db-0"), testbed.WithOwnerKind("StatefulSet"), testbed.WithVolume(env.CreateVolume(t, "data-db-0", edit)))

			runCommand(t, assertSingleFinding(t, report.LocalVolumeLost, "default/db-0", deletedNode.Name, "discards the data of volume data-db-0 (10Gi)", "0/1 nodes are available").Fix)

			expect.NotFound(t, env, p)
		})
	}
}

func TestPodPendingOnVolumeWithUnmatchedAffinity(t *testing.T) {
	resetCluster(t)
	createUnschedulablePod(t, testbed.WithVolume(env.CreateVolume(t, "data", withNodeAffinity(corev1.LabelTopologyZone, "us-west-2d"))))

	runCommand(t, assertSingleFinding(t, report.VolumeWithoutNode, "us-west-2d", "kubectl describe").Fix)
}

func TestPVCWithDeletedSelectedNode(t *testing.T) {
	resetCluster(t)
	pvc := &corev1.PersistentVolumeClaim{
		Namespace: testbed.Namespace, Name: "data", Annotations: map[string]string{"volume.kubernetes.io/selected-node": deletedNode.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}
	env.Create(t, pvc)
	createUnschedulablePod(t, testbed.WithVolume(testbed.Volume{Name: "data"}))

	runCommand(t, assertSingleFinding(t, report.VolumeForMissingNode, deletedNode.Name).Fix)

	assertNoFindings(t)
}

func TestViewerRoleIsReadOnly(t *testing.T) {
	resetCluster(t)
	env.CreateStatefulSet(t, "db", createUnresponsiveNode(t))
	env.CreatePod(t, createUnresponsiveNode(t, testbed.WithTerminatedInstance()))
	env.BackdateDeletion(t, env.CreateEC2NodeClass(t, "old"), staleAge)
	viewerCommand := strings.Join(testbed.CredentialsEnv(testbed.Viewer), " ") + " nodemedic "

	expect.Contains(t, runCommand(t, viewerCommand+"doctor; test $? = 1"), "default/db-0", "EC2NodeClass old", "3 findings")
	expect.Contains(t, runCommand(t, viewerCommand+"reap --approve; test $? = 2"), "forbidden")
	expect.Equal(t, "findings after the viewer's reap", len(listFindings(t)), 3)
}

func TestFunctionDiagnosesClassesAndTaintsUnderItsOwnRole(t *testing.T) {
	resetCluster(t)
	const newAMI = "ami-0bbbbbbbbbbbbbbb2"
	env.AWS.PutImage(fakeaws.Image{ID: testbed.DefaultImage})
	env.AWS.PutImage(fakeaws.Image{ID: newAMI})
	env.AWS.PutParameter(fakeaws.Parameter{Name: "/nodemedic/ami/default", Value: newAMI})
	env.CreateEC2NodeClass(t, "default", func(class *awsv1.EC2NodeClass) {
		class.Annotations["nodemedic.io/ami-parameter"] = "/nodemedic/ami/default"
	})
	env.CreateNodePool(t, "default", "default")
	createHealthyNode(t, testbed.EditNode(func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "ebs.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute}}
	}))

	var reasons string
	for _, finding := range listFindings(t) {
		reasons += " " + string(finding.Reason)
		t.Log(finding.Reason, finding.Fix)
		runCommand(t, strings.TrimSuffix(finding.Fix, "--approve"))
	}
	expect.Contains(t, reasons, "AMIFollowed", "DriverNotRegistered")
}
