package nodeclass_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const forceConflicts = "--force-conflicts"

// helmApplyArgs make kubectl send what Helm 4 sends: an unforced server-side apply with the field manager "helm".
var helmApplyArgs = []string{"apply", "--server-side", "--field-manager=helm", "-f", "-"}

func applyAsHelm(t *testing.T, manifest string, flags ...string) {
	t.Helper()
	runKubectl(t, manifest, slices.Concat(helmApplyArgs, flags)...)
}

// assertHelmConflicts checks that Helm's apply of manifest fails with a conflict on field.
func assertHelmConflicts(t *testing.T, manifest, field string) {
	t.Helper()
	output, err := newKubectlCommand(manifest, helmApplyArgs...).CombinedOutput()
	if err == nil {
		t.Fatalf("expected a conflict on %s, but the apply succeeded", field)
	}
	expect.Contains(t, string(output), `conflict with "nodemedic"`, field)
}

func TestAMIChangeNamesHelmAndBothRemediesWork(t *testing.T) {
	for name, changeAMI := range map[string]func(*functionRunner) runResult{
		"set-ami": func(runner *functionRunner) runResult { return runner.requestAction(event.SetAMI, newAMI) },
		"apply":   func(runner *functionRunner) runResult { return runner.applyManifest(buildManifest("default", newAMI)) },
		"followed parameter": func(runner *functionRunner) runResult {
			putParameter(newAMI)
			runKubectl(runner.t, "", "annotate", "ec2nodeclass", "default", "nodemedic.io/ami-parameter="+parameter)
			return runner.runSchedule()
		},
	} {
		t.Run(name, func(t *testing.T) {
			runner := setUpFunction(t)
			applyAsHelm(t, buildManifest("default", oldAMI))
			changeAMI(runner).assertContains("field manager helm owns spec.amiSelectorTerms", forceConflicts, "also make it in the chart")
			assertHelmConflicts(t, buildManifest("default", oldAMI), ".spec.amiSelectorTerms")
			assertAMIs(t, "default", newAMI)

			applyAsHelm(t, buildManifest("default", newAMI))
			assertHelmConflicts(t, buildManifest("default", newerAMI), ".spec.amiSelectorTerms")
			applyAsHelm(t, buildManifest("default", newerAMI), forceConflicts)
			assertAMIs(t, "default", newerAMI)
		})
	}
}

func TestPlanStillNamesHelmAfterNodemedicOwnsField(t *testing.T) {
	runner := setUpFunction(t)
	applyAsHelm(t, buildManifest("default", oldAMI))
	plan := event.Request{Action: event.SetAMI, NodeClass: "default", AMIIDs: []string{newerAMI}, DryRun: true}
	runner.sendRequest(plan).assertEntries("planned AMISet").assertContains("field manager helm owns spec.amiSelectorTerms")
	runner.requestAction(event.SetAMI, newAMI).assertEntries(amiSet)

	const formerOwner = "field manager helm applies the object and may declare spec.amiSelectorTerms"
	runner.sendRequest(plan).assertContains(formerOwner)
	runner.requestAction(event.Rollback).assertEntries(rolledBack).assertContains(formerOwner)
	applyAsHelm(t, buildManifest("default", oldAMI))
}

func TestApplyNamesHelmForFieldsThatItOnlyShares(t *testing.T) {
	runner := setUpFunction(t)
	applyAsHelm(t, buildManifest("default", oldAMI))
	runner.applyManifest(buildManifest("default", oldAMI, "tags: {team: web}")).assertEntries(applied).
		assertContains("field manager helm owns unchanged fields that nodemedic will also own", forceConflicts)
	applyAsHelm(t, buildManifest("default", oldAMI))
	assertHelmConflicts(t, buildManifest("default", newAMI), ".spec.amiSelectorTerms")
}

func TestPlanDescribesNextWriteOfEachManager(t *testing.T) {
	for _, test := range []struct {
		applyFlags      []string
		manager, effect string
	}{
		{nil, "kubectl-client-side-apply", "does not conflict"},
		{[]string{"--server-side"}, "kubectl", "kubectl apply --server-side fails with a conflict"},
		{[]string{"--server-side", "--field-manager=argocd-controller"}, "argocd-controller", "next sync overwrites"},
		{[]string{"--server-side", "--field-manager=Terraform"}, "Terraform", "unless it forces conflicts"},
	} {
		runner := setUpFunction(t)
		runKubectl(t, buildManifest("default", oldAMI), append([]string{"apply", "-f", "-"}, test.applyFlags...)...)
		runner.requestAction(event.SetAMI, newAMI).assertContains("field manager "+test.manager+" owns spec.amiSelectorTerms", test.effect)
	}

	runner := setUpFunction(t)
	runner.applyManifest(buildManifest("default", oldAMI))
	assertEqual(t, "other managers", runner.requestAction(event.SetAMI, newAMI).countEvidence("field manager"), 0)
}

func TestTaintChangesNameFieldOwner(t *testing.T) {
	runner := setUpFunction(t)
	installDriver(t, "ebs")
	chart := poolManifest + "      startupTaints: [{key: example.com/not-ready, effect: NoSchedule}]\n"
	applyAsHelm(t, chart)
	runner.taintPool("ebs").assertEntries(declared).assertContains("field manager helm owns spec.template.spec.startupTaints", forceConflicts)
	assertHelmConflicts(t, chart, ".spec.template.spec.startupTaints")

	node := env.CreateNode(t, testbed.WithCSIDriver(), testbed.WithAge(time.Hour))
	runKubectl(t, "", "taint", "node", node.Name, ebsTaint.ToString())
	runner.removeTaints(node).assertEntries(taintRemoved).assertContains("field manager kubectl-taint owns spec.taints")
}

func TestRescueNamesHelmAndUnchangedChartStillApplies(t *testing.T) {
	runner := setUpFunction(t)
	classChart := buildManifest("default", oldAMI)
	poolChart := poolManifest + "  disruption: {consolidateAfter: 0s, budgets: [{nodes: '5', reasons: [Drifted]}]}\n"
	applyAsHelm(t, classChart+"---\n"+poolChart)
	runKubectl(t, "", "patch", "ec2nodeclass", "default", "--type=merge", "-p", `{"metadata":{"finalizers":["karpenter.k8s.aws/termination"]}}`)
	env.CreateNode(t)
	env.Delete(t, getClass(t, "default"))

	runner.clockOffset = time.Hour // past maxPauseDuration, so that the NodePool resumes without a Ready class
	runner.requestAction(event.Rescue).assertEntries("changed RescuedInUse", resumed).assertContains(
		"field manager helm owns unchanged fields", "on NodePool default, field manager helm owns spec.disruption.budgets", forceConflicts)
	applyAsHelm(t, classChart+"---\n"+poolChart)
	assertHelmConflicts(t, buildManifest("default", newAMI), ".spec.amiSelectorTerms")
	assertHelmConflicts(t, strings.Replace(poolChart, "'5'", "'6'", 1), ".spec.disruption.budgets")
}
