package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/registry"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// runRequest sends request to functions, or if none is given to all of its owners, and prints the report.
func (o *options) runRequest(cmd *cobra.Command, request event.Request, table printer.Table, functions ...event.Function) error {
	request.Selector = o.selector
	if _, err := request.ToWork(); err != nil {
		return errors.Unwrap(err) // strips the "manual request" prefix, which means nothing on the command line
	}
	if len(functions) == 0 {
		functions = request.Owners()
	}
	return o.runInClusters(cmd, func(ctx context.Context, s *session) error {
		s.table = table
		s.queryFunctions(ctx, functions, request)
		return nil
	})
}

// queryFunctions sends request to functions concurrently, and adds their entries to the report.
func (s *session) queryFunctions(ctx context.Context, functions []event.Function, request event.Request) {
	for i, entries := range parallel.Map(parallel.Unlimited, functions, func(f event.Function) []report.Entry { return s.queryFunction(ctx, f, request) }) {
		s.report.Add(functions[i], entries...)
	}
}

// queryFunction sends request to one function, locally or in Lambda. Without --approve it is a dry run.
func (s *session) queryFunction(ctx context.Context, function event.Function, request event.Request) []report.Entry {
	request.DryRun, request.Attended = !s.approve, true
	result, err := s.sendRequest(ctx, function, request)
	switch {
	case errors.Is(err, deployment.ErrFunctionDisabled) && hasOptionalOwners(request):
		return []report.Entry{report.Entry{}.WithOutcome(report.Skipped, report.NotDeployed, err.Error())}
	case err != nil:
		return []report.Entry{report.Entry{}.WithError(err)}
	}
	for i, entry := range result.Entries {
		result.Entries[i].Fix = s.addClusterFlags(entry.Fix)
	}
	return result.Entries
}

// hasOptionalOwners reports whether request has several owners, in which case a disabled function is skipped instead of
// failing.
func hasOptionalOwners(request event.Request) bool {
	work, err := request.ToWork()
	if err == nil && len(work.Events) > 0 { // all events in a batch have the same kind
		return len(work.Events[0].Payload.Owners()) > 1
	}
	return len(request.Owners()) > 1 && request.Action != event.Sweep
}

func (s *session) sendRequest(ctx context.Context, function event.Function, request event.Request) (report.Result, error) {
	if s.remote {
		deployed, err := s.getDeployment()
		if err != nil {
			return report.Result{}, err
		}
		result, err := deployed.Invoke(ctx, function, request, s.getOperator())
		if err == nil && result.Cluster != s.report.Cluster {
			err = fmt.Errorf("the %s function responded for cluster %s, expected %s: its CLUSTER_NAME is wrong", function, result.Cluster, s.report.Cluster)
		}
		return result, err
	}
	work, err := request.ToWork()
	if err != nil {
		return report.Result{}, err
	}
	go s.getOperator() // prefetch, concurrently with reading the settings
	env := s.newLocalEnv(function)
	runner := job.Runner{Job: registry.AllJobs()[function], Env: env, Operator: s.getOperator(), Log: s.recordEntry}
	if s.timeout != noTimeout {
		runner.TimeoutDescription = "--timeout of " + s.timeout.String()
	}
	return runner.Run(ctx, work), nil
}
