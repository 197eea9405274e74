//go:build deploy

package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	bridge "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// seededResources identifies the resources that exist in both moto and the fake AWS server.
type seededResources struct{ running, stopped, terminated, runningDNS, image string }

func seedEmulators(t *testing.T, moto aws.Config, fake *fakeaws.Server) seededResources {
	ctx, ec2Client := t.Context(), ec2.NewFromConfig(moto)
	image, err := ec2Client.RegisterImage(ctx, &ec2.RegisterImageInput{Name: new("nodes")})
	requireNoError(t, err)
	fake.PutImage(fakeaws.Image{ID: *image.ImageId, Name: "nodes"})

	launchOutput, err := ec2Client.RunInstances(ctx, &ec2.RunInstancesInput{
		ImageId: image.ImageId, MinCount: new(int32(3)), MaxCount: new(int32(3)),
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: "instance", Tags: []ec2types.Tag{{Key: new("eks:cluster-name"), Value: new("demo")}}}},
	})
	requireNoError(t, err)
	all := launchOutput.Instances
	for i, state := range []string{"running", "stopped", "terminated"} {
		fake.PutInstance(fakeaws.Instance{
			ID: *all[i].InstanceId, State: state, PrivateDNS: *all[i].PrivateDnsName, Tags: map[string]string{"eks:cluster-name": "demo"},
		})
	}
	resources := seededResources{*all[0].InstanceId, *all[1].InstanceId, *all[2].InstanceId, *all[0].PrivateDnsName, *image.ImageId}
	_, err = ec2Client.StopInstances(ctx, &ec2.StopInstancesInput{InstanceIds: []string{resources.stopped}})
	requireNoError(t, err)
	_, err = ec2Client.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{resources.terminated}})
	requireNoError(t, err)

	_, err = ssm.NewFromConfig(moto).PutParameter(ctx, &ssm.PutParameterInput{Name: new("/twin/ami"), Value: &resources.image, Type: "String"})
	requireNoError(t, err)
	fake.PutParameter(fakeaws.Parameter{Name: "/twin/ami", Value: resources.image})
	_, err = eks.NewFromConfig(moto).CreateCluster(ctx, &eks.CreateClusterInput{
		Name: new("twin"), RoleArn: new("arn:aws:iam::" + testbed.Account + ":role/eks"), ResourcesVpcConfig: &ekstypes.VpcConfigRequest{},
	})
	requireNoError(t, err)
	fake.UpdateCluster(func(c *fakeaws.Cluster) { c.Name = "twin" })
	_, err = sqs.NewFromConfig(moto).CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("twin")})
	requireNoError(t, err)
	fake.Enqueue("twin")
	return resources
}

// apiQuery makes a call, and returns the response fields that nodemedic reads.
type apiQuery func(context.Context, aws.Config) (string, error)

func TestFakeAWSMatchesMoto(t *testing.T) {
	t.Parallel()
	fake := fakeaws.Start()
	defer fake.Close()
	moto, local := account{startMoto(t), testbed.Region}.newConfig(), account{fake.URL, testbed.Region}.newConfig()
	resources := seedEmulators(t, moto, fake)

	const unknown, unknownImage = "i-0123456789abcdef0", "ami-0123456789abcdef0"
	for name, query := range map[string]apiQuery{
		"every instance":             queryInstances(nil),
		"instances by id":            queryInstances([]string{resources.running, resources.stopped, resources.terminated}),
		"one unknown id among ids":   queryInstances([]string{resources.running, unknown}),
		"an unknown id in a filter":  queryInstances(nil, "instance-id", resources.terminated, unknown),
		"a wildcard in a filter":     queryInstances(nil, "tag:eks:cluster-name", "de*"),
		"instances by state":         queryInstances(nil, "instance-state-name", "running", "stopped"),
		"an instance by DNS name":    queryInstances(nil, "private-dns-name", resources.runningDNS),
		"instances by tag":           queryInstances(nil, "tag:eks:cluster-name", "demo"),
		"another cluster's":          queryInstances(nil, "tag:eks:cluster-name", "other"),
		"an image by id":             queryImages(ec2.DescribeImagesInput{ImageIds: []string{resources.image}}),
		"an unknown image":           queryImages(ec2.DescribeImagesInput{ImageIds: []string{unknownImage}}),
		"an unknown image, filtered": queryImages(ec2.DescribeImagesInput{Filters: newFilter("image-id", resources.image, unknownImage)}),
		"parameters, one unknown":    queryParameters("/twin/ami", "/twin/none"),
		"eleven parameters":          queryParameters(strings.Fields("/a /b /c /d /e /f /g /h /i /j /k")...),
		"a cluster":                  queryCluster("twin"),
		"an unknown cluster":         queryCluster("none"),
		"an event":                   putEvents(1, "{}"),
		"an event that is not JSON":  putEvents(1, "{"),
		"eleven events":              putEvents(11, "{}"),
		"a message lifecycle":        queryMessageLifecycle("twin"),
		"an unknown queue":           queryMessageLifecycle("none"),
		"the caller's account":       queryCaller,
	} {
		if expected, got := runQuery(t, query, moto), runQuery(t, query, local); got != expected {
			t.Errorf("%s:\n moto:     %s\n fakeaws:  %s", name, expected, got)
		}
	}
}

func runQuery(t *testing.T, query apiQuery, config aws.Config) string {
	text, err := query(t.Context(), config)
	if refusal, refused := errors.AsType[smithy.APIError](err); refused {
		// SQS has two spellings of each code, which the SDK maps to one type.
		return fmt.Sprintf("%T %s", refusal, strings.Replace(refusal.ErrorCode(), "AWS.SimpleQueueService.NonExistentQueue", "QueueDoesNotExist", 1))
	}
	requireNoError(t, err)
	return text
}

func newFilter(nameAndValues ...string) []ec2types.Filter {
	if nameAndValues == nil {
		return nil
	}
	return []ec2types.Filter{{Name: &nameAndValues[0], Values: nameAndValues[1:]}}
}

func queryInstances(ids []string, nameAndValues ...string) apiQuery {
	return func(ctx context.Context, c aws.Config) (string, error) {
		out, err := ec2.NewFromConfig(c).DescribeInstances(ctx, &ec2.DescribeInstancesInput{
			InstanceIds: ids, Filters: newFilter(nameAndValues...), IncludeManagedResources: new(true),
		})
		if err != nil {
			return "", err
		}
		var lines []string
		for _, reservation := range out.Reservations {
			for _, i := range reservation.Instances {
				lines = append(lines, fmt.Sprintln(*reservation.OwnerId, *i.InstanceId, i.State.Name, *i.State.Code,
					*i.Placement.AvailabilityZone, i.InstanceLifecycle, *i.Tags[0].Key, *i.Tags[0].Value))
			}
		}
		slices.Sort(lines)
		return fmt.Sprint(lines), nil
	}
}

func queryImages(in ec2.DescribeImagesInput) apiQuery {
	return func(ctx context.Context, c aws.Config) (text string, err error) {
		out, err := ec2.NewFromConfig(c).DescribeImages(ctx, &in)
		if err != nil {
			return "", err
		}
		for _, i := range out.Images {
			text += fmt.Sprintln(*i.ImageId, *i.Name, i.State)
		}
		return text, nil
	}
}

func queryParameters(names ...string) apiQuery {
	return func(ctx context.Context, c aws.Config) (text string, err error) {
		out, err := ssm.NewFromConfig(c).GetParameters(ctx, &ssm.GetParametersInput{Names: names})
		if err != nil {
			return "", err
		}
		for _, p := range out.Parameters {
			text += fmt.Sprintln(*p.ARN, *p.Name, *p.Value, p.Type, p.Version, p.LastModifiedDate.IsZero())
		}
		return fmt.Sprint(text, out.InvalidParameters), nil
	}
}

func queryCluster(name string) apiQuery {
	return func(ctx context.Context, c aws.Config) (string, error) {
		out, err := eks.NewFromConfig(c).DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &name})
		if err != nil {
			return "", err
		}
		return fmt.Sprintln(*out.Cluster.Name, *out.Cluster.Arn, out.Cluster.Status), nil
	}
}

func putEvents(count int, detail string) apiQuery {
	return func(ctx context.Context, c aws.Config) (string, error) {
		entry := []bridge.PutEventsRequestEntry{{Source: new("nodemedic"), DetailType: new("Node Reaped"), Detail: &detail}}
		out, err := eventbridge.NewFromConfig(c).PutEvents(ctx, &eventbridge.PutEventsInput{Entries: slices.Repeat(entry, count)})
		if err != nil {
			return "", err
		}
		return fmt.Sprintln(out.FailedEntryCount, aws.ToString(out.Entries[0].ErrorCode), out.Entries[0].EventId != nil), nil
	}
}

// queryMessageLifecycle sends a message, receives it, polls while it is invisible, resets its visibility, receives it again and
// deletes it.
func queryMessageLifecycle(name string) apiQuery {
	return func(ctx context.Context, c aws.Config) (text string, err error) {
		client := sqs.NewFromConfig(c)
		queue, err := client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &name})
		if err != nil {
			return "", err
		}
		var handle *string
		runStep := func(_ any, stepErr error) {
			out, receiveErr := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: queue.QueueUrl})
			if err = errors.Join(err, stepErr, receiveErr); err != nil {
				return
			}
			text += "|"
			for _, message := range out.Messages {
				text, handle = text+*message.Body, message.ReceiptHandle
			}
		}
		runStep(client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: queue.QueueUrl, MessageBody: new("letter")}))
		runStep(nil, nil)
		runStep(client.ChangeMessageVisibility(ctx, &sqs.ChangeMessageVisibilityInput{QueueUrl: queue.QueueUrl, ReceiptHandle: handle}))
		runStep(client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: queue.QueueUrl, ReceiptHandle: handle}))
		return text, err
	}
}

func queryCaller(ctx context.Context, c aws.Config) (string, error) {
	out, err := sts.NewFromConfig(c).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return "", err
	}
	return *out.Account, nil
}
