//go:build bench

package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// The network variants of a job.
const (
	loopback    = "loopback"
	highLatency = "distant" // adds roundTripLatency to every call, and enables EC2's rate limit

	roundTripLatency = 20 * time.Millisecond
)

// slowPeerThreshold is the duration above which a peer is run only once.
const slowPeerThreshold = 30 * time.Second

// group is a set of jobs whose results are printed in one table.
type group struct {
	title, description string
	jobs               []job
	targets            []target
}

// job is a benchmark scenario. It is set up again for each run of each contender.
type job struct {
	name                  string // "<group>/<case>"
	contenders            []contender
	slowContenders        []contender // run only if SLOW or CONTENDERS is set
	runCount              int
	hasHighLatencyVariant bool // the loopback variant always exists
	isConcurrent          bool // the baseline's duration depends on its concurrency
	timeout               time.Duration

	needsControllers bool
	// fleetSize is the number of healthy nodes that exist before the job, and that it must not modify.
	// If it is 0, each run starts with an empty cluster.
	fleetSize   int
	podsPerNode int // on each node of the fleet
	setUp       func(*trial) task
}

// task is the input of one run, in the form that each kind of contender accepts.
type task struct {
	function         testbed.Role
	environmentCount int      // Lambda execution environments; 0 means 1
	isColdStart      bool     // skips the warm-up invocation
	payloads         [][]byte // for the function
	command          []string // for the CLI
	events           [][]byte // for a peer's queue
	runBaseline      func(*baselineClient)

	// beforeStart runs after the contender is prepared, immediately before the timer starts.
	beforeStart func()
	// stopConditions stop the timer once all are met. If there are none, it stops when the contender returns.
	stopConditions []stopCondition
	// getDuration, if set, provides the result instead of the timer.
	getDuration func() time.Duration
	// describeResult, if set, returns a note on the cluster's state after the run.
	describeResult func() string
}

func (j job) listVariants() []string {
	return slices.DeleteFunc([]string{loopback, highLatency}, func(v string) bool {
		return !isSelected(options.Variants, v) || v == highLatency && !j.hasHighLatencyVariant
	})
}

// runner owns the cluster, and reuses it for consecutive jobs with the same options.
type runner struct {
	*testbed.Environment
	options         testbed.Options
	fleet           []*testbed.Node
	podsPerNode     int
	lastJobName     string
	bestConcurrency map[string]int // the baseline's fastest concurrency, by group and variant
}

func (r *runner) stopCluster() {
	if r.Environment != nil {
		_ = r.Stop()
	}
}

// measureJob runs the contenders in rounds, and rotates their order in each round.
func (r *runner) measureJob(t testbed.TB, j job, variant string, measured results) {
	contenders := j.contenders
	if options.Slow || len(options.Contenders) > 0 {
		contenders = slices.Concat(contenders, j.slowContenders)
	}
	contenders = slices.DeleteFunc(filterAvailable(contenders...), func(c contender) bool { return !isSelected(options.Contenders, c.name) })
	for round := range cmp.Or(options.Runs, j.runCount) {
		for i := range contenders {
			c := contenders[(i+round)%len(contenders)]
			key := resultKey{j.name, variant, c.name}
			if isSlowPeer := round > 0 && c.isPeer() && measured[key][0].duration > slowPeerThreshold; !isSlowPeer {
				measured[key] = append(measured[key], r.runAtBestConcurrency(t, j, key, c))
			}
		}
	}
}

// runAtBestConcurrency runs one trial. The baseline's first concurrent job in a group instead runs once for each
// BASELINE_CONCURRENCY value, and the fastest value is used for the rest of the group.
func (r *runner) runAtBestConcurrency(t testbed.TB, j job, key resultKey, c contender) sample {
	groupKey := key.groupName() + key.variant
	if c.name != baseline.name || !j.isConcurrent || r.bestConcurrency[groupKey] > 0 {
		return r.runTrial(t, j, key, c, cmp.Or(r.bestConcurrency[groupKey], slices.Max(options.BaselineConcurrency)))
	}
	var best sample
	for i, concurrency := range options.BaselineConcurrency {
		if s := r.runTrial(t, j, key, c, concurrency); i == 0 || s.duration < best.duration {
			best, r.bestConcurrency[groupKey] = s, concurrency
		}
	}
	return best
}

// prepareCluster starts or resets the cluster for a run of j, and grows the fleet to j.fleetSize.
func (r *runner) prepareCluster(t testbed.TB, j job) {
	// Jobs with a fleet are always audited: they make few requests, and some have a target of zero writes.
	clusterOptions := testbed.Options{
		Controllers: j.needsControllers, NoAudit: !options.Audit && j.fleetSize == 0,
		TokenCacheTTL: 2 * time.Minute, HeartbeatInterval: 10 * time.Second,
	}
	// After storing another job's thousands of objects, the API server and etcd stay slower for minutes.
	needsRestart := j.fleetSize == 0 && r.lastJobName != j.name
	r.lastJobName = j.name
	switch {
	case r.Environment == nil || clusterOptions != r.options || needsRestart:
		r.stopCluster()
		testEnv, err := testbed.Start(clusterOptions)
		requireNoError(t, err)
		r.Environment, r.options, r.fleet, r.podsPerNode = testEnv, clusterOptions, nil, 0
	case j.fleetSize == 0 || len(r.fleet) == 0:
		r.Reset(t)
	}
	if missing := scaleCount(j.fleetSize) - len(r.fleet); j.fleetSize > 0 && missing > 0 {
		r.fleet = append(r.fleet, r.CreateFleet(t, missing, testbed.WithProductionSize(), testbed.WithFutureHeartbeat())...)
	}
	if missing := j.podsPerNode - r.podsPerNode; missing > 0 {
		r.CreateFleetPods(t, r.fleet, missing)
		r.podsPerNode += missing
	}
}
