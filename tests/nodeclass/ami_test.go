package nodeclass_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	parameter = "/nodemedic/ami/al2023-x86_64" // matches the sample event
	followed  = "changed AMIFollowed"
	rejected  = "finding AMIRejected"

	createFollowMarker = "create secrets"
)

func putParameter(ami string) { env.AWS.PutParameter(fakeaws.Parameter{Name: parameter, Value: ami}) }

func withFollowedParameters(names string) func(*awsv1.EC2NodeClass) {
	return func(c *awsv1.EC2NodeClass) { c.Annotations["nodemedic.io/ami-parameter"] = names }
}

// setUpUnprovenAMI creates a class with one node on oldAMI, and updates it to newAMI through its parameter.
func setUpUnprovenAMI(t *testing.T) *functionRunner {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", withFollowedParameters(parameter), withSecret)
	env.CreateNode(t)
	putParameter(newAMI)
	runner.runSchedule().assertEntries(followed).assertWrites(patchClass, createFollowMarker).assertReplacements("default=1")
	return runner
}

func createUnregisteredNode(t *testing.T, ami string) {
	env.CreateNode(t, testbed.WithImage(ami), testbed.WithUnregisteredNodeClaim(), testbed.WithAge(11*time.Minute))
}

func TestEventsSelectClassesAndStateIsReadFromAWS(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", withFollowedParameters(parameter))
	env.CreateEC2NodeClass(t, "other", withFollowedParameters("/other"))
	env.CreateEC2NodeClass(t, "opted-out", withFollowedParameters(parameter), withIgnoreLabel)
	putParameter(oldAMI)
	runner.sendPayload(testbed.ReadSampleEvent(t, "parameter-change.json")).assertEntries("skipped NothingToDo").assertWrites()

	putParameter(newAMI + "\n")
	env.AWS.PutImage(fakeaws.Image{ID: newAMI, State: "pending"})
	runner.sendPayload(testbed.ReadSampleEvent(t, "parameter-change.json")).assertEntries("finding AMIRefused").assertContains("is pending").assertWrites()

	env.AWS.PutImage(fakeaws.Image{ID: newAMI})
	runner.sendPayload(testbed.ReadSampleEvent(t, "ami-state-change.json")).assertEntries(followed, "finding ParameterUnusable").assertWrites(patchClass, createFollowMarker)
	assertAMIs(t, "default", newAMI)
	assertAMIs(t, "opted-out", oldAMI)
}

func TestEachArchitectureGetsExactlyOneAMI(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) {
		c.Status.AMIs = append(c.Status.AMIs, testbed.ResolvedAMI("ami-0eeeeeeeeeeeeeee5", "arm64"))
	})
	runner.requestAction(event.SetAMI, newAMI).assertEntries("failed AMIRefused").assertContains("the class uses arm64").assertWrites()
	runner.requestAction(event.SetAMI, newAMI, newerAMI, armAMI).assertEntries("failed AMIRefused").assertContains("are all for amd64").assertWrites()
	runner.requestAction(event.SetAMI, "ami-*", armAMI).assertEntries("failed AMIRefused").assertContains("not an AMI id").assertWrites()

	class := getClass(t, "default")
	env.Update(t, class, func() {
		class.Annotations = map[string]string{"nodemedic.io/ami-parameter": " /arm, " + parameter + ","}
	})
	putParameter(newAMI)
	env.AWS.PutParameter(fakeaws.Parameter{Name: "/arm", Value: armAMI})
	runner.runSchedule().assertEntries(followed)
	assertAMIs(t, "default", newAMI, armAMI)
}

func TestArchitectureIsDerivedFromNodeClaimsWhenStatusIsEmpty(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Status.AMIs = nil })
	env.CreateNode(t)
	runner.requestAction(event.SetAMI, armAMI).assertEntries("failed AMIRefused").assertContains("the class uses amd64")
	runner.requestAction(event.SetAMI, newAMI).assertEntries("changed AMISet")
}

func TestAliasWithGPUVariantsIsNotPinned(t *testing.T) {
	runner := setUpFunction(t)
	requires := func(id string, operator corev1.NodeSelectorOperator) awsv1.AMI {
		ami := testbed.ResolvedAMI(id, "amd64")
		ami.Requirements = append(ami.Requirements, corev1.NodeSelectorRequirement{Key: awsv1.LabelInstanceGPUCount, Operator: operator})
		return ami
	}
	standard, nvidia := requires(oldAMI, corev1.NodeSelectorOpDoesNotExist), requires(newerAMI, corev1.NodeSelectorOpExists)
	for name, amis := range map[string][]awsv1.AMI{"gpu": {standard, nvidia}, "plain": {standard}, "unresolved": nil} {
		env.CreateNodePool(t, name, name)
		env.CreateEC2NodeClass(t, name, withAlias("al2023@latest"), withFollowedParameters(parameter), func(c *awsv1.EC2NodeClass) { c.Status.AMIs = amis })
	}
	putParameter(newAMI)
	runner.runSchedule().assertEntries(followed, "finding AMIRefused", "finding AMIRefused").assertContains("GPU or accelerator variant", "has not been resolved")
	assertAMIs(t, "gpu", "al2023@latest")
	assertAMIs(t, "plain", newAMI)
}

func TestFollowWaitsForSoakTime(t *testing.T) {
	runner := setUpFunction(t, "AMI_SOAK_TIME=24h")
	env.CreateEC2NodeClass(t, "default", withFollowedParameters(parameter))
	putParameter(newAMI)
	runner.clockOffset = 23 * time.Hour
	runner.runSchedule().assertEntries("skipped AMISoaking").assertWrites()
	runner.clockOffset = 25 * time.Hour
	runner.runSchedule().assertEntries(followed)
}

func TestAMIWhoseNodesNeverJoinIsRolledBackAndRejected(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	env.CreateNode(t, testbed.WithImage(newAMI), testbed.WithUnregisteredNodeClaim())
	runner.clockOffset = 9 * time.Minute
	runner.runSchedule().assertEntries().assertWrites()

	runner.clockOffset = 11 * time.Minute
	runner.runSchedule().assertEntries("changed NodesNotJoining").assertWrites(patchClass)
	assertAMIs(t, "default", oldAMI)
	runner.runSchedule().assertEntries(rejected).assertWrites()

	putParameter(newerAMI)
	runner.runSchedule().assertEntries(followed)
	putParameter(newAMI)
	runner.runSchedule().assertEntries(rejected).assertWrites()
	runner.requestAction(event.SetAMI, newAMI).assertEntries("changed AMISet") // set-ami overrides a rejection
}

func TestSecondFailedAMIRollsBackToLastKnownGood(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	putParameter(newerAMI)
	runner.runSchedule().assertEntries(followed)
	createUnregisteredNode(t, newerAMI)
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	assertAMIs(t, "default", oldAMI)
}

func TestProvenAMIIsNeverRolledBackAutomatically(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	joinedNode := env.CreateNode(t, testbed.WithImage(newAMI))
	runner.runSchedule().assertEntries("changed AMIProven").assertWrites(patchClass)
	runner.runSchedule().assertEntries().assertWrites()

	env.ForceDelete(t, joinedNode.NodeClaim())
	createUnregisteredNode(t, newAMI)
	runner.runSchedule().assertEntries("finding NodesNotJoining").assertWrites()

	runner.clockOffset = 21 * 24 * time.Hour
	env.AWS.RemoveImage(newAMI)
	class := getClass(t, "default")
	env.UpdateStatus(t, class, func() { withFailedCondition(awsv1.ConditionTypeAMIsReady, "AMINotFound")(class) })
	runner.runSchedule().assertEntries("finding AMIUnavailable").assertWrites()
	assertAMIs(t, "default", newAMI)
}

func TestNoRollbackToDeregisteredAMI(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	createUnregisteredNode(t, newAMI)
	env.AWS.RemoveImage(oldAMI)
	runner.runSchedule().assertEntries("finding NodesNotJoining").assertContains(oldAMI + " does not exist").assertWrites()
	runner.requestAction(event.Rollback).assertEntries("failed AMIRefused").assertWrites()
}

func TestRollbackDropsAnArchitectureThatTheChangeAdded(t *testing.T) {
	runner := setUpFunction(t)
	class := env.CreateEC2NodeClass(t, "default")
	runner.requestAction(event.SetAMI, oldAMI, armAMI).assertEntries("changed AMISet")
	env.UpdateStatus(t, class, func() { class.Status.AMIs = append(class.Status.AMIs, testbed.ResolvedAMI(armAMI, "arm64")) })
	createUnregisteredNode(t, armAMI)
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	assertAMIs(t, "default", oldAMI)
}

func TestParameterMayBeNamedByARNOrWithALabel(t *testing.T) {
	runner := setUpFunction(t)
	const arn = "arn:aws:ssm:us-west-2:444455556666:parameter" + parameter
	env.CreateEC2NodeClass(t, "shared", withFollowedParameters(arn))
	env.CreateEC2NodeClass(t, "labelled", withFollowedParameters(parameter+":stable"))
	env.AWS.SetHandler("ssm:GetParameters", func(*fakeaws.Server, *fakeaws.Call) (any, error) {
		return json.RawMessage(fmt.Sprintf(`{"Parameters":[{"Name":%[1]q,"ARN":%[2]q,"Value":%[3]q},{"Name":%[1]q,"Selector":":stable","Value":%[4]q}]}`,
			parameter, arn, newAMI, newerAMI)), nil
	})
	runner.sendPayload(testbed.ReadSampleEvent(t, "parameter-change.json")).assertEntries(followed, followed)
	assertAMIs(t, "shared", newAMI)
	assertAMIs(t, "labelled", newerAMI)
}

func TestAutomaticRollbackCoversSetAMIButNotApply(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default")
	runner.requestAction(event.Rollback).assertEntries("failed NoWayBack")
	runner.applyManifest(buildManifest("default", newAMI)).assertEntries(applied)
	createUnregisteredNode(t, newAMI)
	runner.runSchedule().assertEntries(notJoining).assertContains("nodemedic nodeclass rollback default", `[{"id":"`+oldAMI+`"}]`).assertWrites()

	runner.requestAction(event.SetAMI, newerAMI).assertEntries("changed AMISet")
	runner.requestAction(event.SetAMI, newerAMI).assertEntries(unchanged).assertWrites()
	createUnregisteredNode(t, newerAMI)
	runner.runSchedule().assertEntries("changed NodesNotJoining")
	runner.requestAction(event.Rollback).assertEntries(unchanged).assertWrites()
}

func TestRevertByArgoCDIsReportedAndNotOverwritten(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	runKubectl(t, buildManifest("default", oldAMI), "apply", "--server-side", "--force-conflicts", "--field-manager=argocd-controller", "-f", "-")
	runner.runSchedule().assertEntries("finding AMIReverted", changedByOther).assertContains("argocd-controller").assertWrites(patchClass)
	assertAMIs(t, "default", oldAMI)
	putParameter(newerAMI)
	runner.runSchedule().assertEntries("finding AMIReverted", proven)
	runner.runSchedule().assertEntries("finding AMIReverted").assertWrites()
	runner.requestAction(event.Rollback).assertEntries("failed NoWayBack")

	runner.requestAction(event.SetAMI, newerAMI).assertEntries("changed AMISet")
	putParameter(newAMI)
	runner.runSchedule().assertEntries(followed)
}

func TestRevertThatErasesHistoryIsNotOverwritten(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	class := getClass(t, "default")
	env.Update(t, class, func() { // as Argo CD's Replace=true does
		class.Spec.AMISelectorTerms[0].ID, class.Annotations = oldAMI, map[string]string{"nodemedic.io/ami-parameter": parameter}
	})
	runner.runSchedule().assertEntries("finding AMIReverted").assertContains("Replace=true").assertWrites()

	runner.requestAction(event.SetAMI, newAMI).assertEntries("changed AMISet").assertWrites(patchClass)
	putParameter(newerAMI)
	runner.runSchedule().assertEntries(followed)
}

func TestFollowMarkerIsOwnedByClassAndRecreated(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	marker := listOwnSecrets(t)[0]
	assertEqual(t, "marker name", marker.Name, "followed-"+string(getClass(t, "default").UID))
	assertEqual(t, "marker owner", marker.OwnerReferences[0].UID, getClass(t, "default").UID)

	env.ForceDelete(t, &marker) // simulates a crash after the patch
	runner.runSchedule().assertEntries().assertWrites(createFollowMarker)
	runner.runSchedule().assertEntries().assertWrites()
}

func TestSetAMIOverridesParameterUntilItChanges(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	runner.requestAction(event.SetAMI, oldAMI).assertEntries("changed AMISet")
	runner.runSchedule().assertEntries("skipped AMIOverridden", "changed AMIProven")
	assertAMIs(t, "default", oldAMI)
	putParameter(newerAMI)
	runner.runSchedule().assertEntries(followed)
}

func TestStoredHistoryOfVersionOneIsRead(t *testing.T) {
	runner := setUpFunction(t)
	class := env.CreateEC2NodeClass(t, "default", withFollowedParameters(parameter), func(c *awsv1.EC2NodeClass) {
		c.Annotations["nodemedic.io/ami-history"] = `{"version":1,"by":"follow","at":"2027-01-02T09:00:00Z","ids":["ami-0aaaaaaaaaaaaaaa1"],` +
			`"previous":["ami-0123456789abcdef0"],"proven":true,"parameter":["ami-0aaaaaaaaaaaaaaa1"],"rejected":["ami-0ccccccccccccccc3"],"later":1}`
	})
	putParameter(newerAMI)
	runner.runSchedule().assertEntries(rejected)
	runner.requestAction(event.Rollback).assertEntries("changed RollbackRequested")
	assertAMIs(t, "default", newAMI)

	env.Update(t, class, func() { class.Annotations["nodemedic.io/ami-history"] = `{"version":2}` })
	runner.runSchedule().assertEntries("finding HistoryUnreadable").assertWrites()
	runner.requestAction(event.SetAMI, newAMI).assertEntries("changed AMISet")
}

func TestFailureOnOneClassDoesNotAffectOthers(t *testing.T) {
	runner := setUpFunction(t)
	for name, names := range map[string]string{"default": parameter, "denied": "/denied", "missing": "/missing", "password": "/password"} {
		env.CreateEC2NodeClass(t, name, withFollowedParameters(names))
	}
	putParameter(newAMI)
	env.AWS.PutParameter(fakeaws.Parameter{Name: "/password", Value: secret})
	env.AWS.SetHook("ssm:GetParameters", func(call *fakeaws.Call) error {
		if strings.Contains(string(call.Body), "/denied") {
			return fakeaws.Deny(call)
		}
		return nil
	})
	runner.runSchedule().assertEntries(followed, "failed Error", "finding ParameterUnusable", "finding ParameterUnusable").assertContains("not authorized")
}

func TestEC2ErrorBlocksAMIChangesButNotHeal(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	createUnregisteredNode(t, newAMI)
	env.CreateEC2NodeClass(t, "stale", withStaleCIDR)
	env.AWS.SetHook("ec2:DescribeImages", fakeaws.Deny)
	runner.runSchedule().assertEntries("failed Error", healed)
	runner.applyManifest(buildManifest("stale", newerAMI)).assertEntries("failed Error").assertWrites()
	assertAMIs(t, "default", newAMI)
}

func TestScheduleBatchesCallsFor200Classes(t *testing.T) {
	runner := setUpFunction(t)
	for i := range 200 {
		name := fmt.Sprintf("/ami/%d", i%20)
		env.AWS.PutParameter(fakeaws.Parameter{Name: name, Value: oldAMI})
		history, _ := json.Marshal(map[string]any{"version": 1, "by": "follow", "ids": []string{oldAMI}, "previous": []string{newAMI}})
		env.CreateEC2NodeClass(t, fmt.Sprintf("class-%d", i), withFollowedParameters(name), func(c *awsv1.EC2NodeClass) { c.Annotations["nodemedic.io/ami-history"] = string(history) })
	}
	mark := env.GetAuditOffset(t)
	runner.runSchedule().assertEntries().assertWrites()
	requests := env.ListRequests(t, mark)
	if len(requests) != 5 || len(requests.Filter(func(r testbed.Request) bool { return r.Verb == "list" && strings.Contains(r.URI, "limit=") })) != 5 {
		t.Errorf("expected paged lists of classes, pools, claims, nodes and rescues:\n%s", requests)
	}
	assertEqual(t, "SSM calls", len(env.AWS.ListCalls("ssm:GetParameters")), 2)
	assertEqual(t, "EC2 calls", len(env.AWS.ListCalls("ec2:DescribeImages")), 1)
}
