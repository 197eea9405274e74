package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

func newNodePoolCommand(o *options) *cobra.Command {
	var driver string
	taint := &cobra.Command{
		Use:   "taint POOL",
		Short: "Declare a CSI driver's startup taint on a pool",
		Long: `Declare a CSI driver's startup taint on a NodePool. Karpenter then replaces
every node of the pool; the plan says how many that is.`,
		Example: `  nodemedic nodepool taint default
  nodemedic nodepool taint default --driver efs --approve`,
		Args: requireArgs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.runRequest(cmd, event.Request{Action: event.TaintPool, NodePool: trimKindPrefix("nodepool", args[0]), Driver: driver}, printer.Table{})
		},
	}
	liftTaint := &cobra.Command{
		Use:   "lift-taint NODE...",
		Short: "Remove a stale CSI startup taint from nodes",
		Long: `Remove a stale CSI startup taint from nodes: only after 10 minutes, and only if
the driver has registered on the node.`,
		Example: "  nodemedic nodepool lift-taint ip-10-0-1-23.ec2.internal --approve",
		Args:    requireArgs(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			request := event.Request{Action: event.LiftTaint, Driver: driver}
			for _, arg := range splitList(args) {
				request.Nodes = append(request.Nodes, trimMachineKind(arg))
			}
			return o.runRequest(cmd, request, printer.Table{})
		},
	}
	for _, cmd := range []*cobra.Command{taint, liftTaint} {
		o.addApprovalFlags(cmd).ValidArgsFunction = cobra.NoFileCompletions
		cmd.Flags().StringVar(&driver, "driver", "", "ebs, efs, fsx or s3")
		_ = cmd.RegisterFlagCompletionFunc("driver", cobra.FixedCompletions([]string{"ebs", "efs", "fsx", "s3"}, cobra.ShellCompDirectiveNoFileComp))
	}
	return addSubcommands(&cobra.Command{
		Use:     "nodepool",
		Short:   "Manage the CSI drivers' startup taints",
		Example: "  nodemedic nodepool taint default --driver ebs",
	}, taint, o.addNodeSelection(liftTaint))
}
