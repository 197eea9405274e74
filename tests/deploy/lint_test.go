//go:build deploy

package deploy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestTemplatePassesCfnLint(t *testing.T) {
	t.Parallel()
	lintTemplate(t, "template.yaml")
}

func lintTemplate(t *testing.T, template string) {
	// The package's own launcher is broken.
	runCommand(t, newPythonCommand("-c", "from cfnlint.runner import main; main()", "--regions", "us-west-2", "--template", template))
}

func TestModuleIsFormatted(t *testing.T) {
	t.Parallel()
	runCommand(t, newTofuCommand(t, copyModule(t, t.TempDir()), "fmt", "-check", "-diff", "-recursive"))
}

// The examples call the module, so this validates it too.
func TestExamplesAreValid(t *testing.T) {
	t.Parallel()
	examples, _ := filepath.Glob(filepath.Join(copyModule(t, t.TempDir()), "examples", "*"))
	if len(examples) == 0 {
		t.Fatal("examples/* matches 0 directories, expected at least 1")
	}
	for _, dir := range examples {
		runCommand(t, newTofuCommand(t, dir, "get"))
		runCommand(t, newTofuCommand(t, dir, "validate"))
	}
}

func TestModulePassesItsOwnTests(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	requireNoError(t, os.Symlink(resolveCheckoutPath("dist"), filepath.Join(root, "dist")))
	dir := copyModule(t, root)
	runCommand(t, newTofuCommand(t, dir, "get"))
	if output := string(runCommand(t, newTofuCommand(t, dir, "test"))); strings.Contains(output, " 0 passed") {
		t.Errorf("no test ran:\n%s", output)
	}
}

// The module's counterpart is infra/opentofu/tests/module.tftest.hcl.
func TestTemplateRefusesBadInputs(t *testing.T) {
	t.Parallel()
	template := defaults.stack(t).template
	for _, s := range scenarios {
		if violations := s.newResolver(t, template, s.inputs).listViolations(); violations != nil {
			t.Errorf("scenario %s violates the template's rules %s, expected no violation", s.name, violations)
		}
	}
	for _, bad := range []struct {
		by     string
		inputs inputs
	}{
		{"ClusterName", inputs{"cluster_name": "arn:aws:eks:us-west-2:111122223333:cluster/demo"}},
		{"ClusterName", inputs{"cluster_name": strings.Repeat("a", 101)}},
		{"DryRun", inputs{"dry_run": "yes"}},
		{"DrainerMode", inputs{"drainer_mode": "off"}},
		{"EventBusName", inputs{"event_bus_name": "arn:aws:events:us-west-2:111122223333:event-bus/platform"}},
		{"ExtraFinalizers", inputs{"extra_finalizers": "example.com/a;example.com/b"}},
		{"SurgeTimeout", inputs{"surge_timeout": "0s"}},
		{"SurgeTimeout", inputs{"surge_timeout": ""}},
		{"SurgeOverlap", inputs{"surge_overlap": "30"}},
		{"DrainTimeout", inputs{"drain_timeout": "0s"}},
		{"AutoScalingGroups", inputs{"auto_scaling_groups": "workers-*"}},
		{"AutoScalingGroups", inputs{"auto_scaling_groups": "a, b"}},
		{"LifecycleHooks", inputs{"lifecycle_hooks": ""}},
		{"AmiSoakTime", inputs{"ami_soak_time": "3d"}},
		{"SsmParameterPrefix", inputs{"ssm_parameter_prefix": "/"}},
		{"SsmParameterPrefix", inputs{"ssm_parameter_prefix": "/ami/*"}},
		{"SubnetIds", inputs{"subnet_ids": "vpc-0123abcd", "security_group_ids": "sg-0123abcd"}},
		{"KmsKeyArn", inputs{"kms_key_arn": "alias/aws/sqs"}},
		{"SnsTopicArn", inputs{"sns_topic_arn": topic + ".fifo"}},
		{"ReaperConcurrency", inputs{"reaper_concurrency": 1}},
		{"LogRetentionDays", inputs{"log_retention_days": 10}},
		{"CompleteVpcConfig", inputs{"subnet_ids": "subnet-0123abcd"}},
		{"CompleteVpcConfig", inputs{"security_group_ids": "sg-0123abcd"}},
		{"OutcomesHaveTopic", inputs{"notify_outcomes": true}},
		{"AtLeastOneFunction", inputs{"reaper_mode": "disabled", "drainer_mode": "disabled", "nodeclass_mode": "disabled"}},
	} {
		if bad.inputs["cluster_name"] == nil {
			bad.inputs["cluster_name"] = "demo"
		}
		if violations := defaults.newResolver(t, template, bad.inputs).listViolations(); !slices.Equal(violations, []string{bad.by}) {
			t.Errorf("%v is refused by %s, expected %s", bad.inputs, violations, bad.by)
		}
	}
}

// The resolver fails on a reference to a resource whose condition is false, as CloudFormation does.
func TestTemplateResolvesWithAnyFunctionsDisabled(t *testing.T) {
	t.Parallel()
	for set := 1; set < 1<<len(functions); set++ {
		in, kept := inputs{"cluster_name": "demo"}, 0
		for i, name := range functions {
			if set&(1<<i) == 0 {
				in[name+"_mode"] = "disabled"
			} else {
				in[name+"_mode"] = "enabled"
				kept++
			}
		}
		resolver := defaults.newResolver(t, defaults.stack(t).template, in)
		if len(resolver.listViolations()) > 0 { // one of the three functions that take events must run
			continue
		}
		d := resolver.buildDeployment()
		// A replay without a rule filter reaches every rule on the bus, including Karpenter's.
		if rules := d.Parameter.Value.Decoded.RuleArns; len(d.Functions) != kept || len(d.Roles) != kept || len(rules) == 0 {
			t.Errorf("inputs %v produce %d functions, %d roles and the rules %s, expected %d functions and roles and at least 1 rule", in, len(d.Functions), len(d.Roles), rules, kept)
		}
	}
}
