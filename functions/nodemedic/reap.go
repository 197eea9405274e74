package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

func newReapCommand(o *options) *cobra.Command {
	return o.addNodeSelection(o.addApprovalFlags(&cobra.Command{
		Use:   "reap [INSTANCE|NODE|NODECLAIM...]",
		Short: "Delete the Nodes, NodeClaims and pods of terminated instances",
		Long: `Delete the Nodes, NodeClaims and pods of terminated instances: of those named,
or with no arguments, of all. EC2 is queried every time, and a node whose
instance may be alive is skipped. No flag overrides that.`,
		Example: `  nodemedic reap
  nodemedic reap i-0123456789abcdef0 --approve
  nodemedic reap -l karpenter.sh/nodepool=batch
  nodemedic reap ip-10-0-1-23.us-west-2.compute.internal --remote --approve`,
		Args: requireArgs(0, math.MaxInt), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && o.selector == "" {
				return o.runRequest(cmd, event.Request{Action: event.Sweep}, printer.Table{}, event.Reaper)
			}
			return o.runRequest(cmd, newMachineRequest(event.Reap, args), printer.Table{})
		},
	}))
}
