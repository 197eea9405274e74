package heal

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/nodeclass/spec"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// RemovedConditionType is the condition that a heal removes. Karpenter restores it, and that transition recomputes Ready.
const RemovedConditionType = "SubnetsReady"

// reconcileTimeout is how long the Ready condition may be Unknown or absent before that is a finding.
const reconcileTimeout = 5 * time.Minute

const listKarpenterPodsCommand = "kubectl get pods -A -o wide -l app.kubernetes.io/name=karpenter"

type remediation int

const (
	remediationNone remediation = iota
	remediationRemoveCondition
	remediationUpdateAnnotation
)

// fault is the cause and remediation of a class that is not Ready. It is zero for a Ready class.
type fault struct {
	reason      report.Reason
	description string
	remediation remediation
	fix         string
}

// reasonDescriptions maps Karpenter's condition reasons to explanations.
var reasonDescriptions = map[report.Reason]string{
	report.AMINotFound:                 "amiSelectorTerms match no available AMI",
	report.UnsupportedAlias:            "the AMI alias has no image for this Kubernetes version",
	report.SubnetsNotFound:             "subnetSelectorTerms match no subnet: check the subnets' tags",
	report.SecurityGroupsNotFound:      "securityGroupSelectorTerms match no security group: check the groups' tags",
	report.PlacementGroupNotFound:      "the placement group does not exist",
	report.InstanceProfileNotFound:     "the instance profile does not exist",
	report.TagValidationFailed:         "spec.tags has a key that Karpenter reserves",
	report.UserDataSizeLimitExceeded:   "userData, including Karpenter's additions, exceeds the EC2 size limit",
	report.ClusterCIDRResolutionFailed: "Karpenter cannot call eks:DescribeCluster; it recovers automatically when the call succeeds",
}

// explainCondition returns the reason and description of a failed condition. An unrecognized reason maps to NotReady.
func explainCondition(cause metav1.Condition, class *karpenter.NodeClass) (report.Reason, string) {
	if description, known := reasonDescriptions[report.Reason(cause.Reason)]; known {
		return report.Reason(cause.Reason), description
	}
	return report.NotReady, describeCondition(cause, class)
}

func diagnoseFault(class *karpenter.NodeClass, now time.Time) fault {
	conditions := class.Status.Conditions
	ready := cmp.Or(meta.FindStatusCondition(conditions, readyCondition), &metav1.Condition{LastTransitionTime: class.CreationTimestamp})
	if ready.Status == metav1.ConditionTrue {
		return fault{}
	}
	healCommand := plan.FormatCommand("nodeclass", "heal", class.Name)
	editCommand := shell.FormatCommand("kubectl", "edit", "ec2nodeclass", class.Name)
	unmetConditions := slices.DeleteFunc(slices.Clone(conditions), func(c metav1.Condition) bool { return c.Type == readyCondition || c.Status == metav1.ConditionTrue })
	causes := slices.DeleteFunc(slices.Clone(unmetConditions), func(c metav1.Condition) bool {
		return c.Status != metav1.ConditionFalse || c.Reason == "DependenciesNotReady"
	})
	staleCIDR := ready.Status == metav1.ConditionFalse && ready.Reason == "NodeClassNotReady" &&
		ready.Message == "Failed to detect the cluster CIDR" && len(unmetConditions) == 0
	switch {
	case staleCIDR && meta.FindStatusCondition(conditions, RemovedConditionType) == nil:
		return fault{report.KarpenterSilent, "Karpenter has not reconciled the class since the last heal: check that Karpenter is running", remediationNone, listKarpenterPodsCommand}
	case staleCIDR:
		return fault{report.StaleClusterCIDR, "an eks:DescribeCluster call failed, and Karpenter does not clear the stale condition", remediationRemoveCondition, healCommand}
	case len(causes) == 1 && strings.HasSuffix(causes[0].Reason, "AuthCheckFailed"):
		apiAction := strings.TrimSuffix(causes[0].Reason, "AuthCheckFailed")
		return fault{report.AuthCheckFailed, fmt.Sprintf("Karpenter's IAM role was denied ec2:%s, and Karpenter caches the denial for 30 minutes", apiAction), remediationUpdateAnnotation, healCommand}
	case len(causes) > 0:
		description := make([]string, len(causes))
		for i, cause := range causes {
			_, description[i] = explainCondition(cause, class)
		}
		reason, _ := explainCondition(causes[0], class)
		return fault{reason, strings.Join(description, ", and "), remediationNone, editCommand}
	case ready.Status == metav1.ConditionFalse:
		return fault{report.NotReady, describeCondition(*ready, class), remediationNone, editCommand}
	case now.Sub(ready.LastTransitionTime.Time) >= reconcileTimeout:
		return fault{report.KarpenterSilent, "Karpenter has not set the Ready condition: check that Karpenter is running, and read its log", remediationNone, listKarpenterPodsCommand}
	}
	return fault{}
}

// DescribeUnmetConditions describes the conditions that are not True.
func DescribeUnmetConditions(class *karpenter.NodeClass) (lines []string) {
	for _, condition := range class.Status.Conditions {
		if condition.Status != metav1.ConditionTrue {
			lines = append(lines, describeCondition(condition, class))
		}
	}
	return lines
}

func describeCondition(c metav1.Condition, class *karpenter.NodeClass) string {
	return fmt.Sprintf("%s is %s (%s): %.500s", c.Type, c.Status, c.Reason, spec.Redact(c.Message, class.Spec))
}
