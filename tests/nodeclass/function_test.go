package nodeclass_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// createFaultyObjects creates one object with each type of fault.
func createFaultyObjects(t *testing.T) {
	installDriver(t, "ebs")
	env.CreateEC2NodeClass(t, "default", withFollowedParameters(parameter))
	env.CreateEC2NodeClass(t, "stale", withStaleCIDR)
	env.CreateEC2NodeClass(t, "faulty", withFailedCondition(awsv1.ConditionTypeSubnetsReady, "SubnetsNotFound"))
	env.Delete(t, env.CreateEC2NodeClass(t, "terminating"))
	env.CreateNodePool(t, "default", "default")
	env.CreateNode(t, withTaints(ebsTaint), testbed.WithCSIDriver(), testbed.WithAge(time.Hour))
	putParameter(newAMI)
}

func TestDoctorOnlyReadsAndNeedsNoSecrets(t *testing.T) {
	setUpFunction(t)
	createFaultyObjects(t)
	connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.HTTP.Method != http.MethodGet {
			t.Errorf("the doctor sent %s, expected only GET requests", e.Request)
		}
		if e.Resource == "secrets" {
			e.Respond(http.StatusForbidden, `User "viewer" cannot list resource "secrets"`)
		}
	}).runDoctor().assertEntries(
		"finding AMIFollowed", "finding StaleClusterCIDR", "finding SubnetsNotFound", "finding TerminatingUnused", undeclared, "finding StartupTaintStuck")
}

func TestDryRunSettingPlansWhatARealRunThenDoes(t *testing.T) {
	settings := []string{"RELEASE_TERMINATING_CLASSES=true", "LIFT_STUCK_TAINTS=true"}
	runner := setUpFunction(t, settings...)
	createFaultyObjects(t)
	dry := connectFunction(t, env, append(settings, "DRY_RUN=true")...)
	dry.runSchedule().assertEntries("planned AMIFollowed", "planned StaleClusterCIDR", "finding SubnetsNotFound", "planned TerminatingUnused", undeclared, "planned StartupTaintLifted")
	dry.requestAction(event.SetAMI, newAMI).assertEntries("planned AMISet", "failed DryRunIsSet")
	runner.sendRequest(event.Request{Action: event.Sweep}).assertEntries(followed, healed, "finding SubnetsNotFound", finalizerRemoved, undeclared, taintRemoved)
}

func TestConcurrentInvocationsReportEachChangeOnce(t *testing.T) {
	setUpFunction(t)
	createFaultyObjects(t)
	changes, schedule := 0, testbed.ScheduledEvent()
	for _, response := range env.StartLambdaPool(t, 3, testbed.NodeClass).TryInvoke(schedule, schedule, schedule) {
		if response.Error != "" {
			t.Fatal(response.Error)
		}
		var result report.Result
		response.Decode(t, &result)
		changes += len(result.FilterByOutcome(report.Changed))
	}
	assertEqual(t, "changes", changes, 2)
}

func TestEverySampleRequestWorksOnTheRealBinary(t *testing.T) {
	setUpFunction(t)
	installDriver(t, "ebs")
	class := env.CreateEC2NodeClass(t, "default", withStaleCIDR)
	env.CreateNodePool(t, "default", "default")
	node := env.CreateNode(t, testbed.WithNodeName("ip-10-0-1-23.us-west-2.compute.internal"), withTaints(ebsTaint), testbed.WithCSIDriver(), testbed.WithAge(time.Hour))
	function := env.StartLambda(t, testbed.NodeClass)
	send := func(request, action string) {
		t.Helper()
		env.AWS.ClearCalls()
		function.Invoke(t, testbed.ReadSampleEvent(t, "request-"+request+".json"))
		if calls := env.AWS.ListCalls("events:PutEvents"); len(calls) != 1 || !strings.Contains(string(calls[0].Body), `"DetailType":"`+action+`"`) {
			t.Errorf("request %s made %d PutEvents calls, expected 1 with DetailType %s", request, len(calls), action)
		}
	}
	publishRelease("al2023@v20261215")
	send("heal", "NodeClass Healed")
	send("set-ami", "NodeClass Patched")
	send("rollback", "NodeClass Rolled Back")
	send("apply", "NodeClass Patched")
	send("taint-pool", "NodePool Patched")
	send("lift-taint", "Node Taint Lifted")
	env.ForceDelete(t, node.NodeClaim())
	env.Delete(t, class)
	send("release", "NodeClass Released")
	send("apply", "NodeClass Created")
}

func TestClusterWithoutKarpenterIsSkipped(t *testing.T) {
	bare := testbed.New(t, testbed.Options{NoKarpenter: true})
	bare.CreateNode(t)
	runner := connectFunction(t, bare)
	runner.runSchedule().assertEntries()
	runner.sendPayload(testbed.ReadSampleEvent(t, "parameter-change.json")).assertEntries("skipped NothingToDo")
	runner.sendPayload(testbed.ReadSampleEvent(t, "request-apply.json")).assertEntries("failed Error").assertContains("CRDs installed")
}

// parseSuggestedCommand converts a suggested nodemedic command into the request that the CLI would send.
func parseSuggestedCommand(args []string) event.Request {
	args = slices.DeleteFunc(args, func(word string) bool { return word == "--approve" })
	switch verb, name, rest := args[2], args[3], args[4:]; verb {
	case "taint":
		return event.Request{Action: event.TaintPool, NodePool: name, Driver: rest[1]}
	case "lift-taint":
		return event.Request{Action: event.LiftTaint, Nodes: []string{name}, Driver: rest[1]}
	case "status":
		return event.Request{Action: event.ClassStatus, NodeClass: name}
	default:
		return event.Request{Action: event.Action(verb), NodeClass: name, AMIIDs: rest}
	}
}

func TestEverySuggestedCommandWouldBeAccepted(t *testing.T) {
	runner := setUpFunction(t)
	createFaultyObjects(t)
	withForeignFinalizer := func(c *awsv1.EC2NodeClass) { c.Finalizers = append(c.Finalizers, "example.com/backup") }
	env.Delete(t, env.CreateEC2NodeClass(t, "in-use"))
	env.Delete(t, env.CreateEC2NodeClass(t, "in-use-with-finalizer", withForeignFinalizer))
	env.Delete(t, env.CreateEC2NodeClass(t, "with-finalizer", func(c *awsv1.EC2NodeClass) { c.Finalizers = nil }, withForeignFinalizer))
	env.CreateNode(t, testbed.InNodePool("a", "in-use"))
	env.CreateNode(t, testbed.InNodePool("b", "in-use-with-finalizer"), withTaints(efsTaint), testbed.WithAge(time.Hour))
	env.CreateEC2NodeClass(t, "no-status", func(c *awsv1.EC2NodeClass) { c.Status = awsv1.EC2NodeClassStatus{} })
	env.CreateEC2NodeClass(t, "edited", func(c *awsv1.EC2NodeClass) { c.Annotations["nodemedic.io/ami-history"] = "?" })
	env.CreateEC2NodeClass(t, "no-alias", withAlias("al2023@v20269999"))
	env.CreateEC2NodeClass(t, "incompatible", withFollowedParameters("/arm"))
	env.AWS.PutParameter(fakeaws.Parameter{Name: "/arm", Value: armAMI})
	env.CreateEC2NodeClass(t, "shell-characters", withFollowedParameters("/a;echo$(id)"))
	publishRelease(marchAlias)
	runner.clockOffset = 6 * time.Minute

	findings := runner.runDoctor().assertContains(`--names '/a;echo$(id)'`).entries
	assertEqual(t, "findings", len(findings), 15)
	for _, finding := range findings {
		switch args := strings.Fields(finding.Fix); args[0] + " " + args[1] {
		case "aws ssm":
		case "kubectl edit":
			runKubectl(t, "", append([]string{"get"}, args[2:]...)...)
		case "kubectl get", "kubectl describe":
			runKubectl(t, "", args[1:]...)
		default:
			request := parseSuggestedCommand(args)
			request.DryRun = true
			if entries := runner.sendRequest(request).entries; entries[0].Outcome != report.Planned {
				t.Errorf("the fix %[2]q of %[1]s returned %+[3]v, expected outcome planned", finding.Reason, finding.Fix, entries)
			}
		}
	}
}
