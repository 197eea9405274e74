package plan

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// Concurrency is the maximum number of objects processed in parallel.
const Concurrency = 16

// Run contains the clients, cached lists and reporting state of one invocation.
type Run struct {
	job.Env
	*inventory.Inventory
	// IsRequested is set if an operator requested a change to a named object. A Problem is then a failure instead of a finding.
	IsRequested bool

	listSecrets        func() ([]*metav1.PartialObjectMetadata, error)
	isViewer           bool
	reportedListErrors sync.Map
}

// NewRun returns the Run for a scheduled or event-driven invocation. It makes no API calls.
func NewRun(ctx context.Context, env job.Env) *Run {
	secrets := sync.OnceValues(func() (found []*metav1.PartialObjectMetadata, err error) {
		err = env.Cluster.OwnSecrets().ForEachMetadata(ctx, kube.Query{}, func(secret *metav1.PartialObjectMetadata) {
			found = append(found, secret)
		})
		return found, err
	})
	return &Run{Env: env, Inventory: inventory.New(ctx, env.Cluster), listSecrets: secrets}
}

// NewRequestRun returns the Run for an operator's request.
func NewRequestRun(ctx context.Context, env job.Env) *Run {
	run := NewRun(ctx, env)
	run.IsRequested = true
	return run
}

// NewViewerRun returns the Run for a read-only caller, who may lack permission to list Secrets.
func NewViewerRun(ctx context.Context, env job.Env) *Run {
	run := NewRun(ctx, env)
	run.isViewer = true
	return run
}

// Secrets returns the cached metadata of the Secrets in nodemedic's namespace. It returns nil if IsSecretListForbidden.
func (r *Run) Secrets() ([]*metav1.PartialObjectMetadata, error) {
	if r.IsSecretListForbidden() {
		return nil, nil
	}
	return r.listSecrets()
}

// IsSecretListForbidden reports whether this is a viewer run and the list of Secrets returned Forbidden.
func (r *Run) IsSecretListForbidden() bool {
	_, err := r.listSecrets()
	return r.isViewer && apierrors.IsForbidden(err)
}

// NewClassEntry returns an entry whose Object is class.
func (r *Run) NewClassEntry(class metav1.Object) report.Entry {
	return report.Entry{Object: karpenter.NodeClasses(r.Cluster).Ref(class)}
}

// NewPoolEntry returns an entry whose Object is pool.
func (r *Run) NewPoolEntry(pool metav1.Object) report.Entry {
	return report.Entry{Object: karpenter.NodePools(r.Cluster).Ref(pool)}
}

// ReportError reports err for entry, unless err is nil. A Problem supplies its own entry and reason.
func (r *Run) ReportError(entry report.Entry, err error) {
	problem, isProblem := errors.AsType[*Problem](err)
	switch {
	case err == nil:
	case !isProblem:
		r.Report(entry.WithError(err))
	case r.IsRequested:
		r.Report(problem.Entry.WithOutcome(report.Failed, problem.Reason, err.Error()))
	default:
		r.Report(problem.Entry.WithOutcome(report.Finding, problem.Reason, err.Error()))
	}
}

// ReportListError reports a list error once per distinct message.
func (r *Run) ReportListError(err error) {
	if _, reported := r.reportedListErrors.LoadOrStore(err.Error(), true); !reported {
		r.Report(report.Entry{}.WithError(err))
	}
}

// ReportUndecodable reports a finding for each object that the run's lists could not decode.
func (r *Run) ReportUndecodable() {
	for _, decodeErr := range r.Undecodable() {
		entry := report.Entry{
			Object:   decodeErr.Object,
			Evidence: []string{decodeErr.Error()},
			Fix:      shell.FormatCommand("kubectl", "get", strings.ToLower(decodeErr.Object.Kind), decodeErr.Object.Name, "-o", "yaml"),
		}
		r.Report(entry.WithOutcome(report.Finding, report.Undecodable, "the object is skipped because a field cannot be decoded: correct the field named in the evidence"))
	}
}

// ReportPending reports a pending change as a finding, because no schedule may be deployed to apply it.
func (r *Run) ReportPending(change Change) {
	r.Report(change.Entry.WithOutcome(report.Finding, change.Reason, "a scheduled run, or the command below, "+change.Message))
}

// ReportWrite reports the outcome of the write for change, and returns whether the change was made.
func (r *Run) ReportWrite(change Change, wrote bool, err error) bool {
	bareEntry := report.Entry{Object: change.Entry.Object}
	switch {
	case kube.IsStaleTarget(err) && r.IsRequested:
		r.Report(bareEntry.WithOutcome(report.Failed, report.Overtaken, "the write was skipped: "+err.Error()))
	case kube.IsStaleTarget(err):
		r.Report(bareEntry.WithOutcome(report.Skipped, report.Overtaken, "the write was skipped: "+err.Error()))
	case err != nil:
		r.Report(bareEntry.WithError(err))
	case !wrote:
		r.Report(bareEntry.WithOutcome(report.Skipped, report.AlreadyDone, "a concurrent run already made this change"))
	default:
		result := change.Entry
		result.Action, result.Fix = change.Action, ""
		r.Report(result.WithOutcome(r.ChangeOutcome(), change.Reason, change.Message))
	}
	return wrote && err == nil
}

// CheckAutomaticChange returns whether an automatic change is allowed, and otherwise reports a failure. It is not allowed if
// the deployment's settings are unknown, because the run could violate one, such as AMI_SOAK_TIME.
func (r *Run) CheckAutomaticChange(change Change) bool {
	if r.SettingsErr != nil {
		r.Report(change.Entry.WithError(fmt.Errorf("an automatic change (%s) is refused, because the deployment's settings may forbid it: %w",
			change.Reason, r.SettingsErr)))
		return false
	}
	return true
}

// AddCost adds cost and its disruption blockers to change. Pod-level blockers are listed only for an operator's request.
func (r *Run) AddCost(change *Change, cost inventory.Cost) {
	change.Entry.Replaces = cost.Replacements
	change.Message += "; " + cost.String()
	listBlockers := r.ListNodePoolBlockers
	if r.IsRequested {
		listBlockers = r.ListDisruptionBlockers
	}
	blockers, err := listBlockers(cost.NodeClaims)
	for _, line := range blockers.FormatLines() {
		change.Entry.Evidence = append(change.Entry.Evidence, "the rollout will be blocked: "+line)
	}
	if err != nil { // the blockers are informational, so the change proceeds
		change.Entry.Evidence = append(change.Entry.Evidence, "other rollout blockers are unknown: "+err.Error())
	}
}

// FormatCommand returns the shell-quoted nodemedic command for args, with --approve.
func FormatCommand(args ...string) string {
	return "nodemedic " + shell.FormatCommand(args...) + " --approve"
}
