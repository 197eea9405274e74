package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

// maxNameListBytes limits the names on standard input. It is far more than the node names of the largest cluster.
const maxNameListBytes = 1 << 20

// addNodeSelection lets cmd take its node arguments from --selector or from standard input.
func (o *options) addNodeSelection(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "select Nodes by `labels`")
	checkArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !cmd.Flags().Changed("selector"):
			return checkArgs(cmd, args)
		case len(args) > 0:
			return errors.New("node names and --selector are mutually exclusive")
		case o.selector == "": // an unset shell variable must not select the whole cluster
			return errors.New("--selector is empty")
		}
		return nil
	}
	return acceptStdinNames(cmd)
}

// acceptStdinNames replaces the argument "-" with the names on standard input. If no argument remains, cmd is not run, because
// without arguments it might apply to the whole cluster.
func acceptStdinNames(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains(args, "-") {
			return run(cmd, args)
		}
		stdinNames, err := readNames(cmd.Context())
		if err != nil {
			return err
		}
		args = append(slices.DeleteFunc(args, func(arg string) bool { return arg == "-" }), stdinNames...)
		if len(args) == 0 {
			printMessage("", "Standard input has no names, so there is nothing to do.")
			return nil
		}
		return run(cmd, args)
	}
	return cmd
}

func readNames(ctx context.Context) ([]string, error) {
	var text []byte
	err := readText(ctx, "-", func(input io.Reader) (err error) {
		if text, err = io.ReadAll(io.LimitReader(input, maxNameListBytes+1)); len(text) > maxNameListBytes {
			return fmt.Errorf("the name list exceeds the limit of %d MiB", maxNameListBytes>>20)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return splitList([]string{string(text)}), nil
}

// newMachineRequest classifies args as instance IDs or as Node and NodeClaim names. A malformed ID counts as an ID, so that
// validation rejects it instead of reporting a missing Node. kubectl's node/NAME is always a name.
func newMachineRequest(action event.Action, args []string) event.Request {
	request := event.Request{Action: action}
	for _, arg := range removeDuplicates(splitList(args)) {
		if strings.HasPrefix(arg, "i-") && !strings.Contains(arg, ".") {
			request.InstanceIDs = append(request.InstanceIDs, instance.ID(arg))
		} else {
			request.Nodes = append(request.Nodes, trimMachineKind(arg))
		}
	}
	return request
}

func trimMachineKind(arg string) string {
	return trimKindPrefix("node", trimKindPrefix("nodeclaim", arg))
}

// trimKindPrefix returns the name in arg if it has one of kubectl's forms: kind/name, kinds/name or kind.group/name. Otherwise
// it returns arg.
func trimKindPrefix(kind, arg string) string {
	prefix, name, found := strings.Cut(arg, "/")
	resource, _, _ := strings.Cut(strings.ToLower(prefix), ".")
	if found && name != "" && slices.Contains([]string{kind, kind + "s", kind + "es"}, resource) {
		return name
	}
	return arg
}
