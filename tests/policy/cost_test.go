package policy

import (
	"fmt"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// BenchmarkPolicyCost compares the API server's CPU time for a write with and without the policies. It needs Linux.
func BenchmarkPolicyCost(b *testing.B) {
	env.Reset(b)
	node := env.CreateNode(b, testbed.WithFutureHeartbeat(), testbed.WithProductionSize())
	pod, server := env.CreatePod(b, node), env.ServerPIDs()[0]
	const annotate = `metadata: {annotations: {nodemedic.io/serial: "%d"}}`
	for _, testCase := range []struct {
		name, groups string
		object       client.Object
		subresource  string
		body         string
	}{
		{"nodemedic's patch of a Node", "drainer", node.Object(), "", annotate},
		{"nodemedic's patch of a NodeClaim", "reaper", node.NodeClaim(), "", annotate},
		{"a kubelet's Node status", "other-user", node.Object(), "status", `status: {nodeInfo: {bootID: "%d"}}`},
		{"a kubelet's pod status", "other-user", pod, "status", `status: {message: "%d"}`},
	} {
		b.Run(testCase.name, func(b *testing.B) {
			c, serial := newImpersonatingClient(b, testCase.groups), 0
			measureCPU := func() float64 {
				before := testbed.CPUTime(server)
				for range writesPerRound {
					serial++
					patch := writeCase{body: fmt.Sprintf(testCase.body, serial)}.buildPatch(b)
					if testCase.subresource == "" {
						requireNoError(b, c.Patch(b.Context(), testCase.object, patch))
					} else {
						requireNoError(b, c.SubResource(testCase.subresource).Patch(b.Context(), testCase.object, patch))
					}
				}
				return (testbed.CPUTime(server) - before).Seconds() * 1000
			}
			var withPolicies, withoutPolicies, writes float64
			for b.Loop() {
				requireNoError(b, env.Client.DeleteAllOf(b.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{}))
				env.WaitForPolicies(b)
				withoutPolicies += measureCPU()
				env.InstallManifests(b)
				withPolicies += measureCPU()
				writes += writesPerRound
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(withoutPolicies/writes, "ms-without")
			b.ReportMetric(withPolicies/writes, "ms-with")
			b.ReportMetric(withPolicies/withoutPolicies, "ratio")
		})
	}
}

const writesPerRound = 300
