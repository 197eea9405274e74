package reaper

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// Only a precondition failure may abort a reap, and no node's failures may starve another node.

func TestNodesAreDeletedIfAWebhookBlocksEveryPodDelete(t *testing.T) {
	for name, size := range map[string]struct{ nodes, pods int }{"one node with 110 pods": {1, 110}, "32 nodes with 30": {32, 30}} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			nodes := env.CreateFleet(t, size.nodes, testbed.WithTerminatedInstance())
			env.CreateFleetPods(t, nodes, size.pods)
			nodes = append(nodes, env.CreateNode(t, testbed.WithTerminatedInstance()))
			env.AddWebhook(t, testbed.AdmissionWebhook{
				Name: "slow.example.com", Operation: registrationv1.Delete, Resource: "pods", Review: testbed.BlockUntilTimeout,
			})

			response := startReaper(t).TryInvoke(testbed.ScheduledEvent())

			expect.Contains(t, response.Error, "slow.example.com")
			for _, node := range nodes {
				expect.NotFound(t, env, node.Object(), node.NodeClaim())
			}
			for _, outcome := range expect.ListOutcomes(t, env, report.NodeReaped) {
				expect.Equal(t, "pods reported as deleted", len(outcome.Pods.Deleted), 0)
			}
		})
	}
}

func TestReapContinuesIfTheCordonIsRejected(t *testing.T) {
	for name, rejected := range map[string]string{"the cordon": `"unschedulable":true`, "only its label": corev1.LabelNodeExcludeBalancers} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance())
			set := env.CreateStatefulSet(t, "db", node)
			env.AddWebhook(t, testbed.AdmissionWebhook{
				Name: "guard.example.com", Operation: registrationv1.Update, Resource: "nodes",
				Review: func(_ context.Context, request *admissionv1.AdmissionRequest) string {
					if bytes.Contains(request.Object.Raw, []byte(rejected)) {
						return "not allowed"
					}
					return ""
				},
			})

			response := sendTerminatedEvent(t, node)

			expect.NotFound(t, env, node.Object(), node.NodeClaim(), set.Pod())
			if name == "the cordon" { // a terminated instance's Node does not get the exclusion label
				expect.Contains(t, expect.FindEntry(t, response, report.Finding, report.NotCordoned).Message, "guard.example.com")
			}
		})
	}
}

func TestPlaceholderIsUsedIfTheStatusPatchIsRejected(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	set := env.CreateStatefulSet(t, "db", node)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Path() == "nodes/status" {
			e.Respond(403, `admission webhook "guard.example.com" denied the request`)
		}
	})
	mark := env.GetAuditOffset(t)

	expect.Contains(t, startReaper(t).TryInvoke(testbed.TerminatedEvent(node.InstanceID)).Error, "guard.example.com")

	expect.NotFound(t, env, node.Object(), node.NodeClaim(), set.Pod())
	expect.Equal(t, "placeholders", len(env.ListWrites(t, mark).FilterByVerbAndPath("create", "nodes")), 1)
}

// The API server force-deletes a pod in two writes: it sets deletionTimestamp, and then removes the pod.
func TestInterruptedForceDeleteIsCompletedByTheNextRun(t *testing.T) {
	for name, isNodeDeleted := range map[string]bool{"Node exists": false, "Node deleted": true} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			node := env.CreateNode(t, testbed.WithTerminatedInstance())
			pod := env.CreatePod(t, node, testbed.WithGracePeriod(0))
			env.BackdateDeletion(t, pod, time.Minute)
			if isNodeDeleted {
				env.ForceDelete(t, node.Object())
				env.ForceDelete(t, node.NodeClaim())
			}

			sendTerminatedEvent(t, node)

			expect.NotFound(t, env, pod, node.Object())
		})
	}
}

// The API server calls the webhook for each of its two writes, so the delete takes twice the webhook's timeout.
func TestPodIsDeletedDespiteASlowFailOpenWebhook(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance())
	pod := env.CreatePod(t, node)
	env.AddWebhook(t, testbed.AdmissionWebhook{
		Name: "slow.example.com", Operation: registrationv1.Delete, Resource: "pods", Review: testbed.BlockUntilTimeout, FailOpen: true,
	})

	entry := expect.FindEntry(t, sendTerminatedEvent(t, node), report.Changed, report.InstanceTerminated)

	expect.NotFound(t, env, pod, node.Object())
	expect.Equal(t, "deleted", strings.Join(entry.Pods.Deleted, " "), "default/"+pod.Name)
}

func TestUndecodableNodeClaimDoesNotBlockOtherNodes(t *testing.T) {
	env.Reset(t)
	undecodable, plain := env.CreateNode(t, testbed.WithTerminatedInstance()), env.CreateNode(t, testbed.WithTerminatedInstance())
	// The API server accepts a lowercase t in a custom resource's timestamp, and Go's decoder does not.
	env.PatchStatus(t, undecodable.NodeClaim(), `{"status":{"lastPodEventTime":"2026-01-02t03:04:05Z","conditions":[
		{"type":"Ready","status":"True","reason":"Ready","message":"","lastTransitionTime":"2026-01-02t03:04:05Z"}]}}`)

	response := startReaper(t).TryInvoke(testbed.ScheduledEvent())

	expect.NotFound(t, env, plain.Object(), plain.NodeClaim())
	expect.Contains(t, response.Logs, undecodable.Name)
	expect.NotFound(t, env, undecodable.Object())
}

func TestPodsWithVolumesAreDeletedFirstOnAllNodes(t *testing.T) {
	env.Reset(t)
	nodes := env.CreateNodes(t, 3, testbed.WithTerminatedInstance())
	env.CreatePods(t, nodes, 5)
	for _, node := range nodes {
		env.CreateStatefulSet(t, "db"+node.InstanceID, node)
	}
	mark := env.GetAuditOffset(t)

	invokeSweep(t)

	deletes := env.ListWrites(t, mark).FilterByVerbAndPath("delete", "pods")
	firstPlain := slices.IndexFunc(deletes, func(r testbed.Request) bool { return !strings.HasPrefix(r.Name, "db") })
	expect.Equal(t, "pods deleted before the first that mounts nothing", firstPlain, len(nodes))
}
