package surge

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func runDoctor(t *testing.T) testbed.Response {
	return env.StartLambda(t, testbed.Doctor).Invoke(t, testbed.ReadSampleEvent(t, "request-doctor.json"))
}

// runFix runs the command line in fix with --approve, and checks that it succeeds.
func runFix(t *testing.T, fix string) {
	t.Helper()
	draintest.NewCommand(t, env, nil, append(strings.Fields(fix)[1:], "--approve")...).Start(t).WaitForExitCode(t, draintest.ExitSuccess)
}

func TestDoctorSuggestsDrainForDeletionBlockedBySingleReplica(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithAge(2*time.Hour))
	web := testbed.Workload{Name: "web", MinAvailable: 1, PodOptions: slowStart}
	env.CreateWorkloads(t, web)
	env.CreateNode(t)
	outages := env.WatchOutages(t, web)
	env.BackdateDeletion(t, node.Object(), time.Hour)

	finding := expect.FindEntry(t, runDoctor(t), report.Finding, report.StuckDeleting)

	expect.Contains(t, finding.Fix, "nodemedic drain "+node.Name)
	runFix(t, finding.Fix)
	waitUntilMoved(t, outages, node, web)
	draintest.AssertNoDowntime(t, outages, web)
}

func TestDoctorReportsPodReleasedByKilledCommandAndSecondDrainEvictsIt(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithAge(2*time.Hour), testbed.WithoutNodeClaim())
	web := testbed.Workload{Name: "web"}
	env.CreateWorkloads(t, web)
	outages, old := env.WatchOutages(t, web), &env.ListWorkloadPods(t, web)[0]
	killedDrain := draintest.StartDrain(t, env, nil, node.Name)
	draintest.WaitForReplacements(t, env, web)
	killedDrain.SendSignal(t, syscall.SIGKILL)
	killedDrain.Wait()
	expect.Equal(t, "findings before any timeout", len(expect.DecodeResult(t, runDoctor(t)).FilterByOutcome(report.Finding)), 0)

	draintest.BackdateRecords(t, env, node.Object(), time.Hour)
	draintest.BackdateRecords(t, env, old, time.Hour)
	findings := runDoctor(t)

	expect.Equal(t, "blocked node", expect.FindEntry(t, findings, report.Finding, report.DrainBlocked).Object.Name, node.Name)
	releasedPod := expect.FindEntry(t, findings, report.Finding, report.ReleasedPodLeft)
	expect.Equal(t, "pod", releasedPod.Object.Name, "default/"+old.Name)
	env.CreateNode(t)
	runFix(t, releasedPod.Fix)
	waitUntilMoved(t, outages, node, web)
}
