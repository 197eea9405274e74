//go:build deploy

package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// module is infra/opentofu, applied on moto from a directory outside the checkout.
type module struct {
	account    account
	variables  map[string]variable
	deployment deployment
}

type variable struct {
	Default  any
	Required bool
}

// getTofuConfig returns a CLI configuration that uses the installed provider in place. Otherwise tofu hashes 1.3 GB for every
// command.
var getTofuConfig = memoizeFixture(func(t *testing.T) string {
	found, _ := filepath.Glob(testbed.ToolPath("deploy", "plugins", "*", "hashicorp", "aws", "*", "*"))
	if len(found) != 1 {
		t.Fatalf("expected one AWS provider, found %q; run `make test-deploy`", found)
	}
	path := filepath.Join(sharedTempDir, "tofurc")
	requireNoError(t, os.WriteFile(path, fmt.Appendf(nil, "provider_installation {\n dev_overrides {\n \"hashicorp/aws\" = %q\n }\n}\n", found[0]), 0o644))
	return path
})

func newTofuCommand(t *testing.T, dir string, args ...string) *exec.Cmd {
	cmd := newIsolatedCommand(dir, testbed.ToolPath("deploy", "bin", "tofu"), args...)
	cmd.Env = append(cmd.Env, "TF_CLI_CONFIG_FILE="+getTofuConfig(t), "TF_INPUT=0", "TF_CLI_ARGS=-no-color")
	return cmd
}

// copyCheckout copies directory from the working tree, including uncommitted changes, to the same relative path under root.
func copyCheckout(t *testing.T, root, directory string) string {
	dir := filepath.Join(root, directory)
	fileList := runCommand(t, newIsolatedCommand(resolveCheckoutPath(directory), "git", "-c", "safe.directory=*", "ls-files", "--cached", "--others", "--exclude-standard"))
	for name := range strings.Lines(string(fileList)) {
		name = strings.TrimSuffix(name, "\n")
		info, err := os.Stat(resolveCheckoutPath(directory, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleted, and not yet committed
		}
		requireNoError(t, errors.Join(err, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755)))
		requireNoError(t, os.WriteFile(filepath.Join(dir, name), readFile(t, resolveCheckoutPath(directory, name)), info.Mode()))
	}
	return dir
}

// copyModule copies the module under root, so that tofu writes no files to the checkout.
func copyModule(t *testing.T, root string) string { return copyCheckout(t, root, "infra/opentofu") }

func commitAll(t *testing.T, repository string) {
	runCommand(t, newIsolatedCommand(repository, "git", "init"))
	runCommand(t, newIsolatedCommand(repository, "git", "add", "."))
	runCommand(t, newIsolatedCommand(repository, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "everything"))
}

var getGitURL = memoizeFixture(func(t *testing.T) string {
	repository := filepath.Join(sharedTempDir, "repository")
	copyModule(t, repository)
	commitAll(t, repository)
	return "git::file://" + repository + "//infra/opentofu"
})

// motoUnsupportedResources are excluded from the apply. A later plan has all their values, and the attributes of other
// resources that moto does not store.
var motoUnsupportedResources = []string{
	"aws_cloudwatch_metric_alarm.dead_letters", "aws_cloudwatch_metric_alarm.errors", "aws_cloudwatch_metric_alarm.terminated",
	"aws_cloudwatch_metric_alarm.sweep_stopped", "aws_cloudwatch_metric_alarm.findings", "aws_cloudwatch_dashboard.this",
}

// rootModule is a directory with a configuration that calls the module, and its state.
type rootModule struct {
	account     account
	dir, eksURL string
}

func newRootModule(t *testing.T, a account) rootModule {
	dir, err := os.MkdirTemp(sharedTempDir, "root")
	requireNoError(t, err)
	return rootModule{a, dir, serveAccessEntries(t)}
}

// applyModule creates or updates the deployment. call contains the module's source and inputs.
func (r rootModule) applyModule(t *testing.T, call inputs) {
	t.Helper()
	requireNoError(t, os.WriteFile(filepath.Join(r.dir, "main.tf.json"), fmt.Appendf(nil, `{"module": {"nodemedic": %s}}`, encodeJSON(t, call)), 0o644))
	apply := []string{"apply", "-auto-approve", "-parallelism=20"}
	for _, address := range motoUnsupportedResources {
		apply = append(apply, "-exclude=module.nodemedic."+address)
	}
	runCommand(t, newTofuCommand(t, r.dir, "get"))
	cmd := r.account.setEndpoint(newTofuCommand(t, r.dir, apply...))
	cmd.Env = append(cmd.Env, "AWS_ENDPOINT_URL_EKS="+r.eksURL)
	runCommand(t, cmd)
}

func (s scenario) applyModule(t *testing.T) module {
	a := account{motoForModules(t), s.region}
	root := newRootModule(t, a)
	call, bucket := maps.Clone(s.inputs), s.createPrerequisites(t, a)
	switch s.source {
	case checkout:
		source, err := filepath.Rel(root.dir, resolveCheckoutPath("infra", "opentofu"))
		requireNoError(t, err)
		call["source"] = source
	case gitAndDirectory:
		call["source"], call["package_dir"] = getGitURL(t), resolveCheckoutPath("dist")
	case gitAndS3:
		call["source"], call["package_s3"] = getGitURL(t), inputs{"bucket": bucket, "prefix": "zips/"}
	}
	root.applyModule(t, call)
	runCommand(t, a.setEndpoint(newTofuCommand(t, root.dir, "plan", "-refresh=false", "-out=plan")))
	p := decodeJSON[plan](t, runCommand(t, newTofuCommand(t, root.dir, "show", "-json", "plan")))
	return module{a, p.Configuration.RootModule.ModuleCalls["nodemedic"].Module.Variables, p.buildDeployment(t)}
}

type plan struct {
	ResourceChanges []plannedResource `json:"resource_changes"`
	Configuration   struct {
		RootModule struct {
			ModuleCalls map[string]struct {
				Module struct{ Variables map[string]variable }
			} `json:"module_calls"`
		} `json:"root_module"`
	}
}

type plannedResource struct {
	Type, Name string
	Index      any // a count's number or a for_each's key
	Change     struct{ After json.RawMessage }
}

// cloudFormationTypes maps each provider resource type to its CloudFormation type, the suffix of its logical IDs, and the
// properties whose names differ by more than case and underscores.
var cloudFormationTypes = map[string]struct {
	kind, suffix string
	renamed      map[string]string
}{
	"aws_lambda_function":                     {kind: "AWS::Lambda::Function"},
	"aws_lambda_function_event_invoke_config": {kind: "AWS::Lambda::EventInvokeConfig"},
	"aws_lambda_event_source_mapping":         {kind: "AWS::Lambda::EventSourceMapping"},
	"aws_lambda_permission":                   {kind: "AWS::Lambda::Permission"},
	"aws_eks_access_entry":                    {kind: "AWS::EKS::AccessEntry"},
	"aws_cloudwatch_dashboard":                {kind: "AWS::CloudWatch::Dashboard"},
	"aws_cloudwatch_event_rule":               {kind: "AWS::Events::Rule"},
	"aws_cloudwatch_event_target":             {"", "", map[string]string{"input_paths": "InputPathsMap"}},
	"aws_iam_role_policy":                     {"", "Role", nil},
	"aws_sqs_queue_policy":                    {"", "Queue", nil},
	"aws_iam_role":                            {"AWS::IAM::Role", "Role", map[string]string{"assume_role_policy": "AssumeRolePolicyDocument"}},
	"aws_cloudwatch_log_group":                {"AWS::Logs::LogGroup", "Logs", map[string]string{"name": "LogGroupName"}},
	"aws_cloudwatch_event_archive":            {"AWS::Events::Archive", "Archive", map[string]string{"event_source_arn": "SourceArn"}},
	"aws_cloudwatch_metric_alarm":             {"AWS::CloudWatch::Alarm", "", nil},
	"aws_ssm_parameter":                       {"AWS::SSM::Parameter", "", map[string]string{"insecure_value": "Value", "value": "unused"}},
	"aws_sqs_queue": {"AWS::SQS::Queue", "Queue", map[string]string{
		"message_retention_seconds": "MessageRetentionPeriod", "visibility_timeout_seconds": "VisibilityTimeout",
	}},
}

// getLogicalID returns the resource's logical ID in the template.
func (r plannedResource) getLogicalID() string {
	key, hasKey := r.Index.(string)
	if !hasKey {
		key = strings.TrimPrefix(r.Name, "this")
	}
	return toCamelCase(key) + cloudFormationTypes[r.Type].suffix
}

var attributeNamePattern = regexp.MustCompile(`"[a-z_]+":`)

func (p plan) buildDeployment(t *testing.T) deployment {
	d, symbols := newDeployment(), p.newSymbolReplacer(t)
	var attach []func()
	for _, r := range p.ResourceChanges {
		counterpart := cloudFormationTypes[r.Type]
		properties := []byte(attributeNamePattern.ReplaceAllStringFunc(symbols.Replace(string(r.Change.After)), func(key string) string {
			if name, renamed := counterpart.renamed[strings.Trim(key, `":`)]; renamed {
				return `"` + name + `":`
			}
			return strings.ReplaceAll(key, "_", "")
		}))
		type withPolicy struct{ Policy document[policy] }
		switch r.Type {
		case "aws_iam_role_policy":
			attach = append(attach, func() { d.attachRolePolicy(r.getLogicalID(), decodeJSON[withPolicy](t, properties).Policy.Decoded) })
		case "aws_iam_policy":
			d.Viewer = decodeJSON[withPolicy](t, properties).Policy.Decoded
		case "aws_sqs_queue_policy":
			attach = append(attach, func() { d.attachQueuePolicy(r.getLogicalID(), decodeJSON[withPolicy](t, properties).Policy.Decoded) })
		case "aws_cloudwatch_event_target":
			attach = append(attach, func() {
				rule := d.Rules[r.getLogicalID()]
				rule.Targets = append(rule.Targets, decodeJSON[target](t, properties))
				d.Rules[r.getLogicalID()] = rule
			})
		case "aws_cloudwatch_metric_alarm":
			d.addResource(t, counterpart.kind, r.getLogicalID(), convertMetricQueries(t, properties))
		default:
			d.addResource(t, counterpart.kind, r.getLogicalID(), properties)
		}
	}
	for _, part := range attach {
		part()
	}
	return d
}

// convertMetricQueries reshapes an alarm's metric queries, which the provider flattens.
func convertMetricQueries(t *testing.T, properties []byte) []byte {
	type flat struct {
		metric
		Stat   string
		Period int
	}
	queries := decodeJSON[struct {
		MetricQuery []struct {
			ID, Expression string
			ReturnData     bool
			Metric         block[flat]
		}
	}](t, properties).MetricQuery
	var metrics []string
	for _, q := range queries {
		m := q.Metric.Decoded
		metrics = append(metrics, fmt.Sprintf(`{"Id":%q,"Expression":%q,"ReturnData":%t,"MetricStat":%s}`,
			q.ID, q.Expression, q.ReturnData, encodeJSON(t, metricStat{m.metric, m.Stat, m.Period})))
	}
	return fmt.Appendf(nil, `{"Metrics":[%s],%s`, strings.Join(metrics, ","), properties[1:])
}

// newSymbolReplacer returns a replacer for the names and ARNs that differ between the template and the module.
func (p plan) newSymbolReplacer(t *testing.T) *strings.Replacer {
	symbols := map[string]string{}
	for _, r := range p.ResourceChanges {
		attributes := decodeJSON[struct {
			Arn, URL, Name string
			FunctionName   string `json:"function_name"`
		}](t, r.Change.After)
		switch r.Type {
		case "aws_lambda_function":
			symbols[attributes.FunctionName] = formatSymbol(r.getLogicalID(), "Name")
		case "aws_sqs_queue":
			symbols[attributes.Name], symbols[attributes.URL] = formatSymbol(r.getLogicalID(), "Name"), formatSymbol(r.getLogicalID(), "Url")
		case "aws_iam_role", "aws_cloudwatch_log_group", "aws_cloudwatch_event_rule", "aws_cloudwatch_event_archive":
		default:
			continue
		}
		symbols[attributes.Arn] = formatSymbol(r.getLogicalID(), "Arn")
	}
	var pairs []string
	for _, longestFirst := range slices.SortedFunc(maps.Keys(symbols), func(a, b string) int { return len(b) - len(a) }) {
		pairs = append(pairs, longestFirst, symbols[longestFirst])
	}
	return strings.NewReplacer(pairs...)
}
