package planned

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/draintest"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestCommandRestoresReleasedPodsOnEveryExit(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithAge(time.Hour))
	web := testbed.Workload{Name: "web", MinAvailable: 1, PodOptions: []testbed.PodOption{testbed.WithPodAnnotation("karpenter.sh/do-not-disrupt", "false")}}
	env.CreateWorkloads(t, web)
	env.OverrideStartup(web.Name, testbed.WithFailingReadinessProbe())
	outages, original := env.WatchOutages(t, web), draintest.GetPodOnNode(t, env, web, node)
	startSurge := func(t *testing.T, flags ...string) *draintest.Command {
		command := startDrain(t, append(flags, node.Name)...)
		draintest.WaitForReplacements(t, env, web)
		return command
	}
	interruptWith := func(signal os.Signal) func(*testing.T) *draintest.Command {
		return func(t *testing.T) *draintest.Command {
			command := startSurge(t)
			command.SendSignal(t, signal)
			return command
		}
	}

	for name, startAndCancel := range map[string]func(*testing.T) *draintest.Command{
		"SIGINT":  interruptWith(syscall.SIGINT),
		"SIGTERM": interruptWith(syscall.SIGTERM),
		"timeout": func(t *testing.T) *draintest.Command { return startSurge(t, "--timeout=5s") },
		"uncordon": func(t *testing.T) *draintest.Command {
			command := startSurge(t)
			draintest.UncordonNode(t, env, node)
			return command
		},
		// When a terminal closes, the process gets SIGHUP, and its writes to stdout and stderr fail.
		"closed terminal": func(t *testing.T) *draintest.Command {
			reader, writer, err := os.Pipe()
			expect.Equal(t, "error", err, nil)
			defer writer.Close()
			command := draintest.NewCommand(t, env, nil, "drain", "--approve", node.Name)
			command.RedirectOutput(writer)
			command.Start(t)
			draintest.WaitForReplacements(t, env, web)
			expect.Equal(t, "error", reader.Close(), nil)
			command.SendSignal(t, syscall.SIGHUP)
			return command
		},
	} {
		t.Run(name, func(t *testing.T) {
			if response, exitCode := startAndCancel(t).Wait(); exitCode == draintest.ExitSuccess {
				t.Errorf("exit code is 0, expected a failure: %s", response.Body)
			}
			draintest.AssertRestored(t, env, original)
			testbed.WaitUntil(t, "the replacement pod of "+web.Name+" to be deleted", func() bool { return len(env.ListWorkloadPods(t, web)) == 1 })
		})
	}

	// The PodDisruptionBudget would block kubectl drain on this pod indefinitely.
	env.OverrideStartup(web.Name)
	command := startSurge(t)
	env.CreateNode(t)
	response := command.WaitForExitCode(t, draintest.ExitSuccess)
	draintest.AssertPodNames(t, "replaced first", expect.FindEntry(t, response, report.Changed, report.Requested).Pods.Replaced, original)
	expect.NotFound(t, env, original)
	draintest.AssertNoDowntime(t, outages, web)
}

func TestInterruptedCommandKeepsReleaseOfDeployedFunction(t *testing.T) {
	env.Reset(t)
	node, web := env.CreateNode(t, testbed.WithSpotInstance()), testbed.Workload{Name: "web"}
	env.CreateWorkloads(t, web)
	outages, auditOffset := env.WatchOutages(t, web), env.GetAuditOffset(t)
	done := draintest.InvokeAsync(startDrainer(t), draintest.NewWarning(node))
	draintest.WaitForReplacements(t, env, web)
	command := startDrain(t, node.Name)
	testbed.WaitUntil(t, "the command to store its drain", func() bool {
		return strings.Contains(testbed.Get(t, env, node.Object()).Annotations[draintest.DrainKey], `"operator"`)
	})
	draintest.WaitForReconciles(t, env, 2)

	command.SendSignal(t, syscall.SIGINT)
	command.Wait()

	expect.Equal(t, "pod patches: a release and no restore", len(draintest.ListPodPatches(t, env, auditOffset, web)), 1)
	env.CreateNode(t)
	expect.Equal(t, "pods replaced first", len(expect.FindEntry(t, <-done, report.Changed, report.Interrupted).Pods.Replaced), 1)
	draintest.AssertNoDowntime(t, outages, web)
}

func TestInterruptedCommandRestoresOnlyItsOwnReleases(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t)
	web, batch := testbed.Workload{Name: "web"}, testbed.Workload{Name: "batch", PodOptions: []testbed.PodOption{testbed.WithDoNotDisrupt()}}
	env.CreateWorkloads(t, web, batch)
	var batchPods corev1.PodList
	expect.Equal(t, "error", env.Client.List(t.Context(), &batchPods, client.MatchingLabels{"app": batch.Name}), nil)
	auditOffset := env.GetAuditOffset(t)
	kill := draintest.StartInvocation(startDrainer(t), []byte(`{"action":"drain","nodes":["`+node.Name+`"]}`))
	draintest.WaitForReplacements(t, env, web)
	kill()
	// Only the command can release this pod, which was protected while the function ran.
	batchPod := &batchPods.Items[0]
	env.Update(t, batchPod, func() { batchPod.Annotations = nil })
	command := startDrain(t, node.Name)
	draintest.WaitForReplacements(t, env, batch)

	command.SendSignal(t, syscall.SIGINT)
	command.Wait()

	expect.Equal(t, "patches to the command's pod: a release and a restore", len(draintest.ListPodPatches(t, env, auditOffset, batch)), 2)
	expect.Equal(t, "patches to the function's pod: a release", len(draintest.ListPodPatches(t, env, auditOffset, web)), 1)
}

func TestDrainFailsIfToleratingPodIsRecreatedOnTheNode(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t)
	db := testbed.Workload{Name: "db", Replicas: 1, PodOptions: []testbed.PodOption{testbed.WithToleration("")}}
	draintest.CreateStatefulSet(t, env, db, nil)
	auditOffset := env.GetAuditOffset(t)

	response := startDrain(t, node.Name, "--timeout=8s").WaitForExitCode(t, draintest.ExitFindings)

	expect.Contains(t, draintest.JoinText(expect.FindEntry(t, response, report.Finding, report.DrainBlocked)), "db-0")
	draintest.AssertNotReportedDrained(t, response, node)
	expect.Equal(t, "evictions", len(env.ListWrites(t, auditOffset).FilterByVerbAndPath("create", "pods/eviction")), 1)
}
