package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/version"
)

// versionInfo is the command's version, and with --remote each deployed function's.
type versionInfo struct {
	Version   string                    `json:"version"`
	Go        string                    `json:"go"`
	Functions map[event.Function]string `json:"functions,omitempty"`
}

func newVersionCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the command's version, and with --remote the functions'",
		Example: "  nodemedic version -o json\n  nodemedic version --cluster demo --remote",
		Args:    requireArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.remote {
				return o.printRemoteVersions(cmd.Context())
			}
			if !o.isStructuredOutput() {
				_, err := fmt.Println("nodemedic version", version.String())
				return err
			}
			return printer.WriteData(os.Stdout, versionInfo{Version: version.String(), Go: runtime.Version()}, o.output == yamlOutput)
		},
	}
}

// versionQuery replays an event that no function handles, so every version responds to it without any API call.
var versionQuery = event.Request{Action: event.Replay, DryRun: true, Event: []byte(`{"source":"nodemedic","detail-type":"Version Query"}`)}

// printRemoteVersions invokes each function for its version, because the logs may still show the previous version.
func (o *options) printRemoteVersions(ctx context.Context) error {
	ctx, cancel := o.withTimeout(ctx)
	defer cancel()
	s, err := o.openSession(ctx)
	if err != nil {
		return err
	}
	deployed, err := s.getDeployment()
	if err != nil {
		return err
	}
	type response struct {
		result report.Result
		err    error
	}
	functions := deployed.ListDeployedFunctions()
	responses := parallel.Map(parallel.Unlimited, functions, func(function event.Function) response {
		result, err := s.sendRequest(ctx, function, versionQuery)
		return response{result, err}
	})
	versions := versionInfo{Version: version.String(), Go: runtime.Version(), Functions: map[event.Function]string{}}
	text := "nodemedic version " + versions.Version + "\n"
	var failures []error
	for i, a := range responses {
		if failures = append(failures, a.err); a.err == nil {
			versions.Functions[functions[i]] = report.NormalizeVersion(a.result.Version)
			text += fmt.Sprintf("%s version %s\n", functions[i], printer.EscapeControls(versions.Functions[functions[i]]))
		}
	}
	if o.isStructuredOutput() {
		err = printer.WriteData(os.Stdout, versions, o.output == yamlOutput)
	} else {
		_, err = fmt.Print(text)
	}
	return errors.Join(append(failures, err)...)
}
