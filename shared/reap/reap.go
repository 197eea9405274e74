// Package reap deletes the Kubernetes objects of terminated instances, and detaches the volumes of stopped instances.
//
// An event, a request or a sweep selects machines, and package health assesses all of them before the first write.
package reap

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// machineConcurrency limits the machines in progress, so that few are partially processed if the deadline is reached.
const machineConcurrency = 32

// reaper is the state of one invocation.
type reaper struct {
	job.Env
	assessor   *health.Assessor
	podDeleter *podDeleter
	detachStep optionalStep
	cordonStep optionalStep
	// pendingReports tracks the removals that are waiting for their last pod deletions before they report.
	pendingReports sync.WaitGroup

	listTerminatingNodeClasses func() ([]string, error)
}

func newReaper(ctx context.Context, env job.Env) *reaper {
	r := &reaper{Env: env, assessor: health.NewAssessor(ctx, env), podDeleter: newPodDeleter(env)}
	r.listTerminatingNodeClasses = sync.OnceValues(func() ([]string, error) {
		var names []string
		err := karpenter.NodeClassMetadata(env.Cluster).ForEachMetadata(ctx, kube.Query{Cached: true}, func(nodeClass *metav1.PartialObjectMetadata) {
			if nodeClass.DeletionTimestamp != nil {
				names = append(names, nodeClass.Name)
			}
		})
		return names, err
	})
	return r
}

// HandleEvents processes the instances in state-change events. If events includes a schedule event it sweeps instead,
// which covers those instances too.
func HandleEvents(ctx context.Context, env job.Env, events []event.Event) {
	var ids []instance.ID
	scheduled := false
	for _, e := range events {
		switch payload := e.Payload.(type) {
		case event.StateChange:
			ids = append(ids, payload.Instance)
		case event.Schedule:
			scheduled = true
		default:
			env.Report(job.NewUnhandledEntry(e))
		}
	}
	r := newReaper(ctx, env)
	defer r.pendingReports.Wait()
	if scheduled {
		r.sweepCluster(ctx)
	} else {
		r.reapTargets(ctx, targets{instances: ids})
	}
}

// HandleSweep sweeps the cluster at an operator's request.
func HandleSweep(ctx context.Context, env job.Env, _ event.Request) {
	r := newReaper(ctx, env)
	defer r.pendingReports.Wait()
	r.sweepCluster(ctx)
}

// HandleReap processes the instances and Nodes in an operator's request.
func HandleReap(ctx context.Context, env job.Env, request event.Request) {
	r := newReaper(ctx, env)
	defer r.pendingReports.Wait()
	r.reapTargets(ctx, targets{instances: request.InstanceIDs, nodes: request.Nodes, requestedByOperator: true})
}

// sweepCluster processes every candidate in the cluster, including those whose events were lost.
func (r *reaper) sweepCluster(ctx context.Context) {
	result, err := r.assessor.Sweep(ctx)
	if err != nil {
		r.Report(report.Entry{}.WithError(err))
		return
	}
	r.Report(result.SearchResult.ExclusionEntries()...)
	var uncordons sync.WaitGroup
	uncordons.Go(func() { r.uncordonExpired(ctx, result.Snapshot) })
	r.applyAndRecheck(ctx, result.Assessments)
	uncordons.Wait()
}

// applyAndRecheck applies the verdicts, and then reassesses the machines with ActionRecheck in one batch, so that their
// delay does not block the others.
func (r *reaper) applyAndRecheck(ctx context.Context, assessments []*health.Assessment) {
	r.applyVerdicts(ctx, assessments)

	var pending []*health.Assessment
	var machines []*machine.Machine
	options := health.Options{IsRecheck: true}
	for _, a := range assessments {
		if a.Action == health.ActionRecheck {
			pending, machines = append(pending, a), append(machines, a.Machine)
			options.Requested = a.Observation.Requested
		}
	}
	if err := timeutil.Sleep(ctx, getRecheckDelay(pending, r.Now())); err != nil {
		for _, m := range machines {
			r.Report(m.Entry().WithError(err))
		}
		return
	}
	r.applyVerdicts(ctx, r.assessor.Assess(ctx, machines, options))
}

// getRecheckDelay returns the time from now until the last heartbeat of every assessment is stale.
func getRecheckDelay(assessments []*health.Assessment, now time.Time) time.Duration {
	var delay time.Duration
	for _, a := range assessments {
		delay = max(delay, a.Observation.LastHeartbeatTime.Add(heartbeat.StaleThreshold).Sub(now))
	}
	// The delay is capped, because a heartbeat's timestamp can be in the future.
	return min(delay, heartbeat.StaleThreshold+2*time.Second)
}

// applyVerdicts applies all verdicts of the run. The number of deletions is deliberately unlimited, because a mass
// termination is when the reaper is needed most.
func (r *reaper) applyVerdicts(ctx context.Context, assessments []*health.Assessment) {
	var removals []*removal
	var stopped, reportable []*health.Assessment
	for _, a := range assessments {
		switch a.Action {
		case health.ActionDelete:
			removals = append(removals, &removal{cleanup: r.newCleanup(a), listedPodUIDs: sets.New[types.UID]()})
		case health.ActionDetachVolumes:
			stopped = append(stopped, a)
		case health.ActionReport:
			reportable = append(reportable, a)
		case health.ActionUnknown:
			r.Report(a.Entry().WithError(a.Err))
		case health.ActionNone:
			r.Report(a.SkippedEntry())
		case health.ActionRecheck:
		}
	}
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { r.cleanUpStoppedInstances(ctx, stopped) })
	background.Go(func() { r.reportFindings(ctx, reportable) })

	// A pod that mounts a volume cannot be replaced until it is deleted, so these pods are deleted first, on all machines.
	slices.SortStableFunc(removals, func(a, b *removal) int { return b.countVolumes() - a.countVolumes() })
	parallel.ForEach(machineConcurrency, removals, func(m *removal) { m.runVolumePhase(ctx) })
	// Machines with the fewest pods are next, to complete as many as possible before the deadline.
	slices.SortStableFunc(removals, func(a, b *removal) int { return len(a.otherPods) - len(b.otherPods) })
	parallel.ForEach(machineConcurrency, removals, func(m *removal) { m.runDeletePhase(ctx) })
}

func (r *reaper) reportFindings(ctx context.Context, reportable []*health.Assessment) {
	outages, reportable, err := r.assessor.DetectOutages(ctx, reportable)
	if err != nil {
		r.Report(report.Entry{}.WithError(err))
	}
	for _, outage := range outages {
		r.reportFinding(r.assessor.BuildOutageFinding(ctx, outage))
	}
	parallel.ForEach(machineConcurrency, reportable, func(a *health.Assessment) { r.reportFinding(r.assessor.BuildFinding(ctx, a)) })
}

func (r *reaper) reportFinding(finding report.Entry, evidenceErr error) {
	r.Report(finding)
	if evidenceErr != nil {
		r.Report(finding.WithError(evidenceErr))
	}
}
