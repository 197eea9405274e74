package doctor

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func assertNonDestructiveFix(t *testing.T, finding report.Entry) {
	t.Helper()
	for _, command := range []string{"terminate-instances", "then terminate", "stop-instances", "nodemedic fence"} {
		if strings.Contains(formatFinding(finding), command) {
			t.Errorf("expected no %q in the finding, got %+v", command, finding)
		}
	}
	runCommand(t, finding.Fix)
}

var withManagedInstance = testbed.EditInstance(func(i *fakeaws.Instance) { i.Managed = true })

func TestClusterOutageIsOneFinding(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 12, testbed.WithHeartbeatAge(10*time.Minute), testbed.WithNotReady())
	createKarpenterPod(t, nodes[0])
	env.BackdateDeletion(t, env.CreateStatefulSet(t, "db", nodes[1]).Pod(), 4*time.Minute)

	assertNonDestructiveFix(t, assertSingleFinding(t, report.NodesCutOff, "Cluster demo", nodes[11].Name, "default/db-0"))

	reaperFindings := expect.DecodeResult(t, env.StartLambda(t, testbed.Reaper).Invoke(t, testbed.ScheduledEvent())).FilterByOutcome(report.Finding)
	if len(reaperFindings) != 1 || reaperFindings[0].Reason != report.NodesCutOff {
		t.Errorf("expected one NodesCutOff finding from the reaper, got %+v", reaperFindings)
	}
}

func TestZoneOutageNamesTheZone(t *testing.T) {
	resetCluster(t)
	env.CreateNodes(t, 12, testbed.WithFutureHeartbeat())
	inZone := testbed.EditNode(func(n *corev1.Node) {
		n.Labels[corev1.LabelTopologyZone], n.Spec.ProviderID = "us-west-2c", strings.Replace(n.Spec.ProviderID, testbed.Zone, "us-west-2c", 1)
	})
	createHealthyNode(t, inZone)
	env.CreateStatefulSet(t, "db", createUnresponsiveNode(t, inZone))
	createUnresponsiveNode(t, inZone)

	assertNonDestructiveFix(t, assertSingleFinding(t, report.NodesCutOff, "Zone us-west-2c", "default/db-0"))
}

func withOperatorOwner(p *corev1.Pod) {
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "postgresql.cnpg.io/v1", Kind: "Cluster", Name: "pg", UID: "pg", Controller: new(true)}}
}

func withLocalDisk(node string) func(*corev1.PersistentVolume) {
	return func(v *corev1.PersistentVolume) {
		v.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disk"}}
		withNodeAffinity(corev1.LabelHostname, node)(v)
	}
}

func withNodeAffinity(key, value string) func(*corev1.PersistentVolume) {
	return func(v *corev1.PersistentVolume) {
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
		}}}}
	}
}

func TestUnresponsiveNodeListsWorkloadsAndLeastDestructiveCommand(t *testing.T) {
	withHibernation := testbed.EditInstance(func(i *fakeaws.Instance) { i.Hibernation = true })
	for name, test := range map[string]struct {
		options        []testbed.NodeOption
		hasLocalVolume bool
		command        string
	}{
		"on-demand":     {command: "aws ec2 stop-instances --force"},
		"spot":          {options: []testbed.NodeOption{testbed.WithSpotInstance()}, command: "nodemedic fence"},
		"local volume":  {hasLocalVolume: true, command: "aws ec2 reboot-instances"},
		"Auto Mode":     {options: []testbed.NodeOption{withManagedInstance}, command: "aws ec2 describe-instance-status"},
		"hibernated":    {options: []testbed.NodeOption{testbed.WithInstanceState("stopped"), withHibernation}, command: "aws ec2 start-instances"},
		"stopping":      {options: []testbed.NodeOption{testbed.WithInstanceState("stopping")}, command: "aws ec2 stop-instances --force"},
		"shutting-down": {options: []testbed.NodeOption{testbed.WithInstanceState("shutting-down")}, command: "aws ec2 describe-instance-status"},
	} {
		t.Run(name, func(t *testing.T) {
			resetCluster(t)
			env.CreateNodes(t, 4, testbed.WithFutureHeartbeat())
			node := createUnresponsiveNode(t, test.options...)
			var edits []func(*corev1.PersistentVolume)
			if test.hasLocalVolume {
				edits = append(edits, withLocalDisk(node.Name))
			}
			env.CreatePod(t, node, testbed.WithPodName("pg-1"), withOperatorOwner, testbed.WithVolume(env.CreateVolume(t, "pg-data", edits...)))
			sharedVolume := env.CreateVolume(t, "uploads")
			env.CreateVolumeAttachment(t, node, sharedVolume)
			env.CreatePod(t, createHealthyNode(t), testbed.WithPodName("web-new"), testbed.WithVolume(sharedVolume), testbed.WithPhase(corev1.PodPending))

			finding := assertSingleFinding(t, report.SilentButAlive, "default/pg-1 of Cluster pg", "pg-data", "default/web-new", "PersistentVolumeClaim uploads", test.command)
			if name != "spot" {
				runCommand(t, finding.Fix)
			}
		})
	}
}

func TestFindingsWithDifferentWorkloadsAreNotGrouped(t *testing.T) {
	resetCluster(t)
	env.CreateStatefulSet(t, "orders", createUnresponsiveNode(t, testbed.WithInstanceState("stopped")))
	env.CreateStatefulSet(t, "users", createUnresponsiveNode(t, testbed.WithInstanceState("shutting-down")))
	env.CreateStatefulSet(t, "carts", createUnresponsiveNode(t))

	output := runCommand(t, "nodemedic doctor; test $? = 1")
	expect.Contains(t, output, "default/orders-0", "default/users-0", "default/carts-0")
	if strings.Contains(output, "similar:") {
		t.Errorf("expected separate findings, got a group:\n%s", output)
	}
}

func newKarpenterInstance(name string) fakeaws.Instance {
	return fakeaws.Instance{ID: env.NewInstanceID(), PrivateDNS: name, LaunchTime: time.Now().Add(-staleAge), Tags: map[string]string{
		"kubernetes.io/cluster/" + testbed.ClusterName: "owned", karpv1.NodePoolLabelKey: "default",
	}}
}

func TestFixTerminatesUnownedInstanceOnlyIfItRunsNoPods(t *testing.T) {
	t.Run("it has adopted an old Node", func(t *testing.T) {
		resetCluster(t)
		old := createHealthyNode(t, testbed.WithoutInstance(), testbed.WithoutNodeClaim())
		env.AWS.PutInstance(newKarpenterInstance(old.Name))
		assertNonDestructiveFix(t, assertSingleFinding(t, report.NameReused, old.Name))
	})
	t.Run("Auto Mode", func(t *testing.T) {
		resetCluster(t)
		orphan := newKarpenterInstance("")
		orphan.Managed = true
		env.AWS.PutInstance(orphan)
		assertNonDestructiveFix(t, assertSingleFinding(t, report.UnownedInstance, "AWS manages it"))
	})
	t.Run("it has no Node", func(t *testing.T) {
		resetCluster(t)
		env.AWS.PutInstance(newKarpenterInstance(deletedNode.Name))
		runCommand(t, assertSingleFinding(t, report.UnownedInstance, "terminate-instances").Fix)
	})
	t.Run("it has a Node", func(t *testing.T) {
		resetCluster(t)
		env.ForceDelete(t, createHealthyNode(t).NodeClaim())
		runCommand(t, strings.TrimSuffix(assertSingleFinding(t, report.UnownedNode, "nodemedic drain").Fix, "--approve"))
	})
}

func TestAutoScalingInstanceWithoutNode(t *testing.T) {
	resetCluster(t)
	withGroupTag := func(i *fakeaws.Instance) { i.Tags["aws:autoscaling:groupName"] = "workers" }
	createHealthyNode(t, testbed.WithoutNodeClaim(), testbed.EditInstance(withGroupTag))
	createHealthyNode(t, testbed.WithoutNodeClaim(), testbed.WithoutNameHints(), testbed.EditInstance(withGroupTag))
	env.CreateNode(t, testbed.WithoutNodeClaim(), testbed.WithoutNode(), testbed.EditInstance(withGroupTag))
	unjoinedNode := createHealthyNode(t, testbed.WithoutNodeClaim(), testbed.WithoutNode(), testbed.EditInstance(withGroupTag))

	runCommand(t, assertSingleFinding(t, report.InstanceWithoutNode, unjoinedNode.InstanceID, "group workers").Fix)
}

func TestInstanceStuckShuttingDownWithActiveHeartbeat(t *testing.T) {
	resetCluster(t)
	withShutdownAge := func(age time.Duration) testbed.NodeOption {
		return testbed.EditInstance(func(i *fakeaws.Instance) {
			i.State, i.Transition = "shutting-down", fmt.Sprintf("User initiated (%s GMT)", time.Now().Add(-age).UTC().Format(time.DateTime))
		})
	}
	createHealthyNode(t, withShutdownAge(time.Minute))
	node := createHealthyNode(t, withShutdownAge(staleAge))
	env.CreateStatefulSet(t, "db", node)

	runCommand(t, assertSingleFinding(t, report.StuckGoingDown, node.Name, "shutting-down for 3h", "User initiated", "default/db-0").Fix)
}

func TestUnresponsiveNonEC2Node(t *testing.T) {
	for providerID, expectedText := range map[string]string{"": "no providerID", "eks-hybrid:///us-west-2/demo/rack-1": "rack-1 names no EC2 instance"} {
		resetCluster(t)
		nonEC2Options := []testbed.NodeOption{testbed.WithProviderID(providerID), testbed.WithoutNodeClaim(), testbed.WithoutInstance()}
		createHealthyNode(t, nonEC2Options...)
		createUnresponsiveNode(t, append(nonEC2Options, testbed.WithNodeLabel("nodemedic.io/ignore", "true"))...)
		node := createUnresponsiveNode(t, nonEC2Options...)
		env.CreateStatefulSet(t, "db", node)

		runCommand(t, assertSingleFinding(t, report.SilentAndUnknown, node.Name, expectedText, "NodeStatusUnknown", "default/db-0").Fix)
	}
}

func TestNotReadyNodeWithActiveHeartbeat(t *testing.T) {
	resetCluster(t)
	const cause = "container runtime network not ready: cni plugin not initialized"
	withNotReadyDuration := func(d time.Duration) testbed.NodeOption {
		return testbed.EditNode(func(n *corev1.Node) {
			ready := &n.Status.Conditions[0]
			ready.Status, ready.Reason, ready.Message, ready.LastTransitionTime = corev1.ConditionFalse, "KubeletNotReady", cause, metav1.NewTime(time.Now().Add(-d))
		})
	}
	createHealthyNode(t, withNotReadyDuration(0))
	createHealthyNode(t, withNotReadyDuration(3*time.Minute), testbed.WithAge(3*time.Minute))
	node := createHealthyNode(t, withNotReadyDuration(time.Hour))

	runCommand(t, assertSingleFinding(t, report.NodeNotReady, node.Name, cause).Fix)
}

func TestUnblockCommandsAreShellQuoted(t *testing.T) {
	for _, name := range []string{"web; echo $(id)", "it's", "-h"} {
		resetCluster(t)
		node := createHealthyNode(t, testbed.WithDeletionAge(time.Hour))
		env.CreatePod(t, node, testbed.WithAppLabel("web"), testbed.WithDoNotDisrupt())
		env.Create(t, &policyv1.PodDisruptionBudget{
			Namespace: testbed.Namespace, Name: name,
			Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}},
		})

		runCommand(t, assertSingleFinding(t, report.StuckDeleting, "kubectl annotate").Fix)
		env.WaitForCacheSync(t, "Pod")
		expect.Equal(t, "kubectl's output", runCommand(t, assertSingleFinding(t, report.StuckDeleting, "kubectl edit pdb").Fix), "Edit cancelled, no changes made.\n")
	}
}

func TestTerminatedNodeListsStatefulPodsAndFixReapsIt(t *testing.T) {
	resetCluster(t)
	node := createUnresponsiveNode(t, testbed.WithTerminatedInstance())
	env.CreatePod(t, node, testbed.WithPodName("pg-1"), withOperatorOwner, testbed.WithVolume(env.CreateVolume(t, "pg-data")))

	runCommand(t, assertSingleFinding(t, report.InstanceTerminated, "default/pg-1", "pg-data").Fix)

	expect.NotFound(t, env, node.Object())
}
