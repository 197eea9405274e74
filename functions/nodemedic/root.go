package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/util/version"
)

// options stores the flags that subcommands share.
type options struct {
	selection clusterSelection
	// The selected cluster. A field is empty if its flag is not set.
	cluster, region, profile string
	kubeconfig, context      string
	credentials              *credentialCache

	remote   bool
	timeout  time.Duration
	output   string
	selector string
	approve  bool
	dryRun   dryRunFlag
}

func newRootCommand() *cobra.Command {
	o := &options{credentials: &credentialCache{byProfile: map[string]func() (*aws.Client, error){}}}
	root := addSubcommands(&cobra.Command{
		Use:   "nodemedic",
		Short: "Diagnose and repair an EKS cluster's nodes",
		Long: `Diagnose and repair an EKS cluster's nodes.

Every command that writes only prints its plan, unless given --approve.
Exit codes: 0 success, 1 findings, 2 failure.`,
		Example: `  nodemedic status --all-clusters
  nodemedic history --cluster demo --since 12h
  nodemedic doctor --cluster demo
  nodemedic reap --cluster demo --approve
  nodemedic check --cluster demo --remote`,
		Version:       version.String(),
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return o.validateFlags(cmd) },
	},
		newStatusCommand(o), newHistoryCommand(o), newDoctorCommand(o), newCheckCommand(o),
		newReapCommand(o), o.removeDefaultTimeout(o.addNodeSelection(newDrainCommand(o))), newFenceCommand(o),
		newNodeClassCommand(o), newNodePoolCommand(o), newReplayCommand(o), newVersionCommand(o),
	)
	// Do not set cobra's templates: text/template makes the linker keep every method of the EC2 SDK.
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})

	flags := root.PersistentFlags()
	flags.StringSliceVar(&o.selection.clusters, "cluster", nil, "EKS cluster's `name` or ARN (default: CLUSTER_NAME)")
	flags.StringSliceVar(&o.selection.regions, "region", nil, "AWS region's `name`")
	flags.StringSliceVar(&o.selection.profiles, "profile", nil, "AWS profile's `name`")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "connect through this kubeconfig `file`")
	flags.StringVar(&o.context, "context", "", "connect through this kubeconfig context")
	flags.BoolVar(&o.remote, "remote", false, "run in the deployed functions instead of locally")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Minute, "maximum run time")
	flags.StringVarP(&o.output, "output", "o", outputFormats[0], "table, wide, name, json or yaml")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(outputFormats, cobra.ShellCompDirectiveNoFileComp))
	return root
}

func (o *options) validateFlags(cmd *cobra.Command) error {
	if !slices.Contains(outputFormats, o.output) {
		return fmt.Errorf("--output is %.40q: expected table, wide, name, json or yaml", o.output)
	}
	if o.timeout <= 0 {
		return fmt.Errorf("--timeout is %s: expected a positive duration", o.timeout)
	}
	o.approve = o.approve && !bool(o.dryRun)
	return o.resolveSelection(cmd)
}

// noTimeout is the value of options.timeout for a run with no time limit.
const noTimeout time.Duration = 0

// removeDefaultTimeout shadows the global --timeout on cmd with one that, as in kubectl drain, defaults to noTimeout.
func (o *options) removeDefaultTimeout(cmd *cobra.Command) *cobra.Command {
	timeout := cmd.Flags().Duration("timeout", noTimeout, "maximum run time (default: no limit)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *timeout < 0 {
			return fmt.Errorf("--timeout is %s: expected a positive duration, or 0 for no limit", *timeout)
		}
		o.timeout = *timeout
		return nil
	}
	return cmd
}

// addSubcommands adds subcommands to parent, and makes an unknown one an error. By default cobra prints help and exits with 0.
func addSubcommands(parent *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	parent.AddCommand(subcommands...)
	parent.Args, parent.SuggestionsMinimumDistance = cobra.ArbitraryArgs, 2
	parent.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if candidates := suggestCommands(cmd, args[0]); len(candidates) > 0 {
			return fmt.Errorf("%s has no command %.40q: did you mean %s?", cmd.CommandPath(), args[0], strings.Join(candidates, " or "))
		}
		return fmt.Errorf("%s has no command %.40q (see %[1]s --help)", cmd.CommandPath(), args[0])
	}
	return parent
}

// inverseCommands maps the likely names of inverse operations to the commands that perform them.
var inverseCommands = map[string]string{"undrain": "kubectl uncordon", "uncordon": "kubectl uncordon", "untaint": "nodemedic nodepool lift-taint"}

// suggestCommands returns the subcommands that input may be a misspelling of. A name has a small edit distance to its inverse
// (drain and undrain, reap and keep), so candidates with a different first letter, or that are a suffix of input, are excluded.
func suggestCommands(parent *cobra.Command, input string) []string {
	input = strings.ToLower(input)
	if command, known := inverseCommands[input]; known {
		return []string{command}
	}
	return slices.DeleteFunc(parent.SuggestionsFor(input), func(subcommand string) bool {
		return input == "" || input[0] != subcommand[0] || input != subcommand && strings.HasSuffix(input, subcommand)
	})
}

// requireArgs accepts from minCount to maxCount non-empty arguments, and otherwise returns a usage error.
func requireArgs(minCount, maxCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < minCount || len(args) > maxCount {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		// An unset shell variable must not select the whole cluster.
		if slices.ContainsFunc(args, func(arg string) bool { return len(splitList([]string{arg})) == 0 }) {
			return errors.New("an argument is empty")
		}
		return nil
	}
}

// splitList splits args at commas and white space, including the tabs and newlines of `aws --output text`.
func splitList(args []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " "))
}

// dryRunFlag is a boolean flag that also accepts kubectl's values.
type dryRunFlag bool

func (f *dryRunFlag) Set(value string) error {
	if !slices.Contains([]string{"true", "client", "server", "false", "none"}, value) {
		return errors.New("expected client, server or none")
	}
	*f = value != "false" && value != "none"
	return nil
}

func (f *dryRunFlag) String() string { return fmt.Sprint(*f) }
func (f *dryRunFlag) Type() string   { return "bool" }

// addApprovalFlags adds --approve and --dry-run to cmd. Without --approve, cmd only prints its plan.
func (o *options) addApprovalFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&o.approve, "approve", false, "apply the plan")
	cmd.Flags().VarPF(&o.dryRun, "dry-run", "", "only plan, even with --approve").NoOptDefVal = "true"
	return cmd
}
