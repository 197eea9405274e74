package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/admin/status"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func newCheckCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Test connectivity and permissions, yours or the functions'",
		Long: `Test your connectivity and permissions, or with --remote each function's.

It distinguishes network, TLS, unmapped role, RBAC and IAM failures.
By server-side dry run, it tests that the cluster admits the functions' writes.
It also tests that Lambda's concurrency quota covers concurrent interruptions.
It changes nothing. To see whether the functions are working, use status.`,
		Example: `  nodemedic check --cluster demo
  nodemedic check --cluster demo --remote`,
		Args: requireArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return o.runInClusters(cmd, runChecks)
		},
	}
}

// runChecks runs each function's access checks, and concurrently the account checks that need the operator's credentials.
func runChecks(ctx context.Context, s *session) error {
	s.table = printer.Table{ShowFunctions: s.remote}
	accountEntries := make(chan []report.Entry, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		deployed, _ := s.getDeployment() // the quota is checked even if there is no deployment
		accountEntries <- status.CheckAccount(ctx, s.env.AWS, s.report.Cluster, deployed)
	}()
	request := event.Request{Action: event.Check}
	// Few operators fence manually, so a local check does not require the fencer's permissions.
	functions := slices.DeleteFunc(slices.Clone(request.Owners()), func(f event.Function) bool { return f == event.Fencer && !s.remote })
	s.queryFunctions(ctx, functions, request)
	s.addCommandEntries("command: check", <-accountEntries...)
	return nil
}
