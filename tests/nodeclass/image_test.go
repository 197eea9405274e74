package nodeclass_test

import (
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// buildImageName returns the name of an x86_64 AL2023 AMI. The testbed's cluster is on Kubernetes 1.34.
func buildImageName(variant, kubernetesVersion string) string {
	return "amazon-eks-node-al2023-x86_64-" + variant + "-" + kubernetesVersion + "-v20260201"
}

// assertRefusedOnEveryPath checks that set-ami, apply and a followed parameter all refuse id for the class "default".
func assertRefusedOnEveryPath(t *testing.T, runner *functionRunner, id, substring string) {
	t.Helper()
	runner.requestAction(event.SetAMI, id).assertEntries(refused).assertContains(substring).assertWrites()
	runner.applyManifest(buildManifest("default", id)).assertEntries(refused).assertContains(substring).assertWrites()

	class := getClass(t, "default")
	env.Update(t, class, func() { class.Annotations = map[string]string{"nodemedic.io/ami-parameter": parameter} })
	putParameter(id)
	runner.runSchedule().assertEntries("finding AMIRefused").assertContains(substring).assertWrites()
}

func TestIncompatibleAMIIDIsRefusedOnEveryPath(t *testing.T) {
	for name, test := range map[string]struct {
		image     fakeaws.Image
		substring string
	}{
		"newer Kubernetes": {fakeaws.Image{Name: buildImageName("standard", "1.35")}, "Kubernetes 1.35, which is newer than the cluster's 1.34"},
		"newer Kubernetes in the description": {
			fakeaws.Image{Name: "golden-7", Description: "EKS-optimized Kubernetes node based on Amazon Linux 2023, (k8s: 1.35.1, containerd: 2.*)"},
			"Kubernetes 1.35",
		},
		"beyond the version skew": {fakeaws.Image{Name: buildImageName("standard", "1.30")}, "more than 3 minor versions older"},
		"other family":            {fakeaws.Image{Name: "bottlerocket-aws-k8s-1.34-x86_64-v1.52.0-0123abcd"}, "family Bottlerocket"},
		"other architecture":      {fakeaws.Image{Architecture: "arm64"}, "the class uses amd64"},
	} {
		t.Run(name, func(t *testing.T) {
			runner := setUpFunction(t)
			env.CreateEC2NodeClass(t, "default")
			test.image.ID = newAMI
			env.AWS.PutImage(test.image)
			assertRefusedOnEveryPath(t, runner, newAMI, test.substring)
		})
	}
}

func TestApplyValidatesAMIIDsOfNewClassAndOfFamilyChange(t *testing.T) {
	runner := setUpFunction(t)
	env.AWS.PutImage(fakeaws.Image{ID: newAMI, Name: buildImageName("standard", "1.35")})
	env.AWS.PutImage(fakeaws.Image{ID: newerAMI, Name: buildImageName("standard", "1.34")})
	runner.applyManifest(buildManifest("default", newAMI)).assertEntries(refused).assertWrites()

	manifest := buildManifest("default", newerAMI)
	runner.applyManifest(manifest).assertEntries(applied)
	runner.applyManifest(strings.Replace(manifest, "AL2023", "Bottlerocket", 1)).assertEntries(refused).assertContains("family AL2023").assertWrites()
	runner.applyManifest(strings.Replace(manifest, "AL2023", "Custom", 1)).assertEntries(applied)
}

func TestOlderOrUnknownKubernetesVersionIsAcceptedAndReported(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default")
	env.AWS.PutImage(fakeaws.Image{ID: newAMI, Name: buildImageName("standard", "1.31")})
	runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet).assertContains(newAMI + " is for Kubernetes 1.31, and the cluster is on 1.34")
	runner.applyManifest(buildManifest("default", newerAMI)).assertEntries(applied).assertContains("version of " + newerAMI + " is not checked")
}

func TestAMIIDMustKeepGPUDriversThatPoolNeeds(t *testing.T) {
	for name, liveVariant := range map[string]func(*awsv1.EC2NodeClass){
		"pinned by id": func(c *awsv1.EC2NodeClass) { c.Status.AMIs[0].Name = buildImageName("nvidia", "1.34") },
		"alias": func(c *awsv1.EC2NodeClass) {
			testbed.WithAlias(januaryAlias, publishRelease(januaryAlias))(c)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runner := setUpFunction(t)
			env.CreateEC2NodeClass(t, "default", liveVariant)
			env.CreateNodePool(t, "gpu", "default", func(p *karpv1.NodePool) {
				p.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
					{Key: awsv1.LabelInstanceCategory, Operator: corev1.NodeSelectorOpIn, Values: []string{"g"}},
					{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"amd64"}},
				}
			})
			env.AWS.PutImage(fakeaws.Image{ID: newAMI, Name: buildImageName("standard", "1.34")})
			env.AWS.PutImage(fakeaws.Image{ID: newerAMI, Name: buildImageName("nvidia", "1.34")})
			runner.sendRequest(event.Request{Action: event.Apply, Manifest: buildManifest("default", newerAMI), DryRun: true}).assertEntries("planned ManifestApplied")
			assertRefusedOnEveryPath(t, runner, newAMI, "NodePool gpu can launch such instances")
		})
	}
}

func TestRollbackChecksKubernetesVersionUnlessNodeRunsOnTarget(t *testing.T) {
	runner := setUpFunction(t)
	env.AWS.PutImage(fakeaws.Image{ID: oldAMI, Name: buildImageName("standard", "1.30")})
	env.CreateEC2NodeClass(t, "default")
	runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet)
	runner.requestAction(event.Rollback).assertEntries(refused).assertContains("Kubernetes 1.30").assertWrites()
	createUnregisteredNode(t, newAMI)
	runner.runSchedule().assertEntries(notJoining).assertContains("Kubernetes 1.30").assertWrites()

	env.CreateNode(t, testbed.WithImage(oldAMI))
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	assertAMIs(t, "default", oldAMI)
}

func TestUnreadableClusterVersionBlocksSetAMIButNotRollback(t *testing.T) {
	runner := setUpFunction(t)
	for _, id := range []string{oldAMI, newAMI, newerAMI} {
		env.AWS.PutImage(fakeaws.Image{ID: id, Name: buildImageName("standard", "1.34")})
	}
	env.CreateEC2NodeClass(t, "default")
	runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet)

	env.AWS.SetHook("eks:DescribeCluster", fakeaws.Deny)
	runner.requestAction(event.SetAMI, newerAMI).assertEntries("failed Error").assertWrites()
	runner.requestAction(event.Rollback).assertEntries(rolledBack)
}
