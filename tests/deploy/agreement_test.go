//go:build deploy

package deploy

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/nodemedic/nodemedic/shared/job/settings"
)

func TestTemplateAndModuleCreateTheSameResources(t *testing.T) {
	t.Parallel()
	for _, s := range scenarios {
		s.forTemplateAndModule(t, func(*testing.T, account, deployment) {}) // creates both deployments concurrently
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			if diff := cmp.Diff(s.stack(t).deployment, s.module(t).deployment, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("- template, + module:\n%s", diff)
			}
		})
	}
}

func TestTemplateAndModuleTakeTheSameInputs(t *testing.T) {
	t.Parallel()
	const required = "(required)"
	templateDefaults, moduleDefaults := map[string]string{}, map[string]string{}
	for name, p := range defaults.stack(t).template.Parameters {
		templateDefaults[name] = formatParameter(p.Default)
		if p.Default == nil {
			templateDefaults[name] = required
		}
	}
	documentation := string(readFile(t, resolveCheckoutPath("docs", "deploy.md")))
	for name, v := range defaults.module(t).variables {
		if !strings.Contains(documentation, "`"+name+"`") {
			t.Errorf("docs/deploy.md does not list %s", name)
		}
		// SAM does its own packaging and tagging, and cannot create a resource for each item of a list.
		if slices.Contains([]string{"package_dir", "package_s3", "package_version", "tags", "create_lifecycle_hooks"}, name) {
			continue
		}
		moduleDefaults[toCamelCase(name)] = formatParameter(v.Default)
		if v.Required {
			moduleDefaults[toCamelCase(name)] = required
		}
		if !slices.ContainsFunc(scenarios, func(s *scenario) bool { return s.inputs[name] != nil }) {
			t.Errorf("no scenario sets %s", name)
		}
	}
	if diff := cmp.Diff(templateDefaults, moduleDefaults); diff != "" {
		t.Errorf("defaults, - template, + module:\n%s", diff)
	}
}

// getSettingDefaults returns the variables that a function reads, with the code's defaults.
func getSettingDefaults(function string) map[string]string {
	found := map[string]string{}
	var walk func(reflect.Type)
	walk = func(group reflect.Type) {
		for field := range group.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("env"), ","); name != "" {
				found[name] = field.Tag.Get("envDefault")
			} else if strings.EqualFold(field.Name, function) || function == "doctor" && slices.Contains([]string{"Reaper", "NodeClass"}, field.Name) {
				walk(field.Type)
			}
		}
	}
	walk(reflect.TypeFor[settings.Settings]())
	return found
}

func formatEnviron(variables map[string]string) (entries []string) {
	for name, value := range variables {
		entries = append(entries, name+"="+value)
	}
	return entries
}

func TestEachFunctionGetsTheSettingsThatItReads(t *testing.T) {
	t.Parallel()
	for _, s := range []*scenario{defaults, allInputs} {
		s.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) {
			for _, name := range functions {
				if s == defaults && !slices.Contains(defaultFunctions, name) {
					continue
				}
				expected := getSettingDefaults(name)
				for variable := range maps.Keys(expected) {
					if given, set := s.inputs[strings.ToLower(variable)]; set {
						expected[variable] = formatParameter(given)
					}
				}
				got := d.Functions[toCamelCase(name)].Environment.Decoded.Variables
				if diff := cmp.Diff(expected, got); diff != "" {
					t.Errorf("%s, - code and inputs, + deployed:\n%s", name, diff)
				}
				if _, err := settings.Parse(formatEnviron(got)); err != nil {
					t.Errorf("the settings of function %s are invalid: %v", name, err)
				}
			}
		})
	}
}

func TestModeIsSetPerFunction(t *testing.T) {
	t.Parallel()
	partial.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) {
		dryRunByFunction := map[string]string{}
		for id, f := range d.Functions {
			dryRunByFunction[id] = f.Environment.Decoded.Variables["DRY_RUN"]
		}
		if diff := cmp.Diff(map[string]string{"Drainer": "false", "Nodeclass": "true", "Fencer": "false"}, dryRunByFunction); diff != "" {
			t.Errorf("DRY_RUN by function:\n%s", diff)
		}
		deploymentJSON := string(encodeJSON(t, d))
		for _, unexpectedText := range []string{"{Reaper", "{Terminations", "arn:aws:", "KubernetesGroups"} {
			if strings.Contains(deploymentJSON, unexpectedText) {
				t.Errorf("the deployment in China without the reaper and access entries contains %s, expected it to be absent", unexpectedText)
			}
		}
	})
}
