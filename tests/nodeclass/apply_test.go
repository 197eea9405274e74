package nodeclass_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	applied      = "changed ManifestApplied"
	unchanged    = "skipped Unchanged"
	userDataLine = "userData: |\n    #!/bin/bash\n    export TOKEN=" + secret
)

func TestAMIUpdateOfAClassInUseIsOneWriteInPlace(t *testing.T) {
	runner := setUpFunction(t)
	class := env.CreateEC2NodeClass(t, "default")
	env.CreateNodes(t, 2, testbed.InNodePool("web", "default"))
	env.CreateNode(t, testbed.InNodePool("batch", "default"))
	env.CreateNode(t, testbed.InNodePool("batch", "default"), testbed.WithImage(newAMI))
	env.CreateNode(t, testbed.InNodePool("batch", "default"), testbed.WithDeletionAge(time.Second))
	env.CreateNode(t, testbed.InNodePool("other", "other"))

	plan := runner.sendRequest(event.Request{Action: event.Apply, Manifest: buildManifest("default", newAMI), DryRun: true}).assertEntries("planned ManifestApplied").assertReplacements("batch=1", "web=2")
	assertEqual(t, "diff", plan.entries[0].Diff, fmt.Sprintf("- spec.amiSelectorTerms: [{\"id\":%q}]\n+ spec.amiSelectorTerms: [{\"id\":%q}]\n", oldAMI, newAMI))

	done := runner.applyManifest(buildManifest("default", newAMI)).assertEntries(applied).assertWrites(patchClass).assertReplacements("batch=1", "web=2").assertContains("replaces 3 nodes")
	expect.Contains(t, done.writes[0].URI, "force=true") // a server-side apply
	after := getClass(t, "default")
	if after.UID != class.UID || after.DeletionTimestamp != nil {
		t.Errorf("EC2NodeClass %s has metadata %+v, expected it not to be deleted", after.Name, after.ObjectMeta)
	}
	assertEqual(t, "finalizers", after.Finalizers, class.Finalizers)
	assertAMIs(t, "default", newAMI)
	runner.applyManifest(buildManifest("default", newAMI)).assertEntries(unchanged).assertWrites()
	runner.requestAction(event.Rollback).assertEntries("changed RollbackRequested")
	assertAMIs(t, "default", oldAMI)
}

func TestApplyRetriesAfterFinalizerChangeButNotSpecChange(t *testing.T) {
	for name, test := range map[string]struct {
		pausedDisruption func(*awsv1.EC2NodeClass)
		expected, ami    string
	}{
		"finalizer": {func(c *awsv1.EC2NodeClass) { c.Finalizers = []string{awsv1.TerminationFinalizer} }, applied, newAMI},
		"edit":      {func(c *awsv1.EC2NodeClass) { c.Spec.Tags = map[string]string{"a": "b"} }, "failed Error", oldAMI},
		"opt-out":   {func(c *awsv1.EC2NodeClass) { c.Labels = map[string]string{"nodemedic.io/ignore": "true"} }, "failed Overtaken", oldAMI},
	} {
		t.Run(name, func(t *testing.T) {
			setUpFunction(t)
			class := env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Finalizers = nil })
			modifyOnce := sync.OnceFunc(func() { env.Update(t, class, func() { test.pausedDisruption(class) }) })
			connectThroughProxy(t, func(e *testbed.Exchange) {
				if e.IsWrite() {
					modifyOnce()
				}
			}).applyManifest(buildManifest("default", newAMI)).assertEntries(test.expected)
			assertAMIs(t, "default", test.ami)
			assertEqual(t, "finalizers", getClass(t, "default").Finalizers, class.Finalizers)
		})
	}
}

func TestWriteWithLostResponseIsReported(t *testing.T) {
	setUpFunction(t)
	env.CreateEC2NodeClass(t, "default")
	var lost atomic.Bool
	runner := connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.IsWrite() && e.Resource == "ec2nodeclasses" && !lost.Swap(true) {
			e.Forward()
			e.Respond(http.StatusServiceUnavailable, "lost")
		}
	})
	runner.applyManifest(buildManifest("default", newAMI)).assertEntries(applied)
	lost.Store(false)
	runner.requestAction(event.SetAMI, newerAMI).assertEntries("changed AMISet")
}

func TestUserDataIsStoredVerbatimAndRedactedFromOutput(t *testing.T) {
	setUpFunction(t)
	env.CreateEC2NodeClass(t, "default", withSecret)
	env.CreateNode(t)
	text := "#!/bin/bash\r\necho \"$VAR\" '${HOME:-/}' `date` $(id) %s \\n <&> \t é\u0085\u2028\u007f 😀 " + secret + "  \n---\n\n"
	spec, _ := yaml.YAMLToJSON([]byte(buildManifest("default", oldAMI, "userData: HERE")))
	asJSON := strings.Replace(string(spec), `"HERE"`, string(kube.MustMarshalJSON(text)), 1)

	response := env.StartLambda(t, testbed.NodeClass).Invoke(t, encodeRequest(event.Request{Action: event.Apply, Manifest: asJSON}))
	assertEqual(t, "userData", *getClass(t, "default").Spec.UserData, text)
	events := &corev1.EventList{}
	if err := env.Client.List(t.Context(), events); err != nil || len(events.Items) != 1 {
		t.Fatalf("got Events %v and error %v, expected 1 Event", events.Items, err)
	}
	publishedEvent := env.AWS.ListCalls("events:PutEvents")[0].Body
	for sink, output := range map[string]string{"response": string(response.Body), "log": response.Logs, "Event": events.String(), "outcome event": string(publishedEvent)} {
		if strings.Contains(output, secret) || !strings.Contains(output, "replaces 1 node") {
			t.Errorf(`the %s is %s, expected "replaces 1 node" and no userData`, sink, output)
		}
	}
	if expected := fmt.Sprintf("spec.userData: changed, from 37 to %d bytes", len(text)); !strings.Contains(response.Logs, expected) {
		t.Errorf("expected %q in %s", expected, response.Logs)
	}
}

func TestRejectionIsAFunctionErrorWithTheServersReasonAndNoUserData(t *testing.T) {
	setUpFunction(t)
	runKubectl(t, buildManifest("default", oldAMI, userDataLine, "tags: {dropped: soon}"), "apply", "-f", "-")
	function := env.StartLambda(t, testbed.NodeClass)
	for expected, text := range map[string]string{
		"must specify exactly one of": buildManifest("default", oldAMI, userDataLine, "instanceProfile: both"),
		"must specify amiFamily":      strings.Replace(buildManifest("default", oldAMI, userDataLine), "  amiFamily: AL2023\n", "", 1),
		"spec.tagz":                   buildManifest("default", oldAMI, userDataLine, "tagz: {a: b}"),
		"spec.rolle":                  buildManifest("another", oldAMI, userDataLine, "rolle: x"),
		"is not a string":             buildManifest("default", oldAMI, "userData: {token: "+secret+"}"),
		"not YAML or JSON":            buildManifest("default", oldAMI, "userData: *"+secret),
	} {
		response := function.TryInvoke(encodeRequest(event.Request{Action: event.Apply, Manifest: text}))
		if !strings.Contains(response.Error, expected) || strings.Contains(response.Error+response.Logs, secret) {
			t.Errorf("expected %q and no userData, got %s\n%s", expected, response.Error, response.Logs)
		}
	}

	runner := connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Verb == "patch" {
			e.Respond(http.StatusForbidden, fmt.Sprintf(`admission webhook "policy" denied the request: line %q is not allowed in %s`, "TOKEN="+secret, e.Body()))
		}
	})
	runner.applyManifest(buildManifest("default", newAMI, userDataLine)).assertEntries("failed Error").assertContains(`webhook "policy" denied`)
}

func TestNothingIsWrittenUnlessWholeManifestIsValid(t *testing.T) {
	runner := setUpFunction(t)
	env.AWS.PutImage(fakeaws.Image{ID: "ami-0eeeeeeeeeeeeeee5", State: "pending"})
	env.CreateEC2NodeClass(t, "opted-out", withIgnoreLabel)
	env.Delete(t, env.CreateEC2NodeClass(t, "terminating"))
	blockingNode := env.CreateNode(t, testbed.InNodePool("default", "terminating"))
	validManifest := buildManifest("default", newAMI) + "---\n"
	for _, test := range []struct{ badAMIs, expected, substring string }{
		{"  tags: {cut: off}", "BadManifest", `document 2 of the manifest: unsupported kind ""`},
		{"apiVersion: karpenter.k8s.aws/v1beta1\nkind: EC2NodeClass\nmetadata: {name: x}", "BadManifest", "only EC2NodeClass of karpenter.k8s.aws/v1"},
		{"apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClas\nmetadata: {name: x}", "BadManifest", "only EC2NodeClass"},
		{buildManifest("default", oldAMI), "BadManifest", "twice"},
		{buildManifest("b", oldAMI) + buildManifest("c", oldAMI), "BadManifest", `key "apiVersion" already defined`},
		{buildManifest("b", oldAMI) + "userData: x", "BadManifest", `unknown field "userData"`},
		{buildManifest("B/..", oldAMI), "BadManifest", "metadata.name"},
		{"class.yaml", "BadManifest", "not its path"},
		{"a: [", "BadManifest", "yaml: line"},
		{strings.Repeat("#", 4<<20), "BadManifest", "the limit"},
		{buildManifest("b", "ami-0fffffffffffffff6"), "AMIRefused", "does not exist"},
		{buildManifest("b", "ami-0eeeeeeeeeeeeeee5"), "AMIRefused", "is pending"},
		{buildManifest("b", "ami-0*"), "AMIRefused", "not an AMI id"},
		{buildManifest("b", oldAMI, "instanceProfile: both"), "Error", "exactly one of"},
		{buildManifest("opted-out", newAMI), "Ignored", "nodemedic.io/ignore"},
		{buildManifest("terminating", newAMI), "TerminatingInUse", blockingNode.NodeClaimName},
	} {
		runner.applyManifest(validManifest + test.badAMIs).assertEntries("failed " + test.expected).assertContains(test.substring).assertWrites()
	}
	runner.applyManifest("# nothing\n---\n").assertEntries("failed BadManifest")
	runner.applyManifest(validManifest+buildManifest("b", oldAMI)).assertEntries(applied, applied).assertWrites(patchClass, patchClass)
	assertAMIs(t, "default", newAMI)
	assertAMIs(t, "b", oldAMI)
}

func TestOmittedFieldIsRemovedForEveryManifestManager(t *testing.T) {
	full := strings.Replace(buildManifest("default", oldAMI, userDataLine, "tags: {team: a, old: b}", "metadataOptions: {httpPutResponseHopLimit: 2}"),
		"  name: default", "  name: default\n  labels: {tier: web}\n  annotations: {note: x}", 1)
	// The manifest is valid only if spec.role is removed, because role and instanceProfile are mutually exclusive.
	reducedManifest := strings.Replace(buildManifest("default", oldAMI, "tags: {team: a}"), "role:", "instanceProfile:", 1)
	for name, first := range map[string]func(*functionRunner){
		"nodemedic":           func(runner *functionRunner) { runner.applyManifest(full).assertEntries(applied) },
		"kubectl apply":       func(runner *functionRunner) { runKubectl(runner.t, full, "apply", "-f", "-") },
		"kubectl server-side": func(runner *functionRunner) { runKubectl(runner.t, full, "apply", "--server-side", "-f", "-") },
		"kubectl, then nodemedic": func(runner *functionRunner) {
			runKubectl(runner.t, full, "apply", "-f", "-")
			runner.applyManifest(full).assertEntries(unchanged).assertWrites()
			runner.applyManifest(strings.Replace(full, oldAMI, newAMI, 1)).assertEntries(applied).assertWrites(patchClass)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runner := setUpFunction(t)
			first(runner)
			class := getClass(t, "default")
			env.Update(t, class, func() {
				class.Spec.Tags["cost-centre"], class.Annotations[awsv1.AnnotationEC2NodeClassHash] = "7", "1"
				class.Finalizers = []string{awsv1.TerminationFinalizer}
			})
			plan := runner.sendRequest(event.Request{Action: event.Apply, Manifest: reducedManifest, DryRun: true}).assertContains("- spec.tags.old", "spec.tags.cost-centre is not in the manifest, and is retained")
			assertEqual(t, "the diff", runner.applyManifest(reducedManifest).assertEntries(applied).assertWrites(patchClass).entries[0].Diff, plan.entries[0].Diff)

			after := getClass(t, "default")
			assertEqual(t, "tags", after.Spec.Tags, map[string]string{"team": "a", "cost-centre": "7"})
			assertEqual(t, "finalizers", after.Finalizers, class.Finalizers)
			if after.Spec.UserData != nil || after.Spec.Role != "" || *after.Spec.MetadataOptions.HTTPPutResponseHopLimit != 1 ||
				len(after.Labels) > 0 || after.Annotations["note"] != "" || after.Annotations[awsv1.AnnotationEC2NodeClassHash] != "1" {
				t.Errorf("EC2NodeClass is %+v, expected no userData, role, labels or note, hop limit 1 and hash 1", after)
			}
			runner.applyManifest(reducedManifest).assertEntries(unchanged).assertWrites()
		})
	}
}

func TestEquivalentManifestEncodingsProduceSameClass(t *testing.T) {
	runner := setUpFunction(t)
	clean := buildManifest("default", oldAMI, userDataLine)
	runKubectl(t, clean, "apply", "-f", "-")
	class := getClass(t, "default")
	env.Update(t, class, func() {
		class.Finalizers, class.Annotations[awsv1.AnnotationEC2NodeClassHash] = []string{awsv1.TerminationFinalizer}, "1"
	})
	env.UpdateStatus(t, class, func() { class.Status.InstanceProfile = "p" })
	forms := map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"separators":       "\ufeff---\r\n# a comment\n--- # another\n" + clean + "---\n\n",
		"no final newline": strings.TrimSuffix(clean, "\n"),
		"empty keys":       clean + "  tags:\n  kubelet: null\n",
		"anchors": strings.Replace(strings.Replace(clean, "- tags: {karpenter", "- &term\n      tags:  {karpenter", 1),
			"- tags: {karpenter", "- <<: *term\n      tags: {karpenter", 1),
		"kubectl get": runKubectl(t, "", "get", "ec2nodeclass", "default", "-o", "yaml", "--show-managed-fields"),
		"a List":      runKubectl(t, "", "get", "ec2nodeclasses", "-o", "yaml"),
		"JSON":        "\ufeff" + runKubectl(t, "", "get", "ec2nodeclass", "default", "-o", "json"),
		"a JSON List": runKubectl(t, "", "get", "--raw", "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"),
	}
	for name, text := range forms {
		t.Run(name, func(t *testing.T) {
			env.ForceDelete(t, getClass(t, "default"))
			runner.t = t
			runner.applyManifest(text).assertEntries(applied)
			createdClass := getClass(t, "default")
			assertEqual(t, "spec", createdClass.Spec, class.Spec)
			if len(createdClass.Finalizers)+len(createdClass.Annotations) > 0 || createdClass.Status.InstanceProfile != "" {
				t.Errorf("the class has server-set state from the manifest: %+v", createdClass)
			}
			runner.applyManifest(clean).assertEntries(unchanged)
		})
	}
}

func TestApplyPreservesAMIsOfClassThatFollowsParameter(t *testing.T) {
	runner := setUpFunction(t)
	follows := func(extraSpec ...string) string {
		return strings.Replace(buildManifest("default", oldAMI, extraSpec...), "  name: default", "  name: default\n  annotations: {nodemedic.io/ami-parameter: "+parameter+"}", 1)
	}
	runner.applyManifest(follows()).assertEntries(applied)
	putParameter(newAMI)
	runner.runSchedule().assertEntries(followed)
	env.AWS.RemoveImage(oldAMI)

	runner.applyManifest(follows()).assertEntries(unchanged).assertContains("are preserved")
	runner.applyManifest(follows("tags: {a: b}")).assertEntries(applied)
	assertAMIs(t, "default", newAMI)
	runner.runSchedule().assertEntries().assertWrites()
	runner.applyManifest(strings.Replace(follows(), "AL2023", "Bottlerocket", 1)).assertEntries("failed FollowsParameter")

	runner.applyManifest(buildManifest("default", newerAMI)).assertEntries(applied).assertContains("- metadata.annotations.nodemedic.io/ami-parameter")
	runner.runSchedule().assertEntries().assertWrites()
	assertAMIs(t, "default", newerAMI)
}

func TestApplyWaitsForReadyAtNewGeneration(t *testing.T) {
	setUpFunction(t)
	markObserved := func(c *awsv1.EC2NodeClass) {
		for i := range c.Status.Conditions {
			c.Status.Conditions[i].ObservedGeneration = max(c.Generation, 1)
		}
	}
	class := env.CreateEC2NodeClass(t, "default", markObserved)
	var reads atomic.Int32
	runner := connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Verb == "get" && reads.Add(1) == 3 {
			env.UpdateStatus(t, class, func() { markObserved(class) })
		}
	})
	runner.sendRequest(event.Request{Action: event.Apply, Manifest: buildManifest("default", newAMI), Wait: true}).assertEntries(applied)
	assertEqual(t, "reads", reads.Load(), 3)

	env.UpdateStatus(t, class, func() { withFailedCondition(awsv1.ConditionTypeSubnetsReady, "SubnetsNotFound")(class) })
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	work, _ := event.Request{Action: event.Apply, Manifest: buildManifest("default", newAMI), Wait: true}.ToWork()
	runResult{t: t, entries: runner.Run(ctx, work).Entries}.assertEntries(unchanged, "failed NotReady").assertContains("SubnetsNotFound")
}

const poolManifest = `apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: []
`

func TestMixedManifestAppliesClassesAndReportsOtherKinds(t *testing.T) {
	runner := setUpFunction(t)
	publishRelease(januaryAlias)
	const others = "---\n{apiVersion: v1, kind: Secret, metadata: {name: join}, stringData: {token: " + secret + "}}\n" +
		"---\n{apiVersion: eks.amazonaws.com/v1, kind: NodeClass, metadata: {name: auto}}\n"
	runner.applyManifest(poolManifest+"---\n"+buildManifestWithAlias(januaryAlias)+others).assertEntries(applied, "skipped NotAClass").
		assertContains("NodePool default, Secret join, NodeClass auto").assertWrites(patchClass)
	assertAMIs(t, "default", januaryAlias)
	runner.applyManifest(poolManifest).assertEntries("failed BadManifest").assertContains("no EC2NodeClass, only NodePool default")
}

func TestPlaceholderWarnsOnCreateAndFailsOnUpdate(t *testing.T) {
	runner := setUpFunction(t)
	env.CreateEC2NodeClass(t, "default")
	template := func(name string) string {
		return strings.Replace(buildManifest(name, oldAMI), "Role-demo", "Role-${CLUSTER_NAME}", 1)
	}
	runner.applyManifest(template("new")).assertEntries(applied, "warning Placeholder").assertContains("${CLUSTER_NAME}")
	runner.applyManifest(template("default")).assertEntries("failed Placeholder").assertWrites()
	runner.applyManifest(buildManifest("default", oldAMI, "userData: echo ${HOME}")).assertEntries(applied)
}
