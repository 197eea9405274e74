package scaling

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// NewProbes returns a probe for each call that the drainer makes for groups. The writes specify a nonexistent instance, so
// they have no effect.
func NewProbes(groups []string) []aws.Probe {
	if len(groups) == 0 {
		return nil
	}
	const hook, nonexistentID = "nodemedic-check", instance.ID("i-00000000000000000")
	// IAM scopes only the writes by group, so the reads are tested with one group.
	newProbe := func(action string, groups []string, call func(ctx context.Context, c Client, group string) error) aws.Probe {
		return aws.Probe{Action: "autoscaling:" + action, Call: func(ctx context.Context, c *aws.Client) error {
			for _, group := range groups {
				if err := call(aws.WithDryRunExemption(ctx), New(c), group); err != nil && !errors.Is(err, ErrNoLifecycleAction) && !isValidationError(err) {
					return err
				}
			}
			return nil
		}}
	}
	return []aws.Probe{
		newProbe("DescribeAutoScalingGroups", groups[:1], func(ctx context.Context, c Client, group string) error {
			_, err := c.ListWaitingMembers(ctx, []string{group})
			return err
		}),
		newProbe("DescribeAutoScalingInstances", groups[:1], func(ctx context.Context, c Client, _ string) error {
			_, err := c.DescribeMembers(ctx, []instance.ID{nonexistentID})
			return err
		}),
		newProbe("DescribeLifecycleHooks", groups[:1], func(ctx context.Context, c Client, group string) error {
			_, err := c.ListTerminationHooks(ctx, group)
			return err
		}),
		newProbe("DescribeWarmPool", groups[:1], func(ctx context.Context, c Client, group string) error {
			_, err := c.api.DescribeWarmPool(ctx, &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: &group})
			return err
		}),
		newProbe("RecordLifecycleActionHeartbeat", groups, func(ctx context.Context, c Client, group string) error {
			return c.RecordHeartbeat(ctx, group, hook, nonexistentID)
		}),
		newProbe("CompleteLifecycleAction", groups, func(ctx context.Context, c Client, group string) error {
			return c.CompleteLifecycleAction(ctx, group, hook, nonexistentID)
		}),
	}
}
