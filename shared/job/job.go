// Package job is the runtime shared by the functions and the CLI: a job's dependencies, the dispatch of work to it, and the
// recording and announcement of its result. It does not depend on Lambda.
package job

import (
	"context"
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/job/settings"
)

// Job contains the handlers of one function. Package registry constructs each Job.
type Job struct {
	Name event.Function
	// HandleEvents receives the events that the function owns. It reports Unhandled for an event type that it does not
	// implement.
	HandleEvents    func(ctx context.Context, env Env, events []event.Event)
	RequestHandlers map[event.Action]Handler
}

// Handler executes the requests of one action.
type Handler func(ctx context.Context, env Env, request event.Request)

// Env contains all the dependencies of a job. In a dry run, both clients suppress writes.
type Env struct {
	Settings settings.Settings
	// SettingsErr is set in a local run if the cluster may have a deployment whose settings cannot be read. Settings then
	// come only from the shell's environment, and may allow a change that the deployed settings forbid.
	SettingsErr error

	AWS     *aws.Client
	Cluster *kube.Client
	// FunctionName is the name of the Lambda function that the job runs in. It is empty in the CLI.
	FunctionName string
	// Now returns the API server's time.
	Now func() time.Time
	// Mode describes how the run was requested. The DRY_RUN setting also sets Mode.DryRun.
	Mode event.Mode

	// Report adds entries to the result, logs them and announces the changes. Call it as soon as an entry is known, so that
	// an interrupted run still includes it. It is safe for concurrent use.
	Report func(entries ...report.Entry)
	// Publish sends the outcome event of entry synchronously, for a job that needs to know whether EventBridge accepted it.
	// It is for raised and cleared findings, which Report does not publish. The job reports the entry afterwards.
	Publish func(ctx context.Context, entry report.Entry) error
	// Progress displays a status line to the operator during a long operation. The line is not part of the result.
	Progress func(line string)
}

// Connect parses the settings in environ and creates the AWS and Kubernetes clients. The clients connect on first use.
func Connect(ctx context.Context, environ []string, options aws.Options) (Env, error) {
	parsed, err := settings.Parse(environ)
	if err != nil {
		return Env{}, err
	}
	awsClient, err := aws.LoadClient(ctx, parsed.ClusterName, options)
	if err != nil {
		return Env{}, err
	}
	return NewEnv(parsed, awsClient)
}

// NewEnv returns an Env whose Kubernetes client authenticates through EKS, as in a deployed function.
func NewEnv(parsed settings.Settings, awsClient *aws.Client) (Env, error) {
	cluster, err := kube.NewForEKS(awsClient)
	if err != nil {
		return Env{}, err
	}
	return Env{Settings: parsed, AWS: awsClient, Progress: func(string) {}}.WithCluster(cluster), nil
}

// WithCluster returns a copy of e that uses cluster as its Kubernetes client and clock.
func (e Env) WithCluster(cluster *kube.Client) Env {
	e.Cluster, e.Now = cluster, cluster.Now
	return e
}

// ChangeOutcome returns the outcome of a successful write: Changed, or Planned in a dry run.
func (e Env) ChangeOutcome() report.Outcome {
	if e.Mode.DryRun {
		return report.Planned
	}
	return report.Changed
}

// NewUnhandledEntry returns the failure for an event that the function owns but has no handler for.
func NewUnhandledEntry(e event.Event) report.Entry {
	return report.Entry{}.WithOutcome(report.Failed, report.Unhandled, fmt.Sprintf("this build has no handler for the event %.100q", e.DetailType))
}
