package job

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/version"
)

// recorder collects the entries of a run as they are reported.
type recorder struct {
	runner        Runner
	attended      bool
	origins       originIndex
	getContextErr func() error // returns the error of the job's context
	announcer     *announcer

	mu           sync.Mutex
	result       report.Result
	noClusterErr error // a missing cluster fails every call, but is reported once
}

func newRecorder(runner Runner, env Env, origins originIndex, getContextErr func() error, announcer *announcer) *recorder {
	return &recorder{
		runner: runner, attended: env.Mode.Attended, origins: origins, getContextErr: getContextErr, announcer: announcer,
		result: report.Result{
			Cluster: env.Settings.ClusterName, Function: string(runner.Job.Name), Version: version.String(),
			DryRun: env.Mode.DryRun, Manual: env.Mode.Manual, Entries: []report.Entry{},
		},
	}
}

func (r *recorder) addEntries(entries ...report.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range entries {
		if failure, isUnclassified := errors.AsType[report.UnclassifiedError](entry.Err); isUnclassified {
			if errors.Is(failure.Cause, aws.ErrNoCluster) {
				r.noClusterErr = failure.Cause
				continue
			}
			entry.Reason, entry.Message = r.classifyError(failure.Cause)
		}
		entry.Origin = r.origins.getOrigin(entry)
		r.result.Entries = append(r.result.Entries, entry)
		if r.runner.Log != nil {
			r.runner.Log(r.result, entry)
		}
		r.announcer.addEntry(entry)
	}
}

// classifyError returns the reason and the message for an UnclassifiedError. Only the runner can tell whether the run's own
// deadline or cancellation caused err.
func (r *recorder) classifyError(err error) (report.Reason, string) {
	switch {
	case r.getContextErr() != nil && errors.Is(err, context.DeadlineExceeded) && r.runner.TimeoutDescription != "":
		return report.OutOfTime, r.runner.TimeoutDescription + " expired; a second run resumes the work: " + err.Error()
	case r.getContextErr() != nil && errors.Is(err, context.DeadlineExceeded):
		return report.OutOfTime, "the run reached its deadline; the next run resumes the work: " + err.Error()
	case errors.Is(r.getContextErr(), context.Canceled):
		return report.Cancelled, "interrupted; a second run resumes the work: " + err.Error()
	case r.attended && (aws.IsCredentialsError(err) || aws.IsAccessDenied(err)):
		return report.Error, "AWS: " + aws.SummarizeError(err)
	}
	return report.Error, err.Error()
}

// getResult returns the result. Instances are processed concurrently, so entries are sorted by instance for a deterministic
// order.
func (r *recorder) getResult() report.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.SortStableFunc(r.result.Entries, func(a, b report.Entry) int { return cmp.Compare(a.Instance, b.Instance) })
	return r.result
}
