package trigger

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
	"github.com/nodemedic/nodemedic/shared/cluster/workload"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// preflightResult is what the reads before a requested drain found on one node.
type preflightResult struct {
	refusals        predict.Decisions
	baseline        []state.Availability
	hasWorkloadPods bool
	err             error
}

// runPreflight finds what the drain for cause must refuse, as kubectl does. For a batch it also reads the baseline.
func (e *Env) runPreflight(ctx context.Context, m *machine.Machine, cause state.Cause) (result preflightResult) {
	if m.IsIgnored() {
		return result
	}
	result.err = Retry(ctx, LookupTimeout, func(ctx context.Context) error {
		pods, err := e.Cluster.ListPodsOnNode(ctx, m.Node.Name, kube.Consistent)
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return !pod.IsActive(p) || pod.IsDaemonOrMirror(p) || kube.IsIgnored(p) })
		result.hasWorkloadPods = len(pods) > 0
		input := predict.Input{Policy: NewPolicy(e.Settings.Drainer, []state.Cause{cause}), Node: m.Node, Pods: pods}
		if result.refusals, err = e.Reader.FindRefusals(ctx, input); err == nil && cause.Batch != nil {
			result.baseline, err = e.readBaseline(ctx, pods)
		}
		return err
	})
	return result
}

// readBaseline returns the ready replica count of each long-running workload that has a ready pod among pods.
func (e *Env) readBaseline(ctx context.Context, pods []*corev1.Pod) (baseline []state.Availability, err error) {
	for _, p := range pods {
		key := workload.GetKey(p)
		if !pod.IsReady(p) || !key.IsLongRunning() || slices.ContainsFunc(baseline, func(a state.Availability) bool { return a.Workload == key }) {
			continue
		}
		snapshot, err := e.Reader.ReadWorkload(ctx, key)
		if err != nil {
			return nil, err
		}
		baseline = append(baseline, state.Availability{Workload: key, ReadyReplicas: snapshot.CountReadyReplicas()})
	}
	return baseline, nil
}

// newEntry returns the failure or the refusal for m. hasEntry is false if the drain may proceed.
func (r preflightResult) newEntry(m *machine.Machine) (entry report.Entry, hasEntry bool) {
	if r.err != nil {
		return m.Entry().WithError(r.err), true
	}
	entry, flags := m.Entry(), sets.New[string]()
	for _, refusal := range r.refusals {
		flags.Insert(refusal.Reason.GetOverrideFlag())
		entry.Evidence = append(entry.Evidence, refusal.Describe())
	}
	message := "no node was changed: this drain needs " + strings.Join(sets.List(flags), " and ")
	return entry.WithOutcome(report.Finding, report.DrainRefused, message), len(r.refusals) > 0
}
