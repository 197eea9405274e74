package nodeclass_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	januaryAlias  = "al2023@v20260101"
	februaryAlias = "al2023@v20260201"
	marchAlias    = "al2023@v20260301"

	amiSet     = "changed AMISet"
	rolledBack = "changed RollbackRequested"
	refused    = "failed AMIRefused"
)

// publishRelease publishes the AMIs of alias as AWS's recommended release.
func publishRelease(alias string) []fakeaws.PublishedAMI {
	family, version, _ := strings.Cut(alias, "@")
	return env.AWS.PublishRelease(fakeaws.Release{Family: family, Version: version, Recommended: true})
}

// createAliasedClass creates the class "default" with alias, a NodePool and one node.
func createAliasedClass(t *testing.T, alias string, edits ...func(*awsv1.EC2NodeClass)) *awsv1.EC2NodeClass {
	amis := publishRelease(alias)
	env.CreateNodePool(t, "default", "default")
	env.CreateNode(t, testbed.WithImage(amis[0].ID))
	return env.CreateEC2NodeClass(t, "default", append([]func(*awsv1.EC2NodeClass){testbed.WithAlias(alias, amis)}, edits...)...)
}

// buildManifestWithTerms returns a manifest with terms as amiSelectorTerms and no amiFamily.
func buildManifestWithTerms(terms string, extraSpec ...string) string {
	return strings.Replace(buildManifest("default", oldAMI, extraSpec...), "amiFamily: AL2023\n  amiSelectorTerms:\n    - id: "+oldAMI, "amiSelectorTerms: "+terms, 1)
}

func buildManifestWithAlias(alias string) string {
	return buildManifestWithTerms("[{alias: " + alias + "}]")
}

func TestAliasIsSetAndRolledBackInEachFamily(t *testing.T) {
	for _, test := range []struct{ from, to, argument string }{
		{januaryAlias, februaryAlias, februaryAlias},
		{"al2@v20250101", "al2@v20250201", "al2@v20250201"},
		{"bottlerocket@v1.50.0", "bottlerocket@v1.51.0", "bottlerocket@1.51.0"},
	} {
		runner := setUpFunction(t)
		class := createAliasedClass(t, test.from)
		env.CreateNode(t, testbed.WithImage(publishRelease(test.to)[0].ID))

		runner.requestAction(event.SetAMI, test.argument).assertEntries(amiSet).assertWrites(patchClass).assertReplacements("default=1").assertContains("replaces 1 node")
		assertAMIs(t, "default", test.to)
		assertEqual(t, "hash", getClass(t, "default").Hash(nil), class.Hash(nil))
		runner.requestAction(event.SetAMI, test.argument).assertEntries(unchanged).assertWrites()

		runner.requestAction(event.Rollback).assertEntries(rolledBack).assertWrites(patchClass).assertReplacements("default=1")
		assertEqual(t, "spec", getClass(t, "default").Spec, class.Spec)
	}
}

func TestAliasIsValidatedBeforeAnyWrite(t *testing.T) {
	runner := setUpFunction(t)
	createAliasedClass(t, januaryAlias)
	publishRelease("bottlerocket@v1.51.0")
	env.AWS.PublishRelease(fakeaws.Release{Family: "al2023", Version: "v20260202", Kubernetes: "1.33"})
	env.AWS.PublishRelease(fakeaws.Release{Family: "al2023", Version: "v20260203", ExcludedVariant: "arm64-nvidia"})
	env.AWS.RemoveImage(publishRelease("al2023@v20260204")[1].ID)
	for alias, substring := range map[string]string{
		"al2023@v20269999": "al2023@v20269999 does not exist for Kubernetes 1.34",
		"al2023@20260101":  "does not exist",
		"al2023@v20260202": "does not exist for Kubernetes 1.34",
		"al2023@v20260203": "has no arm64 nvidia variant",
		"al2023@v20260204": "is not shared with this account",
		"al2023@v1/../x":   "has no version",
	} {
		runner.requestAction(event.SetAMI, alias).assertEntries(refused).assertContains(substring).assertWrites()
		runner.applyManifest(buildManifestWithAlias(alias)).assertEntries(refused).assertContains(substring).assertWrites()
	}
	runner.applyManifest(strings.Replace(buildManifestWithAlias("al2023@v20269999"), "name: default", "name: new", 1)).assertEntries(refused).assertWrites()
	runner.requestAction(event.SetAMI, "bottlerocket@v1.51.0").assertEntries(refused).assertContains("userData is for AL2023").assertWrites()
	runner.requestAction(event.SetAMI, "ubuntu@v1").assertEntries(refused).assertContains("not an alias").assertWrites()
	runner.requestAction(event.SetAMI, "windows2022@v1").assertEntries(refused).assertContains("cannot be pinned").assertWrites()
	runner.requestAction(event.SetAMI, februaryAlias, newAMI).assertEntries(refused).assertContains("cannot be combined").assertWrites()

	publishRelease(februaryAlias)
	env.AWS.SetHook("ssm:GetParameters", fakeaws.Deny)
	runner.requestAction(event.SetAMI, februaryAlias).assertEntries("failed Error").assertContains("not authorized").assertWrites()
}

func TestUpdateFromLatestRecordsResolvedVersion(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", testbed.WithAlias("al2023@latest", publishRelease(januaryAlias)))
	publishRelease(februaryAlias)
	runner.requestAction(event.SetAMI, februaryAlias).assertEntries(amiSet)
	publishRelease(marchAlias)
	runner.requestAction(event.Rollback).assertEntries(rolledBack)
	assertAMIs(t, "default", januaryAlias)
}

func TestIDsAreRefusedOnlyIfAPoolCanLaunchAccelerators(t *testing.T) {
	runner := setUpFunction(t)
	class := createAliasedClass(t, januaryAlias)
	runner.requestAction(event.SetAMI, newAMI, armAMI).assertEntries(refused).assertContains("NodePool default can launch such instances").assertWrites()

	pool := &karpv1.NodePool{Name: "default"}
	require := func(key string, values ...string) {
		env.Update(t, pool, func() {
			pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements,
				karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values})
		})
	}
	require(awsv1.LabelInstanceCategory, "c", "m", "r")
	runner.requestAction(event.SetAMI, newAMI).assertEntries(refused).assertContains("the class uses arm64")
	require(corev1.LabelArchStable, "amd64")
	runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet)

	runner.requestAction(event.Rollback).assertEntries(rolledBack).assertContains("- spec.amiFamily")
	assertEqual(t, "spec", getClass(t, "default").Spec, class.Spec)
}

func TestRollbackRestoresEveryTermType(t *testing.T) {
	for _, terms := range [][]awsv1.AMISelectorTerm{
		{{Name: "golden-*", Owner: "self"}},
		{{Tags: map[string]string{"stage": "prod"}}, {ID: armAMI}},
		{{SSMParameter: "/golden/ami"}},
	} {
		runner := setUpFunction(t)
		class := env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Spec.AMISelectorTerms = terms })
		env.CreateNode(t)
		runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet)
		runner.requestAction(event.Rollback).assertEntries(rolledBack).assertContains("up to 1 node")
		assertEqual(t, "spec", getClass(t, "default").Spec, class.Spec)
		runner.requestAction(event.Rollback).assertEntries(unchanged).assertWrites()

		runner.requestAction(event.SetAMI, newerAMI).assertEntries(amiSet)
		runner.requestAction(event.Rollback).assertEntries(rolledBack)
		assertEqual(t, "spec", getClass(t, "default").Spec, class.Spec)
	}
}

func TestRollbackAfterAnApplyRestoresTheTermsAndTheFamily(t *testing.T) {
	runner := setUpFunction(t)
	publishRelease(januaryAlias)
	publishRelease("bottlerocket@v1.51.0")
	runner.applyManifest(buildManifestWithAlias(januaryAlias)).assertEntries(applied)
	before := getClass(t, "default").Spec
	for _, text := range []string{
		buildManifestWithAlias("bottlerocket@latest"),
		buildManifestWithTerms("[{alias: "+januaryAlias+"}]", "amiFamily: Custom"),
		buildManifestWithTerms("[{name: golden-*}]", "amiFamily: AL2023"),
	} {
		runner.applyManifest(text).assertEntries(applied).assertWrites(patchClass)
		runner.requestAction(event.Rollback).assertEntries(rolledBack)
		assertEqual(t, "spec", getClass(t, "default").Spec, before)
	}
}

func TestHistoryFromRelease010SupportsRollback(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) {
		c.Annotations["nodemedic.io/ami-history"] = `{"version":1,"by":"set-ami","at":"2027-01-02T09:00:00.123456789Z",` +
			`"ids":["ami-0aaaaaaaaaaaaaaa1"],"previous":["ami-0123456789abcdef0"]}`
	})
	env.CreateEC2NodeClass(t, "applied", testbed.WithAlias(januaryAlias, publishRelease(januaryAlias)), func(c *awsv1.EC2NodeClass) {
		c.Annotations["nodemedic.io/ami-history"] = `{"version":1,"by":"apply","at":"2027-01-02T09:00:00Z","previous":["ami-0123456789abcdef0"]}`
	})
	createUnregisteredNode(t, oldAMI)
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	assertAMIs(t, "default", newAMI)
	assertEqual(t, "family", *getClass(t, "default").Spec.AMIFamily, "AL2023")
	runner.sendRequest(event.Request{Action: event.Rollback, NodeClass: "applied"}).assertEntries("failed NoWayBack")
}

func TestHistoryFromRelease020SupportsRollback(t *testing.T) {
	runner := setUpFunction(t)
	publishRelease(januaryAlias)
	env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) {
		c.Annotations["nodemedic.io/ami-history"] = `{"version":1,"by":"set-ami","at":"2027-01-02T09:00:00.123456789Z",` +
			`"ids":["ami-0aaaaaaaaaaaaaaa1"],"previous":["ami-0123456789abcdef0"],` +
			`"selection":{"amiSelectorTerms":[{"id":"ami-0aaaaaaaaaaaaaaa1"}],"amiFamily":"AL2023"},` +
			`"previousSelection":{"amiSelectorTerms":[{"alias":"al2023@v20260101"}]},"waitingSince":"2027-01-02T09:01:00Z"}`
	})
	runner.requestAction(event.Rollback).assertEntries(rolledBack)
	assertAMIs(t, "default", januaryAlias)
}

func TestFollowedParameterMayContainAlias(t *testing.T) {
	runner := setUpFunction(t)
	createAliasedClass(t, januaryAlias, withFollowedParameters(parameter))
	putParameter(januaryAlias + "\n")
	runner.runSchedule().assertEntries().assertWrites()
	putParameter(februaryAlias)
	runner.runSchedule().assertEntries("finding AMIRefused").assertContains("does not exist").assertWrites()

	badAMIs := publishRelease(februaryAlias)
	runner.runSchedule().assertEntries(followed).assertReplacements("default=1")
	assertAMIs(t, "default", februaryAlias)
	createUnregisteredNode(t, badAMIs[0].ID)
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	assertAMIs(t, "default", januaryAlias)
	runner.runSchedule().assertEntries(rejected).assertWrites()
}

func TestRecommendedParameterUpdatesAliasAfterSoakTime(t *testing.T) {
	for _, test := range []struct{ from, to, parameter string }{
		{januaryAlias, februaryAlias, "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id"},
		{"bottlerocket@v1.50.0", "bottlerocket@v1.51.0", "/aws/service/bottlerocket/aws-k8s-1.34/arm64/latest/image_id"},
	} {
		runner := setUpFunction(t, "AMI_SOAK_TIME=72h")
		createAliasedClass(t, test.from, withFollowedParameters(test.parameter))
		runner.runSchedule().assertEntries().assertWrites()
		publishRelease(test.to)
		runner.runSchedule().assertEntries("skipped AMISoaking").assertContains("the update to " + test.to).assertWrites()
		runner.clockOffset = 73 * time.Hour
		runner.runSchedule().assertEntries(followed)
		assertAMIs(t, "default", test.to)
		runner.runSchedule().assertEntries().assertWrites()
	}
}

func TestNonexistentAliasFromOtherManagerIsDiagnosed(t *testing.T) {
	runner := setUpFunction(t)
	class := createAliasedClass(t, januaryAlias)
	runner.runSchedule().assertEntries(recorded)
	applyAsArgoCD(t, buildManifestWithAlias("al2023@v20269999"))
	env.UpdateStatus(t, class, func() { // Karpenter only sets Ready to Unknown
		class.Status.Conditions[len(class.Status.Conditions)-1].Status = metav1.ConditionUnknown
	})
	runner.clockOffset = time.Hour
	runner.runDoctor().assertEntries("finding AliasNotFound").assertContains("does not exist for Kubernetes 1.34", `[{"alias":"`+januaryAlias+`"}]`, "set-ami default "+januaryAlias)
	runner.runSchedule().assertEntries("finding AliasNotFound", changedByOther)
}

func TestPinnedAliasMissingAfterKubernetesUpgradeIsReported(t *testing.T) {
	runner := setUpFunction(t)
	old := env.AWS.PublishRelease(fakeaws.Release{Family: "al2023", Version: "v20260101", Kubernetes: "1.33"})
	env.CreateEC2NodeClass(t, "default", testbed.WithAlias(januaryAlias, old))
	publishRelease(marchAlias)
	runner.runDoctor().assertEntries("finding AliasNotFound").assertContains("nodemedic nodeclass set-ami default " + marchAlias + " --approve")
}

func TestScheduleBatchesCallsFor200AliasedClasses(t *testing.T) {
	runner := setUpFunction(t)
	releases := map[string][]fakeaws.PublishedAMI{januaryAlias: publishRelease(januaryAlias), februaryAlias: publishRelease(februaryAlias)}
	for i := range 200 {
		alias := []string{januaryAlias, februaryAlias}[i%2]
		env.CreateEC2NodeClass(t, fmt.Sprintf("class-%d", i), testbed.WithAlias(alias, releases[alias]))
	}
	mark := env.GetAuditOffset(t)
	runner.runSchedule().assertEntries().assertWrites()
	assertEqual(t, "Kubernetes calls", len(env.ListRequests(t, mark)), 5)
	assertEqual(t, "SSM calls", len(env.AWS.ListCalls("ssm:GetParameters")), 1)
	assertEqual(t, "EC2 calls", len(env.AWS.ListCalls("ec2:DescribeImages")), 0)
}
