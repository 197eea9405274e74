//go:build deploy

package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var functions = []string{"reaper", "drainer", "nodeclass", "doctor", "fencer"}

// defaultFunctions are the functions of a deployment that sets no mode.
var defaultFunctions = functions[:len(functions)-1]

// inputs are module variables by name: strings, numbers, booleans and lists of strings.
type inputs map[string]any

// toParameters converts the inputs to template parameters.
func (in inputs) toParameters() map[string]string {
	parameters := map[string]string{}
	for name, value := range in {
		parameters[toCamelCase(name)] = formatParameter(value)
	}
	return parameters
}

func formatParameter(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = formatParameter(item)
		}
		return strings.Join(items, ",")
	}
	return fmt.Sprint(value)
}

// toCamelCase turns dry_run or reaper-sweep into DryRun or ReaperSweep.
func toCamelCase(name string) string {
	text := strings.FieldsFunc(name, func(r rune) bool { return r == '_' || r == '-' })
	for i, word := range text {
		text[i] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(text, "")
}

// source is how the module and its zips are obtained.
type source int

const (
	checkout source = iota
	gitAndDirectory
	gitAndS3
)

// scenario is one set of inputs, deployed lazily with both the template and the module.
type scenario struct {
	name, partition, region string
	source                  source
	inputs                  inputs

	stack  func(*testing.T) stack
	module func(*testing.T) module
}

func newScenario(s scenario) *scenario {
	s.stack, s.module = memoizeFixture(s.createStack), memoizeFixture(s.applyModule)
	return &s
}

const (
	topic     = "arn:aws:sns:" + testbed.Region + ":" + testbed.Account + ":on-call"
	chatTopic = topic + "-chat"
)

var (
	defaults = newScenario(scenario{
		name: "defaults", partition: "aws", region: testbed.Region, source: gitAndDirectory,
		inputs: inputs{"cluster_name": testbed.ClusterName},
	})
	// allInputs shares its account and region with defaults.
	allInputs = newScenario(scenario{
		name: "all-inputs", partition: "aws", region: testbed.Region, source: gitAndS3,
		inputs: inputs{
			"cluster_name": strings.Repeat("Long_name-", 10), "dry_run": true, "event_bus_name": "platform",
			"extra_finalizers": []any{"example.com/a", "example.com/b"}, "last_call": false, "ami_soak_time": "72h",
			"heal_nodeclasses": false, "release_terminating_classes": true, "lift_stuck_taints": true,
			"fencer_mode": "enabled", "fence_after": "1h30m",
			"surge": false, "surge_timeout": "20m", "surge_overlap": "0s", "drain_timeout": "40m",
			"load_balancer_hold": "5m", "maintenance": "all", "maintenance_lead": "2h", "rebalance": "drain",
			"auto_scaling_groups": []any{"workers-a", "workers b"}, "lifecycle_hooks": []any{"nodemedic", "handler"},
			"ssm_parameter_prefix": "/platform/ami/", "sns_topic_arn": topic, "notify_outcomes": true, "chat_topic_arn": chatTopic,
			"subnet_ids": []any{"subnet-0123abcd", "subnet-4567abcd"}, "security_group_ids": []any{"sg-0123abcd"},
			"permissions_boundary_arn": "arn:aws:iam::" + testbed.Account + ":policy/boundary",
			"kms_key_arn":              "arn:aws:kms:" + testbed.Region + ":" + testbed.Account + ":key/1234abcd-12ab-34cd-56ef-1234567890ab",
			"memory_size":              256, "reaper_concurrency": 7, "log_retention_days": 7, "archive_retention_days": 3,
		},
	})
	partial = newScenario(scenario{
		name: "partial", partition: "aws-cn", region: "cn-north-1", source: checkout,
		inputs: inputs{
			"cluster_name": "beijing", "create_access_entries": false,
			"reaper_mode": "disabled", "drainer_mode": "enabled", "nodeclass_mode": "dry-run", "doctor_mode": "disabled", "fencer_mode": "enabled",
		},
	})
	scenarios = []*scenario{defaults, allInputs, partial}
)

// createPrerequisites creates the existing resources that the inputs refer to, and returns the bucket with the zips.
func (s scenario) createPrerequisites(t *testing.T, a account) (bucket string) {
	if bus, own := s.inputs["event_bus_name"].(string); own {
		a.createBus(t, bus)
	}
	bucket = "packages-" + s.name
	a.uploadPackages(t, bucket)
	return bucket
}

// forTemplateAndModule runs check on the scenario's stack and module, in parallel subtests.
func (s *scenario) forTemplateAndModule(t *testing.T, check func(*testing.T, account, deployment)) {
	t.Run(s.name+"/template", func(t *testing.T) {
		t.Parallel()
		check(t, s.stack(t).account, s.stack(t).deployment)
	})
	t.Run(s.name+"/module", func(t *testing.T) {
		t.Parallel()
		check(t, s.module(t).account, s.module(t).deployment)
	})
}

func forEachDeployment(t *testing.T, check func(*testing.T, deployment)) {
	t.Parallel()
	for _, s := range scenarios {
		s.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) { check(t, d) })
	}
}
