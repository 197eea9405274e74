//go:build deploy

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/google/go-cmp/cmp"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// previousCommit is 0.1.0.
const previousCommit = "ded2d35"

// getPreviousCheckout returns a checkout of 0.1.0 in which `make package` has run.
var getPreviousCheckout = memoizeFixture(func(t *testing.T) string {
	dir := filepath.Join(sharedTempDir, "previous")
	requireNoError(t, os.Mkdir(dir, 0o755))
	runCommand(t, newIsolatedCommand(testbed.RepositoryRoot(), "git", "-c", "safe.directory=*", "archive", "--output", dir+".tar", previousCommit))
	runCommand(t, newIsolatedCommand(dir, "tar", "-xf", dir+".tar"))
	runCommand(t, newBuildCommand(dir, "make", "package"))
	return dir
})

// upgradeProcedure is the unread part of the changelog's "Upgrading" section. It keeps the test's steps in the documented
// order.
type upgradeProcedure struct{ remainingText string }

func readUpgradeProcedure(t *testing.T) *upgradeProcedure {
	_, section, _ := strings.Cut(string(readFile(t, resolveCheckoutPath("CHANGELOG.md"))), "### Upgrading")
	section, _, _ = strings.Cut(section, "\n### ")
	return &upgradeProcedure{section}
}

// assertNextStep asserts that the remaining text contains text, and advances past it.
func (p *upgradeProcedure) assertNextStep(t *testing.T, text string) {
	t.Helper()
	var found bool
	if _, p.remainingText, found = strings.Cut(p.remainingText, text); !found {
		t.Fatalf("the next step in CHANGELOG.md is not %q", text)
	}
}

func runKubectl(t *testing.T, env *testbed.Environment, dir string, args ...string) {
	t.Helper()
	runCommand(t, newIsolatedCommand(dir, testbed.KubernetesBinary("kubectl"), append(args, "--kubeconfig", env.Kubeconfig)...))
}

func TestReleaseUpgradesTheModuleAndKeepsItsEvents(t *testing.T) {
	requireReleaseFlag(t)
	t.Parallel()
	r, old, a := getRelease(t), getPreviousCheckout(t), newAccount(t)

	// 0.1.0, installed as its docs say, with one termination in the queue and one among the dead letters.
	env := testbed.New(t, testbed.Options{Controllers: true})
	runKubectl(t, env, r.repository, "delete", "-k", "infra/kubernetes")
	runKubectl(t, env, old, "apply", "-f", "infra/kubernetes/rbac.yaml")
	for _, function := range []string{"reaper", "drainer", "nodeclass"} {
		a.putS3Resource(t, "releases/nodemedic/"+function+".zip", readFile(t, filepath.Join(old, "dist", function+".zip")))
	}
	root := newRootModule(t, a)
	oldModule, err := filepath.Rel(root.dir, filepath.Join(old, "infra", "opentofu"))
	requireNoError(t, err)
	call := inputs{"source": oldModule, "cluster_name": testbed.ClusterName, "package_s3": packageLocation}
	root.applyModule(t, call)
	before := a.readManifest(t, testbed.ClusterName)
	queued, deadLettered, live := env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t)
	a.publishEvent(t, "default", testbed.TerminatedEvent(queued.InstanceID))
	deadLetter := fmt.Sprintf(`{"version":"1.0","requestContext":{"condition":"RetriesExhausted"},"requestPayload":%s}`, testbed.TerminatedEvent(deadLettered.InstanceID))
	_, err = sqs.NewFromConfig(a.newConfig()).SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: &before.DeadLetterQueueURL, MessageBody: &deadLetter})
	requireNoError(t, err)

	steps := readUpgradeProcedure(t)
	steps.assertNextStep(t, "make release")
	steps.assertNextStep(t, "aws s3 sync dist/release")
	a.syncDirectory(t, r.getDirectory())
	steps.assertNextStep(t, "kubectl apply -k infra/kubernetes")
	runKubectl(t, env, r.repository, "apply", "-k", "infra/kubernetes")
	env.WaitForPolicies(t)
	steps.assertNextStep(t, "package_version")
	call["source"], call["package_version"] = r.getModuleSource(), r.version
	steps.assertNextStep(t, "tofu apply")
	root.applyModule(t, call)

	a.assertDeployedCode(t, testbed.ClusterName, r.getZipPath)
	after := a.readManifest(t, testbed.ClusterName)
	expect.Equal(t, "dead-letter queue", after.DeadLetterQueueURL, before.DeadLetterQueueURL)
	expect.Equal(t, "archived events", a.countArchivedEvents(t, after), 1)
	// The release's manifest is what has just been applied.
	runKubectl(t, env, old, "diff", "-f", r.getFilePath("kubernetes.yaml"))

	// The new command reads the upgraded deployment's parameter and queue from moto, and everything else from the fake AWS
	// server.
	runNodemedic := func(args ...string) string {
		t.Helper()
		cmd := exec.Command(r.extractCommand(t, hostPlatform), args...)
		cmd.Dir, cmd.Env = t.TempDir(), env.BuildEnv(testbed.Operator, "AWS_ENDPOINT_URL_SQS="+a.url, "AWS_ENDPOINT_URL_SSM="+a.url, "AWS_ENDPOINT_URL_LAMBDA="+a.url)
		return string(runCommand(t, cmd))
	}
	steps.assertNextStep(t, "nodemedic check")
	expect.Contains(t, runNodemedic("check"), "admission policies: enforced")

	settings, waiting := a.readReaperState(t, after)
	expect.Equal(t, "queued events", len(waiting), 1)
	expect.Redelivered(t, env.StartLambda(t, testbed.Reaper, settings...).Invoke(t, testbed.SQSBatch(waiting...)))
	expect.NotFound(t, env, queued.Object(), queued.NodeClaim())
	expect.NotDeleted(t, env, deadLettered.Object())

	steps.assertNextStep(t, "nodemedic replay")
	runNodemedic("replay", "--dlq", "--approve")
	expect.NotFound(t, env, deadLettered.Object(), deadLettered.NodeClaim())
	expect.NotDeleted(t, env, live.Object())
}

// CloudFormation keeps a resource for as long as its logical id stays, and no property changes that needs a replacement.
// moto does not model that, so the two templates are compared.
func TestReleaseUpgradesTheStackWithoutReplacingStatefulResources(t *testing.T) {
	requireReleaseFlag(t)
	t.Parallel()
	replacedBy := map[string][]string{
		"AWS::SQS::Queue":       {"QueueName", "FifoQueue"},
		"AWS::Events::Archive":  {"ArchiveName", "SourceArn"},
		"AWS::Logs::LogGroup":   {"LogGroupName"},
		"AWS::SSM::Parameter":   {"Name"},
		"AWS::IAM::Role":        {"RoleName", "Path"},
		"AWS::Lambda::Function": {"FunctionName", "PackageType"},
	}
	r := getRelease(t)
	old := r.createStack(t, newAccount(t), filepath.Join(getPreviousCheckout(t), "template.yaml"))
	next := r.createStack(t, newAccount(t), r.getFilePath("template.yaml"))
	for name := range old.Parameters {
		if _, kept := next.Parameters[name]; !kept {
			t.Errorf("the parameter %s was removed", name)
		}
	}
	for id, oldResource := range old.Resources {
		properties, isStateful := replacedBy[oldResource.Type]
		newResource := next.Resources[id]
		if isStateful && (newResource.Type != oldResource.Type || newResource.Condition != oldResource.Condition) {
			t.Errorf("%s was %s if %q, and is %q if %q", id, oldResource.Type, oldResource.Condition, newResource.Type, newResource.Condition)
		}
		for _, property := range properties {
			if diff := cmp.Diff(oldResource.Properties[property], newResource.Properties[property]); diff != "" {
				t.Errorf("%s would be replaced for its %s:\n%s", id, property, diff)
			}
		}
	}
}
