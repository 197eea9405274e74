package nodeclass_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	recorded       = "changed AMIRecorded"
	changedByOther = "changed AMIChanged"
	notJoining     = "finding NodesNotJoining"
	proven         = "changed AMIProven"
)

func applyAsArgoCD(t *testing.T, manifest string) {
	runKubectl(t, manifest, "apply", "--server-side", "--force-conflicts", "--field-manager=argocd-controller", "-f", "-")
}

// createArgoCDClass creates a Ready class under Argo CD's field manager, and a NodePool.
func createArgoCDClass(t *testing.T, manifest string, amis []fakeaws.PublishedAMI) *awsv1.EC2NodeClass {
	applyAsArgoCD(t, manifest)
	class, ready := getClass(t, "default"), env.CreateEC2NodeClass(t, "template")
	env.ForceDelete(t, ready)
	env.UpdateStatus(t, class, func() { class.Status = ready.Status })
	env.SetResolvedAMIs(t, class, amis)
	env.CreateNodePool(t, "default", "default")
	return class
}

// withUninitializedCondition simulates a node that has registered and whose CNI never starts.
var withUninitializedCondition = testbed.EditNodeClaim(func(c *karpv1.NodeClaim) {
	for i, condition := range c.Status.Conditions {
		if condition.Type == karpv1.ConditionTypeInitialized {
			c.Status.Conditions[i].Status, c.Status.Conditions[i].Message = metav1.ConditionUnknown, "Node status is NotReady"
		}
	}
})

func TestChangeByArgoCDIsWatchedAndReportedWithThePreviousTerms(t *testing.T) {
	runner := setUpFunction(t)
	const golden = `[{"name":"golden-1","owner":"self"}]`
	class := createArgoCDClass(t, buildManifestWithTerms(golden, "amiFamily: AL2023"), []fakeaws.PublishedAMI{{ID: oldAMI}})
	runner.runSchedule().assertEntries(recorded).assertWrites(patchClass)
	runner.runSchedule().assertEntries().assertWrites()

	amis := publishRelease(februaryAlias)
	applyAsArgoCD(t, buildManifestWithAlias(februaryAlias))
	runner.runSchedule().assertEntries(changedByOther).assertContains("argocd-controller", "amiSelectorTerms: "+golden, "amiFamily: AL2023")
	env.SetResolvedAMIs(t, class, amis)
	runner.runSchedule().assertEntries(recorded)

	createUnregisteredNode(t, amis[0].ID)
	finding := runner.runSchedule().assertEntries(notJoining).assertContains("argocd-controller").assertWrites().entries[0]
	runner.runDoctor().assertEntries(notJoining).assertContains(golden)
	runner.requestAction(event.Rollback).assertEntries("failed NoWayBack").assertContains(golden).assertWrites()

	// The last two evidence lines are the YAML to commit.
	pastedManifest := strings.Replace(buildManifestWithTerms("HERE"), "amiSelectorTerms: HERE", strings.Join(finding.Evidence[len(finding.Evidence)-2:], "\n  "), 1)
	applyAsArgoCD(t, pastedManifest)
	assertEqual(t, "terms", getClass(t, "default").Spec.AMISelectorTerms, []awsv1.AMISelectorTerm{{Name: "golden-1", Owner: "self"}})
	runner.runSchedule().assertEntries(changedByOther)
}

func TestChangeByArgoCDIsProvenOnlyByAnInitializedNode(t *testing.T) {
	runner := setUpFunction(t)
	class := createArgoCDClass(t, buildManifestWithAlias(januaryAlias), publishRelease(januaryAlias))
	runner.runSchedule().assertEntries(recorded)
	amis := publishRelease(februaryAlias)
	applyAsArgoCD(t, buildManifestWithAlias(februaryAlias))
	env.SetResolvedAMIs(t, class, amis)
	runner.runSchedule().assertEntries(changedByOther)

	node := env.CreateNode(t, testbed.WithImage(amis[0].ID), withUninitializedCondition)
	runner.runSchedule().assertEntries().assertWrites()
	runner.clockOffset = 11 * time.Minute
	runner.runSchedule().assertEntries(notJoining).assertContains("did not initialize", "Node status is NotReady", "set-ami default "+januaryAlias).assertWrites().
		assertRelated("NodeClaim "+node.NodeClaimName, "Node "+node.Name)

	env.ForceDelete(t, node.NodeClaim())
	env.CreateNode(t, testbed.WithImage(amis[0].ID))
	runner.runSchedule().assertEntries(proven)
}

func TestDoctorDetectsFailedChangeWithoutHistory(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateNode(t, testbed.WithImage(publishRelease(januaryAlias)[0].ID))
	amis := publishRelease(februaryAlias)
	createArgoCDClass(t, buildManifestWithAlias(februaryAlias), amis)
	createUnregisteredNode(t, amis[0].ID)
	runner.runDoctor().assertEntries(notJoining).assertContains(`amiSelectorTerms: [{"alias":"` + januaryAlias + `"}]`)
}

func TestNewReleaseUnderLatestIsWatchedToo(t *testing.T) {
	runner := setUpFunction(t)
	class := createArgoCDClass(t, buildManifestWithAlias("al2023@latest"), publishRelease(januaryAlias))
	runner.runSchedule().assertEntries(recorded)
	amis := publishRelease(februaryAlias)
	env.SetResolvedAMIs(t, class, amis)
	createUnregisteredNode(t, amis[0].ID)
	runner.runSchedule().assertEntries(changedByOther, notJoining).assertContains(`[{"alias":"` + januaryAlias + `"}]`).assertWrites(patchClass)
	assertAMIs(t, "default", "al2023@latest")
}

func TestUpdateIsRolledBackIfNodesRegisterButNeverInitialize(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	env.CreateNode(t, testbed.WithImage(newAMI), withUninitializedCondition)
	runner.runSchedule().assertEntries().assertWrites()
	runner.clockOffset = 11 * time.Minute
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	assertAMIs(t, "default", oldAMI)
}

func TestRebootedNodeUsesKarpenterRebootTimeout(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	env.MarkRebooting(t, env.CreateNode(t, testbed.WithImage(newAMI), testbed.WithAge(24*time.Hour)), 15*time.Minute)
	runner.runSchedule().assertEntries().assertWrites()
	runner.clockOffset = 6 * time.Minute
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	assertAMIs(t, "default", oldAMI)
}

func TestSlowNodeTimeoutSpansRelaunches(t *testing.T) {
	metal := testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Labels[corev1.LabelInstanceTypeStable] = "m7i.metal-24xl" })
	for family, options := range map[string][]testbed.NodeOption{"Windows2022": nil, "AL2023": {metal}} {
		runner := setUpFunction(t)
		env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Spec.AMIFamily = &family })
		runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet)
		launch := func(age time.Duration) *testbed.Node {
			return env.CreateNode(t, append(options, testbed.WithImage(newAMI), testbed.WithUnregisteredNodeClaim(), testbed.WithAge(age))...)
		}
		first := launch(26 * time.Minute)
		runner.runSchedule().assertEntries(recorded)
		runner.runSchedule().assertEntries().assertWrites()

		env.ForceDelete(t, first.NodeClaim()) // Karpenter deletes the NodeClaim and launches another
		launch(6 * time.Minute)
		runner.clockOffset = 5 * time.Minute
		runner.runSchedule().assertEntries("changed NodesNotJoining")
		assertAMIs(t, "default", oldAMI)
	}
}

func TestRunThatLosesTheRaceForAFirstFollowReportsNoRevert(t *testing.T) {
	setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", withFollowedParameters(parameter))
	putParameter(newAMI)
	concurrentFunction, change := env.StartLambda(t, testbed.NodeClass), testbed.ReadSampleEvent(t, "parameter-change.json")
	var hasRaced atomic.Bool
	connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Resource == "secrets" && !hasRaced.Swap(true) {
			concurrentFunction.Invoke(t, change)
		}
	}).sendPayload(change).assertEntries("skipped AlreadyDone")
	assertAMIs(t, "default", newAMI)
}

func TestPreviewAndDoctorReportDisruptionBlockers(t *testing.T) {
	runner := setUpFunction(t)
	class := env.CreateEC2NodeClass(t, "default")
	pool := func(name string, edit func(*karpv1.NodePoolSpec)) testbed.NodeOption {
		env.CreateNodePool(t, name, "default", func(p *karpv1.NodePool) { edit(&p.Spec) })
		return testbed.InNodePool(name, "default")
	}
	budget := func(b karpv1.Budget) func(*karpv1.NodePoolSpec) {
		return func(s *karpv1.NodePoolSpec) { s.Disruption.Budgets = []karpv1.Budget{b} }
	}
	env.CreateNode(t, pool("frozen", budget(karpv1.Budget{Nodes: "0%"})))
	env.CreateNode(t, pool("office", budget(karpv1.Budget{Nodes: "0", Schedule: new("0 9 * * mon-fri"), Duration: &metav1.Duration{Duration: 8 * time.Hour}})))
	web := pool("web", budget(karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{"Empty"}}))
	protectedPod := env.CreatePod(t, env.CreateNode(t, web), testbed.WithDoNotDisrupt())
	pinnedNode := env.CreateNode(t, web, testbed.EditNode(func(n *corev1.Node) { n.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"} }))
	guardedPod := env.CreatePod(t, env.CreateNode(t, web))
	env.Update(t, guardedPod, func() { guardedPod.Labels = map[string]string{"app": "db"} })
	env.Create(t, &policyv1.PodDisruptionBudget{
		Namespace: guardedPod.Namespace, Name: "db",
		Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: guardedPod.Labels}},
	})
	inForcedPool := pool("forced", func(s *karpv1.NodePoolSpec) {
		s.Template.Spec.TerminationGracePeriod = &metav1.Duration{Duration: time.Hour}
	})
	env.CreatePod(t, env.CreateNode(t, inForcedPool), testbed.WithDoNotDisrupt())
	runner.runDoctor().assertEntries()

	permanentBlockers := []string{"NodePool frozen has a disruption budget of zero", protectedPod.Name + " on node", "node " + pinnedNode.Name + " has the annotation", "PodDisruptionBudget db"}
	preview := runner.sendRequest(event.Request{Action: event.SetAMI, NodeClass: "default", AMIIDs: []string{newAMI}, DryRun: true})
	preview.assertContains(permanentBlockers...).assertContains("NodePool office has a disruption budget of zero for 8h")
	assertEqual(t, "blockers", preview.countEvidence("the rollout will be blocked"), 5)
	runner.sendRequest(event.Request{Action: event.Apply, Manifest: buildManifest("default", newAMI), DryRun: true}).assertContains(permanentBlockers...)

	runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet)
	env.SetResolvedAMIs(t, class, []fakeaws.PublishedAMI{{ID: newAMI}})
	assertEqual(t, "permanent blockers", len(runner.runDoctor().assertEntries("finding RollHeld").assertContains(permanentBlockers...).entries[0].Evidence), 4)
	runner.runSchedule().assertEntries().assertWrites()
}

func TestPreviewWorksForARoleThatMayNotListPods(t *testing.T) {
	setUpFunction(t)
	env.CreateEC2NodeClass(t, "default")
	env.CreateNode(t)
	connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Resource == "pods" {
			e.Respond(http.StatusForbidden, "cannot list pods")
		}
	}).requestAction(event.SetAMI, newAMI).assertEntries(amiSet).assertContains("are unknown", "cannot list pods")
}

func TestPendingSoakShowsInThePreviewTheDoctorAndTheStatus(t *testing.T) {
	runner := setUpFunction(t, "AMI_SOAK_TIME=72h")
	createAliasedClass(t, januaryAlias, withFollowedParameters(parameter))
	publishRelease(februaryAlias)
	publishRelease(marchAlias)
	env.AWS.PutParameter(fakeaws.Parameter{Name: parameter, Value: februaryAlias, Modified: time.Now().Add(-23*time.Hour - 30*time.Minute)})
	runner.runDoctor().assertEntries("skipped AMISoaking").assertContains("the update to " + februaryAlias + " is due in 48h")
	runner.sendRequest(event.Request{Action: event.SetAMI, NodeClass: "default", AMIIDs: []string{marchAlias}, DryRun: true}).assertContains(februaryAlias + ", which has 48h")
	rolloutStatus := runner.requestAction(event.ClassStatus).assertEntries("ok AMIStatus", "skipped AMISoaking").entries[0].Rollout
	if rolloutStatus.InUse != januaryAlias || rolloutStatus.Pending != februaryAlias || rolloutStatus.SoakRemainingSeconds/3600 != 48 {
		t.Errorf("rollout status is %+v, expected InUse %s, Pending %s and 48h of remaining soak time", rolloutStatus, januaryAlias, februaryAlias)
	}
}

func TestStatusCountsEachPoolsNodes(t *testing.T) {
	runner := setUpFunction(t)
	createAliasedClass(t, januaryAlias)
	env.CreateNodePool(t, "empty", "default")
	image := testbed.WithImage(publishRelease(februaryAlias)[0].ID)
	runner.requestAction(event.SetAMI, februaryAlias).assertEntries(amiSet)
	env.CreateNodes(t, 2, image)
	env.CreateNode(t, image, testbed.WithUnregisteredNodeClaim())
	failing := env.CreateNode(t, image, withUninitializedCondition, testbed.WithAge(time.Hour))

	rolloutStatus := runner.sendRequest(event.Request{Action: event.ClassStatus}).assertEntries("ok AMIStatus", notJoining).assertWrites().entries[0].Rollout
	assertEqual(t, "pools", rolloutStatus.Pools, []report.PoolRollout{
		{NodePool: "default", Old: 1, New: 2, Joining: 1, Failing: 1, FailingNodeClaims: []string{failing.NodeClaimName}}, {NodePool: "empty"},
	})
	if rolloutStatus.InUse != februaryAlias || rolloutStatus.Previous != januaryAlias || !rolloutStatus.Verified || rolloutStatus.ChangedBy != "nodemedic's set-ami" {
		t.Errorf("rollout status is %+v, expected InUse %s, Previous %s, Verified and a change by set-ami", rolloutStatus, februaryAlias, januaryAlias)
	}
	runner.sendRequest(event.Request{Action: event.ClassStatus, NodeClass: "absent"}).assertEntries("failed NotFound")
}
