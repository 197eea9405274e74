// Package lambda runs a job as an AWS Lambda function: it decodes payloads, and writes responses, logs and metrics. No job
// imports it.
package lambda

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/aws/aws-lambda-go/events"
	awslambda "github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambdacontext"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// maxResponseBytes leaves a margin below Lambda's limit of 6 MiB.
const maxResponseBytes = 5 << 20

// getBallastMB returns the size of the heap ballast, which raises the garbage collection threshold. With a live heap of a
// few megabytes, the collector would otherwise run many times per second. The size scales with the memory limit.
func getBallastMB() int { return min(24, lambdacontext.MemoryLimitInMB/40) }

// megabytesPerCore is the memory size at which Lambda allocates one full vCPU.
const megabytesPerCore = 1769

// getCoreCount returns the function's vCPU allocation, rounded up. Lambda exposes at least two cores even for a small
// allocation, and the Go scheduler would waste part of it on switching between their threads.
func getCoreCount() int {
	return (lambdacontext.MemoryLimitInMB + megabytesPerCore - 1) / megabytesPerCore
}

// Start runs the Lambda runtime loop for j. It does not return.
func Start(j job.Job) {
	runtime.GOMAXPROCS(getCoreCount())
	ballast := make([]byte, getBallastMB()<<20)
	env, err := job.Connect(context.Background(), os.Environ(), aws.Options{})
	if err != nil {
		report.NewLogger(os.Stdout).Error("cannot start", "error", err)
		os.Exit(1)
	}
	env.FunctionName = lambdacontext.FunctionName
	awslambda.Start(Handler{Job: j, Env: env, Output: os.Stdout})
	runtime.KeepAlive(ballast)
}

// Handler handles Lambda invocations.
type Handler struct {
	Job    job.Job
	Env    job.Env
	Output io.Writer // for logs and metrics
}

// Invoke returns the result, or for an SQS batch the messages to redeliver. Otherwise a failed entry causes an error, so
// that Lambda retries the event and then sends it to the dead-letter queue.
func (h Handler) Invoke(ctx context.Context, data []byte) ([]byte, error) {
	log := report.NewLogger(h.Output)
	runner := job.Runner{Job: h.Job, Env: h.Env}
	if lambda, ok := lambdacontext.FromContext(ctx); ok {
		log = log.With("requestId", lambda.AwsRequestID)
		runner.Operator = lambda.ClientContext.Custom[event.OperatorKey]
	}
	invocation, decodeErr := event.Decode(data)
	runner.Log = func(result report.Result, entry report.Entry) {
		result.LogEntry(ctx, log, toWireFormat(entry, invocation.Attended))
	}

	result := runner.Run(ctx, invocation.Work)
	hasFailed := result.NewFailureMatcher() // excludes malformed messages, which must not fail other messages
	for _, entry := range buildBadInputEntries(invocation, decodeErr) {
		entry.Origin = report.Origin{Trigger: "malformed input", Actor: job.UnknownCaller}
		runner.Log(result, entry)
		result.Entries = append(result.Entries, entry)
	}
	for i, entry := range result.Entries {
		result.Entries[i] = toWireFormat(entry, invocation.Attended)
	}
	if err := result.WriteMetrics(h.Output, h.Env.Now(), invocation.IsScheduled()); err != nil {
		log.Error("cannot write metrics", "error", err)
	}

	if invocation.IsBatch {
		return json.Marshal(h.buildBatchResponse(invocation.Messages, hasFailed))
	}
	if err := result.Err(); err != nil {
		return nil, err
	}
	return result.MarshalWithLimit(maxResponseBytes)
}

// toWireFormat converts Failed to Unfinished in an attended request, so that it causes no function error and no alarm.
// Entry.FromWireFormat is the inverse.
func toWireFormat(entry report.Entry, attended bool) report.Entry {
	if attended && entry.Outcome == report.Failed {
		entry.Outcome = report.Unfinished
	}
	return entry
}

func buildBadInputEntries(invocation event.Invocation, decodeErr error) []report.Entry {
	if decodeErr != nil {
		return []report.Entry{report.Entry{}.WithOutcome(report.Failed, report.BadInput, decodeErr.Error())}
	}
	var entries []report.Entry
	for _, message := range invocation.Messages {
		if message.Err != nil {
			entries = append(entries, report.Entry{}.WithOutcome(report.Failed, report.BadInput, fmt.Sprintf("message %.100q: %v", message.ID, message.Err)))
		}
	}
	return entries
}

// buildBatchResponse lists the messages that are malformed or whose processing failed.
func (h Handler) buildBatchResponse(messages []event.Message, hasFailed report.FailureMatcher) events.SQSEventResponse {
	response := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
	for _, message := range messages {
		if message.Err != nil || message.Event.IsOwnedBy(h.Job.Name) && hasFailed(message.Event.Payload.Instances()) {
			response.BatchItemFailures = append(response.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: message.ID})
		}
	}
	return response
}
