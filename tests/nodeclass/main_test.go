// Package nodeclass_test runs the nodeclass function, under its shipped RBAC, against Karpenter's real CRDs.
package nodeclass_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/google/go-cmp/cmp"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/registry"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass"
	"github.com/nodemedic/nodemedic/shared/nodeclass/startuptaint"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	oldAMI   = testbed.DefaultImage
	newAMI   = "ami-0123456789abcdef0"
	newerAMI = "ami-0ccccccccccccccc3"
	armAMI   = "ami-0ddddddddddddddd4"
	// secret is in the tests' userData, and must not appear in any result.
	secret = "s3cr3tT0ken"
)

var env *testbed.Environment

func TestMain(runner *testing.M) { testbed.RunMain(runner, &env, testbed.Options{}) }

// functionRunner runs the function in this process, so that a test can offset its clock.
type functionRunner struct {
	t *testing.T
	job.Runner
	clockOffset time.Duration
}

// setUpFunction resets the testbed, registers the AMIs and connects with these settings.
func setUpFunction(t *testing.T, settings ...string) *functionRunner {
	env.Reset(t)
	for _, id := range []string{oldAMI, newAMI, newerAMI} {
		env.AWS.PutImage(fakeaws.Image{ID: id})
	}
	env.AWS.PutImage(fakeaws.Image{ID: armAMI, Architecture: "arm64"})
	return connectFunction(t, env, settings...)
}

func connectFunction(t *testing.T, env *testbed.Environment, settings ...string) *functionRunner {
	t.Helper()
	env.Setenv(t, testbed.NodeClass)
	jobEnv, err := job.Connect(t.Context(), append(os.Environ(), settings...), aws.Options{})
	if err != nil {
		t.Fatal(err)
	}
	runner := &functionRunner{t: t}
	jobEnv.Now = func() time.Time { return time.Now().Add(runner.clockOffset) }
	runner.Runner = job.Runner{Job: registry.NodeClass(), Env: jobEnv}
	return runner
}

// runResult contains a run's entries and its writes, excluding Events.
type runResult struct {
	t       *testing.T
	entries []report.Entry
	writes  testbed.Requests
}

// sendPayload runs the function on payload, and asserts the invariants of every run.
func (runner *functionRunner) sendPayload(payload []byte) runResult {
	runner.t.Helper()
	invocation, err := event.Decode(payload)
	if err != nil {
		runner.t.Fatal(err)
	}
	mark := env.GetAuditOffset(runner.t)
	result := runner.Run(runner.t.Context(), invocation.Work)
	if text := fmt.Sprintf("%+v", result); strings.Contains(text, secret) {
		runner.t.Errorf("the result contains userData, expected it to be redacted: %s", text)
	}
	for _, finding := range result.FilterByOutcome(report.Finding) {
		if len(finding.Evidence) == 0 || finding.Fix == "" {
			runner.t.Errorf("a finding lacks evidence or a fix: %+v", finding)
		}
	}
	writes := env.ListWrites(runner.t, mark)
	if result.DryRun && len(writes) > 0 {
		runner.t.Errorf("expected no writes in a dry run, got:\n%s", writes)
	}
	return runResult{runner.t, result.Entries, writes.Filter(func(r testbed.Request) bool { return r.Resource != "events" })}
}

func (runner *functionRunner) runSchedule() runResult {
	runner.t.Helper()
	return runner.sendPayload(testbed.ScheduledEvent())
}

func (runner *functionRunner) sendRequest(request event.Request) runResult {
	runner.t.Helper()
	return runner.sendPayload(encodeRequest(request))
}

// runDoctor runs the doctor's class and taint checks with the same clients and clock.
func (runner *functionRunner) runDoctor() runResult {
	runner.t.Helper()
	doctor := *runner
	doctor.Job = job.Job{Name: event.DoctorFunction, RequestHandlers: map[event.Action]job.Handler{
		event.Doctor: func(ctx context.Context, jobEnv job.Env, _ event.Request) {
			nodeclass.Diagnose(ctx, jobEnv)
			startuptaint.Diagnose(ctx, jobEnv)
		},
	}}
	return doctor.sendRequest(event.Request{Action: event.Doctor})
}

// requestAction requests action for the class "default".
func (runner *functionRunner) requestAction(action event.Action, amis ...string) runResult {
	runner.t.Helper()
	return runner.sendRequest(event.Request{Action: action, NodeClass: "default", AMIIDs: amis})
}

func (runner *functionRunner) applyManifest(manifest string) runResult {
	runner.t.Helper()
	return runner.sendRequest(event.Request{Action: event.Apply, Manifest: manifest})
}

func encodeRequest(request event.Request) []byte {
	payload, _ := json.Marshal(request)
	return payload
}

// assertEntries checks the entries, each given as "outcome Reason", in any order.
func (result runResult) assertEntries(expected ...string) runResult {
	result.t.Helper()
	var actual []string
	for _, entry := range result.entries {
		actual = append(actual, string(entry.Outcome)+" "+string(entry.Reason))
	}
	if !slices.Equal(slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(expected))) {
		result.t.Fatalf("got %q, expected %q:\n%+v", actual, expected, result.entries)
	}
	return result
}

// assertContains checks that the entries contain each of substrings.
func (result runResult) assertContains(substrings ...string) runResult {
	result.t.Helper()
	for _, substring := range substrings {
		if text := fmt.Sprintf("%+v", result.entries); !strings.Contains(text, substring) {
			result.t.Errorf("expected %q in %s", substring, text)
		}
	}
	return result
}

// assertWrites checks the writes, each given as "verb resource", in order.
func (result runResult) assertWrites(expected ...string) runResult {
	result.t.Helper()
	var actual []string
	for _, write := range result.writes {
		actual = append(actual, write.Verb+" "+write.Path())
	}
	assertEqual(result.t, "writes", actual, expected)
	return result
}

// assertReplacements checks the first entry's cost, each pool given as "name=nodes".
func (result runResult) assertReplacements(expected ...string) runResult {
	result.t.Helper()
	var actual []string
	for _, replacement := range result.entries[0].Replaces {
		actual = append(actual, fmt.Sprintf("%s=%d", replacement.NodePool, replacement.Nodes))
	}
	assertEqual(result.t, "replacements", actual, expected)
	return result
}

// assertRelated checks the first entry's related objects, each given as "Kind name", in any order.
func (result runResult) assertRelated(expected ...string) runResult {
	result.t.Helper()
	var actual []string
	for _, object := range result.entries[0].Related {
		actual = append(actual, object.Kind+" "+object.Name)
	}
	assertEqual(result.t, "related objects", slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(expected)))
	return result
}

// countEvidence returns how many of the first entry's evidence lines start with prefix.
func (result runResult) countEvidence(prefix string) (count int) {
	for _, line := range result.entries[0].Evidence {
		if strings.HasPrefix(line, prefix) {
			count++
		}
	}
	return count
}

const patchClass = "patch ec2nodeclasses"

func assertEqual[T any](t *testing.T, label string, actual, expected T) {
	t.Helper()
	if difference := cmp.Diff(expected, actual); difference != "" {
		t.Errorf("%s (-expected +actual):\n%s", label, difference)
	}
}

func newNamedClass(name string) *awsv1.EC2NodeClass {
	class := &awsv1.EC2NodeClass{}
	class.Name = name
	return class
}

func getClass(t *testing.T, name string) *awsv1.EC2NodeClass {
	t.Helper()
	return testbed.Get(t, env, newNamedClass(name))
}

func assertAMIs(t *testing.T, name string, expected ...string) {
	t.Helper()
	var actual []string
	for _, term := range getClass(t, name).Spec.AMISelectorTerms {
		actual = append(actual, term.ID+term.Alias)
	}
	assertEqual(t, "the AMIs of "+name, actual, expected)
}

func withSecret(c *awsv1.EC2NodeClass) {
	c.Spec.UserData = new("#!/bin/bash\nexport TOKEN=" + secret + "\n")
}

func withIgnoreLabel(c *awsv1.EC2NodeClass) { c.Labels["nodemedic.io/ignore"] = "true" }

func newKubectlCommand(stdin string, args ...string) *exec.Cmd {
	cmd := exec.Command(testbed.KubernetesBinary("kubectl"), args...)
	cmd.Env, cmd.Stdin = env.BuildEnv(testbed.Operator, "KUBECONFIG="+env.Kubeconfig), strings.NewReader(stdin)
	return cmd
}

func runKubectl(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	output, err := newKubectlCommand(stdin, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %s: %v\n%s", args, err, output)
	}
	return string(output)
}

// buildManifest returns the manifest of testbed's default class with the given name and ami, plus the extraSpec lines.
func buildManifest(name, ami string, extraSpec ...string) string {
	return fmt.Sprintf(`apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: %s
spec:
  role: KarpenterNodeRole-demo
  amiFamily: AL2023
  amiSelectorTerms:
    - id: %s
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: demo}
  %s
`, name, ami, strings.Join(extraSpec, "\n  "))
}

// connectThroughProxy connects through an API proxy that calls hook for each request.
func connectThroughProxy(t *testing.T, hook func(*testbed.Exchange)) *functionRunner {
	env.StartAPIProxy(t).SetHook(hook)
	return connectFunction(t, env)
}
