package nodeclass_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const (
	finalizerRemoved = "changed TerminatingUnused"
	resumed          = "changed DisruptionResumed"
	paused           = "finding DisruptionPaused"
)

func TestUnusedTerminatingClassIsReportedAndFinalizedOnRequest(t *testing.T) {
	runner := setUpFunction(t)
	class := env.CreateEC2NodeClass(t, "default")
	runner.requestAction(event.Release).assertEntries("failed NotTerminating").assertWrites()
	env.BackdateDeletion(t, class, time.Hour)
	env.CreateNode(t, testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { // Auto Mode's class of the same name
		c.Spec.NodeClassRef.Group, c.Spec.NodeClassRef.Kind = "eks.amazonaws.com", "NodeClass"
	}))
	runner.runSchedule().assertEntries("finding TerminatingUnused").assertContains("nodemedic nodeclass release default --approve").assertWrites()
	runner.requestAction(event.Rescue).assertEntries("failed TerminatingUnused").assertWrites()
	runner.requestAction(event.SetAMI, newAMI).assertEntries("failed TerminatingUnused").assertWrites()
	runner.sendRequest(event.Request{Action: event.Release, NodeClass: "default", DryRun: true}).assertEntries("planned TerminatingUnused")
	runner.requestAction(event.Release).assertEntries(finalizerRemoved).assertContains("instance profile demo_default").assertWrites(patchClass)
	if env.Exists(t, class) {
		t.Errorf("EC2NodeClass %s exists, expected it to be deleted", class.Name)
	}
}

func TestFinalizerIsRemovedOnlyAfterLastNodeClaimIsDeleted(t *testing.T) {
	runner := setUpFunction(t, "RELEASE_TERMINATING_CLASSES=true")
	class := env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Finalizers = append(c.Finalizers, "example.com/backup") })
	node := env.CreateNode(t, testbed.WithDeletionAge(time.Minute), testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Labels = nil }))
	env.Delete(t, class)
	reapedEvent := testbed.ReadSampleEvent(t, "node-reaped.json")
	runner.sendPayload(reapedEvent).assertEntries("finding TerminatingInUse").assertRelated("NodeClaim "+node.NodeClaimName, "Node "+node.Name).assertWrites()
	runner.requestAction(event.Release).assertEntries("failed TerminatingInUse").assertWrites()

	env.ForceDelete(t, node.NodeClaim())
	runner.sendPayload([]byte(strings.Replace(string(reapedEvent), `"demo"`, `"prod"`, 1))).assertEntries("skipped OtherCluster").assertWrites()
	runner.sendPayload(reapedEvent).assertEntries(finalizerRemoved).assertContains("still blocked by example.com/backup")
	assertEqual(t, "finalizers", getClass(t, "default").Finalizers, []string{"example.com/backup"})
	runner.runSchedule().assertEntries("finding TerminatingHeldByOthers").assertWrites()
}

func TestNodeClaimListErrorBlocksFinalizerRemoval(t *testing.T) {
	setUpFunction(t)
	env.Delete(t, env.CreateEC2NodeClass(t, "default"))
	connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Resource == "nodeclaims" {
			e.FailConversion()
		}
	}).requestAction(event.Release).assertEntries("failed Error").assertWrites()
}

// terminatingFixture is a Terminating class that NodePools and a NodeClaim still reference.
type terminatingFixture struct {
	class       *awsv1.EC2NodeClass
	readyStatus awsv1.EC2NodeClassStatus
	pools       []*karpv1.NodePool
	node        *testbed.Node
}

func createTerminatingClassInUse(t *testing.T) terminatingFixture {
	class := env.CreateEC2NodeClass(t, "default", withSecret, func(c *awsv1.EC2NodeClass) {
		c.Labels["team"], c.Annotations["note"] = "a", "b"
		c.Annotations["nodemedic.io/ami-history"] = `{"version":1,"by":"set-ami","ids":["` + oldAMI + `"],"proven":true}`
	})
	budgets := func(budgets ...karpv1.Budget) func(*karpv1.NodePool) {
		return func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets = budgets }
	}
	fixture := terminatingFixture{class: class.DeepCopy(), readyStatus: class.Status, node: env.CreateNode(t), pools: []*karpv1.NodePool{
		env.CreateNodePool(t, "default", "default"),
		env.CreateNodePool(t, "nightly", "default", budgets(karpv1.Budget{Nodes: "0", Reasons: []karpv1.DisruptionReason{"Drifted"}}, karpv1.Budget{Nodes: "5"})),
		env.CreateNodePool(t, "frozen", "default", budgets(karpv1.Budget{Nodes: "0"})),
		env.CreateNodePool(t, "unrelated", "other"),
	}}
	env.Delete(t, class)
	return fixture
}

// markReady simulates Karpenter setting the recreated class to Ready.
func (fixture terminatingFixture) markReady(t *testing.T) {
	class := newNamedClass("default")
	env.UpdateStatus(t, class, func() { class.Status = *fixture.readyStatus.DeepCopy() })
}

func (fixture terminatingFixture) assertRescueComplete(t *testing.T) {
	t.Helper()
	class := getClass(t, "default")
	if class.UID == fixture.class.UID || class.DeletionTimestamp != nil {
		t.Errorf("EC2NodeClass %s has metadata %+v, expected it to be recreated", class.Name, class.ObjectMeta)
	}
	assertEqual(t, "spec", class.Spec, fixture.class.Spec)
	assertEqual(t, "labels", class.Labels, fixture.class.Labels)
	assertEqual(t, "annotations", class.Annotations, fixture.class.Annotations)
	assertEqual(t, "backups", len(listOwnSecrets(t)), 0)
	for _, original := range fixture.pools {
		current := testbed.Get(t, env, &karpv1.NodePool{Name: original.Name})
		assertEqual(t, "budgets of "+current.Name, current.Spec.Disruption.Budgets, original.Spec.Disruption.Budgets)
		assertEqual(t, "annotations of "+current.Name, len(current.Annotations), 0)
		assertEqual(t, "hash of "+current.Name, current.Hash(), original.Hash())
	}
}

func listOwnSecrets(t *testing.T) []corev1.Secret {
	secrets := &corev1.SecretList{}
	if err := env.Client.List(t.Context(), secrets, client.InNamespace("nodemedic")); err != nil {
		t.Fatal(err)
	}
	return secrets.Items
}

func TestRescueRecreatesClassInUse(t *testing.T) {
	setUpFunction(t)
	fixture := createTerminatingClassInUse(t)
	runner := connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Verb == "delete" {
			fixture.markReady(t)
		}
	})
	runner.runSchedule().assertEntries("finding TerminatingInUse").assertContains("nodemedic nodeclass rescue default --approve")
	runner.sendRequest(event.Request{Action: event.Rescue, NodeClass: "default", DryRun: true}).assertEntries("planned RescuedInUse").assertContains("NodePool nightly", "demo_default")
	const patchPool = "patch nodepools"
	runner.requestAction(event.Rescue).assertEntries("changed RescuedInUse", resumed, resumed).
		assertWrites("create secrets", patchPool, patchPool, patchClass, "create ec2nodeclasses", "delete secrets", patchPool, patchPool)
	fixture.assertRescueComplete(t)
	runner.runSchedule().assertEntries().assertWrites()
}

// killRescueAfterWrites starts a rescue, and kills the function's process after the given number of writes.
func killRescueAfterWrites(t *testing.T, writes int) {
	var function atomic.Pointer[testbed.Lambda]
	var writeCount atomic.Int64
	proxy := env.StartAPIProxy(t)
	proxy.SetHook(func(e *testbed.Exchange) {
		if e.IsWrite() && writeCount.Add(1) == int64(writes) {
			e.Forward()
			function.Load().Kill()
		}
	})
	function.Store(env.StartLambda(t, testbed.NodeClass))
	if response := function.Load().TryInvoke(testbed.ReadSampleEvent(t, "request-rescue.json")); response.Error == "" {
		t.Fatalf("the rescue returned no error, expected it to be killed at write %d", writes)
	}
	proxy.SetHook(nil)
}

func TestRescueKilledAfterAnyStepIsResumed(t *testing.T) {
	for i, step := range []string{"create backup", "first pause", "second pause", "remove finalizer", "recreate", "delete backup"} {
		t.Run(step, func(t *testing.T) {
			runner := setUpFunction(t, "RELEASE_TERMINATING_CLASSES=true")
			fixture := createTerminatingClassInUse(t)
			killRescueAfterWrites(t, i+1)
			if !env.Exists(t, newNamedClass("default")) {
				assertEqual(t, "backups", len(listOwnSecrets(t)), 1)
				assertEqual(t, "budgets while the class is absent", len(testbed.Get(t, env, fixture.pools[0].DeepCopy()).Spec.Disruption.Budgets), 2)
			}
			if step == "delete backup" {
				runner.runSchedule().assertEntries(paused, paused).assertWrites()
			} else {
				runner.runDoctor().assertEntries("finding RescueUnfinished")
				runner.runSchedule().assertEntries("changed RescueUnfinished")
			}
			fixture.markReady(t)
			runner.runSchedule().assertEntries(resumed, resumed)
			fixture.assertRescueComplete(t)
		})
	}
}

func TestRescuePreservesEditMadeAfterInterruption(t *testing.T) {
	runner := setUpFunction(t)
	fixture := createTerminatingClassInUse(t)
	killRescueAfterWrites(t, 1)
	class := newNamedClass("default")
	env.Update(t, class, func() { class.Spec.Tags = map[string]string{"late": "edit"} })
	runner.runSchedule().assertEntries("changed RescueUnfinished")
	assertEqual(t, "spec", getClass(t, "default").Spec, class.Spec)
	fixture.markReady(t)
	runner.requestAction(event.Rescue).assertEntries(resumed, resumed)
}

func TestResumptionPreservesZeroBudgetAddedByOwner(t *testing.T) {
	runner := setUpFunction(t)
	fixture := createTerminatingClassInUse(t)
	killRescueAfterWrites(t, 1)
	runner.runSchedule().assertEntries("changed RescueUnfinished")
	pool, zeroBudgets := fixture.pools[0].DeepCopy(), fixture.pools[2].Spec.Disruption.Budgets
	env.Update(t, pool, func() { pool.Spec.Disruption.Budgets = slices.Concat(zeroBudgets, pool.Spec.Disruption.Budgets) })
	fixture.markReady(t)
	runner.requestAction(event.Rescue).assertEntries(resumed, resumed)
	assertEqual(t, "budgets", testbed.Get(t, env, pool).Spec.Disruption.Budgets, slices.Concat(zeroBudgets, fixture.pools[0].Spec.Disruption.Budgets))
}

func TestDeletingBackupAbortsRescueAndResumesPools(t *testing.T) {
	runner := setUpFunction(t)
	fixture := createTerminatingClassInUse(t)
	killRescueAfterWrites(t, 3)
	env.Delete(t, &listOwnSecrets(t)[0])
	runner.clockOffset = time.Hour
	runner.runSchedule().assertEntries(resumed, resumed, "finding TerminatingInUse")
	assertEqual(t, "UID", getClass(t, "default").UID, fixture.class.UID)
}

func TestRescuePreservesClassRecreatedByGitOps(t *testing.T) {
	runner := setUpFunction(t)
	createTerminatingClassInUse(t)
	killRescueAfterWrites(t, 4)
	env.CreateEC2NodeClass(t, "default", withAlias("al2023@latest"))
	runner.requestAction(event.Rescue).assertEntries("changed RescueUnfinished", resumed, resumed)
	assertAMIs(t, "default", "al2023@latest")
}

func markDrifted(t *testing.T, node *testbed.Node) {
	nodeClaim := node.NodeClaim()
	env.UpdateStatus(t, nodeClaim, func() {
		nodeClaim.Status.Conditions = append(nodeClaim.Status.Conditions, status.Condition{Type: "Drifted", Status: "True", Reason: "Drifted", LastTransitionTime: metav1.Now()})
	})
}

func TestPoolStaysPausedDuringTransientDrift(t *testing.T) {
	runner := setUpFunction(t)
	fixture := createTerminatingClassInUse(t)
	killRescueAfterWrites(t, 6)
	fixture.markReady(t)
	markDrifted(t, fixture.node)
	runner.runSchedule().assertEntries(paused, resumed).assertContains(fixture.node.NodeClaimName)
	runner.clockOffset = 11 * time.Minute
	runner.runSchedule().assertEntries(resumed)
	fixture.assertRescueComplete(t)
}

func TestRescueDoesNotStartIfPreconditionsFail(t *testing.T) {
	runner := setUpFunction(t)
	fixture := createTerminatingClassInUse(t)
	pool := fixture.pools[0]
	env.Update(t, pool, func() { pool.Labels = map[string]string{"nodemedic.io/ignore": "true"} })
	runner.requestAction(event.Rescue).assertEntries("failed Error").assertContains("NodePool default cannot be paused").assertWrites()
	env.Update(t, pool, func() { pool.Labels = nil })

	connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Verb == "create" && e.Resource == "ec2nodeclasses" {
			e.Respond(http.StatusForbidden, "policy forbids "+*fixture.class.Spec.UserData)
		}
	}).requestAction(event.Rescue).assertEntries("failed Error").assertContains("policy forbids").assertWrites()

	env.Delete(t, env.CreateEC2NodeClass(t, "other", func(c *awsv1.EC2NodeClass) { c.Finalizers = append(c.Finalizers, "example.com/backup") }))
	env.CreateNode(t, testbed.InNodePool("unrelated", "other"))
	runner.sendRequest(event.Request{Action: event.Rescue, NodeClass: "other"}).assertEntries("failed Error").assertContains("example.com/backup").assertWrites()
}

func TestStoredRescueOfVersionOneIsRead(t *testing.T) {
	runner := setUpFunction(t)
	const backupTemplate = `{apiVersion: v1, kind: Secret, immutable: true,
metadata: {namespace: nodemedic, name: rescue-%[1]s, labels: {nodemedic.io/rescue: "%[2]d"}, annotations: {nodemedic.io/class: %[1]s, nodemedic.io/class-uid: "5f0c"}},
stringData: {ec2nodeclass.json: '{"kind":"EC2NodeClass","apiVersion":"karpenter.k8s.aws/v1","metadata":{"name":"%[1]s"},"spec":{"role":"r",
"amiSelectorTerms":[{"alias":"al2023@latest"}],"subnetSelectorTerms":[{"id":"subnet-1"}],"securityGroupSelectorTerms":[{"id":"sg-1"}]}}'}}`
	runKubectl(t, "---\n"+fmt.Sprintf(backupTemplate, "default", 1)+"\n---\n"+fmt.Sprintf(backupTemplate, "later", 2), "create", "-f", "-")
	pool := env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) {
		p.Annotations["nodemedic.io/paused-at"] = "2027-01-02T09:00:00Z"
		p.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "10%"}, {Nodes: "0"}}
	})
	owners := slices.Clone(pool.Spec.Disruption.Budgets[:1])
	runner.runSchedule().assertEntries("changed RescueUnfinished", "failed Error").assertContains("later release")
	assertAMIs(t, "default", "al2023@latest")
	if !slices.ContainsFunc(listOwnSecrets(t), func(s corev1.Secret) bool { return s.Name == "rescue-later" }) {
		t.Error("Secret rescue-later does not exist, expected the backup in format version 2 to be retained")
	}
	runner.clockOffset = 11 * time.Minute
	runner.runSchedule().assertEntries(resumed, "failed Error", "finding KarpenterSilent")
	assertEqual(t, "budgets", testbed.Get(t, env, pool).Spec.Disruption.Budgets, owners)
}

// removeCRDDefault removes a default from the NodePool schema until the test ends. field is relative to spec.disruption.
func removeCRDDefault(t *testing.T, field, value string) {
	const crd, disruption = "nodepools.karpenter.sh", "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/disruption"
	path := disruption + field + "/default"
	runKubectl(t, "", "patch", "crd", crd, "--type=json", "-p", `[{"op":"remove","path":"`+path+`"}]`)
	t.Cleanup(func() {
		runKubectl(t, "", "patch", "crd", crd, "--type=json", "-p", `[{"op":"add","path":"`+path+`","value":`+value+`}]`)
	})
}

// Karpenter 1.0.0 to 1.0.3 do not default spec.disruption or a disruption budget's reasons, and require consolidateAfter.
func TestPoolWithoutDisruptionIsPausedAndRestoredOnKarpenter100(t *testing.T) {
	setUpFunction(t)
	removeCRDDefault(t, "/properties/budgets/items/properties/reasons", `["Empty","Drifted","Underutilized"]`)
	removeCRDDefault(t, "", `{"consolidateAfter":"0s"}`)
	disruption := func() string {
		return runKubectl(t, "", "get", "nodepool", "default", "-o", "jsonpath={.spec.disruption}")
	}
	testbed.WaitUntil(t, "the NodePool CRD to have no default for spec.disruption", func() bool {
		return runKubectl(t, poolManifest, "create", "--dry-run=server", "-f", "-", "-o", "jsonpath={.spec.disruption}") == ""
	})
	runKubectl(t, poolManifest, "create", "-f", "-")
	class := env.CreateEC2NodeClass(t, "default")
	fixture := terminatingFixture{readyStatus: class.Status, node: env.CreateNode(t)}
	env.Delete(t, class)

	var pausedDisruption string
	connectThroughProxy(t, func(e *testbed.Exchange) {
		if e.Verb == "delete" {
			pausedDisruption = disruption()
			fixture.markReady(t)
		}
	}).requestAction(event.Rescue).assertEntries("changed RescuedInUse", resumed)
	expect.Contains(t, pausedDisruption, `"budgets":[{"nodes":"0"}]`, `"consolidateAfter":"Never"`)
	assertEqual(t, "spec.disruption afterwards", disruption(), "")
}

func TestDoctorFunctionDetectsRescueFromPausedPools(t *testing.T) {
	setUpFunction(t)
	createTerminatingClassInUse(t)
	killRescueAfterWrites(t, 3)
	result := expect.DecodeResult(t, env.StartLambda(t, testbed.Doctor).Invoke(t, encodeRequest(event.Request{Action: event.Doctor})))
	waiting := slices.DeleteFunc(result.Entries, func(e report.Entry) bool { return e.Object.Kind != "NodePool" })
	runResult{t: t, entries: waiting}.assertEntries(paused, paused).assertContains("the rescue of EC2NodeClass default is finished")
}
