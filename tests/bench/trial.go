//go:build bench

package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// trial is one run of one contender. It is also the testbed.TB whose cleanups run when the run ends.
type trial struct {
	*testbed.Script
	env         *testbed.Environment
	contender   contender
	serverURL   string // the API server's URL as the contender uses it
	concurrency int
	// deliverEvent sends the contender an event that occurs during the run.
	deliverEvent func(event []byte)
}

// sample contains the measurements of one trial.
type sample struct {
	duration     time.Duration
	isUnfinished bool
	usage
	serverCPU    time.Duration // of the API server and etcd
	ec2CallCount int
	minEC2Tokens float64 // the lowest level of EC2's token bucket
	requests     testbed.Requests
	isAudited    bool
	notes        []string
}

func (r *runner) runTrial(script testbed.TB, j job, key resultKey, c contender, concurrency int) (s sample) {
	startTime := time.Now()
	r.prepareCluster(script, j)
	t := &trial{Script: &testbed.Script{}, env: r.Environment, contender: c, serverURL: r.Config.Host, concurrency: concurrency}
	defer t.Close()
	if key.variant == highLatency {
		t.serverURL = r.StartLatencyProxy(t, roundTripLatency)
	}
	currentTask := j.setUp(t)
	preparedContender := c.prepare(t, currentTask)
	s.notes = preparedContender.notes
	if currentTask.beforeStart != nil {
		currentTask.beforeStart()
	}
	var auditOffset testbed.AuditOffset
	if s.isAudited = !r.options.NoAudit; s.isAudited {
		auditOffset = r.GetAuditOffset(t)
	}
	r.AWS.ClearCalls()
	getMinTokens := t.applyAWSLatency(key.variant)
	defer t.profileServer(key)()
	before, serversBefore := preparedContender.getUsage(), readUsage(r.ServerPIDs()...)

	if err := s.measureDuration(t, preparedContender, currentTask.stopConditions, cmp.Or(options.Timeout, j.timeout, 2*time.Minute)); err != nil {
		s.isUnfinished, s.notes = true, append(s.notes, fmt.Sprintf("%.300s", err))
	}

	if currentTask.getDuration != nil {
		s.duration = currentTask.getDuration()
	}
	s.usage, s.minEC2Tokens = preparedContender.getUsage(), getMinTokens()
	s.cpu, s.serverCPU = s.cpu-before.cpu, readUsage(r.ServerPIDs()...).cpu-serversBefore.cpu
	s.ec2CallCount = len(slices.DeleteFunc(r.AWS.ListCalls(), func(call fakeaws.Call) bool { return !strings.HasPrefix(call.Operation, "ec2:") }))
	if s.isAudited {
		s.requests = r.ListRequests(t, auditOffset)
	}
	if currentTask.describeResult != nil {
		s.notes = append(s.notes, currentTask.describeResult())
	}
	if c.name == baseline.name && j.isConcurrent {
		s.notes = append(s.notes, fmt.Sprintf("%d calls in flight", concurrency))
	}
	t.Logf("%-18s %-8s %-9s %9s  %4d EC2 calls  (%s in all)  %s", key.job, key.variant, key.contender, formatSeconds(s.duration.Seconds()), s.ec2CallCount,
		time.Since(startTime).Round(100*time.Millisecond), strings.Join(s.notes, "; "))
	return s
}

// measureDuration sets s.duration to the time until all conditions are met. It returns once the contender has returned too.
func (s *sample) measureDuration(t *trial, prepared preparedContender, conditions []stopCondition, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	all, ctx := errgroup.WithContext(ctx)
	endTimes := make([]time.Time, max(1, len(conditions)))
	for i, condition := range conditions {
		waitUntilMet := condition.startWatch(ctx, t)
		all.Go(func() error {
			defer func() { endTimes[i] = time.Now() }()
			return waitUntilMet()
		})
	}
	start := time.Now()
	all.Go(prepared.run)
	err := all.Wait()
	if len(conditions) == 0 {
		endTimes[0] = time.Now()
	}
	s.duration = slices.MaxFunc(endTimes, time.Time.Compare).Sub(start)
	return err
}

// applyAWSLatency enables AWS latency and EC2's rate limit in the distant variant. The returned function reports the lowest token count so far.
func (t *trial) applyAWSLatency(variant string) (getMinTokens func() float64) {
	if variant != highLatency {
		return math.NaN
	}
	var mu sync.Mutex
	t.env.AWS.SetLatency(roundTripLatency)
	t.env.AWS.EnableEC2RateLimit()
	minTokens := t.env.AWS.GetEC2TokenCount()
	getMinTokens = func() float64 {
		mu.Lock()
		defer mu.Unlock()
		minTokens = min(minTokens, t.env.AWS.GetEC2TokenCount())
		return minTokens
	}
	t.env.AWS.SetHook(fakeaws.AllOperations, func(*fakeaws.Call) error { getMinTokens(); return nil })
	return getMinTokens
}
