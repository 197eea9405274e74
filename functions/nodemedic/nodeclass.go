package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

func newNodeClassCommand(o *options) *cobra.Command {
	return addSubcommands(&cobra.Command{
		Use: "nodeclass", Aliases: []string{"ec2nodeclass"},
		Short: "Update and repair EC2NodeClasses",
		Example: `  nodemedic nodeclass apply -f class.yaml
  nodemedic nodeclass heal --approve`,
	},
		newClassStatusCommand(o),
		newApplyCommand(o),
		o.bindClassAction(event.SetAMI, &cobra.Command{
			Use:   "set-ami CLASS (ALIAS | AMI...)",
			Short: "Move a class to an alias, or to one AMI for each architecture",
			Long: `Move a class to an alias of its family, or to one AMI for each architecture. The
previous terms are kept for a rollback. The plan says how many nodes Karpenter
will replace, and what will block that.`,
			Example: `  nodemedic nodeclass set-ami default al2023@v20260201
  nodemedic nodeclass set-ami default ami-0123456789abcdef0 --approve`,
			Args: requireArgs(2, math.MaxInt),
		}),
		o.bindClassAction(event.Rollback, &cobra.Command{
			Use:     "rollback CLASS",
			Short:   "Restore a class's previous AMI terms and family",
			Example: "  nodemedic nodeclass rollback default --approve",
			Args:    requireArgs(1, 1),
		}),
		o.bindClassAction(event.Heal, &cobra.Command{
			Use:   "heal [CLASS]",
			Short: "Make Karpenter re-evaluate a stale Ready=False",
			Long: `Make Karpenter re-evaluate a stale Ready=False, for one class or for all.
A real fault is reported, and the class is not changed.`,
			Example: `  nodemedic nodeclass heal
  nodemedic nodeclass heal default --approve`,
			Args: requireArgs(0, 1),
		}),
		o.bindClassAction(event.Release, &cobra.Command{
			Use:     "release CLASS",
			Short:   "Remove a Terminating class's finalizer, if no NodeClaim uses it",
			Example: "  nodemedic nodeclass release old --approve",
			Args:    requireArgs(1, 1),
		}),
		o.bindClassAction(event.Rescue, &cobra.Command{
			Use:   "rescue CLASS",
			Short: "Recreate a Terminating class that is still in use",
			Long: `Recreate a Terminating class that is still in use: back it up, remove its
finalizer, and create it again with the same name and spec. A second run
finishes an interrupted rescue.`,
			Example: "  nodemedic nodeclass rescue default --approve",
			Args:    requireArgs(1, 1),
		}))
}

func newClassStatusCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "status [CLASS]",
		Short: "Show the progress of a class's AMI rollout",
		Long: `Show, for one class or for all, the AMIs in use and those that are pending, and
each pool's number of nodes on the old and the new AMIs. It is read-only.`,
		Example:           "  watch nodemedic nodeclass status default",
		Args:              requireArgs(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			request := event.Request{Action: event.ClassStatus}
			if len(args) > 0 {
				request.NodeClass = trimKindPrefix("ec2nodeclass", args[0])
			}
			return o.runRequest(cmd, request, printer.Table{})
		},
	}
}

// bindClassAction makes cmd send a request for action. Its arguments are a class name, followed by any AMIs.
func (o *options) bindClassAction(action event.Action, cmd *cobra.Command) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := event.Request{Action: action}
		if len(args) > 0 {
			request.NodeClass, request.AMIIDs = trimKindPrefix("ec2nodeclass", args[0]), splitList(args[1:])
		}
		return o.runRequest(cmd, request, printer.Table{})
	}
	return o.addApprovalFlags(cmd)
}
