package policy

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

func testNodeClaims(t *testing.T) {
	assertAdmission(t, newDryRunPatcher(env.CreateNode(t, testbed.WithFutureHeartbeat()).NodeClaim()), []writeCase{
		{"reaper", `metadata: {annotations: {nodemedic.io/a: b}}`, admitted},
		{"reaper", `metadata: {annotations: {karpenter.sh/nodeclaim-termination-timestamp: "2020-01-01T00:00:00Z"}}`, "only nodemedic's annotations"},
		{"reaper", `metadata: {labels: {team: a}}`, "labels and owners"},
		{"reaper", `metadata: {` + absentOwner + `}`, "labels and owners"},
	})
}

func testNodePools(t *testing.T) {
	pool := env.CreateNodePool(t, "default", "default", func(p *karpv1.NodePool) {
		p.Spec.Template.Spec.StartupTaints = []corev1.Taint{{Key: "external", Effect: corev1.TaintEffectNoSchedule}}
	})
	formatTaints := func(list string) string { return `spec: {template: {spec: {startupTaints: [` + list + `]}}}` }
	const external = `{key: external, effect: NoSchedule}`
	writes := []writeCase{
		{"nodeclass", `{metadata: {annotations: {nodemedic.io/paused-at: now}}, spec: {disruption: {budgets: [{nodes: "0"}]}}}`, admitted},
		{"nodeclass", `metadata: {labels: {team: a}}`, "labels, finalizers and owners"},
		{"nodeclass", `metadata: {` + absentOwner + `}`, "labels, finalizers and owners"},
		{"nodeclass", `metadata: {annotations: {karpenter.sh/nodepool-hash: "1"}}`, "only nodemedic's annotations"},
		{"nodeclass", `spec: {limits: {cpu: "0"}}`, "only the disruption budgets"},
		{"nodeclass", `spec: {template: {metadata: {labels: {team: a}}}}`, "only the disruption budgets"},
		{"nodeclass", `spec: {template: {spec: {nodeClassRef: {name: other}}}}`, "only the disruption budgets"},
		{"nodeclass", `spec: {template: {spec: {expireAfter: 1m}}}`, "only the disruption budgets"},
		{"nodeclass", `spec: {disruption: {consolidateAfter: 0s}}`, "consolidation"},
		{"nodeclass", `spec: {disruption: null}`, "consolidation"},
		{"nodeclass", formatTaints(``), "may only gain"},
		{"nodeclass", formatTaints(external + `, {key: other, effect: NoSchedule}`), "may only gain"},
	}
	for _, driver := range []string{"ebs", "efs", "fsx", "s3"} {
		writes = append(writes, writeCase{"nodeclass", formatTaints(external + `, {key: ` + driver + `.csi.aws.com/agent-not-ready, effect: NoExecute}`), admitted})
	}
	assertAdmission(t, newDryRunPatcher(pool), writes)
}

const nodeClassTemplate = `{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: new, %s}, spec: {
  role: node, amiSelectorTerms: [{alias: al2023@latest}], subnetSelectorTerms: [{id: subnet-1}], securityGroupSelectorTerms: [{id: sg-1}]}}`

func testNodeClasses(t *testing.T) {
	assertAdmission(t, newCreator(nodeClassTemplate), []writeCase{
		{"nodeclass", `labels: {team: a}`, admitted},
		{"nodeclass", absentOwner, "owners"},
		{"nodeclass", `finalizers: [example.com/finalizer]`, "Karpenter's finalizer"},
	})
	class := env.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) {
		c.Labels["nodemedic.io/ignore"] = "true"
		c.Finalizers = append(c.Finalizers, "example.com/finalizer")
	})
	const withoutKarpenterFinalizer = `metadata: {finalizers: [example.com/finalizer]}`
	assertAdmission(t, newDryRunPatcher(class), []writeCase{
		{"nodeclass", `{metadata: {labels: {team: a}}, spec: {userData: "echo"}}`, admitted},
		{"nodeclass", `metadata: {` + absentOwner + `}`, "owners"},
		{"nodeclass", `metadata: {labels: null}`, "opt-out"},
		{"nodeclass", withoutKarpenterFinalizer, "Karpenter's finalizer"},
	})
	env.Delete(t, class)
	assertAdmission(t, newDryRunPatcher(class), []writeCase{
		{"nodeclass", withoutKarpenterFinalizer, admitted},
		{"nodeclass", `metadata: {finalizers: null}`, "Karpenter's finalizer"},
	})
}

func testNodeClassStatus(t *testing.T) {
	formatReadyStatus := func(status string) string {
		return `status: {conditions: [{type: Ready, status: "` + status + `", reason: Ready, message: "", lastTransitionTime: "2027-01-01T00:00:00Z"}]}`
	}
	assertAdmission(t, newStatusPatcher(env.CreateEC2NodeClass(t, "default")), []writeCase{
		{"nodeclass", formatReadyStatus("True"), admitted},
		{"nodeclass", formatReadyStatus("False"), "only lose conditions"},
		{"nodeclass", `status: {instanceProfile: administrator}`, "only lose conditions"},
		{"nodeclass", `status: {amis: null}`, "only lose conditions"},
	})
}

func testStrictPolicy(t *testing.T) {
	installStrictPolicy(t, env)
	assertAdmission(t, newCreator(nodeClassTemplate), []writeCase{{"nodeclass", `labels: {}`, "may not be created"}})
	assertAdmission(t, newDryRunPatcher(env.CreateEC2NodeClass(t, "default")), []writeCase{
		{"nodeclass", `spec: {amiSelectorTerms: [{id: ami-0123456789abcdef0}], tags: {team: a}}`, admitted},
		{"nodeclass", `spec: {userData: "echo"}`, "frozen"},
		{"nodeclass", `spec: {role: administrator}`, "frozen"},
	})
	withProfile := env.CreateEC2NodeClass(t, "profile", func(c *awsv1.EC2NodeClass) {
		c.Spec.Role, c.Spec.InstanceProfile, c.Spec.UserData = "", new("node"), new("echo")
	})
	assertAdmission(t, newDryRunPatcher(withProfile), []writeCase{
		{"nodeclass", `spec: {instanceProfile: administrator}`, "frozen"},
		{"nodeclass", `spec: {userData: null}`, "frozen"},
	})
}
