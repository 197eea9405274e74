package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	newImage = "ami-0bbbbbbbbbbbbbbb2"
	manifest = `apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: KarpenterNodeRole-demo
  amiFamily: AL2023
  amiSelectorTerms: [{id: ` + newImage + `}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
  userData: |
    #!/bin/bash
    echo "café $HOME"
`
)

func createClassInUse(t *testing.T) *awsv1.EC2NodeClass {
	t.Helper()
	testEnv.AWS.PutImage(fakeaws.Image{ID: testbed.DefaultImage})
	testEnv.AWS.PutImage(fakeaws.Image{ID: newImage})
	testEnv.CreateNodePool(t, "default", "default")
	createNode(t, 1, testbed.WithFutureHeartbeat())
	return testEnv.CreateEC2NodeClass(t, "default")
}

func assertClassImage(t *testing.T, class *awsv1.EC2NodeClass, expected string) {
	t.Helper()
	if got := testbed.Get(t, testEnv, class).Spec.AMISelectorTerms[0].ID; got != expected {
		t.Errorf("the class is on %s, expected %s", got, expected)
	}
}

func setStaleCIDRFailure(class *awsv1.EC2NodeClass) {
	ready := &class.Status.Conditions[len(class.Status.Conditions)-1]
	ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "NodeClassNotReady", "Failed to detect the cluster CIDR"
}

func createPoolWithUndeclaredTaint(t *testing.T, options ...testbed.NodeOption) (*karpv1.NodePool, *testbed.Node) {
	t.Helper()
	testEnv.Apply(t, `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: ebs-csi-node, namespace: kube-system}
spec:
  selector: {matchLabels: {app: ebs-csi-node}}
  template:
    metadata: {labels: {app: ebs-csi-node}}
    spec: {tolerations: [{operator: Exists}], containers: [{name: driver, image: example.invalid/driver}]}`)
	options = append(options, testbed.WithFutureHeartbeat(), testbed.WithAge(longDuration), testbed.WithCSIDriver(), testbed.EditNode(func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "ebs.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute})
	}))
	return testEnv.CreateNodePool(t, "default", "default"), createNode(t, 9, options...)
}

// encodeUTF16 encodes text as Windows PowerShell does: UTF-16LE with a byte-order mark and CRLF.
func encodeUTF16(t *testing.T, text string) []byte {
	t.Helper()
	savedManifest, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	return savedManifest
}

func TestNodeClassApply(t *testing.T) {
	s := newShell(t)
	class := createClassInUse(t)
	s.writeFile("class.yaml", []byte(manifest))
	s.runCommand(0, "nodeclass apply -f class.yaml")
	s.stdin = []byte(manifest)
	s.runCommand(0, "nodeclass apply -f - --approve")
	assertClassImage(t, class, newImage)
	s.runCommand(0, "nodeclass apply -f class.yaml --approve")
	s.writeFile("latin1.yaml", []byte(strings.ReplaceAll(manifest, "é", "\xe9")))
	s.runCommand(2, "nodeclass apply -f latin1.yaml --approve")
	s.writeFile("huge.yaml", []byte(strings.Repeat("# padding\n", 1<<19)))
	s.runCommand(2, "nodeclass apply -f huge.yaml")
	s.assertGolden()

	for name, savedManifest := range map[string][]byte{
		"crlf": []byte(strings.ReplaceAll(manifest, "\n", "\r\n")), "bom": []byte("\ufeff" + manifest), "utf16": encodeUTF16(t, manifest),
	} {
		s.writeFile(name, savedManifest)
		if got := s.runForReport(0, "nodeclass apply -f "+name); got.Count(report.Skipped) != 1 || len(got.Entries) != 1 {
			t.Errorf("the %s manifest returned %+v, expected one skipped entry", name, got.Entries)
		}
	}
}

func TestNodeClassSetAMIAndRollback(t *testing.T) {
	s := newShell(t)
	class := createClassInUse(t)
	s.runCommand(0, "nodeclass set-ami default "+newImage)
	s.runCommand(0, "nodeclass set-ami ec2nodeclass.karpenter.k8s.aws/default "+newImage+" --approve")
	assertClassImage(t, class, newImage)
	s.runCommand(0, "nodeclass rollback default")
	s.runCommand(0, "nodeclass rollback default --approve")
	assertClassImage(t, class, testbed.DefaultImage)
	s.runCommand(2, "nodeclass set-ami default ami-0ccccccccccccccc3")
	s.assertGolden()
}

func TestNodeClassAliasRollAndStatus(t *testing.T) {
	s := newShell(t)
	oldImages := testEnv.AWS.PublishRelease(fakeaws.Release{Family: "bottlerocket", Version: "v1.50.0", ExcludedVariant: "nvidia"})
	newImages := testEnv.AWS.PublishRelease(fakeaws.Release{Family: "bottlerocket", Version: "v1.51.0", ExcludedVariant: "nvidia"})
	class := testEnv.CreateEC2NodeClass(t, "default", testbed.WithAlias("bottlerocket@v1.50.0", oldImages))
	testEnv.CreateNodePool(t, "default", "default")
	testEnv.CreateNodePool(t, "frozen", "default", func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}} })
	createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithImage(oldImages[0].ID))
	createNode(t, 2, testbed.WithFutureHeartbeat(), testbed.WithImage(oldImages[0].ID), testbed.InNodePool("frozen", "default"))
	s.runCommand(2, "nodeclass set-ami default bottlerocket@v1.99.0")
	s.runCommand(0, "nodeclass set-ami default bottlerocket@v1.51.0 --approve")
	testEnv.SetResolvedAMIs(t, class, newImages)
	createNode(t, 3, testbed.WithFutureHeartbeat(), testbed.WithImage(newImages[0].ID))
	s.runCommand(0, "nodeclass status")
	createNode(t, 4, testbed.WithImage(newImages[0].ID), testbed.WithUnregisteredNodeClaim(), testbed.WithAge(longDuration))
	s.runCommand(1, "nodeclass status default")
	s.runCommand(0, "nodeclass rollback default --approve")
	s.assertGolden()
}

func TestNodeClassApplyReadsDirectory(t *testing.T) {
	s := newShell(t)
	testEnv.AWS.PutImage(fakeaws.Image{ID: newImage})
	if err := os.MkdirAll(filepath.Join(s.dir, "karpenter", "overlays"), 0o755); err != nil {
		t.Fatal(err)
	}
	const pool = "apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: {name: default}\n"
	asJSON, _ := yaml.YAMLToJSON([]byte(strings.Replace(manifest, "name: default", "name: batch", 1)))
	s.writeFile("karpenter/default.yaml", encodeUTF16(t, pool+"---\n"+manifest))
	s.writeFile("karpenter/batch.json", asJSON)
	s.writeFile("karpenter/empty.yml", nil)
	s.writeFile("karpenter/README.md", []byte("# Our pools"))
	s.writeFile("karpenter/kustomization.yaml", []byte("resources: [default.yaml, batch.json]"))
	s.runCommand(0, "nodeclass apply -f karpenter --approve")
	for _, name := range []string{"default", "batch"} {
		class := testbed.Get(t, testEnv, &awsv1.EC2NodeClass{Name: name})
		if *class.Spec.UserData != "#!/bin/bash\necho \"café $HOME\"\n" {
			t.Errorf("the userData of %s is %q, expected the manifest's", name, *class.Spec.UserData)
		}
	}
	s.writeFile("again.yaml", []byte(manifest))
	s.runCommand(2, "nodeclass apply -f karpenter -f again.yaml")
	s.runCommand(2, "nodeclass apply -f karpenter/overlays")
	s.assertGolden()
}

func TestNodeClassHeal(t *testing.T) {
	s := newShell(t)
	class := testEnv.CreateEC2NodeClass(t, "default", setStaleCIDRFailure)
	before := len(class.Status.Conditions)
	s.runCommand(0, "nodeclass heal")
	s.runCommand(0, "nodeclass heal default --approve")
	if after := len(testbed.Get(t, testEnv, class).Status.Conditions); after != before-1 {
		t.Errorf("the class has %d conditions, expected %d", after, before-1)
	}
	s.assertGolden()
}

func TestNodeClassReleaseAndRescue(t *testing.T) {
	s := newShell(t)
	usedClass, unusedClass := createClassInUse(t), testEnv.CreateEC2NodeClass(t, "old")
	testEnv.BackdateDeletion(t, usedClass, longDuration)
	testEnv.BackdateDeletion(t, unusedClass, longDuration)
	s.runCommand(0, "nodeclass release old")
	s.runCommand(0, "nodeclass release old --approve")
	s.runCommand(2, "nodeclass release default --approve")
	s.runCommand(0, "nodeclass rescue default")
	s.assertGolden()
	if testEnv.Exists(t, unusedClass) {
		t.Errorf("EC2NodeClass %s exists, expected it to be deleted", unusedClass.Name)
	}

	rescue, conditions := s.newCommand("nodeclass", "rescue", "default", "--approve"), usedClass.Status.Conditions
	if err := rescue.Start(); err != nil {
		t.Fatal(err)
	}
	recreatedClass := &awsv1.EC2NodeClass{}
	testbed.WaitUntil(t, "EC2NodeClass "+usedClass.Name+" to be recreated", func() bool {
		recreatedClass = &awsv1.EC2NodeClass{Name: usedClass.Name}
		return testEnv.Exists(t, recreatedClass) && recreatedClass.DeletionTimestamp == nil
	})
	testEnv.UpdateStatus(t, recreatedClass, func() { // as Karpenter would
		recreatedClass.Status.Conditions = conditions
		for i := range conditions {
			conditions[i].ObservedGeneration = recreatedClass.Generation
		}
	})
	if err := rescue.Wait(); err != nil {
		t.Errorf("the rescue returned %v, expected no error", err)
	}
}

func TestNodePoolTaintAndLiftTaint(t *testing.T) {
	s := newShell(t)
	testEnv.CreateEC2NodeClass(t, "default")
	pool, taintedNode := createPoolWithUndeclaredTaint(t)
	s.runCommand(0, "nodepool taint default")
	s.runCommand(2, "nodepool taint default --driver efs --approve")
	s.runCommand(0, "nodepool taint default --approve")
	s.runCommand(0, "nodepool lift-taint "+taintedNode.Name)
	s.runCommand(0, "nodepool lift-taint "+taintedNode.Name+" --driver ebs --approve")
	if declaredTaints, remaining := testbed.Get(t, testEnv, pool).Spec.Template.Spec.StartupTaints, testbed.Get(t, testEnv, taintedNode.Object()).Spec.Taints; len(declaredTaints) != 1 || len(remaining) != 0 {
		t.Errorf("the pool has the startup taints %v and the node the taints %v, expected one and none", declaredTaints, remaining)
	}
	s.assertGolden()
}
