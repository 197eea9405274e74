package policy

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/placeholder"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const (
	exclusionLabel = corev1.LabelNodeExcludeBalancers
	absentOwner    = `ownerReferences: [{apiVersion: v1, kind: Node, name: nobody, uid: "1"}]`
)

func testNodeStatus(t *testing.T) {
	node := env.CreateNode(t, testbed.WithFutureHeartbeat(), testbed.EditNode(func(n *corev1.Node) { n.Status.VolumesInUse = []corev1.UniqueVolumeName{"a", "b"} }))
	assertAdmission(t, newStatusPatcher(node.Object()), []writeCase{
		{"reaper", `status: {volumesInUse: null}`, admitted},
		{"reaper", `status: {volumesInUse: [b]}`, admitted},
		{"reaper", `status: {volumesInUse: [a, b, c]}`, "volumesInUse"},
		{"reaper", `status: {addresses: [{type: InternalIP, address: 10.9.9.9}]}`, "volumesInUse"},
		{"reaper", `status: {conditions: null}`, "volumesInUse"},
		{"reaper", `metadata: {labels: {team: payments}}`, "through its status"},
		{"reaper", `metadata: {annotations: {a: b}}`, "through its status"},
		{"reaper", `metadata: {finalizers: null}`, "through its status"},
		{"reaper", `metadata: {` + absentOwner + `}`, "through its status"},
	})
}

func testNodeCreation(t *testing.T) {
	const (
		labelled = `metadata: {name: new, labels: {nodemedic.io/placeholder: "true"}`
		cordoned = `spec: {unschedulable: true`
	)
	assertAdmission(t, newCreator(`{apiVersion: v1, kind: Node, %s}`), []writeCase{
		{"reaper", labelled + `, annotations: {nodemedic.io/a: b}, ` + absentOwner + `}, ` + cordoned + `}`, admitted},
		{"reaper", `metadata: {name: new, labels: {nodemedic.io/placeholder: "true", ` + exclusionLabel + `: nodemedic}}, ` + cordoned + `}`, admitted},
		// The testbed turns off the admission plugin that adds this taint.
		{"reaper", labelled + `}, ` + cordoned + `, taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}`, admitted},
		{"reaper", `metadata: {name: new}, ` + cordoned + `}`, "placeholder's labels"},
		{"reaper", `metadata: {name: new, labels: {nodemedic.io/placeholder: "true", team: a}}, ` + cordoned + `}`, "placeholder's labels"},
		{"reaper", labelled + `, annotations: {a: b}}, ` + cordoned + `}`, "only nodemedic's annotations"},
		{"reaper", labelled + `, finalizers: [example.com/finalizer]}, ` + cordoned + `}`, "no finalizer"},
		{"reaper", labelled + `}`, "must be cordoned"},
		{"reaper", labelled + `}, ` + cordoned + `, providerID: "aws:///us-west-2a/i-0123456789abcdef0"}`, "nothing else in its spec"},
		{"reaper", labelled + `}, ` + cordoned + `, taints: [{key: node.kubernetes.io/out-of-service, effect: NoExecute}]}`, "nothing else in its spec"},
		{"reaper", labelled + `}, ` + cordoned + `}, status: {addresses: [{type: InternalIP, address: 10.9.9.9}]}`, "no status"},
		{"reaper", labelled + `}, ` + cordoned + `}, status: {addresses: [{type: Hostname, address: new}]}`, "no status"},
		{"reaper", labelled + `}, ` + cordoned + `}, status: {nodeInfo: {kubeletVersion: v1.34.0}}`, "no status"},
	})
}

func testNodeUpdates(t *testing.T) {
	const (
		dedicated = `{key: dedicated, effect: NoSchedule}`
		startup   = `{key: s3.csi.aws.com/agent-not-ready, effect: NoExecute}`
	)
	node := env.CreateNode(t, testbed.WithFutureHeartbeat(), testbed.WithNodeLabel("team", "a"), testbed.EditNode(func(n *corev1.Node) {
		n.Annotations = map[string]string{"external": "a"}
		n.Spec.Taints = []corev1.Taint{
			{Key: "dedicated", Effect: corev1.TaintEffectNoSchedule}, {Key: "s3.csi.aws.com/agent-not-ready", Effect: corev1.TaintEffectNoExecute},
		}
	}))
	assertAdmission(t, newDryRunPatcher(node.Object()), []writeCase{
		{"reaper", `spec: {unschedulable: true}`, admitted},
		{"drainer", `{spec: {unschedulable: true}, metadata: {labels: {` + exclusionLabel + `: nodemedic, nodemedic.io/a: b}, annotations: {nodemedic.io/a: b}}}`, admitted},
		{"fencer", `metadata: {annotations: {nodemedic.io/a: b}}`, admitted},
		{"nodeclass", `spec: {taints: [` + dedicated + `]}`, admitted},
		{"reaper drainer nodeclass", `spec: {unschedulable: true, taints: [` + dedicated + `]}`, admitted},
		{"drainer", `spec: {podCIDR: 10.9.0.0/24, podCIDRs: [10.9.0.0/24]}`, "only the cordon and the taints"},
		{"nodeclass", `spec: {unschedulable: true}`, "may cordon"},
		{"fencer", `spec: {unschedulable: true}`, "may cordon"},
		{"reaper", `spec: {taints: [` + dedicated + `]}`, "startup taint"},
		{"nodeclass", `spec: {taints: null}`, "startup taint"},
		{"nodeclass", `spec: {taints: [` + dedicated + `, ` + startup + `, {key: node.kubernetes.io/out-of-service, effect: NoExecute}]}`, "startup taint"},
		{"nodeclass", `spec: {taints: [` + dedicated + `, ` + startup + `, {key: ebs.csi.aws.com/agent-not-ready, effect: NoExecute}]}`, "startup taint"},
		{"drainer", `metadata: {labels: {team: b}}`, "only nodemedic's labels"},
		{"reaper", `metadata: {labels: {team: null}}`, "only nodemedic's labels"},
		{"drainer", `metadata: {labels: {nodemedic.io.example.com/a: b}}`, "only nodemedic's labels"},
		{"fencer", `metadata: {labels: {nodemedic.io/a: b}}`, "only nodemedic's labels"},
		{"drainer", `metadata: {labels: {` + exclusionLabel + `: "true"}}`, "load balancers"},
		{"drainer", `metadata: {labels: {nodemedic.io/ignore: "true"}}`, "opt-out"},
		{"reaper", `metadata: {labels: {nodemedic.io/placeholder: "true"}}`, "placeholder label"},
		{"fencer", `metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}`, "only nodemedic's annotations"},
		{"reaper", `metadata: {annotations: {external: null}}`, "only nodemedic's annotations"},
		{"nodeclass", `metadata: {annotations: {nodemedic.io/a: b}}`, "only nodemedic's annotations"},
		{"doctor", `metadata: {annotations: {nodemedic.io/a: b}}`, "only nodemedic's annotations"},
		{"reaper", `metadata: {` + absentOwner + `}`, "owners"},
	})
	external := env.CreateNode(t, testbed.WithFutureHeartbeat(), testbed.WithNodeLabel(exclusionLabel, "true"), testbed.WithNodeLabel("nodemedic.io/ignore", "true"))
	assertAdmission(t, newDryRunPatcher(external.Object()), []writeCase{
		{"reaper", `metadata: {labels: {` + exclusionLabel + `: null}}`, "load balancers"},
		{"drainer", `metadata: {labels: {` + exclusionLabel + `: nodemedic}}`, "load balancers"},
		{"drainer", `metadata: {labels: {nodemedic.io/ignore: null}}`, "opt-out"},
	})
}

func testPlaceholders(t *testing.T) {
	requireNoError(t, newImpersonatingClient(t, "reaper").Create(t.Context(), placeholder.New("gone"), client.DryRunAll))

	// The API server's validation rejects every update of an unmodified placeholder before admission runs, so its addresses are removed.
	node := placeholder.New("gone")
	node.Status.Addresses = nil
	env.Create(t, node)
	assertAdmission(t, newDryRunPatcher(node), []writeCase{
		{"reaper", `metadata: {labels: {nodemedic.io/placeholder: null}}`, "placeholder label"},
		{"reaper", `metadata: {ownerReferences: null}`, "owners"},
	})
}

func testVolumeAttachments(t *testing.T) {
	attachment := env.CreateVolumeAttachment(t, env.CreateNode(t, testbed.WithFutureHeartbeat()), env.CreateVolume(t, "data"))
	const annotationsOnly = "only nodemedic's annotations on a VolumeAttachment"
	assertAdmission(t, newDryRunPatcher(attachment), []writeCase{
		{"reaper", `metadata: {annotations: {nodemedic.io/a: b}}`, admitted},
		{"reaper", `metadata: {annotations: {csi.alpha.kubernetes.io/node-id: i-0123456789abcdef0}}`, annotationsOnly},
		{"reaper", `metadata: {labels: {team: a}}`, annotationsOnly},
		{"reaper", `metadata: {finalizers: [example.com/finalizer]}`, annotationsOnly},
		{"reaper", `metadata: {` + absentOwner + `}`, annotationsOnly},
	})
}

func testFinalizers(t *testing.T) {
	const removeAll, addOne = `metadata: {finalizers: null}`, `metadata: {finalizers: [karpenter.sh/termination, example.com/finalizer]}`
	liveNode := env.CreateNode(t, testbed.WithFutureHeartbeat())
	deleting := env.CreateNode(t, testbed.WithFutureHeartbeat(), testbed.WithDeletionAge(time.Minute),
		testbed.EditNode(func(n *corev1.Node) { n.Finalizers = append(n.Finalizers, "example.com/extra") }),
		testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Finalizers = append(c.Finalizers, "example.com/extra") }))

	assertAdmission(t, newDryRunPatcher(liveNode.Object()), []writeCase{{"reaper", removeAll, admitted}, {"reaper", addOne, "lose finalizers"}})
	assertAdmission(t, newDryRunPatcher(liveNode.NodeClaim()), []writeCase{{"reaper", removeAll, admitted}, {"reaper", addOne, "lose finalizers"}})
	assertAdmission(t, newPatcher(liveNode.Object()), []writeCase{{"reaper", removeAll, "lose finalizers"}})
	assertAdmission(t, newPatcher(liveNode.NodeClaim()), []writeCase{{"reaper", removeAll, "lose finalizers"}})
	assertAdmission(t, newPatcher(deleting.Object()), []writeCase{{"drainer", removeAll, "lose finalizers"}, {"reaper", removeAll, admitted}})
	assertAdmission(t, newPatcher(deleting.NodeClaim()), []writeCase{{"reaper", removeAll, admitted}})
}
