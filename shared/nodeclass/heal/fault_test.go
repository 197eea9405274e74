package heal

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func TestDiagnoseFault(t *testing.T) {
	now := time.Now()
	newFailedCondition := func(kind, reason string) metav1.Condition {
		return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason}
	}
	unknownFor := func(age time.Duration) metav1.Condition {
		return metav1.Condition{Type: "Ready", Status: metav1.ConditionUnknown, LastTransitionTime: metav1.NewTime(now.Add(-age))}
	}
	type conditions = []metav1.Condition
	subnets := metav1.Condition{Type: "SubnetsReady", Status: metav1.ConditionTrue}
	unhealthyCondition, cidr := newFailedCondition("Ready", "UnhealthyDependents"), newFailedCondition("Ready", "NodeClassNotReady")
	cidr.Message = "Failed to detect the cluster CIDR"
	for name, test := range map[string]struct {
		conditions  conditions
		reason      report.Reason
		remediation remediation
	}{
		"Ready":                           {conditions{{Type: "Ready", Status: metav1.ConditionTrue}}, "", remediationNone},
		"just created":                    {conditions{unknownFor(time.Minute)}, "", remediationNone},
		"Unknown past the timeout":        {conditions{unknownFor(reconcileTimeout)}, report.KarpenterSilent, remediationNone},
		"the CIDR bug":                    {conditions{cidr, subnets}, report.StaleClusterCIDR, remediationRemoveCondition},
		"healed and not reconciled":       {conditions{cidr}, report.KarpenterSilent, remediationNone},
		"the CIDR bug with another fault": {conditions{cidr, subnets, newFailedCondition("AMIsReady", "AMINotFound")}, report.AMINotFound, remediationNone},
		"a cached denial":                 {conditions{unhealthyCondition, newFailedCondition("ValidationSucceeded", "CreateFleetAuthCheckFailed")}, report.AuthCheckFailed, remediationUpdateAnnotation},
		"a fault and its dependent":       {conditions{unhealthyCondition, newFailedCondition("ValidationSucceeded", "DependenciesNotReady"), newFailedCondition("SubnetsReady", "SubnetsNotFound")}, report.SubnetsNotFound, remediationNone},
		"a later release's reason":        {conditions{unhealthyCondition, newFailedCondition("DisksReady", "DisksNotFound")}, report.NotReady, remediationNone},
	} {
		actual := diagnoseFault(&karpenter.NodeClass{Status: karpenter.ClassStatus{Conditions: test.conditions}}, now)
		if actual.reason != test.reason || actual.remediation != test.remediation {
			t.Errorf("%s: fault is %+v, expected reason %v and remediation %v", name, actual, test.reason, test.remediation)
		}
	}
}

func TestBackoffDoublesUpToOneHour(t *testing.T) {
	last := time.Now()
	for attempts, expected := range map[int]time.Duration{1: 4 * time.Minute, 2: 8 * time.Minute, 4: 32 * time.Minute, 5: time.Hour, 1000: time.Hour} {
		if actual := (backoffState{Attempts: attempts, LastAttemptTime: last}).getNextAttemptTime().Sub(last); actual != expected {
			t.Errorf("after %d heals: got %s, expected %s", attempts, actual, expected)
		}
	}
}
