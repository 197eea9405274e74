package trigger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// preflightConcurrency is how many of a request's nodes are checked at a time.
const preflightConcurrency = 8

// operator is a drain request.
type operator struct{ noCompletion }

func (operator) Kind() state.Kind         { return state.Operator }
func (operator) Accepts(input Input) bool { return input.Request != nil }

// Validate returns no Target if the preflight check of any node refuses the drain, so that a refusal precedes every write.
func (operator) Validate(ctx context.Context, env *Env, input Input) []Target {
	request := *input.Request
	machines := env.findRequestedMachines(ctx, request)
	cause := state.Cause{Kind: state.Operator, At: env.Now(), NoWait: request.NoWait, Force: request.Force, DeleteEmptyDirData: request.DeleteEmptyDirData}
	if maxUnavailable := cmp.Or(request.MaxUnavailable, 1); len(machines) > maxUnavailable {
		cause.Batch = &state.Batch{ID: getBatchID(machines), MaxUnavailable: maxUnavailable}
	}
	results := parallel.Map(preflightConcurrency, machines, func(m *machine.Machine) preflightResult { return env.runPreflight(ctx, m, cause) })

	targets := make([]Target, len(machines))
	isRefused := false
	for i, m := range machines {
		targets[i] = Target{Monitor: env.NewMonitor(m), Cause: cause}
		if cause.Batch != nil {
			targets[i].Cause.Batch = newBatchMember(*cause.Batch, i, results[i], m.Node, cause.At)
		}
		if entry, hasEntry := results[i].newEntry(m); hasEntry {
			env.Report(entry)
			isRefused = true
		}
	}
	if isRefused {
		return nil
	}
	return targets
}

// findRequestedMachines returns each machine that request names, once, and reports the names that have none.
func (e *Env) findRequestedMachines(ctx context.Context, request event.Request) []*machine.Machine {
	machines, missing := e.FindMachinesByName(ctx, request.Nodes)
	for _, object := range missing {
		e.Report(report.Entry{Object: object}.WithOutcome(report.Failed, report.NoNode, "Node "+object.Name+" does not exist"))
	}
	var result machine.SearchResult
	instances, err := e.AWS.DescribeInstances(ctx, request.InstanceIDs)
	if err == nil {
		result = machine.Find(ctx, e.Cluster, request.InstanceIDs, instances)
		err = result.Err()
	}
	for _, id := range request.InstanceIDs {
		switch m, entry := result.GetMachineWithNode(id), (report.Entry{Instance: id}); {
		case instances[id].State == instance.Terminated:
			// A live instance may have adopted a Node that still names it.
			e.Report(entry.WithOutcome(report.Failed, report.AlreadyDown, fmt.Sprintf("instance %s is terminated: use reap instead", id)))
		case m == nil && err != nil:
			e.Report(entry.WithError(err))
		case m == nil:
			e.Report(entry.WithOutcome(report.Failed, report.NoNode, e.formatNoNode(id)))
		case !slices.ContainsFunc(machines, func(other *machine.Machine) bool { return other.Object == m.Object }):
			machines = append(machines, m)
		}
	}
	return machines
}

func getBatchID(machines []*machine.Machine) string {
	names := make([]string, len(machines))
	for i, m := range machines {
		names[i] = m.Node.Name
	}
	slices.Sort(names)
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(names, ","))))
}

// newBatchMember returns the membership of node in batch. A repeated request keeps the stored start time and baseline,
// since a new baseline would accept the availability that the first request has already reduced.
func newBatchMember(batch state.Batch, index int, result preflightResult, node *corev1.Node, now time.Time) *state.Batch {
	batch.Index, batch.Baseline = index, result.baseline
	if stored, _ := state.GetRecord(node).Find(state.Cause{Kind: state.Operator}); stored.Batch != nil && stored.Batch.ID == batch.ID && !stored.Done {
		batch.StartedAt, batch.Baseline = stored.Batch.StartedAt, stored.Batch.Baseline
	}
	if !result.hasWorkloadPods && batch.StartedAt.IsZero() {
		batch.StartedAt = now.UTC().Truncate(time.Second) // it displaces nothing, so it is not queued
	}
	return &batch
}

func (operator) GetTraits(cause state.Cause) Traits {
	return Traits{
		Rules:  predict.Rules{Force: cause.Force, DeleteEmptyDirData: cause.DeleteEmptyDirData, WaitsForExit: !cause.NoWait},
		Reason: report.Requested, Cordon: cordon.Record{Reason: cordon.ForPlannedDrain}, Description: "an operator requested the drain", IsRequest: true,
	}
}

func (operator) Refresh(context.Context, *Monitor, state.Cause) *Ending { return nil }
func (operator) IsExpired(state.Cause, AWSState, time.Time) bool        { return false }
