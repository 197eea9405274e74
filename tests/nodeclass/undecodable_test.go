package nodeclass_test

import (
	"errors"
	"testing"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// lowercaseTimestamp is a timestamp that the CRDs admit, and that Go cannot parse.
const lowercaseTimestamp = "2027-01-02t09:00:00Z"

const undecodable = "finding Undecodable"

func corruptConditions(t *testing.T, kind, name string) {
	runKubectl(t, "", "patch", kind, name, "--subresource=status", "--type=json",
		"-p", `[{"op":"replace","path":"/status/conditions/0/lastTransitionTime","value":"`+lowercaseTimestamp+`"}]`)
	t.Cleanup(func() { // the testbed's typed client could not list the object
		runKubectl(t, "", "patch", kind, name, "--subresource=status", "--type=merge", "-p", `{"status":{"conditions":null}}`)
	})
}

func corruptNodePool(t *testing.T, name string) {
	runKubectl(t, "", "patch", "nodepool", name, "--type=merge",
		"-p", `{"spec":{"template":{"spec":{"taints":[{"key":"a","effect":"NoExecute","timeAdded":"`+lowercaseTimestamp+`"}]}}}}`)
	t.Cleanup(func() { runKubectl(t, "", "delete", "nodepool", name) })
}

func TestUndecodableObjectsAreReportedAndOthersAreProcessed(t *testing.T) {
	runner := setUpFunction(t, "RELEASE_TERMINATING_CLASSES=true", "LIFT_STUCK_TAINTS=true")
	createFaultyObjects(t)
	env.CreateEC2NodeClass(t, "invalid")
	env.CreateNodePool(t, "invalid", "stale")
	env.CreateNodePool(t, "of-invalid-class", "invalid", func(p *karpv1.NodePool) { p.Labels["nodemedic.io/ebs-startup-taint"] = "true" })
	nodeClaim := env.CreateNode(t, testbed.InNodePool("invalid", "stale")).NodeClaimName
	corruptConditions(t, "ec2nodeclass", "invalid")
	corruptConditions(t, "nodeclaim", nodeClaim)
	corruptNodePool(t, "invalid")

	runner.runSchedule().assertEntries(followed, healed, "finding SubnetsNotFound", finalizerRemoved, undeclared, taintRemoved, undecodable, undecodable, undecodable).
		assertContains("decode EC2NodeClass invalid", "decode NodePool invalid", "decode NodeClaim "+nodeClaim)
	runner.sendRequest(event.Request{Action: event.Heal, NodeClass: "invalid"}).assertEntries("failed Error").assertContains("decode EC2NodeClass invalid")
}

func TestUndecodableNodeClaimBlocksFinalizerRemoval(t *testing.T) {
	runner := setUpFunction(t, "RELEASE_TERMINATING_CLASSES=true")
	env.Delete(t, env.CreateEC2NodeClass(t, "default"))
	nodeClaim := env.CreateNode(t).NodeClaimName
	corruptConditions(t, "nodeclaim", nodeClaim)
	runner.runSchedule().assertEntries("finding TerminatingInUse", undecodable).assertWrites()
	runner.requestAction(event.Release).assertEntries("failed TerminatingInUse").assertContains(nodeClaim).assertWrites()
}

func TestUndecodableNodeClaimBlocksAutomaticRollback(t *testing.T) {
	runner := setUpUnprovenAMI(t)
	createUnregisteredNode(t, newAMI)
	corruptConditions(t, "nodeclaim", env.CreateNode(t, testbed.WithImage(newAMI)).NodeClaimName)
	runner.runSchedule().assertEntries("finding NodesNotJoining", undecodable).assertContains("may have joined").assertWrites()
}

func TestUndecodablePoolStopsOnlyTheRescueOfItsOwnClass(t *testing.T) {
	runner := setUpFunction(t)
	createTerminatingClassInUse(t)
	rescue := event.Request{Action: event.Rescue, NodeClass: "default", DryRun: true}
	corruptNodePool(t, "unrelated")
	runner.sendRequest(rescue).assertEntries("planned RescuedInUse")
	corruptNodePool(t, "nightly")
	runner.requestAction(event.Rescue).assertEntries("failed Error").assertContains("decode NodePool nightly").assertWrites()
}

func TestNoAutomaticChangeIsMadeWhileTheDeploymentsSettingsAreUnknown(t *testing.T) {
	runner := setUpFunction(t, "RELEASE_TERMINATING_CLASSES=true", "LIFT_STUCK_TAINTS=true")
	createFaultyObjects(t)
	env.CreateNodePool(t, "labelled", "default", func(p *karpv1.NodePool) { p.Labels["nodemedic.io/ebs-startup-taint"] = "true" })
	env.CreateEC2NodeClass(t, "unproven")
	runner.sendRequest(event.Request{Action: event.SetAMI, NodeClass: "unproven", AMIIDs: []string{newerAMI}}).assertEntries("changed AMISet")
	env.CreateNode(t, testbed.InNodePool("unproven", "unproven"), testbed.WithImage(newerAMI), testbed.WithUnregisteredNodeClaim(), testbed.WithAge(11*time.Minute))

	runner.Env.SettingsErr = errors.New("ssm:GetParameter was denied")
	const refused = "failed Error"
	runner.runSchedule().assertEntries(refused, refused, refused, refused, refused, refused, "finding SubnetsNotFound", undeclared).assertWrites().
		assertContains("ssm:GetParameter was denied", "(AMIFollowed)", "(NodesNotJoining)", "(StaleClusterCIDR)", "(TerminatingUnused)", "(StartupTaintLifted)", "(StartupTaintDeclared)")
	runner.sendPayload(testbed.ReadSampleEvent(t, "parameter-change.json")).assertEntries(refused).assertWrites()
	runner.requestAction(event.SetAMI, newAMI).assertEntries("changed AMISet") // an explicit request does not depend on the settings
}
