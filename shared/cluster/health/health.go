// Package health assesses machines. It is read-only: its clients are in dry-run mode, and it imports no package that
// writes.
//
// An Assessor collects an Observation of each machine (observe.go), and Evaluate computes a Verdict from it (verdict.go).
// The reaper and the doctor both use these assessments.
package health

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// batchSize is the number of machines that share one set of EC2 calls.
const batchSize = 200

// Assessment is a machine with its verdict.
type Assessment struct {
	*machine.Machine
	Verdict
	Observation Observation
	// ObservedAt is the time at which the verdict is evaluated. It is taken before the Lease is read, so that request
	// latency cannot make a heartbeat appear stale.
	ObservedAt time.Time
	Instance   instance.Instance
	// StuckPods are the pods of a stopped instance that are not replaced until they are force-deleted.
	StuckPods []*corev1.Pod
	// Err is the failed read that made the action ActionUnknown.
	Err error

	successorErr error // the successor query failed as in a zone disruption; irrelevant after longStaleThreshold
}

// VerdictEntry returns a report entry with the verdict's reason, message and evidence.
func (a *Assessment) VerdictEntry(outcome report.Outcome) report.Entry {
	entry := a.Entry().WithOutcome(outcome, a.Reason, a.Message)
	entry.Evidence = a.Observation.Evidence(a.ObservedAt)
	if successor := a.Observation.Successor.Instance; successor != "" {
		entry.Related = []report.Object{{Kind: "Instance", Name: string(successor)}}
	}
	return entry
}

// SkippedEntry returns the report entry for a machine that needs no action.
func (a *Assessment) SkippedEntry() report.Entry {
	if a.IsIgnored() {
		return a.IgnoredEntry() // an ignored machine is not observed, so it has no evidence
	}
	return a.VerdictEntry(report.Skipped)
}

// Assessor assesses machines for one invocation. It reads cluster-wide data at most once.
type Assessor struct {
	env                   job.Env
	getLiveNodeVisibility func() (Absence, error)
	listPDBs              func() ([]*policyv1.PodDisruptionBudget, error)
}

// NewAssessor returns an Assessor. It makes no API calls.
func NewAssessor(ctx context.Context, env job.Env) *Assessor {
	env.Cluster, env.AWS, env.Report = env.Cluster.WithDryRun(), env.AWS.WithDryRun(), nil
	a := &Assessor{env: env, listPDBs: env.Cluster.PodDisruptionBudgets().ListOnce(ctx, kube.Query{Cached: true})}
	a.getLiveNodeVisibility = sync.OnceValues(func() (Absence, error) { return a.checkLiveNodeVisibility(ctx) })
	return a
}

// Options are the optional inputs of Assess.
type Options struct {
	Lookup    *instance.LookupResult // a recent EC2 lookup of the machines; if nil, Assess makes one
	Requested bool                   // an operator requested these machines by name
	IsRecheck bool                   // this is the second assessment, after ActionRecheck
}

// Assess computes the verdicts of all machines, so that the caller has them before its first write. It does not observe a
// machine that has the opt-out label, and omits one whose NodeClaim could not be read and so may have it.
func (a *Assessor) Assess(ctx context.Context, machines []*machine.Machine, options Options) []*Assessment {
	var assessments, observable []*Assessment
	for _, m := range machines {
		assessment := &Assessment{Machine: m}
		switch {
		case m.NodeClaimErr != nil:
			continue // the caller reports the error, from its SearchResult
		case m.IsIgnored():
			assessment.Verdict = Verdict{Action: ActionNone}
		default:
			observable = append(observable, assessment)
		}
		assessments = append(assessments, assessment)
	}
	for batch := range slices.Chunk(observable, batchSize) {
		a.observeBatch(ctx, batch, options)
		for _, assessment := range batch {
			assessment.setVerdict()
		}
	}
	return assessments
}

func (a *Assessment) setVerdict() {
	if a.Err == nil {
		a.Verdict = Evaluate(a.Observation, a.ObservedAt)
	} else {
		a.Verdict = Verdict{Action: ActionUnknown}
	}
	if a.Action == ActionUnknown && a.Err == nil {
		a.Err = a.successorErr
	}
}
