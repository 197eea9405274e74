package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// maxStatusIDsPerCall is the maximum number of IDs in one DescribeInstanceStatus call.
const maxStatusIDsPerCall = 100

// DescribeInstanceStatuses returns the status of the instances among ids that exist, in any state. After an error there is
// no partial result. It makes no call if ids is empty.
func (c *Client) DescribeInstanceStatuses(ctx context.Context, ids []instance.ID) (map[instance.ID]instance.Status, error) {
	results := map[instance.ID]instance.Status{}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(ids))), maxStatusIDsPerCall) {
		// One unknown ID fails the whole call, so the call is repeated without the IDs in the error message.
		for len(chunk) > 0 {
			err := c.describeStatuses(ctx, &ec2.DescribeInstanceStatusInput{InstanceIds: formatInstanceIDs(chunk), IncludeAllInstances: aws.Bool(true)}, results)
			if err == nil {
				break
			}
			unknown, previousCount := parseNotFoundIDs(err), len(chunk)
			chunk = slices.DeleteFunc(chunk, func(id instance.ID) bool { return slices.Contains(unknown, id) })
			if len(chunk) == previousCount {
				return nil, err
			}
		}
	}
	return results, nil
}

// ListScheduledMaintenance returns the status of every running instance in the region that has a scheduled event.
func (c *Client) ListScheduledMaintenance(ctx context.Context) (map[instance.ID]instance.Status, error) {
	results := map[instance.ID]instance.Status{}
	eventFilter := types.Filter{Name: aws.String("event.code")}
	for _, code := range types.EventCode("").Values() {
		eventFilter.Values = append(eventFilter.Values, string(code))
	}
	if err := c.describeStatuses(ctx, &ec2.DescribeInstanceStatusInput{Filters: []types.Filter{eventFilter}, MaxResults: aws.Int32(1000)}, results); err != nil {
		return nil, err
	}
	return results, nil
}

// ProbeDescribeInstanceStatus returns a probe that reads the status of a nonexistent instance.
func ProbeDescribeInstanceStatus() Probe {
	return Probe{"ec2:DescribeInstanceStatus", func(ctx context.Context, c *Client) error {
		_, err := c.DescribeInstanceStatuses(ctx, []instance.ID{"i-00000000000000000"})
		return err
	}}
}

// parseNotFoundIDs returns the instance IDs in an InvalidInstanceID.NotFound error.
func parseNotFoundIDs(err error) []instance.ID {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok && apiErr.ErrorCode() == "InvalidInstanceID.NotFound" {
		return instance.ExtractIDs(apiErr.ErrorMessage())
	}
	return nil
}

func (c *Client) describeStatuses(ctx context.Context, input *ec2.DescribeInstanceStatusInput, statuses map[instance.ID]instance.Status) error {
	input.IncludeManagedResources = aws.Bool(true)
	for pages := ec2.NewDescribeInstanceStatusPaginator(c.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return fmt.Errorf("describe instance status: %w", err)
		}
		for _, item := range page.InstanceStatuses {
			status := convertStatus(item)
			statuses[status.ID] = status
		}
	}
	return nil
}

func convertStatus(item types.InstanceStatus) instance.Status {
	status := instance.Status{ID: instance.ID(aws.ToString(item.InstanceId)), System: convertStatusCheck(item.SystemStatus), Instance: convertStatusCheck(item.InstanceStatus)}
	if item.InstanceState != nil {
		status.State = instance.State(item.InstanceState.Name)
	}
	for _, event := range item.Events {
		// EC2 returns a completed or canceled event for up to a week, and marks it only in the description.
		description := aws.ToString(event.Description)
		if !strings.Contains(description, "[Completed]") && !strings.Contains(description, "[Cancel") {
			status.Events = append(status.Events, instance.ScheduledEvent{
				ID: aws.ToString(event.InstanceEventId), Code: string(event.Code), NotBefore: aws.ToTime(event.NotBefore),
			})
		}
	}
	return status
}

func convertStatusCheck(summary *types.InstanceStatusSummary) instance.Check {
	if summary == nil {
		return instance.Check{}
	}
	check := instance.Check{Status: string(summary.Status)}
	for _, detail := range summary.Details {
		if detail.ImpairedSince != nil {
			check.ImpairedSince = *detail.ImpairedSince
		}
	}
	return check
}
