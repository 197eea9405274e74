// Package status evaluates whether a deployment protects its cluster. It is read-only, and uses only AWS APIs: the Lambda
// configuration, the functions' logs, the alarms, the rules and the dead-letter queue.
package status

import (
	"context"
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// Status is the state of one deployment.
type Status struct {
	Protection  Protection         `json:"protection"`
	Functions   []Function         `json:"functions"`
	Alarms      []deployment.Alarm `json:"alarms"`      // nil if they could not be read
	DeadLetters *int               `json:"deadLetters"` // nil if they could not be counted
	Drains      []report.Entry     `json:"drains"`      // in progress
}

// Protection indicates whether the deployment would handle a node's termination now.
type Protection string

// The values of Protection.
const (
	Protected   Protection = "protected"
	Unprotected Protection = "unprotected"
	Unknown     Protection = "unknown" // no problem was found, but some reads failed
)

// Function is the state of one function.
type Function struct {
	Name              event.Function    `json:"name"`
	Mode              Mode              `json:"mode"`
	Version           string            `json:"version,omitempty"` // empty if it has not run since it was last deployed
	Settings          map[string]string `json:"settings,omitempty"`
	LastSuccessfulRun time.Time         `json:"lastGoodRun,omitzero"` // zero if there was none in the last day
}

// Mode is a function's mode, with the values of the deployment inputs.
type Mode string

// The modes.
const (
	Enabled     Mode = "enabled"
	DryRun      Mode = "dry-run"
	Disabled    Mode = "disabled"
	UnknownMode Mode = "unknown"
)

// observations contains the results of all reads of a deployment.
type observations struct {
	observedAt time.Time
	functions  []observedFunction
	rules      []observedRule

	alarms    []deployment.Alarm
	alarmsErr error

	deadLetterCount int
	deadLettersErr  error
}

type observedFunction struct {
	name     event.Function
	deployed bool

	configuration    deployment.Configuration
	configurationErr error

	runs    runHistory
	runsErr error
}

type observedRule struct {
	arn     string
	enabled bool
	err     error
}

// Read returns the status of d, and an entry for each problem with the deployment and each active finding.
func Read(ctx context.Context, d *deployment.Deployment) (Status, []report.Entry) {
	observed := observations{observedAt: time.Now()}
	var reads sync.WaitGroup
	reads.Go(func() { observed.alarms, observed.alarmsErr = d.ListAlarms(ctx) })
	reads.Go(func() { observed.deadLetterCount, observed.deadLettersErr = d.CountDeadLetters(ctx) })
	reads.Go(func() {
		observed.rules = parallel.Map(parallel.Unlimited, d.RuleARNs, func(arn string) observedRule {
			enabled, err := d.IsRuleEnabled(ctx, arn)
			return observedRule{arn, enabled, err}
		})
	})
	observed.functions = parallel.Map(parallel.Unlimited, d.ListFunctions(), func(name event.Function) observedFunction { return observeFunction(ctx, d, name, observed.observedAt) })
	reads.Wait()
	return evaluateStatus(observed, d.Region())
}

func observeFunction(ctx context.Context, d *deployment.Deployment, name event.Function, now time.Time) observedFunction {
	f := observedFunction{name: name, deployed: d.HasFunction(name)}
	if !f.deployed {
		return f
	}
	var reads sync.WaitGroup
	reads.Go(func() { f.configuration, f.configurationErr = d.GetConfiguration(ctx, name) })
	f.runs, f.runsErr = readRuns(ctx, d.LogGroup(name), now)
	reads.Wait()
	return f
}

// NewNotDeployedStatus returns the status of a cluster that has no deployment.
func NewNotDeployedStatus(cause error) (Status, []report.Entry) {
	status := Status{Protection: Unprotected, Functions: []Function{}, Drains: []report.Entry{}}
	return status, []report.Entry{report.Entry{}.WithOutcome(report.Finding, report.NoDeployment, cause.Error())}
}
