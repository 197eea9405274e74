package fakeaws_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func startServer(t *testing.T) (*fakeaws.Server, aws.Config) {
	server := fakeaws.Start()
	t.Cleanup(server.Close)
	id, secret := fakeaws.Credentials("reaper")
	return server, aws.Config{
		Region: fakeaws.Region, BaseEndpoint: &server.URL, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(id, secret, ""),
	}
}

func getErrorCode(err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	}
	return fmt.Sprint(err)
}

func TestDescribeInstancesMatchesEC2EdgeCases(t *testing.T) {
	server, config := startServer(t)
	const running, terminated, managed, foreign, tooNew = "i-00000001", "i-00000002", "i-00000003", "i-00000004", "i-00000005"
	server.PutInstance(fakeaws.Instance{ID: running, PrivateDNS: "a", Tags: map[string]string{"kubernetes.io/cluster/demo": "owned"}})
	server.PutInstance(fakeaws.Instance{ID: terminated, PrivateDNS: "a", State: "terminated"})
	server.PutInstance(fakeaws.Instance{ID: managed, Managed: true})
	server.PutInstance(fakeaws.Instance{ID: foreign, OtherAccount: true})
	server.PutInstance(fakeaws.Instance{ID: tooNew, Invisible: true})
	server.SetInstancePagination(1, true)
	type input = ec2.DescribeInstancesInput
	filter := func(name string, values ...string) input {
		return input{Filters: []ec2types.Filter{{Name: &name, Values: values}}}
	}
	for name, c := range map[string]struct {
		in       input
		expected string
	}{
		"no ids list everything":                {input{}, running + " " + terminated},
		"IncludeManagedResources":               {input{IncludeManagedResources: new(true)}, running + " " + terminated + " " + managed},
		"an unknown id fails the call":          {input{InstanceIds: []string{running, tooNew}}, "InvalidInstanceID.NotFound"},
		"other accounts are omitted":            {input{InstanceIds: []string{running, foreign}}, running},
		"a malformed id":                        {input{InstanceIds: []string{"i-*"}}, "InvalidInstanceID.Malformed"},
		"ids with MaxResults":                   {input{InstanceIds: []string{running}, MaxResults: new(int32(5))}, "InvalidParameterCombination"},
		"the filter omits an unknown id":        {filter("instance-id", running, tooNew), running},
		"filters take wildcards":                {filter("tag-key", "kubernetes.io/*"), running},
		"a tag's value":                         {filter("tag:kubernetes.io/cluster/demo", "shared"), ""},
		"a state":                               {filter("instance-state-name", "terminated"), terminated},
		"terminated instances have no DNS name": {filter("private-dns-name", "a"), running},
		"201 values":                            {filter("instance-id", slices.Repeat([]string{running}, 201)...), "FilterLimitExceeded"},
	} {
		var actual []string
		for pages := ec2.NewDescribeInstancesPaginator(ec2.NewFromConfig(config), &c.in); pages.HasMorePages(); {
			page, err := pages.NextPage(t.Context())
			if err != nil {
				actual = append(actual, getErrorCode(err))
				break
			}
			for _, reservation := range page.Reservations {
				actual = append(actual, *reservation.Instances[0].InstanceId)
			}
		}
		if strings.Join(actual, " ") != c.expected {
			t.Errorf("%s: got %q, expected %q", name, actual, c.expected)
		}
	}
}

func TestFaultsReachTheSDKInEachProtocol(t *testing.T) {
	server, config := startServer(t)
	server.SetHook(fakeaws.AllOperations, fakeaws.Deny)
	server.SetHook("ec2:DescribeImages", fakeaws.ForFirstCalls(1, fakeaws.Throttle))
	images := func() error {
		_, err := ec2.NewFromConfig(config).DescribeImages(t.Context(), &ec2.DescribeImagesInput{ImageIds: []string{"ami-1"}})
		return err
	}
	_, stsErr := sts.NewFromConfig(config).GetCallerIdentity(t.Context(), nil)
	_, ssmErr := ssm.NewFromConfig(config).GetParameter(t.Context(), &ssm.GetParameterInput{Name: new("/a")})
	actual := []string{getErrorCode(stsErr), getErrorCode(ssmErr), getErrorCode(images()), getErrorCode(images())}
	if expected := []string{"AccessDenied", "AccessDeniedException", "RequestLimitExceeded", "InvalidAMIID.NotFound"}; !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
	if calls := server.ListCalls("ec2:DescribeImages"); len(calls) != 2 || calls[0].Role != "reaper" || calls[0].ListParam("ImageId")[0] != "ami-1" {
		t.Errorf("expected two calls by reaper for ami-1, got %+v", calls)
	}

	server.ClearFaults()
	if identity, err := sts.NewFromConfig(config).GetCallerIdentity(t.Context(), nil); err != nil || *identity.Account != fakeaws.Account {
		t.Errorf("expected the test account, got identity %+v and error %v", identity, err)
	}
	_, err := eks.NewFromConfig(config).DescribeCluster(t.Context(), &eks.DescribeClusterInput{Name: new("absent")})
	if _, ok := errors.AsType[*ekstypes.ResourceNotFoundException](err); !ok {
		t.Errorf("expected ResourceNotFoundException for an unknown cluster, got %v", err)
	}
}

func TestPutEventsFailsEntriesInsideASuccess(t *testing.T) {
	server, config := startServer(t)
	server.FailEntries(1)
	var in eventbridge.PutEventsInput
	for _, source := range []string{"aws.ec2", "first", "second"} {
		in.Entries = append(in.Entries, eventtypes.PutEventsRequestEntry{Source: &source, DetailType: new("Test"), Detail: new("{}"), Time: new(time.Now())})
	}
	out, err := eventbridge.NewFromConfig(config).PutEvents(t.Context(), &in)
	if events := server.ListEvents(); err != nil || out.FailedEntryCount != 2 || len(events) != 1 || events[0].Source != "second" {
		t.Errorf("expected two failed entries and one accepted, got output %+v, error %v and events %+v", out, err, events)
	}
}

func TestParametersHaveVersionsAndDates(t *testing.T) {
	server, config := startServer(t)
	modified := time.Unix(1700000000, 0)
	server.PutParameter(fakeaws.Parameter{Name: "/ami", Value: "ami-1"})
	server.PutParameter(fakeaws.Parameter{Name: "/ami", Value: "ami-2", Modified: modified})
	out, err := ssm.NewFromConfig(config).GetParameters(t.Context(), &ssm.GetParametersInput{Names: []string{"/ami", "/absent"}})
	if err != nil {
		t.Fatal(err)
	}
	if p := out.Parameters[0]; *p.Value != "ami-2" || p.Version != 2 || !p.LastModifiedDate.Equal(modified) || out.InvalidParameters[0] != "/absent" {
		t.Errorf("expected version 2 of /ami and one invalid parameter, got %+v", out)
	}
}

func TestReceivedMessagesAreInvisibleUntilResetOrDeleted(t *testing.T) {
	server, config := startServer(t)
	client, url := sqs.NewFromConfig(config), server.Enqueue("dead", "first")
	receive := func() []sqstypes.Message {
		out, err := client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: &url, MaxNumberOfMessages: 10})
		if err != nil {
			t.Fatal(err)
		}
		return out.Messages
	}
	_, sendErr := client.SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: &url, MessageBody: new("second")})
	messages := receive()
	if len(messages) != 2 || len(receive()) != 0 {
		t.Fatalf("expected two messages, received once, got %+v; SendMessage error: %v", messages, sendErr)
	}
	_, deleteErr := client.DeleteMessageBatch(t.Context(), &sqs.DeleteMessageBatchInput{
		QueueUrl: &url, Entries: []sqstypes.DeleteMessageBatchRequestEntry{{Id: new("a"), ReceiptHandle: messages[0].ReceiptHandle}},
	})
	_, visibilityErr := client.ChangeMessageVisibility(t.Context(), &sqs.ChangeMessageVisibilityInput{QueueUrl: &url, ReceiptHandle: messages[1].ReceiptHandle})
	if err := errors.Join(deleteErr, visibilityErr); err != nil || len(receive()) != 1 || !slices.Equal(server.ListMessages("dead"), []string{"second"}) {
		t.Errorf("expected only the second message to remain, got %q and error %v", server.ListMessages("dead"), err)
	}
}
