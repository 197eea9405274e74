package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/registry"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// newInProcessEnv returns a job.Env in this process, for states that no payload can produce.
func newInProcessEnv(t *testing.T, settings ...string) job.Env {
	testEnv.Reset(t)
	testEnv.Setenv(t, testbed.Operator)
	env, err := job.Connect(t.Context(), append(os.Environ(), settings...), aws.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return env
}

// unhandledPayload is an event kind that is routed to a function which has no handler for it.
type unhandledPayload struct{ owner event.Function }

func (k unhandledPayload) Owners() []event.Function { return []event.Function{k.owner} }
func (unhandledPayload) Instances() []instance.ID   { return nil }

func TestUnhandledEventKindFailsWithoutWrites(t *testing.T) {
	env := newInProcessEnv(t)
	createTerminatedNode(t, 1)
	for function, j := range registry.AllJobs() {
		auditOffset := testEnv.GetAuditOffset(t)
		result := job.Runner{Job: j, Env: env}.Run(t.Context(), event.Work{Events: []event.Event{{Payload: unhandledPayload{function}}}})
		if len(result.Entries) != 1 || result.Entries[0].Reason != report.Unhandled || result.Err() == nil {
			t.Errorf("the %s returned %+v, expected one Unhandled failure", function, result.Entries)
		}
		expect.NoWrites(t, testEnv, auditOffset)
	}
}

func TestDryRunSuppressesEveryAWSWrite(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		mode     event.Mode
	}{
		"from the request": {mode: event.Mode{DryRun: true}},
		"from DRY_RUN":     {settings: []string{"DRY_RUN=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			env := newInProcessEnv(t, c.settings...)
			liveNode := createNode(t, 1, testbed.WithFutureHeartbeat())
			// This job ignores the dry-run mode, and creates its own service clients.
			unguardedJob := job.Job{Name: event.Reaper, HandleEvents: func(ctx context.Context, env job.Env, _ []event.Event) {
				config := env.AWS.ForCluster("other", "").Config()
				_, terminateErr := ec2.NewFromConfig(config).TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{liveNode.InstanceID}})
				_, purgeErr := sqs.NewFromConfig(config).PurgeQueue(ctx, &sqs.PurgeQueueInput{QueueUrl: new("queue")})
				for _, err := range []error{terminateErr, purgeErr} {
					if err == nil || aws.IgnoreDryRunError(err) != nil {
						t.Errorf("a write returned %v, expected it to be suppressed", err)
					}
				}
				_, readErr := env.AWS.GetCallerIdentity(ctx)
				if err := errors.Join(readErr, env.AWS.PublishEvents(ctx, "default", []aws.Event{{DetailType: "Some", Detail: []byte("{}")}})); err != nil {
					t.Error(err)
				}
			}}
			job.Runner{Job: unguardedJob, Env: env}.Run(t.Context(), event.Work{Mode: c.mode, Events: []event.Event{{Payload: unhandledPayload{event.Reaper}}}})
			var called []string
			for _, call := range testEnv.AWS.ListCalls() {
				called = append(called, call.Operation)
			}
			assertDeepEqual(t, "the calls that were sent", slices.Compact(called), []string{"sts:GetCallerIdentity"})

			if err := env.AWS.PublishEvents(t.Context(), "default", []aws.Event{{DetailType: "Some", Detail: []byte("{}")}}); err != nil || len(testEnv.AWS.ListEvents()) != 1 {
				t.Errorf("the dry run also affects the original client: %v", err)
			}
		})
	}
}
