package nodeclass_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const (
	healed      = "changed StaleClusterCIDR"
	patchStatus = "patch ec2nodeclasses/status"
)

func setConditionFalse(c *awsv1.EC2NodeClass, kind, reason, message string) {
	for i, condition := range c.Status.Conditions {
		if condition.Type == kind {
			c.Status.Conditions[i].Status, c.Status.Conditions[i].Reason, c.Status.Conditions[i].Message = metav1.ConditionFalse, reason, message
		}
	}
}

func withStaleCIDR(c *awsv1.EC2NodeClass) {
	setConditionFalse(c, status.ConditionReady, "NodeClassNotReady", "Failed to detect the cluster CIDR")
}

func withFailedCondition(kind, reason string) func(*awsv1.EC2NodeClass) {
	return func(c *awsv1.EC2NodeClass) {
		setConditionFalse(c, kind, reason, "condition message")
		setConditionFalse(c, status.ConditionReady, "UnhealthyDependents", kind+"=False")
	}
}

func TestStaleCIDRHealRemovesOneConditionAndBacksOff(t *testing.T) {
	runner := setUpFunction(t)
	class := env.CreateEC2NodeClass(t, "default", withStaleCIDR)
	staleConditions := slices.Clone(class.Status.Conditions)
	restoreFailure := func() { env.UpdateStatus(t, class, func() { class.Status.Conditions = slices.Clone(staleConditions) }) }

	runner.runSchedule().assertEntries(healed).assertWrites(patchClass, patchStatus)
	after := getClass(t, "default")
	assertEqual(t, "conditions", after.Status.Conditions, slices.DeleteFunc(slices.Clone(staleConditions), func(c status.Condition) bool { return c.Type == awsv1.ConditionTypeSubnetsReady }))
	assertEqual(t, "generation", after.Generation, class.Generation)

	runner.clockOffset = 30 * time.Minute
	runner.runSchedule().assertEntries("finding KarpenterSilent").assertWrites()

	var minutes []int
	for minute := 5; minute <= 200; minute += 5 {
		runner.clockOffset = time.Duration(minute) * time.Minute
		restoreFailure()
		if len(runner.runSchedule().writes) > 0 {
			minutes = append(minutes, minute)
		}
	}
	assertEqual(t, "the minutes of later heals", minutes, []int{5, 15, 35, 70, 130, 190})
	restoreFailure()
	runner.requestAction(event.Heal).assertEntries(healed)
}

func TestCachedAuthFailureGetsANewAnnotationAndNoStatusWrite(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", withFailedCondition(awsv1.ConditionTypeValidationSucceeded, "RunInstancesAuthCheckFailed"))
	runner.runSchedule().assertEntries("changed AuthCheckFailed").assertWrites(patchClass)
	first := getClass(t, "default").Annotations["nodemedic.io/heal"]
	runner.runSchedule().assertEntries("finding AuthCheckFailed").assertContains("denied ec2:RunInstances").assertWrites()
	runner.clockOffset = 5 * time.Minute
	runner.runSchedule().assertEntries("changed AuthCheckFailed")
	if getClass(t, "default").Annotations["nodemedic.io/heal"] == first {
		t.Errorf("annotation nodemedic.io/heal is still %q, expected a new value, which invalidates Karpenter's cache", first)
	}
}

func TestPersistentFaultIsReportedWithoutWrites(t *testing.T) {
	for _, test := range []struct {
		edit              func(*awsv1.EC2NodeClass)
		reason, substring string
	}{
		{withFailedCondition(awsv1.ConditionTypeSubnetsReady, "SubnetsNotFound"), "SubnetsNotFound", "match no subnet"},
		{withFailedCondition(awsv1.ConditionTypeAMIsReady, "AMINotFound"), "AMINotFound", "match no available AMI"},
		{withFailedCondition(awsv1.ConditionTypeValidationSucceeded, "ClusterCIDRResolutionFailed"), "ClusterCIDRResolutionFailed", "recovers automatically"},
		{func(c *awsv1.EC2NodeClass) {
			withFailedCondition(awsv1.ConditionTypeSecurityGroupsReady, "SecurityGroupsNotFound")(c)
			withStaleCIDR(c)
		}, "SecurityGroupsNotFound", "match no security group"},
		{func(c *awsv1.EC2NodeClass) {
			setConditionFalse(c, status.ConditionReady, "Novel", "cannot parse "+*c.Spec.UserData)
		}, "NotReady", "(Novel): cannot parse"},
		{func(c *awsv1.EC2NodeClass) { c.Status = awsv1.EC2NodeClassStatus{} }, "KarpenterSilent", "Karpenter is running"},
	} {
		runner := setUpFunction(t)
		runner.clockOffset = 6 * time.Minute
		env.CreateEC2NodeClass(t, "default", withSecret, test.edit)
		runner.runSchedule().assertEntries("finding " + test.reason).assertContains(test.substring).assertWrites()
		runner.requestAction(event.Heal).assertEntries("failed " + test.reason).assertWrites()
	}
}

func TestHealRequestOverridesDisabledSetting(t *testing.T) {
	runner := setUpFunction(t, "HEAL_NODECLASSES=false")
	env.CreateEC2NodeClass(t, "default", withStaleCIDR)
	env.CreateEC2NodeClass(t, "opted-out", withStaleCIDR, withIgnoreLabel)
	env.CreateEC2NodeClass(t, "faulty", withFailedCondition(awsv1.ConditionTypeSubnetsReady, "SubnetsNotFound"))
	runner.runSchedule().assertEntries("finding StaleClusterCIDR", "finding SubnetsNotFound").assertWrites()
	runner.sendRequest(event.Request{Action: event.Heal}).assertEntries(healed, "finding SubnetsNotFound").assertWrites(patchClass, patchStatus)
	runner.sendRequest(event.Request{Action: event.Heal, NodeClass: "opted-out"}).assertEntries("failed Ignored")
	runner.sendRequest(event.Request{Action: event.Heal, NodeClass: "absent"}).assertEntries("failed NotFound")
}

func TestConcurrentlyRecoveredClassKeepsItsConditions(t *testing.T) {
	setUpFunction(t)
	class := env.CreateEC2NodeClass(t, "default")
	healthyConditions := slices.Clone(class.Status.Conditions)
	env.UpdateStatus(t, class, func() { withStaleCIDR(class) })
	connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Subresource == "status" {
			env.UpdateStatus(t, class, func() { class.Status.Conditions = slices.Clone(healthyConditions) })
		}
	}).runSchedule()
	assertEqual(t, "conditions", getClass(t, "default").Status.Conditions, healthyConditions)
}

func TestStoredBackOffOfVersionOneIsRead(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", withStaleCIDR, func(c *awsv1.EC2NodeClass) {
		c.Annotations["nodemedic.io/heal"] = fmt.Sprintf(`{"version":1,"attempts":3,"last":%q}`, time.Now().UTC().Format(time.RFC3339))
	})
	runner.clockOffset = 15 * time.Minute
	runner.runSchedule().assertEntries("finding StaleClusterCIDR").assertContains("3 heals")
	runner.clockOffset = 17 * time.Minute
	runner.runSchedule().assertEntries(healed)
}
