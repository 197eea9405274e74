package fakeaws

import (
	"maps"
	"slices"
	"strings"
)

func init() { registerOperation("ssm:GetParametersByPath", withInput(getParametersByPath)) }

// getParametersByPath returns up to ten parameters per page.
func getParametersByPath(s *Server, in struct {
	Path, NextToken string
	Recursive       bool
}) (any, error) {
	var out struct {
		Parameters []parameterJSON
		NextToken  string `json:",omitempty"`
	}
	parameters := getState[parameterStore](s).byName
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		relativePath, found := strings.CutPrefix(name, strings.TrimSuffix(in.Path, "/")+"/")
		if !found || name < in.NextToken || !in.Recursive && strings.Contains(relativePath, "/") {
			continue
		}
		if len(out.Parameters) == 10 {
			out.NextToken = name
			break
		}
		out.Parameters = append(out.Parameters, parameters[name])
	}
	return out, nil
}
