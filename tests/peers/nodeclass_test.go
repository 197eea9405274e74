//go:build peers

package peers_test

import (
	"slices"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func createUnreconciledNodeClass(t *testing.T) *awsv1.EC2NodeClass {
	return env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Status = awsv1.EC2NodeClassStatus{} })
}

func findCondition(conditions []status.Condition, kind string) status.Condition {
	if i := slices.IndexFunc(conditions, func(c status.Condition) bool { return c.Type == kind }); i >= 0 {
		return conditions[i]
	}
	return status.Condition{}
}

func getReadyCondition(t *testing.T, class *awsv1.EC2NodeClass) status.Condition {
	return findCondition(testbed.Get(t, env, class).Status.Conditions, status.ConditionReady)
}

func isDrifted(t *testing.T, node *testbed.Node) bool {
	return findCondition(testbed.Get(t, env, node.NodeClaim()).Status.Conditions, karpv1.ConditionTypeDrifted).Status == "True"
}

func invokeNodeClass(t *testing.T, payload []byte) (result report.Result) {
	t.Helper()
	env.StartLambda(t, testbed.NodeClass).Invoke(t, payload).Decode(t, &result)
	return result
}

func TestHealClearsTheClusterCIDRBugOfKarpenter163(t *testing.T) {
	env.Reset(t)
	class := createUnreconciledNodeClass(t)
	env.AWS.SetHook("eks:DescribeCluster", fakeaws.Deny)
	startKarpenter(t, "KARPENTER_163_BIN", "")
	testbed.WaitUntil(t, "Ready to be the only failing condition of EC2NodeClass "+class.Name, func() bool {
		return getReadyCondition(t, class).Message == "Failed to detect the cluster CIDR" &&
			!slices.ContainsFunc(class.Status.Conditions, func(c status.Condition) bool { return c.Type != status.ConditionReady && c.Status != "True" })
	})

	env.AWS.ClearFaults()
	env.AWS.ClearCalls()
	env.Update(t, class, func() { class.Annotations["trigger-reconcile"] = "1" })
	testbed.WaitUntil(t, "Karpenter to call eks:DescribeCluster", func() bool { return len(env.AWS.ListCalls("eks:DescribeCluster")) > 0 })
	time.Sleep(2 * time.Second)
	if getReadyCondition(t, class).Status != "False" {
		t.Fatalf("EC2NodeClass %s is Ready without a repair, expected Karpenter's bug to keep it not Ready", class.Name)
	}
	hash := class.Annotations[awsv1.AnnotationEC2NodeClassHash]

	if changes := invokeNodeClass(t, testbed.ScheduledEvent()).FilterByOutcome(report.Changed); len(changes) != 1 || changes[0].Action != report.ClassHealed {
		t.Fatalf("the scheduled run changed %+v, expected one repair", changes)
	}
	testbed.WaitUntil(t, "EC2NodeClass "+class.Name+" to be Ready", func() bool { return getReadyCondition(t, class).Status == "True" })
	if hash == "" || class.Annotations[awsv1.AnnotationEC2NodeClassHash] != hash {
		t.Errorf("the drift hash is %q after the repair, expected %q", class.Annotations[awsv1.AnnotationEC2NodeClassHash], hash)
	}
}

func TestKarpenterDriftsTheNodesThatSetAMIPredicted(t *testing.T) {
	env.Reset(t)
	const newImage = "ami-0123456789abcdef0"
	env.AWS.PutImage(fakeaws.Image{ID: newImage})
	class := createUnreconciledNodeClass(t)
	env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}} })
	old, current := env.CreateNode(t), env.CreateNode(t, testbed.WithImage(newImage))
	startKarpenter(t, "KARPENTER_BIN", "")
	testbed.WaitUntil(t, "NodeClaim "+current.NodeClaimName+" on the new AMI to be drifted", func() bool { return getReadyCondition(t, class).Status == "True" && isDrifted(t, current) })

	change := invokeNodeClass(t, testbed.ReadSampleEvent(t, "request-set-ami.json")).Entries[0]
	if expected := []report.Replacement{{NodePool: "default", Nodes: 1}}; !slices.Equal(change.Replaces, expected) {
		t.Errorf("predicted the replacements %+v, expected one node of NodePool default", change.Replaces)
	}
	testbed.WaitUntil(t, "only NodeClaim "+old.NodeClaimName+" on the old AMI to be drifted", func() bool { return isDrifted(t, old) && !isDrifted(t, current) })
}

func TestKarpenterResolvesAliasAfterSetAMIAndRollback(t *testing.T) {
	for _, test := range []struct{ variable, family, from, to string }{
		{"KARPENTER_BIN", "al2023", "v20260101", "v20260201"},
		{"KARPENTER_163_BIN", "bottlerocket", "v1.50.0", "v1.51.0"},
	} {
		t.Run(test.variable, func(t *testing.T) {
			env.Reset(t)
			from := env.AWS.PublishRelease(fakeaws.Release{Family: test.family, Version: test.from, Recommended: true})
			to := env.AWS.PublishRelease(fakeaws.Release{Family: test.family, Version: test.to})
			class := env.CreateEC2NodeClass(t, "default", testbed.WithAlias(test.family+"@latest", nil), func(c *awsv1.EC2NodeClass) {
				c.Status = awsv1.EC2NodeClassStatus{}
			})
			env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) { p.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}} })
			old, newNode := env.CreateNodes(t, 2, testbed.WithImage(from[0].ID)), env.CreateNode(t, testbed.WithImage(to[0].ID))
			startKarpenter(t, test.variable, "")
			waitUntilResolved := func(amis []fakeaws.PublishedAMI, expectOldNodesDrifted bool) {
				t.Helper()
				expected := sets.New[string]()
				for _, ami := range amis {
					expected.Insert(ami.ID)
				}
				testbed.WaitUntil(t, "Karpenter to resolve "+amis[0].Name+", and to drift the nodes on the other release", func() bool {
					resolvedAMIs := sets.New[string]()
					for _, ami := range testbed.Get(t, env, class).Status.AMIs {
						resolvedAMIs.Insert(ami.ID)
					}
					return resolvedAMIs.Equal(expected) && getReadyCondition(t, class).Status == "True" &&
						isDrifted(t, old[0]) == expectOldNodesDrifted && isDrifted(t, old[1]) == expectOldNodesDrifted && isDrifted(t, newNode) != expectOldNodesDrifted
				})
			}
			assertPrediction := func(request string, nodes int) {
				t.Helper()
				if actual := invokeNodeClass(t, []byte(request)).Entries[0].Replaces; !slices.Equal(actual, []report.Replacement{{NodePool: "default", Nodes: nodes}}) {
					t.Errorf("%s predicted %+v, expected %d nodes", request, actual, nodes)
				}
			}
			waitUntilResolved(from, false)
			assertPrediction(`{"action":"set-ami","nodeClass":"default","amiIds":["`+test.family+"@"+test.to+`"]}`, 2)
			waitUntilResolved(to, true)
			// Karpenter's status matches nodemedic's own resolution, so the schedule must not report an external change.
			if changes := invokeNodeClass(t, testbed.ScheduledEvent()).FilterByOutcome(report.Changed); len(changes) != 1 || changes[0].Reason != report.AMIProven {
				t.Errorf("the scheduled run changed %+v, expected only AMIProven", changes)
			}
			assertPrediction(`{"action":"rollback","nodeClass":"default"}`, 1)
			waitUntilResolved(from, false)
			if actual, expected := class.Spec.AMISelectorTerms[0].Alias, test.family+"@"+test.from; actual != expected {
				t.Errorf("the alias is %s after the rollback, expected %s", actual, expected)
			}
		})
	}
}

func TestRescueWithKarpenterReplacesNoNode(t *testing.T) {
	for _, variable := range []string{"KARPENTER_BIN", "KARPENTER_163_BIN"} {
		t.Run(variable, func(t *testing.T) {
			env.Reset(t)
			class := createUnreconciledNodeClass(t)
			pool := env.CreateNodePool(t, "default", "default")
			node := env.CreateNode(t)
			startKarpenter(t, variable, "")
			testbed.WaitUntil(t, "EC2NodeClass "+class.Name+" to be Ready and have a hash annotation", func() bool {
				return getReadyCondition(t, class).Status == "True" && class.Annotations[awsv1.AnnotationEC2NodeClassHash] != ""
			})
			uid, hash := class.UID, class.Annotations[awsv1.AnnotationEC2NodeClassHash]
			env.Delete(t, class)

			function := env.StartLambda(t, testbed.NodeClass)
			function.Invoke(t, testbed.ReadSampleEvent(t, "request-rescue.json"))
			testbed.WaitUntil(t, "the NodePool's disruption budgets to be restored", func() bool {
				function.Invoke(t, testbed.ScheduledEvent())
				return len(testbed.Get(t, env, pool).Spec.Disruption.Budgets) == 1
			})
			if getReadyCondition(t, class).Status != "True" || class.UID == uid || class.DeletionTimestamp != nil || class.Annotations[awsv1.AnnotationEC2NodeClassHash] != hash {
				t.Errorf("expected a new, Ready EC2NodeClass with the same drift hash, got %+v", class)
			}
			if isDrifted(t, node) || testbed.Get(t, env, node.NodeClaim()).DeletionTimestamp != nil {
				t.Errorf("NodeClaim %s is drifted or terminating, expected neither", node.NodeClaimName)
			}
		})
	}
}

func TestKarpenterProcessesItsInterruptionQueue(t *testing.T) {
	for _, variable := range []string{"KARPENTER_BIN", "KARPENTER_163_BIN"} {
		t.Run(variable, func(t *testing.T) {
			env.Reset(t)
			createUnreconciledNodeClass(t)
			env.CreateNodePool(t, "default", "default")
			node := env.CreateNode(t, testbed.WithSpotInstance())
			startKarpenter(t, variable, "interruptions")
			env.AWS.Enqueue("interruptions", string(testbed.SpotWarningEvent(node.InstanceID, time.Now())))
			testbed.WaitUntil(t, "Karpenter to terminate instance "+node.InstanceID, func() bool { return len(env.AWS.ListCalls("ec2:TerminateInstances")) > 0 })
			env.TerminateInstance(node)
			testbed.WaitUntil(t, "Karpenter to delete Node "+node.Name, func() bool { return !env.Exists(t, node.Object()) })
		})
	}
}
