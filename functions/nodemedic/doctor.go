package main

import (
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

func newDoctorCommand(o *options) *cobra.Command {
	return o.addAllClustersFlag(o.addNodeSelection(&cobra.Command{
		Use:   "doctor [INSTANCE|NODE|NODECLAIM...]",
		Short: "Diagnose node problems, and suggest a fix for each",
		Long: `List problems by severity, each with its evidence and a suggested command.

It detects nodes of terminated instances, blocked deletions, classes that are
not Ready or are Terminating, missing startup taints, instances without a
NodeClaim, and Karpenter outages. It is read-only, and needs no deployment.

Exit codes: 0 healthy, 1 findings, 2 the diagnosis is incomplete.`,
		Example: `  nodemedic doctor --cluster demo
  nodemedic doctor ip-10-0-1-23.us-west-2.compute.internal
  nodemedic doctor --all-clusters --region us-west-2,eu-west-1
  nodemedic doctor -o json | jq '.entries[] | select(.outcome == "finding")'`,
		Args: requireArgs(0, math.MaxInt), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.selection.isMultiCluster() && len(args) > 0 {
				return errors.New("node names require a single cluster: specify one --cluster")
			}
			err := o.runRequest(cmd, newMachineRequest(event.Doctor, args), printer.Table{FitScreen: true, ReadOnly: true})
			if errors.Is(err, exitFailure) && !o.selection.isMultiCluster() && len(args) == 0 {
				printMessage("", "The diagnosis is incomplete. To test access: "+o.addClusterFlags("nodemedic check"))
			}
			return err
		},
	}))
}
