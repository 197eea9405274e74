package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/shared/admin/status"
	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func newStatusCommand(o *options) *cobra.Command {
	return o.addAllClustersFlag(&cobra.Command{
		Use:   "status",
		Short: "Show whether the deployment is protecting the cluster",
		Long: `Show whether the deployment is protecting the cluster: each function's version,
mode, settings and last successful run, and the alarms, dead letters, drains in
progress and open findings. It only reads from AWS, and needs no route to the
cluster.

Exit codes: 0 protected, 1 not protected or there are findings, 2 a read failed.`,
		Example: `  nodemedic status --cluster demo
  nodemedic status --all-clusters --region us-west-2,eu-west-1 --profile a,b`,
		Args: requireArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.remote = false // status invokes no function, and reports a missing deployment as a finding
			return o.runInClusters(cmd, readStatus)
		},
	})
}

func readStatus(ctx context.Context, s *session) error {
	var state status.Status
	var entries []report.Entry
	switch deployed, err := s.getDeployment(); {
	case errors.Is(err, deployment.ErrNotDeployed):
		state, entries = status.NewNotDeployedStatus(err)
	case err != nil:
		return err
	default:
		state, entries = status.Read(ctx, deployed)
	}
	s.report.Status = &state
	for _, entry := range entries {
		entry.Fix = s.addClusterFlags(entry.Fix)
		s.report.Add("", entry)
	}
	return nil
}
