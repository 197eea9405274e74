package planned

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestPlanNamesEachWorkloadThatWillBeUnavailable(t *testing.T) {
	env.Reset(t)
	node, recreate := env.CreateNode(t), appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	replicatedWorkload := testbed.Workload{Name: "replicated", Strategy: recreate}
	env.CreateWorkloads(t, testbed.Workload{Name: "surging"}, testbed.Workload{Name: "recreate", Strategy: recreate}, replicatedWorkload)
	draintest.CreateStatefulSet(t, env, testbed.Workload{Name: "db", Replicas: 1}, nil)
	env.CreateNode(t)
	draintest.AddReplicaElsewhere(t, env, node, &replicatedWorkload)
	auditOffset := env.GetAuditOffset(t)

	plan := draintest.NewCommand(t, env, nil, "drain", node.Name).Start(t).WaitForExitCode(t, draintest.ExitSuccess)

	var unavailable []string
	for _, entry := range draintest.FilterByReason(expect.DecodeResult(t, plan).Entries, report.WorkloadUnavailable) {
		unavailable = append(unavailable, entry.Subject())
	}
	slices.Sort(unavailable)
	expect.Equal(t, "unavailable workloads", strings.Join(unavailable, ", "), "Deployment default/recreate, StatefulSet default/db")
	expect.NoWrites(t, env, auditOffset)
}
