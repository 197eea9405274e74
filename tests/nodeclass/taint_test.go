package nodeclass_test

import (
	"slices"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const (
	declared     = "changed StartupTaintDeclared"
	undeclared   = "finding StartupTaintUndeclared"
	taintRemoved = "changed StartupTaintLifted"
)

var (
	ebsTaint   = corev1.Taint{Key: "ebs.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute}
	efsTaint   = corev1.Taint{Key: "efs.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute}
	otherTaint = corev1.Taint{Key: "dedicated", Value: "db", Effect: corev1.TaintEffectNoSchedule}
)

func withTaints(taints ...corev1.Taint) testbed.NodeOption {
	return testbed.EditNode(func(n *corev1.Node) { n.Spec.Taints = slices.Clone(taints) })
}

func withNodeAffinity(key string, operator corev1.NodeSelectorOperator, values ...string) func(*corev1.PodSpec) {
	return func(pod *corev1.PodSpec) {
		pod.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}}},
		}}}
	}
}

// installDriver creates driver's DaemonSet with its Helm chart's scheduling constraints, modified by edits.
func installDriver(t *testing.T, driver string, edits ...func(*corev1.PodSpec)) {
	labels := map[string]string{"app": driver + "-csi-node"}
	pod := corev1.PodSpec{
		Containers: []corev1.Container{{Name: "plugin", Image: "plugin"}}, NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}
	withNodeAffinity("eks.amazonaws.com/compute-type", corev1.NodeSelectorOpNotIn, "fargate", "auto")(&pod)
	for _, edit := range edits {
		edit(&pod)
	}
	env.Create(t, &appsv1.DaemonSet{
		Namespace: "kube-system", Name: labels["app"],
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		},
	})
}

func (runner *functionRunner) taintPool(driver string) runResult {
	runner.t.Helper()
	return runner.sendRequest(event.Request{Action: event.TaintPool, NodePool: "default", Driver: driver})
}

func (runner *functionRunner) removeTaints(nodes ...*testbed.Node) runResult {
	runner.t.Helper()
	request := event.Request{Action: event.LiftTaint}
	for _, node := range nodes {
		request.Nodes = append(request.Nodes, node.Name)
	}
	return runner.sendRequest(request)
}

func TestUndeclaredTaintIsAFindingWithItsFixAndCost(t *testing.T) {
	runner := setUpFunction(t)
	installDriver(t, "ebs")
	installDriver(t, "efs")
	cilium := corev1.Taint{Key: "node.cilium.io/agent-not-ready", Value: "true", Effect: corev1.TaintEffectNoExecute}
	pool := env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) { p.Spec.Template.Spec.StartupTaints = []corev1.Taint{cilium} })
	env.CreateNodePool(t, "clean", "default")
	env.CreateNodes(t, 2)
	taintedNode := env.CreateNode(t, withTaints(ebsTaint))
	env.CreateNode(t, testbed.InNodePool("clean", "default"))
	runner.runSchedule().assertEntries(undeclared).assertRelated("Node "+taintedNode.Name).assertReplacements("default=3").assertContains("nodemedic nodepool taint default --driver ebs --approve", "duplicate nodes").assertWrites()

	hash := pool.Hash()
	runner.taintPool("").assertEntries(declared).assertReplacements("default=3").assertWrites("patch nodepools")
	if testbed.Get(t, env, pool).Hash() == hash {
		t.Errorf("the hash of NodePool %s is still %s, expected it to change because replacements were predicted", pool.Name, hash)
	}
	runner.taintPool("ebs").assertEntries("skipped AlreadyDeclared").assertWrites()
	runner.taintPool("efs").assertEntries(declared)
	runner.taintPool("nfs").assertEntries("failed BadInput")
	assertEqual(t, "startup taints", testbed.Get(t, env, pool).Spec.Template.Spec.StartupTaints, []corev1.Taint{cilium, ebsTaint, efsTaint})
	runner.runSchedule().assertEntries().assertWrites()
}

func TestTaintInUserDataIsDetectedWithoutTaintedNodes(t *testing.T) {
	runner := setUpFunction(t)
	installDriver(t, "efs")
	env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) {
		c.Spec.UserData = new(secret + " --register-with-taints=" + efsTaint.ToString())
	})
	env.CreateNodePool(t, "default", "default")
	runner.runSchedule().assertEntries(undeclared, recorded).assertContains("--driver efs")
}

func TestTaintIsDeclaredWithTheEffectThatNodesHaveAndNeverTwice(t *testing.T) {
	runner := setUpFunction(t)
	installDriver(t, "ebs")
	pool := env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) { p.Spec.Template.Spec.Taints = []corev1.Taint{ebsTaint} })
	runner.taintPool("ebs").assertEntries("skipped AlreadyDeclared").assertWrites()
	noScheduleTaint := corev1.Taint{Key: ebsTaint.Key, Effect: corev1.TaintEffectNoSchedule}
	env.CreateNodes(t, 2, withTaints(ebsTaint, noScheduleTaint))
	runner.taintPool("ebs").assertEntries(declared)
	assertEqual(t, "startup taints", testbed.Get(t, env, pool).Spec.Template.Spec.StartupTaints, []corev1.Taint{noScheduleTaint})
}

func TestTaintIsRefusedUnlessTheDriverWouldRunOnThePool(t *testing.T) {
	tolerating := func(key string) func(*corev1.PodSpec) {
		return func(pod *corev1.PodSpec) {
			pod.Tolerations = []corev1.Toleration{{Key: key, Operator: corev1.TolerationOpExists}}
		}
	}
	const refused = "failed DriverWouldNotRun"
	for _, test := range []struct {
		driver, alias       string
		edit                func(*corev1.PodSpec)
		expected, substring string
	}{
		{"efs", "al2023", func(*corev1.PodSpec) {}, refused, "no ebs-csi-node DaemonSet"},
		{"ebs", "al2023", tolerating(otherTaint.Key), refused, "does not tolerate ebs.csi"},
		{"ebs", "al2023", tolerating(ebsTaint.Key), refused, "does not tolerate dedicated"},
		{"ebs", "al2023", func(pod *corev1.PodSpec) { pod.NodeSelector["storage"] = "yes" }, refused, "storage=yes"},
		{"ebs", "al2023", withNodeAffinity(corev1.LabelArchStable, corev1.NodeSelectorOpIn, "amd64"), refused, "node affinity"},
		{"ebs", "al2023", withNodeAffinity("team", corev1.NodeSelectorOpNotIn, "db"), refused, "node affinity"},
		{"ebs", "windows2022", func(*corev1.PodSpec) {}, refused, "kubernetes.io/os=linux"},
		{"ebs", "al2023", withNodeAffinity("team", corev1.NodeSelectorOpIn, "db", "web"), declared, "no node is replaced"},
	} {
		runner := setUpFunction(t)
		installDriver(t, test.driver, test.edit)
		env.CreateEC2NodeClass(t, "default", withAlias(test.alias+"@latest"))
		env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) {
			p.Spec.Template.Spec.Taints, p.Spec.Template.Labels = []corev1.Taint{otherTaint}, map[string]string{"team": "db"}
		})
		assertEqual(t, "the NodePool was patched", len(runner.taintPool("ebs").assertEntries(test.expected).assertContains(test.substring).writes) > 0, test.expected == declared)
	}
}

func TestOptedInPoolIsTaintedOnceAndRevertIsNotOverwritten(t *testing.T) {
	runner := setUpFunction(t)
	installDriver(t, "ebs")
	label := func(p *karpv1.NodePool) { p.Labels["nodemedic.io/ebs-startup-taint"] = "true" }
	pool := env.CreateNodePool(t, "default", "default", label)
	env.CreateNodePool(t, "reverted", "default", label, func(p *karpv1.NodePool) {
		p.Annotations["nodemedic.io/ebs-startup-taint-added"] = "2027-01-02T09:00:00Z"
	})
	runner.runSchedule().assertEntries(declared, undeclared).assertWrites("patch nodepools")
	env.Update(t, pool, func() { pool.Spec.Template.Spec.StartupTaints = nil })
	runner.runSchedule().assertEntries(undeclared, undeclared).assertContains("another client removed it").assertWrites()
}

func TestAutoModePoolsAndNodesAreSkipped(t *testing.T) {
	runner := setUpFunction(t, "LIFT_STUCK_TAINTS=true")
	env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) {
		p.Labels["nodemedic.io/ebs-startup-taint"] = "true"
		p.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}
	})
	node := env.CreateNode(t, withTaints(ebsTaint), testbed.WithCSIDriver(), testbed.WithAge(time.Hour), testbed.WithNodeLabel("eks.amazonaws.com/compute-type", "auto"))
	runner.runSchedule().assertEntries().assertWrites()
	runner.taintPool("ebs").assertEntries("failed AutoMode")
	runner.removeTaints(node).assertEntries("failed AutoMode")
}

func TestStuckTaintRemovalRequiresThresholdAndRegisteredDriver(t *testing.T) {
	runner := setUpFunction(t)
	old := testbed.WithAge(11 * time.Minute)
	stuckNode := env.CreateNode(t, withTaints(otherTaint, ebsTaint), testbed.WithCSIDriver(), old)
	recentNode := env.CreateNode(t, withTaints(ebsTaint), testbed.WithCSIDriver(), testbed.WithAge(5*time.Minute))
	nodeWithoutDriver := env.CreateNode(t, withTaints(efsTaint), testbed.WithCSIDriver(), old)
	runner.runSchedule().assertEntries("finding StartupTaintStuck", "finding DriverNotRegistered").assertContains("nodemedic nodepool lift-taint " + stuckNode.Name + " --driver ebs --approve").assertWrites()

	retainedTaints := slices.DeleteFunc(testbed.Get(t, env, stuckNode.Object()).Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == ebsTaint.Key })
	runner.removeTaints(stuckNode, recentNode, nodeWithoutDriver, &testbed.Node{Name: "absent"}).assertEntries(taintRemoved, "failed TooSoon", "failed DriverNotRegistered", "failed NotFound").assertWrites("patch nodes")
	assertEqual(t, "taints", testbed.Get(t, env, stuckNode.Object()).Spec.Taints, retainedTaints)
	runner.removeTaints(stuckNode).assertEntries("skipped NotTainted").assertWrites()
}

func TestSettingRemovesStuckTaintsExceptFromIgnoredNodes(t *testing.T) {
	runner := setUpFunction(t, "LIFT_STUCK_TAINTS=true")
	createTaintedNode := func(extraSpec ...testbed.NodeOption) {
		env.CreateNode(t, append(extraSpec, withTaints(ebsTaint), testbed.WithCSIDriver(), testbed.WithAge(time.Hour))...)
	}
	createTaintedNode()
	createTaintedNode(testbed.WithNodeLabel("nodemedic.io/ignore", "true"))
	createTaintedNode(testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Labels["nodemedic.io/ignore"] = "true" }))
	runner.runSchedule().assertEntries(taintRemoved, "skipped Overtaken").assertWrites("patch nodes")
}

func TestFSxAndS3TaintsAreDeclaredAndRemoved(t *testing.T) {
	for _, driver := range []string{"fsx", "s3"} {
		runner := setUpFunction(t)
		installDriver(t, driver)
		taint := corev1.Taint{Key: driver + ".csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute}
		pool := env.CreateNodePool(t, "default", "default")
		node := env.CreateNode(t, withTaints(taint), testbed.WithCSIDriver(), testbed.WithAge(time.Hour))
		runner.runSchedule().assertEntries(undeclared, "finding DriverNotRegistered").assertContains("kubectl get pods -A -o wide -l app=" + driver + "-csi-node --field-selector spec.nodeName=" + node.Name)
		runner.taintPool(driver).assertEntries(declared)
		assertEqual(t, "startup taints", testbed.Get(t, env, pool).Spec.Template.Spec.StartupTaints, []corev1.Taint{taint})

		csi := &storagev1.CSINode{Name: node.Name}
		env.Update(t, csi, func() {
			csi.Spec.Drivers = append(csi.Spec.Drivers, storagev1.CSINodeDriver{Name: driver + ".csi.aws.com", NodeID: node.Name})
		})
		runner.removeTaints(node).assertEntries(taintRemoved)
	}
}

func TestCiliumsTaintIsReportedAndNeverWritten(t *testing.T) {
	runner := setUpFunction(t, "LIFT_STUCK_TAINTS=true")
	cilium := corev1.Taint{Key: "node.cilium.io/agent-not-ready", Value: "true", Effect: corev1.TaintEffectNoExecute}
	env.CreateNodePool(t, "default", "default")
	node := env.CreateNode(t, withTaints(cilium))
	runner.runSchedule().assertEntries(undeclared).assertContains(cilium.ToString()).assertReplacements("default=1").assertWrites()

	env.CreateNodePool(t, "running", "default")
	env.CreateNode(t, testbed.InNodePool("running", "default"), withTaints(cilium), testbed.WithNodeLabel("karpenter.sh/initialized", "true"), testbed.WithAge(time.Hour))
	runner.runSchedule().assertEntries(undeclared, "finding CiliumNotReady").assertContains("k8s-app=cilium").assertWrites()
	runner.removeTaints(node).assertEntries("skipped NotTainted")
	runner.taintPool("cilium").assertEntries("failed BadInput")
}
