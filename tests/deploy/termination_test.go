//go:build deploy

package deploy

import (
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// All configuration is read from the account, starting at the deployment parameter. The test replaces only Lambda's SQS poller.
func TestTerminationEventReachesAPIServer(t *testing.T) {
	t.Parallel()
	defaults.forTemplateAndModule(t, func(t *testing.T, a account, _ deployment) {
		deployedManifest := a.readManifest(t, testbed.ClusterName)
		env := testbed.New(t, testbed.Options{})
		terminatedNode, liveNode := env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t)
		a.publishEvent(t, "default", testbed.TerminatedEvent(terminatedNode.InstanceID))
		settings, waiting := a.readReaperState(t, deployedManifest)
		batch := testbed.SQSBatch(waiting...)
		response := env.StartLambda(t, testbed.Reaper, settings...).Invoke(t, batch)

		if env.Exists(t, terminatedNode.Object()) || env.Exists(t, terminatedNode.NodeClaim()) || !env.Exists(t, liveNode.Object()) {
			t.Errorf("expected only the terminated Node and its NodeClaim to be deleted after %s\n%s\n%s", batch, response.Body, response.Logs)
		}
		if count := a.countArchivedEvents(t, deployedManifest); count != 1 {
			t.Errorf("the archive has %d events, expected 1", count)
		}
	})
}

// readManifest reads the parameter by which the CLI finds a cluster's deployment.
func (a account) readManifest(t *testing.T, cluster string) deploymentManifest {
	found, err := ssm.NewFromConfig(a.newConfig()).GetParameter(t.Context(), &ssm.GetParameterInput{Name: new("/nodemedic/" + cluster + "/deployment")})
	requireNoError(t, err)
	return decodeJSON[deploymentManifest](t, []byte(*found.Parameter.Value))
}

// readReaperState returns the reaper's environment variables, and receives the messages in its queue.
func (a account) readReaperState(t *testing.T, deployed deploymentManifest) (settings []string, waiting [][]byte) {
	ctx, functions := t.Context(), lambda.NewFromConfig(a.newConfig())
	reaper, err := functions.GetFunctionConfiguration(ctx, &lambda.GetFunctionConfigurationInput{FunctionName: new(deployed.Functions["reaper"])})
	requireNoError(t, err)
	mappings, err := functions.ListEventSourceMappings(ctx, &lambda.ListEventSourceMappingsInput{FunctionName: reaper.FunctionName})
	requireNoError(t, err)
	if len(mappings.EventSourceMappings) != 1 {
		t.Fatalf("the reaper has %d event source mappings, expected 1", len(mappings.EventSourceMappings))
	}
	queue, err := sqs.NewFromConfig(a.newConfig()).GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: parseResourceName(*mappings.EventSourceMappings[0].EventSourceArn)})
	requireNoError(t, err)
	return formatEnviron(reaper.Environment.Variables), a.receiveMessages(t, *queue.QueueUrl)
}

// countArchivedEvents counts the events in the deployment's archive.
func (a account) countArchivedEvents(t *testing.T, deployed deploymentManifest) int64 {
	archive, err := eventbridge.NewFromConfig(a.newConfig()).DescribeArchive(t.Context(), &eventbridge.DescribeArchiveInput{ArchiveName: parseResourceName(deployed.ArchiveArn)})
	requireNoError(t, err)
	return archive.EventCount
}

// parseResourceName returns the last component of arn.
func parseResourceName(arn string) *string { return new(arn[strings.LastIndexAny(arn, ":/")+1:]) }
