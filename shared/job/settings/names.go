package settings

import (
	"maps"
	"slices"

	"github.com/caarlos0/env/v11"
)

// The names of the variables that callers handle separately from the other settings.
const (
	ClusterNameVariable = "CLUSTER_NAME"
	DryRunVariable      = "DRY_RUN"
)

// FilterVariables returns the variables that are settings. The others may contain secrets.
func FilterVariables(variables map[string]string) map[string]string {
	fields, _ := env.GetFieldParams(&Settings{}) // fails only for a malformed struct tag, which also fails Parse
	filtered := map[string]string{}
	for _, field := range fields {
		if value, isSet := variables[field.Key]; isSet {
			filtered[field.Key] = value
		}
	}
	return filtered
}

// FormatEnviron returns variables in the form of os.Environ, in alphabetical order.
func FormatEnviron(variables map[string]string) []string {
	var environ []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		environ = append(environ, name+"="+variables[name])
	}
	return environ
}
