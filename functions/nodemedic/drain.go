package main

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

func newDrainCommand(o *options) *cobra.Command {
	var flags event.Request
	cmd := o.addApprovalFlags(&cobra.Command{
		Use:   "drain INSTANCE|NODE...",
		Short: "Cordon nodes and move their pods",
		Long: `Cordon nodes and move their pods. A Deployment's pod is replaced before it is
evicted, where its strategy allows. PodDisruptionBudgets and do-not-disrupt
annotations are never overridden. The plan names the pods that would be blocked
and the workloads that would be unavailable. The exit code is 0 only if no
workload pod is left. To cancel a drain, uncordon its node.`,
		Example: `  nodemedic drain ip-10-0-1-23.us-west-2.compute.internal
  nodemedic drain i-0123456789abcdef0 --approve --timeout 5m
  nodemedic drain -l pool=web --max-unavailable 2 --approve`,
		Args: requireArgs(1, math.MaxInt), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if flags.MaxUnavailable < 1 {
				return fmt.Errorf("--max-unavailable is %d, expected 1 or more", flags.MaxUnavailable)
			}
			request := newMachineRequest(event.Drain, args)
			request.NoWait, request.Force, request.DeleteEmptyDirData = flags.NoWait, flags.Force, flags.DeleteEmptyDirData
			request.MaxUnavailable = flags.MaxUnavailable
			return o.runRequest(cmd, request, printer.Table{})
		},
	})
	cmd.Flags().BoolVar(&flags.NoWait, "no-wait", false, "do not wait for pods to terminate,\nor for queued nodes")
	cmd.Flags().BoolVar(&flags.Force, "force", false, "also evict pods with no controller\nor a local volume, pods of a\ndo-not-disrupt Node, and last ready\npods whose replacement fails")
	cmd.Flags().BoolVar(&flags.DeleteEmptyDirData, "delete-emptydir-data", false, "also evict pods with emptyDir\nvolumes, whose data is lost")
	cmd.Flags().IntVar(&flags.MaxUnavailable, "max-unavailable", 1, "nodes drained at a time")
	return cmd
}
