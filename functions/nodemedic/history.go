package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/admin/history"
	"github.com/nodemedic/nodemedic/shared/admin/replay"
	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

func newHistoryCommand(o *options) *cobra.Command {
	var since, until string
	var query history.Query
	cmd := &cobra.Command{
		Use:   "history [NODE|INSTANCE|CLASS...]",
		Short: "Show past changes and findings, with their reason and actor",
		Long: `Show past changes and findings, oldest first, with the reason, the trigger and
the actor. It reads the functions' logs, which also have the changes made with
--approve, and needs no route to the cluster. A persistent finding is shown
once.`,
		Example: `  nodemedic history --cluster demo --since 12h
  nodemedic history ip-10-0-1-23.us-west-2.compute.internal --since 7d
  nodemedic history --all-clusters --since 5m --follow`,
		Args: requireArgs(0, math.MaxInt), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			window, err := replay.ParseWindow(since, until, time.Now())
			switch {
			case err != nil:
				return err
			case until != "" && query.Follow:
				return errors.New("--until and --follow are mutually exclusive")
			case until != "":
				query.Until = window.Until
			}
			query.Since = window.Since
			for _, arg := range splitList(args) {
				query.Names = append(query.Names, trimKindPrefix("ec2nodeclass", trimKindPrefix("nodepool", trimMachineKind(arg))))
			}
			ctx, cancel := cmd.Context(), func() {}
			if !query.Follow || cmd.Flags().Changed("timeout") {
				ctx, cancel = o.withTimeout(ctx)
			}
			defer cancel()
			return o.showHistory(ctx, query)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&since, "since", "12h", "start `time`, or age")
	flags.StringVar(&until, "until", "", "end `time` (default: now)")
	flags.BoolVarP(&query.Follow, "follow", "f", false, "stream new entries")
	return o.addAllClustersFlag(acceptStdinNames(cmd))
}

func (o *options) showHistory(ctx context.Context, query history.Query) error {
	sessions, failureCount, err := o.findDeployments(ctx)
	if err != nil {
		return err
	}
	optionsByCluster := map[printer.ClusterID]*options{}
	var deployments []*deployment.Deployment
	for _, s := range sessions {
		d, _ := s.getDeployment()
		deployments, optionsByCluster[printer.ClusterID{Account: d.AccountID(), Region: d.Region(), Cluster: d.Cluster()}] = append(deployments, d), s.options
	}
	timeline := printer.NewTimeline(os.Stdout, o.configureTable(printer.Table{}), o.output, o.selection.isMultiCluster())
	for record, err := range history.Read(ctx, deployments, query) {
		switch {
		case err != nil && ctx.Err() != nil: // reported once, after the loop
		case err != nil:
			failureCount++
			printMessage("error: ", err.Error())
		default:
			record.Fix = optionsByCluster[printer.GetClusterID(record)].addClusterFlags(record.Fix)
			if err := timeline.Write(record); err != nil {
				return err
			}
		}
	}
	if ctx.Err() != nil && !query.Follow {
		return fmt.Errorf("the history is incomplete: %w", context.Cause(ctx))
	}
	clusters := report.FormatCount(len(deployments), "cluster")
	if len(deployments) == 1 {
		clusters = "Cluster " + deployments[0].Cluster()
	}
	printMessage("", fmt.Sprintf("%s since %s: %s.", clusters, query.Since.Format(time.RFC3339), timeline.Summary()))
	if failureCount > 0 {
		printMessage("error: ", "the history is incomplete")
		return exitFailure
	}
	return nil
}

// findDeployments returns a session for each selected cluster that has a deployment. With multiple clusters, it prints and
// counts the failures instead of returning them.
func (o *options) findDeployments(ctx context.Context) (sessions []*session, failureCount int, err error) {
	targets := []target{{options: o}}
	if o.selection.isMultiCluster() {
		if targets, err = o.listTargets(ctx); err != nil {
			return nil, 0, err
		}
	}
	type openResult struct {
		*session
		err error
	}
	for _, result := range parallel.Map(clusterConcurrency, targets, func(t target) openResult {
		s, err := t.openSession(ctx)
		if err == nil {
			_, err = s.getDeployment()
		}
		return openResult{s, err}
	}) {
		switch {
		case result.err == nil:
			sessions = append(sessions, result.session)
		case len(targets) == 1:
			return nil, 0, result.err
		default:
			failureCount++
			printMessage("error: ", result.report.Title()+": "+result.err.Error())
		}
	}
	if len(sessions) == 0 {
		return nil, 0, exitFailure
	}
	return sessions, failureCount, nil
}
