package job

import (
	"context"
	"fmt"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// reportingMargin is subtracted from the job's deadline, so that a run that times out can still report its remaining work.
const reportingMargin = 3 * time.Second

// Runner runs a Job in an Env.
type Runner struct {
	Job Job
	Env Env
	// Log, if set, is called for each entry as it is reported, with the result so far.
	Log func(result report.Result, entry report.Entry)
	// Operator is the IAM identity that sent a manual request, if known.
	Operator string
	// TimeoutDescription identifies the source of the deadline in messages, such as "--timeout of 10m". It may be empty.
	TimeoutDescription string
}

// Run executes work, and announces each change as a Kubernetes Event and an EventBridge event.
func (r Runner) Run(ctx context.Context, work event.Work) report.Result {
	env := r.Env
	env.Mode = work.Mode
	env.Mode.DryRun = work.DryRun || env.Settings.DryRun
	if env.Mode.DryRun {
		env.Cluster = env.Cluster.WithDryRun()
		env.AWS = env.AWS.WithDryRun()
	}
	workCtx, cancel := withReportingMargin(ctx)
	defer cancel()
	announcer := startAnnouncer(ctx, env)
	recorder := newRecorder(r, env, r.indexOrigins(work), workCtx.Err, announcer)
	env.Report = recorder.addEntries
	env.Publish = func(ctx context.Context, entry report.Entry) error {
		entry.Origin = recorder.origins.getOrigin(entry)
		return announcer.publishImmediately(ctx, entry)
	}

	if work.Request != nil {
		r.handleRequest(workCtx, env, *work.Request)
	} else {
		r.handleEvents(workCtx, env, work.Events)
	}

	if recorder.noClusterErr != nil {
		env.Report(newNoSuchClusterEntry(env, work, recorder.noClusterErr))
	}
	if plannedCount := len(recorder.result.FilterByOutcome(report.Planned)); plannedCount > 0 && work.Manual && !work.DryRun {
		env.Report(report.Entry{}.WithOutcome(report.Failed, report.DryRunIsSet, fmt.Sprintf(
			`DRY_RUN is set on the %s, so nothing was changed (%d planned): unset it, or send "dryRun":true`, r.Job.Name, plannedCount)))
	}
	env.Report(announcer.flushAndWait(r.Job.Name)...)
	return recorder.getResult()
}

func withReportingMargin(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-min(reportingMargin, time.Until(deadline)/4)))
}

// newNoSuchClusterEntry returns a finding for an event or a sweep, because a retry cannot succeed. For any other request it
// returns a failure, because the request was not executed.
func newNoSuchClusterEntry(env Env, work event.Work, cause error) report.Entry {
	outcome := report.Finding
	if work.Attended || work.Request != nil && work.Request.Action != event.Sweep {
		outcome = report.Failed
	}
	return report.Entry{Err: cause}.WithOutcome(outcome, report.NoSuchCluster, fmt.Sprintf(
		"EKS has no cluster %s in %s: correct CLUSTER_NAME, or remove this deployment", env.Settings.ClusterName, env.AWS.Region()))
}
