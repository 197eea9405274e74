package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/settings"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// lookupTimeout limits each optional lookup of a local run, so that an unresponsive service cannot block a repair.
const lookupTimeout = 6 * time.Second

// variables maps environment variable names to setting values.
type variables = map[string]string

// newLocalEnv returns the job.Env for a local run of function, with the deployment's settings if there is a deployment.
func (s *session) newLocalEnv(function event.Function) job.Env {
	local := s.env
	deployed, err := s.getDeployedSettings()
	if err == nil && deployed != nil {
		merged := mergeSettings(function, deployed, readShellSettings())
		merged[settings.ClusterNameVariable] = s.report.Cluster
		var parsed settings.Settings
		if parsed, err = settings.Parse(settings.FormatEnviron(merged)); err == nil {
			local.Settings = parsed
		}
	}
	local.SettingsErr = err
	if s.approve && local.Settings.DryRun && !s.env.Settings.DryRun {
		s.reportProgressOnce(fmt.Sprintf("The deployed %s is in dry run, and so is this command. To make its changes anyway, run it with DRY_RUN=false.", function))
	}
	return local
}

func readShellSettings() variables {
	set := settings.FilterVariables(env.ToMap(os.Environ()))
	maps.DeleteFunc(set, func(_, value string) bool { return value == "" })
	return set
}

// mergeSettings returns the settings of function merged over those of the other functions, which a job needs to predict their
// behaviour. shell applies only if function is not deployed, except that its DRY_RUN always takes precedence.
func mergeSettings(function event.Function, deployed map[event.Function]variables, shell variables) variables {
	merged := variables{}
	functionSettings, isDeployed := deployed[function]
	if !isDeployed {
		maps.Copy(merged, shell)
	}
	for _, other := range slices.Sorted(maps.Keys(deployed)) {
		maps.Copy(merged, deployed[other])
	}
	delete(merged, settings.DryRunVariable) // DRY_RUN is per function
	maps.Copy(merged, functionSettings)
	if dryRun, set := shell[settings.DryRunVariable]; set {
		merged[settings.DryRunVariable] = dryRun
	}
	return merged
}

// readDeployedSettings returns each deployed function's settings, or nil if there is no deployment, and prints which settings
// are used.
func (s *session) readDeployedSettings(ctx context.Context) (map[event.Function]variables, error) {
	deployed, err := s.fetchSettings(ctx)
	switch {
	case errors.Is(err, deployment.ErrNotDeployed):
		return nil, nil
	case err != nil:
		s.report.Settings = printer.SettingsUnknown
		if !aws.IsCredentialsError(err) { // every other call reports that error too
			s.reportProgress("Using this shell's settings, and refusing automatic class changes, because the deployment's cannot be read: " + err.Error())
		}
		return nil, err
	}
	s.report.Settings = printer.SettingsDeployed
	notice := "Using the settings of the deployed functions."
	if ignored := findIgnoredSettings(deployed, readShellSettings()); len(ignored) > 0 {
		notice += " They ignore this shell's " + strings.Join(ignored, ", ") + "."
	}
	s.reportProgress(notice)
	return deployed, nil
}

func (s *session) fetchSettings(ctx context.Context) (map[event.Function]variables, error) {
	d, err := s.getDeployment()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	type response struct {
		settings variables
		err      error
	}
	functions := d.ListDeployedFunctions()
	responses := parallel.Map(parallel.Unlimited, functions, func(function event.Function) response {
		configuration, err := d.GetConfiguration(ctx, function)
		if err != nil {
			return response{err: err}
		}
		if _, err := settings.Parse(settings.FormatEnviron(configuration.Environment)); err != nil {
			return response{err: fmt.Errorf("the %s function: %s", function, cmp.Or(configuration.FailureReason, err.Error()))}
		}
		return response{settings: settings.FilterVariables(configuration.Environment)}
	})
	deployed := map[event.Function]variables{}
	for i, a := range responses {
		if a.err != nil {
			return nil, a.err
		}
		deployed[functions[i]] = a.settings
	}
	return deployed, nil
}

// findIgnoredSettings returns the names in shell whose value no deployed function has.
func findIgnoredSettings(deployed map[event.Function]variables, shell variables) []string {
	delete(shell, settings.ClusterNameVariable)
	delete(shell, settings.DryRunVariable)
	for _, functionSettings := range deployed {
		maps.DeleteFunc(shell, func(name, value string) bool { return functionSettings[name] == value })
	}
	return slices.Sorted(maps.Keys(shell))
}
