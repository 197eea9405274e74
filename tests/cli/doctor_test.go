package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func createKarpenterPod(t *testing.T, n *testbed.Node, options ...testbed.PodOption) {
	t.Helper()
	testEnv.CreatePod(t, n, append(options, testbed.WithPodName("karpenter-0"), testbed.InNamespace("kube-system"), testbed.WithPodLabel("app.kubernetes.io/name", "karpenter"))...)
}

func TestDoctorOnAHealthyCluster(t *testing.T) {
	s := newShell(t)
	testEnv.CreateEC2NodeClass(t, "default")
	testEnv.CreateNodePool(t, "default", "default")
	createKarpenterPod(t, createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim(), testbed.WithAge(longDuration)))
	createNode(t, 2, testbed.WithFutureHeartbeat(), testbed.WithAge(longDuration))
	s.runCommand(0, "doctor")
	s.runCommand(0, "doctor -o yaml")
	s.assertGolden()
}

func TestDoctorReportsBlockersOfEachNode(t *testing.T) {
	s := newShell(t)
	createKarpenterPod(t, createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim()))
	createTerminatedNode(t, 2)
	testEnv.CreatePod(t, createNode(t, 3, testbed.WithFutureHeartbeat(), testbed.WithDeletionAge(longDuration)), testbed.WithPodName("web-0"), testbed.WithAppLabel("web"))
	testEnv.CreatePDB(t, "web", 0)
	testEnv.CreateStatefulSet(t, "db", createNode(t, 4, testbed.WithHeartbeatAge(longDuration), testbed.WithNotReady()))
	localResult := s.runCommand(1, "doctor --cluster demo")
	s.assertGolden()

	deployFunctions(t, testbed.Doctor)
	remoteResult := s.runCommand(1, "doctor --cluster demo --remote")
	if diff := cmp.Diff(localResult.stdout, strings.ReplaceAll(remoteResult.stdout, " --remote", "")); diff != "" {
		t.Errorf("the remote output differs from the local output:\n%s", diff)
	}
}

func TestDoctorOnClassesAndTaints(t *testing.T) {
	s := newShell(t)
	createKarpenterPod(t, createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim()))
	testEnv.CreateEC2NodeClass(t, "default", setStaleCIDRFailure)
	testEnv.BackdateDeletion(t, testEnv.CreateEC2NodeClass(t, "old"), longDuration)
	createPoolWithUndeclaredTaint(t)
	s.runCommand(1, "doctor")
	s.assertGolden()
}

func TestDoctorFindsInstancesWithoutNodeClaim(t *testing.T) {
	s := newShell(t)
	createKarpenterPod(t, createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim(), testbed.WithAge(longDuration)))
	launchInstance := func(n int, cluster, state string, age time.Duration) {
		testEnv.AWS.PutInstance(fakeaws.Instance{ID: formatInstanceID(n), State: state, LaunchTime: time.Now().Add(-age), Tags: map[string]string{
			"kubernetes.io/cluster/" + cluster: "owned", karpv1.NodePoolLabelKey: "default",
		}})
	}
	launchInstance(2, "demo", "running", longDuration)
	testEnv.ForceDelete(t, createNode(t, 3, testbed.WithFutureHeartbeat(), testbed.WithAge(longDuration)).NodeClaim())
	launchInstance(4, "demo", "running", 0)
	launchInstance(5, "other", "running", longDuration)
	launchInstance(6, "demo", "terminated", longDuration)
	createNode(t, 7, testbed.WithFutureHeartbeat(), testbed.WithAge(longDuration))
	testEnv.ForceDelete(t, createNode(t, 8, testbed.WithFutureHeartbeat(), testbed.WithAge(longDuration), testbed.WithNodeLabel("nodemedic.io/ignore", "true")).NodeClaim())
	s.runCommand(1, "doctor")
	s.assertGolden()
}

func TestDoctorReportsKarpenterDownAfterItsNodeTerminates(t *testing.T) {
	s := newShell(t)
	testEnv.CreateEC2NodeClass(t, "default")
	nodes := []*testbed.Node{createTerminatedNode(t, 1), createTerminatedNode(t, 2)}
	createKarpenterPod(t, nodes[0])
	s.runCommand(1, "doctor")
	s.runUnrecorded(0, "reap", "--approve")
	assertNodesDeleted(t, nodes...)
	s.runCommand(1, "doctor")
	createKarpenterPod(t, &testbed.Node{}, testbed.WithPhase(corev1.PodPending), func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: "no nodes available to schedule pods"}}
	})
	s.runCommand(1, "doctor")
	s.assertGolden()
}

func TestDoctorAcceptsClusterWithoutKarpenter(t *testing.T) {
	s := newShell(t)
	s.runCommand(0, "doctor")
	createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.EditNodeClaim(func(c *karpv1.NodeClaim) {
		c.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}
	}))
	s.runCommand(0, "doctor")
	s.assertGolden()
}

func TestDoctorGroupsFindingsAndNamesEveryNode(t *testing.T) {
	s := newShell(t)
	nodes := append(testEnv.CreateNodes(t, 30, testbed.WithTerminatedInstance()), testEnv.CreateNodes(t, 6, testbed.WithHeartbeatAge(longDuration))...)
	testEnv.CreatePods(t, testEnv.CreateNodes(t, 2, testbed.WithFutureHeartbeat(), testbed.WithDeletionAge(longDuration)), 15, testbed.WithDoNotDisrupt())
	output := s.runCommand(1, "doctor").stdout
	if rows := strings.Count(output, "\n"); rows > 40 || !strings.HasPrefix(output, "finding  Controller Karpenter") {
		t.Errorf("expected the worst first, in at most 40 rows; got %d:\n%s", rows, output)
	}
	assertContains(t, output, "similar", "39 findings", "kubectl annotate pod")
	for _, n := range nodes {
		host, _, _ := strings.Cut(n.Name, ".")
		assertContains(t, output, host)
	}
	fullReport := s.runForReport(1, "doctor")
	if n := fullReport.Count(report.Finding); n != 39 {
		t.Errorf("the JSON has %d findings, expected 39", n)
	}
}

func TestDoctorDoesNotWaitForHeartbeatExpiry(t *testing.T) {
	s := newShell(t)
	createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithInstanceState("terminated"), testbed.WithDeletionAge(longDuration))
	// Under load the heartbeat may have expired by the time doctor runs, so both reasons are accepted.
	if output := s.runCommand(1, "doctor").stdout; !strings.Contains(output, "[JustTerminated]") && !strings.Contains(output, "[StillHeard]") {
		t.Errorf("the node is not reported:\n%s", output)
	}
}

func TestDoctorPrintsPartialResultsAfterReadFailure(t *testing.T) {
	s := newShell(t)
	testEnv.BackdateDeletion(t, testEnv.CreateEC2NodeClass(t, "old"), longDuration)
	testEnv.AWS.SetHook("ec2:DescribeInstances", fakeaws.Deny)
	deployFunctions(t, testbed.Doctor)
	for _, line := range []string{"doctor", "doctor --remote"} {
		got := s.runCommand(2, line)
		assertContains(t, got.stdout, "UnauthorizedOperation", "KarpenterDown", "EC2NodeClass old")
		assertContains(t, got.stderr, "nodemedic check")
	}
}

func TestDoctorNeedsOnlyReadPermissions(t *testing.T) {
	s := newShell(t)
	testEnv.Apply(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: viewer}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list]}
  - {apiGroups: [apps, policy, storage.k8s.io, coordination.k8s.io, karpenter.sh, karpenter.k8s.aws], resources: ["*"], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: viewer}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: viewer}]`)
	testEnv.CreatePod(t, createTerminatedNode(t, 1))
	testEnv.CreateEC2NodeClass(t, "default", setStaleCIDRFailure)
	testEnv.BackdateDeletion(t, testEnv.CreateEC2NodeClass(t, "old"), longDuration)
	s.writeKubeconfig(kubeconfigOptions{impersonatedUser: "viewer"})
	assertContains(t, s.runCommand(1, "doctor --kubeconfig config").stdout, "4 findings")
}

func TestControlCharactersFromClusterAreEscaped(t *testing.T) {
	s := newShell(t)
	const text = "\x1b[2J\x1b]0;title\a \u009b31m \x7f"
	createKarpenterPod(t, &testbed.Node{}, testbed.WithPhase(corev1.PodPending), func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: text}}
	})
	for _, format := range []string{"table", "json", "yaml"} {
		if output := s.runCommand(1, "doctor -o "+format).stdout; strings.ContainsAny(output, "\x1b\a\u009b\x7f") || !strings.Contains(output, "title") {
			t.Errorf("-o %s printed %q, expected the text with its control characters escaped", format, output)
		}
	}
	if evidence := s.runForReport(1, "doctor").Entries[0].Evidence[0]; !strings.HasSuffix(evidence, text) {
		t.Errorf("the decoded evidence is %q, expected it to end with the original text", evidence)
	}
}
