package doctor

import (
	"fmt"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func withUnknownCondition(condition, message string) testbed.NodeOption {
	return testbed.EditNodeClaim(func(nodeClaim *karpv1.NodeClaim) {
		for i, existing := range nodeClaim.Status.Conditions {
			if existing.Type == condition {
				nodeClaim.Status.Conditions[i] = status.Condition{
					Type: condition, Status: metav1.ConditionUnknown, Reason: "Failed", Message: message, LastTransitionTime: existing.LastTransitionTime,
				}
			}
		}
	})
}

func createUnlaunchedNodeClaim(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	return createHealthyNode(t, append(options, testbed.WithProviderID(""), testbed.WithUnregisteredNodeClaim(), testbed.WithoutInstance(), withUnknownCondition("Launched", "VcpuLimitExceeded"))...)
}

func TestNodeClaimStuckInProvisioning(t *testing.T) {
	for reason, test := range map[report.Reason]struct {
		options []testbed.NodeOption
		cause   string
	}{
		report.ClaimNotLaunched: {
			[]testbed.NodeOption{testbed.WithProviderID(""), testbed.WithUnregisteredNodeClaim(), testbed.WithoutInstance(), withUnknownCondition("Launched", "VcpuLimitExceeded")}, "VcpuLimitExceeded",
		},
		report.ClaimNotRegistered:  {[]testbed.NodeOption{testbed.WithUnregisteredNodeClaim()}, "NodeNotFound"},
		report.ClaimNotInitialized: {[]testbed.NodeOption{withUnknownCondition("Initialized", `Resource "nvidia.com/gpu" was requested but not registered`)}, "nvidia.com/gpu"},
	} {
		t.Run(string(reason), func(t *testing.T) {
			resetCluster(t)
			createHealthyNode(t, append(test.options, testbed.WithAge(time.Minute))...)
			stuckNode := createHealthyNode(t, test.options...)
			unschedulablePod := createUnschedulablePod(t)

			runCommand(t, assertSingleFinding(t, reason, stuckNode.NodeClaimName, test.cause, unschedulablePod.Name).Fix)
		})
	}
}

func TestRebootingNodeClaimIsReportedOnlyAfterTimeout(t *testing.T) {
	resetCluster(t)
	node := createHealthyNode(t)

	env.MarkRebooting(t, node, 10*time.Minute)
	assertNoFindings(t)

	env.MarkRebooting(t, node, 21*time.Minute)
	assertSingleFinding(t, report.ClaimNotInitialized, node.NodeClaimName, "node is rebooting")
}

func TestNodeClaimWithDeletedNodeAndRunningInstance(t *testing.T) {
	resetCluster(t)
	node := createHealthyNode(t, testbed.WithoutNode())

	assertNonDestructiveFix(t, assertSingleFinding(t, report.ClaimWithoutNode, node.NodeClaimName, "is running"))
}

func createTaggedInstance(node *testbed.Node, state string) {
	env.AWS.PutInstance(fakeaws.Instance{ID: env.NewInstanceID(), State: state, Tags: map[string]string{"karpenter.sh/nodeclaim": node.NodeClaimName}})
}

func TestUnlaunchedNodeClaimIsDeletedOnlyOnRequest(t *testing.T) {
	resetCluster(t)
	node := createUnlaunchedNodeClaim(t, testbed.WithDeletionAge(staleAge))
	createTaggedInstance(node, "terminated")
	finding := assertSingleFinding(t, report.ClaimNeverLaunched, "deleting for 3h", "VcpuLimitExceeded", "karpenter.sh/termination")

	env.StartLambda(t, testbed.Reaper).Invoke(t, testbed.ScheduledEvent())
	expect.Contains(t, runCommand(t, "nodemedic reap "+node.NodeClaimName), "1 change planned")
	if !env.Exists(t, node.NodeClaim()) {
		t.Fatalf("NodeClaim %s was deleted by a sweep or a plan", node.NodeClaimName)
	}

	runCommand(t, finding.Fix)
	expect.NotFound(t, env, node.NodeClaim())
}

func TestNodeClaimThatMayHaveAnInstanceIsKept(t *testing.T) {
	for name, createFixture := range map[string]func(*testing.T) *testbed.Node{
		"not deleting": func(t *testing.T) *testbed.Node { return createUnlaunchedNodeClaim(t) },
		"just deleted": func(t *testing.T) *testbed.Node {
			return createUnlaunchedNodeClaim(t, testbed.WithDeletionAge(time.Minute))
		},
		"other provider": func(t *testing.T) *testbed.Node {
			return createHealthyNode(t, testbed.WithProviderID("kwok://a"), testbed.WithoutNode(), testbed.WithDeletionAge(staleAge))
		},
		"a tagged instance": func(t *testing.T) *testbed.Node {
			node := createUnlaunchedNodeClaim(t, testbed.WithDeletionAge(staleAge))
			createTaggedInstance(node, "stopped")
			return node
		},
		"EC2 fails": func(t *testing.T) *testbed.Node {
			env.AWS.SetHook("ec2:DescribeInstances", fakeaws.Deny)
			return createUnlaunchedNodeClaim(t, testbed.WithDeletionAge(staleAge))
		},
		"it owns a Node": func(t *testing.T) *testbed.Node {
			node := createUnlaunchedNodeClaim(t, testbed.WithDeletionAge(staleAge))
			createHealthyNode(t, testbed.WithoutNodeClaim(), testbed.EditNode(func(n *corev1.Node) {
				n.OwnerReferences = []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: node.NodeClaimName, UID: "its"}}
			}))
			return node
		},
		"opted out": func(t *testing.T) *testbed.Node {
			return createUnlaunchedNodeClaim(t, testbed.WithDeletionAge(staleAge), testbed.EditNodeClaim(func(nodeClaim *karpv1.NodeClaim) { nodeClaim.Labels["nodemedic.io/ignore"] = "true" }))
		},
		"launched concurrently": func(t *testing.T) *testbed.Node {
			node := createUnlaunchedNodeClaim(t, testbed.WithDeletionAge(staleAge))
			env.AWS.SetHook("ec2:DescribeInstances", func(*fakeaws.Call) error {
				env.PatchStatus(t, node.NodeClaim(), fmt.Sprintf(`{"status":{"providerID":"aws:///%s/%s"}}`, testbed.Zone, node.InstanceID))
				return nil
			})
			return node
		},
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := createFixture(t)

			response := env.StartLambda(t, testbed.Reaper).Invoke(t, fmt.Appendf(nil, `{"action":"reap","nodes":[%q],"attended":true}`, node.NodeClaimName))

			if result := expect.DecodeResult(t, response); !env.Exists(t, node.NodeClaim()) || len(result.FilterByOutcome(report.Changed)) > 0 || len(result.Entries) != 1 {
				t.Errorf("expected the NodeClaim to be kept, with one entry and no change; got %s", response.Body)
			}
		})
	}
}
