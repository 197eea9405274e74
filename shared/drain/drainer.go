// Package drain moves the pods off a node before its instance ends.
//
// Package trigger turns an event into a cause, which package state stores on the Node. Each reconcile reads the node's
// pods, asks package predict for their actions, applies those, and returns a Status. A run reconciles until the drain
// is finished or the run must exit, and any later run can resume it.
package drain

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

const (
	// maintenancePollInterval is slightly under five minutes, so that every fifth scheduled run polls despite jitter.
	maintenancePollInterval = 4*time.Minute + 30*time.Second
	// backlogWindow is the longest gap between two invocations of one environment that indicates queued events.
	backlogWindow = 3 * time.Second
	// cordonConcurrency is how many nodes of a request are cordoned at a time.
	cordonConcurrency = 16
)

// Drainer is the state of one Lambda environment. The zero value is ready to use.
type Drainer struct {
	mutex               sync.Mutex
	lastMaintenancePoll time.Time
	backlogTimer        timeutil.Timer
}

// HandleEvents handles the events concurrently, and returns when all drains of the run have exited.
func (dr *Drainer) HandleEvents(ctx context.Context, env job.Env, events []event.Event) {
	dr.mutex.Lock()
	isBacklogged := dr.backlogTimer.IsRunning()
	dr.mutex.Unlock()

	executeRun(ctx, env, func(ctx context.Context, r *run) {
		r.isBacklogged = isBacklogged && !slices.ContainsFunc(events, isSchedule)
		runSchedule := sync.OnceFunc(func() { dr.runSchedule(ctx, r) })
		parallel.ForEach(parallel.Unlimited, events, func(e event.Event) {
			change, isStateChange := e.Payload.(event.StateChange)
			switch {
			case e.ReplayName != "":
				r.reportReplayed(e)
			case isSchedule(e):
				runSchedule()
			case isStateChange:
				r.CordonOnShutdown(ctx, change)
			default:
				targets, isAccepted := trigger.Validate(ctx, r.Env, trigger.Input{Payload: e.Payload})
				if !isAccepted {
					r.Report(job.NewUnhandledEntry(e))
				}
				r.startTargets(ctx, targets)
			}
		})
	})

	dr.mutex.Lock()
	defer dr.mutex.Unlock()
	dr.backlogTimer = timeutil.StartTimer(backlogWindow)
}

func isSchedule(e event.Event) bool {
	_, matches := e.Payload.(event.Schedule)
	return matches
}

// reportReplayed skips an event from the archive. The schedule finds whatever part of it still applies.
func (r *run) reportReplayed(e event.Event) {
	var entry report.Entry
	if ids := e.Payload.Instances(); len(ids) == 1 {
		entry.Instance = ids[0]
	}
	r.Report(entry.WithOutcome(report.Skipped, report.Replayed, fmt.Sprintf("the event comes from archive replay %.80q, not from AWS", e.ReplayName)))
}

// HandleDrain drains the nodes that an operator's request names.
func HandleDrain(ctx context.Context, env job.Env, request event.Request) {
	executeRun(ctx, env, func(ctx context.Context, r *run) {
		targets, _ := trigger.Validate(ctx, r.Env, trigger.Input{Request: &request})
		drains := make([]*drain, len(targets))
		for i, target := range targets {
			drains[i] = r.newDrain(target.Monitor, &target.Cause)
		}
		if r.Mode.DryRun {
			r.planInOrder(ctx, drains)
			return
		}
		// Every node is cordoned before any pod moves, so that no replacement starts on a node of the request.
		parallel.ForEach(cordonConcurrency, drains, func(d *drain) {
			if len(drains) > 1 && !d.IsIgnored() {
				_, _ = d.beginDrain(ctx) // after an error, the first reconcile tries again and reports it
			}
		})
		r.startDrains(ctx, drains...)
	})
}
