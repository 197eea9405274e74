package testbed

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
)

// LifecycleEvent returns the event for an instance that is waiting on a termination hook of group.
func LifecycleEvent(instanceID, group, hook string) []byte {
	return NewEvent("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", time.Now(), fmt.Sprintf(
		`{"LifecycleActionToken":%q,"AutoScalingGroupName":%q,"LifecycleHookName":%q,"EC2InstanceId":%q,"LifecycleTransition":"autoscaling:EC2_INSTANCE_TERMINATING"}`,
		uuid.NewUUID(), group, hook, instanceID))
}

// RebalanceEvent returns a rebalance recommendation for a spot instance.
func RebalanceEvent(instanceID string, issueTime time.Time) []byte {
	return NewEvent("aws.ec2", "EC2 Instance Rebalance Recommendation", issueTime, fmt.Sprintf(`{"instance-id":%q}`, instanceID))
}

// HealthEvent returns a scheduled maintenance event for entities, each an instance ID or an ARN.
func HealthEvent(entities ...string) []byte {
	return NewEvent("aws.health", "AWS Health Event", time.Now(), fmt.Sprintf(
		`{"service":"EC2","eventTypeCategory":"scheduledChange","eventRegion":%q,"affectedEntities":[{"entityValue":"%s"}]}`,
		Region, strings.Join(entities, `"},{"entityValue":"`)))
}

// CapacityBlockEvent returns the expiration warning for a capacity block that ends at endTime.
func CapacityBlockEvent(reservationID string, endTime time.Time) []byte {
	return NewEvent("aws.ec2", "Capacity Block Expiration Warning", time.Now(), fmt.Sprintf(
		`{"capacity-reservation-id":%q,"end-date":%q}`, reservationID, endTime.UTC().Format(time.RFC3339)))
}
