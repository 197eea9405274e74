//go:build bench

// Command bench compares the durations of nodemedic's binaries, of the baseline API calls and of its peers: see `make bench`.
// It prints Markdown on stdout and progress on stderr. It needs Linux.
package main

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// settings are read from environment variables. Lists are comma-separated, and an empty list selects all.
type settings struct {
	Jobs       []string `env:"JOBS"`       // "storm/bare", or a whole group: "storm"
	Contenders []string `env:"CONTENDERS"` // baseline, nodemedic, cli, karpenter, nth, nth-tuned
	Variants   []string `env:"VARIANTS"`   // loopback, distant
	Runs       int      `env:"RUNS"`       // overrides each job's runCount
	// Scale multiplies the numbers of nodes, events and NodeClasses. Targets are enforced only at 1.
	Scale float64 `env:"SCALE" envDefault:"1"`
	// Slow adds each job's slowContenders, as naming one in CONTENDERS does.
	Slow bool `env:"SLOW"`
	// Audit counts Kubernetes requests by verb in every job, which slows the API server.
	Audit bool `env:"AUDIT"`
	// Timeout overrides each job's timeout for one run.
	Timeout time.Duration `env:"RUN_TIMEOUT"`
	// BaselineConcurrency lists the numbers of calls in flight that the baseline tries. The fastest is reported.
	BaselineConcurrency []int `env:"BASELINE_CONCURRENCY" envDefault:"16,64,256"`
	// ProfileDirectory receives the API server's CPU profiles, which cover the first ProfileSeconds of each run.
	ProfileDirectory string `env:"PROFILE"`
	ProfileSeconds   int    `env:"PROFILE_SECONDS" envDefault:"10"`

	Karpenter        string `env:"KARPENTER_BIN"`
	KarpenterVersion string `env:"KARPENTER_VERSION"` // for a binary whose build information has no version
	Handler          string `env:"NTH_BIN"`
	HandlerVersion   string `env:"NTH_VERSION"`
}

var options settings

func main() {
	script := &testbed.Script{}
	defer script.Close()
	requireNoError(script, env.Parse(&options))
	groups := []group{
		newDowntimeGroup(), newSpotGroup(), newScaleInGroup(), newVolumeGroup(), newFenceGroup(), newMassTerminationGroup(),
		newBacklogGroup(), newSweepGroup(), newEventGroup(), newColdStartGroup(), newBulkGroup(),
	}
	jobs := selectJobs(script, groups)
	printEnvironment(script)

	start, benchRunner, measuredResults := time.Now(), &runner{bestConcurrency: map[string]int{}}, results{}
	script.Cleanup(benchRunner.stopCluster)
	for _, j := range jobs {
		for _, variant := range j.listVariants() {
			benchRunner.measureJob(script, j, variant, measuredResults)
		}
	}
	var missed []string
	for _, g := range groups {
		g.printResults(measuredResults)
		missed = append(missed, g.listMissedTargets(measuredResults)...)
	}
	script.Logf("Done in %s.", time.Since(start).Round(time.Second))
	if measuredResults.hasFailure() {
		script.Fatalf("nodemedic or the baseline did not finish a job: see the notes.")
	}
	if len(missed) > 0 && options.Scale == 1 {
		script.Fatalf("These targets were missed:\n%s", strings.Join(missed, "\n"))
	}
}

// selectJobs returns the selected jobs in ascending order of fleet size, so that one growing fleet serves all of them.
func selectJobs(t testbed.TB, groups []group) []job {
	var jobs []job
	var names []string
	for _, g := range groups {
		for _, j := range g.jobs {
			names = append(names, path.Dir(j.name), j.name)
			if isSelected(options.Jobs, j.name) || isSelected(options.Jobs, path.Dir(j.name)) {
				jobs = append(jobs, j)
			}
		}
	}
	requireKnownNames(t, "JOBS", options.Jobs, slices.Compact(slices.Sorted(slices.Values(names))))
	requireKnownNames(t, "VARIANTS", options.Variants, []string{loopback, highLatency})
	requireKnownNames(t, "CONTENDERS", options.Contenders, listNames(filterAvailable(baseline, lambda, cli, karpenter, handler, tunedHandler)))
	if options.Scale <= 0 || options.Runs < 0 || slices.Min(options.BaselineConcurrency) < 1 {
		t.Fatalf("SCALE, RUNS and BASELINE_CONCURRENCY must be greater than zero")
	}
	slices.SortStableFunc(jobs, func(a, b job) int {
		return cmp.Or(cmp.Compare(a.fleetSize, b.fleetSize), cmp.Compare(a.podsPerNode, b.podsPerNode))
	})
	return jobs
}

func isSelected(list []string, name string) bool {
	return len(list) == 0 || slices.Contains(list, name)
}

func requireKnownNames(t testbed.TB, variable string, given, known []string) {
	for _, name := range given {
		if !slices.Contains(known, name) {
			t.Fatalf("%s contains %q, expected one of %v", variable, name, known)
		}
	}
}

func scaleCount(count int) int { return max(1, int(float64(count)*options.Scale)) }

func readFile(t testbed.TB, name string) []byte {
	content, err := os.ReadFile(name)
	requireNoError(t, err)
	return content
}

func requireNoError(t testbed.TB, err error) {
	if err != nil {
		t.Fatalf("bench: %v", err)
	}
}
