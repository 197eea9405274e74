// Package scaling is the EC2 Auto Scaling client, which only the drainer uses.
package scaling

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/smithy-go"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// maxNamesPerCall is the maximum number of group names or instance IDs in one call.
const maxNamesPerCall = 50

// Client calls Auto Scaling.
type Client struct{ api *autoscaling.Client }

// New returns a client with the configuration of c, including its dry-run mode.
func New(c *aws.Client) Client { return Client{autoscaling.NewFromConfig(c.Config())} }

// Member is an instance of a group, or of its warm pool.
type Member struct {
	ID    instance.ID
	Group string
	State string // the lifecycle state
}

// IsWaiting reports whether the instance is in a lifecycle state that waits for a termination hook.
func (m Member) IsWaiting() bool {
	return slices.Contains([]string{"Terminating:Wait", "Warmed:Pending:Wait", "Warmed:Terminating:Wait", "ReplacingRootVolume:Wait"}, m.State)
}

// IsInService reports whether the lifecycle state is InService.
func (m Member) IsInService() bool { return m.State == "InService" }

// DescribeMembers returns the instances among ids that belong to a group. It makes no call if ids is empty.
func (c Client) DescribeMembers(ctx context.Context, ids []instance.ID) (map[instance.ID]Member, error) {
	members := map[instance.ID]Member{}
	for chunk := range slices.Chunk(ids, maxNamesPerCall) {
		input := &autoscaling.DescribeAutoScalingInstancesInput{}
		for _, id := range chunk {
			input.InstanceIds = append(input.InstanceIds, string(id))
		}
		for pages := autoscaling.NewDescribeAutoScalingInstancesPaginator(c.api, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, fmt.Errorf("describe Auto Scaling instances: %w", err)
			}
			for _, item := range page.AutoScalingInstances {
				id := instance.ID(awssdk.ToString(item.InstanceId))
				members[id] = Member{ID: id, Group: awssdk.ToString(item.AutoScalingGroupName), State: awssdk.ToString(item.LifecycleState)}
			}
		}
	}
	return members, nil
}

// ListWaitingMembers returns the instances in groups and their warm pools that wait for a lifecycle hook. It makes no call
// if groups is empty.
func (c Client) ListWaitingMembers(ctx context.Context, groups []string) ([]Member, error) {
	var waiting []Member
	for chunk := range slices.Chunk(groups, maxNamesPerCall) {
		input := &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: chunk}
		for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(c.api, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, fmt.Errorf("describe Auto Scaling groups: %w", err)
			}
			for _, group := range page.AutoScalingGroups {
				members, err := c.listGroupMembers(ctx, group)
				if err != nil {
					return nil, err
				}
				waiting = append(waiting, slices.DeleteFunc(members, func(m Member) bool { return !m.IsWaiting() })...)
			}
		}
	}
	return waiting, nil
}

func (c Client) listGroupMembers(ctx context.Context, group types.AutoScalingGroup) ([]Member, error) {
	instances := group.Instances
	if group.WarmPoolConfiguration != nil {
		input := &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: group.AutoScalingGroupName}
		for pages := autoscaling.NewDescribeWarmPoolPaginator(c.api, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, fmt.Errorf("describe the warm pool of %s: %w", awssdk.ToString(group.AutoScalingGroupName), err)
			}
			instances = append(instances, page.Instances...)
		}
	}
	members := make([]Member, len(instances))
	for i, item := range instances {
		members[i] = Member{ID: instance.ID(awssdk.ToString(item.InstanceId)), Group: awssdk.ToString(group.AutoScalingGroupName), State: string(item.LifecycleState)}
	}
	return members, nil
}

// Hook is a group's termination lifecycle hook.
type Hook struct {
	Group, Name string
	// HeartbeatTimeout is the maximum time between heartbeats. GlobalTimeout is the maximum total wait time.
	HeartbeatTimeout, GlobalTimeout time.Duration
}

// ListTerminationHooks returns a group's termination hooks.
func (c Client) ListTerminationHooks(ctx context.Context, group string) ([]Hook, error) {
	output, err := c.api.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if err != nil {
		return nil, fmt.Errorf("describe the lifecycle hooks of %s: %w", group, err)
	}
	var hooks []Hook
	for _, hook := range output.LifecycleHooks {
		if awssdk.ToString(hook.LifecycleTransition) == "autoscaling:EC2_INSTANCE_TERMINATING" {
			hooks = append(hooks, Hook{
				Group: group, Name: awssdk.ToString(hook.LifecycleHookName),
				HeartbeatTimeout: time.Duration(awssdk.ToInt32(hook.HeartbeatTimeout)) * time.Second, GlobalTimeout: time.Duration(awssdk.ToInt32(hook.GlobalTimeout)) * time.Second,
			})
		}
	}
	return hooks, nil
}

// ErrNoLifecycleAction means that the instance has no active action for the hook: it completed, timed out or never started.
var ErrNoLifecycleAction = errors.New("the instance has no active lifecycle action for the hook")

// RecordHeartbeat restarts the heartbeat timeout of hook for instance id.
func (c Client) RecordHeartbeat(ctx context.Context, group, hook string, id instance.ID) error {
	_, err := c.api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &group, LifecycleHookName: &hook, InstanceId: awssdk.String(string(id)),
	})
	return wrapLifecycleActionError("send a heartbeat to", hook, err)
}

// CompleteLifecycleAction completes the action of hook for instance id with the result CONTINUE. ABANDON would skip the
// group's other hooks.
func (c Client) CompleteLifecycleAction(ctx context.Context, group, hook string, id instance.ID) error {
	_, err := c.api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &group, LifecycleHookName: &hook, InstanceId: awssdk.String(string(id)), LifecycleActionResult: awssdk.String("CONTINUE"),
	})
	return wrapLifecycleActionError("complete", hook, err)
}

func wrapLifecycleActionError(verb, hook string, err error) error {
	switch {
	case aws.IgnoreDryRunError(err) == nil:
		return nil
	case isValidationError(err):
		return ErrNoLifecycleAction
	}
	return fmt.Errorf("%s lifecycle hook %s: %w", verb, hook, err)
}

// isValidationError reports whether Auto Scaling authorized the call, but found no matching resource or action.
func isValidationError(err error) bool {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	return ok && strings.HasPrefix(apiErr.ErrorCode(), "Validation")
}
