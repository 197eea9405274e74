package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/smithy-go"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

// Probe tests one permission with an AWS call that has no side effects.
type Probe struct {
	Action string // the IAM action name
	Call   func(ctx context.Context, c *Client) error
}

// ProbeDescribeCluster returns a probe that reads the cluster's endpoint.
func ProbeDescribeCluster() Probe {
	return Probe{"eks:DescribeCluster", func(ctx context.Context, c *Client) error {
		_, _, err := c.GetEndpoint(ctx)
		return err
	}}
}

// ProbeGetCallerIdentity returns a probe that reads the caller's ARN.
func ProbeGetCallerIdentity() Probe {
	return Probe{"sts:GetCallerIdentity", func(ctx context.Context, c *Client) error {
		_, err := c.GetCallerIdentity(ctx)
		return err
	}}
}

// ProbeDescribeInstances returns a probe that describes a nonexistent instance.
func ProbeDescribeInstances() Probe {
	return Probe{"ec2:DescribeInstances", func(ctx context.Context, c *Client) error {
		_, err := c.DescribeInstances(ctx, []instance.ID{"i-00000000000000000"})
		return err
	}}
}

// ProbeDescribeImages returns a probe that describes a nonexistent AMI.
func ProbeDescribeImages() Probe {
	return Probe{"ec2:DescribeImages", func(ctx context.Context, c *Client) error {
		_, err := c.DescribeImages(ctx, []string{"ami-00000000000000000"})
		return err
	}}
}

// ProbePutEvents returns a probe that sends an entry with invalid JSON to bus. IAM authorizes the call, and no event is
// published.
func ProbePutEvents(bus string) Probe {
	return Probe{"events:PutEvents", func(ctx context.Context, c *Client) error { return putMalformedEvent(WithDryRunExemption(ctx), c, bus) }}
}

func putMalformedEvent(ctx context.Context, c *Client, bus string) error {
	output, err := c.events.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: []types.PutEventsRequestEntry{{
		EventBusName: &bus, Source: aws.String(EventSource), DetailType: aws.String("Access Check"), Detail: aws.String("not an event"),
	}}})
	if err != nil {
		return err
	}
	for _, entry := range output.Entries {
		if code := aws.ToString(entry.ErrorCode); code != "" && code != "MalformedDetail" {
			return &smithy.GenericAPIError{Code: code, Message: aws.ToString(entry.ErrorMessage)}
		}
	}
	return nil
}
