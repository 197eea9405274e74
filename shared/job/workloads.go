package job

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// workloadEventConcurrency leaves half of the client's concurrency limit for the Events on nodes.
const workloadEventConcurrency = 32

// disruptionIndex aggregates the removed pods of a run by workload. The Events are created after the job has returned, so
// that each workload gets one Event regardless of its pod count, and no repair waits for an Event.
type disruptionIndex map[report.Object]*disruption

type disruption struct {
	owner       report.Object // the top-level controller; set by recordWorkloadEvents
	podCount    int
	nodes       []string
	firstChange report.Entry // the first change that removed one of its pods
}

func (d disruptionIndex) addChange(change report.Entry) {
	node := cmp.Or(change.Object.Name, string(change.Instance))
	for _, workload := range change.Workloads {
		if d[workload] == nil {
			d[workload] = &disruption{firstChange: change}
		}
		item := d[workload]
		item.podCount++
		if !slices.Contains(item.nodes, node) {
			item.nodes = append(item.nodes, node)
		}
	}
}

func (d disruption) formatMessage() string {
	return fmt.Sprintf("nodemedic removed %s from %s: %s", report.FormatCount(d.podCount, "pod"), report.JoinTruncated(slices.Sorted(slices.Values(d.nodes)), 3), d.firstChange.Message)
}

// recordWorkloadEvents creates an Event on each workload whose pods were removed. An error is only a warning: a retry would
// find no pods to remove, and so create no Event.
func (a *announcer) recordWorkloadEvents() []report.Entry {
	failures := parallel.Map(workloadEventConcurrency, slices.Collect(maps.Keys(a.disruptions)), func(workload report.Object) error {
		item := a.disruptions[workload]
		item.owner = a.env.Cluster.ResolveDeployment(a.ctx, workload)
		return a.env.Cluster.RecordEvent(a.ctx, kube.Event{
			Object: item.owner, IsWarning: true,
			Reason: cmp.Or(toEventReason(item.firstChange.Action), "PodsRemoved"), Message: item.formatMessage(), At: a.env.Now(),
		})
	})
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil || kube.IsNamespaceDeleted(err) })
	if len(failures) == 0 {
		return nil
	}
	message := fmt.Sprintf("%s got no Kubernetes Event about the removed pods: %v", report.FormatCount(len(failures), "workload"), failures[0])
	return []report.Entry{report.Entry{}.WithOutcome(report.Warning, report.WorkloadsNotTold, message)}
}

// resolveOwners maps each of workloads to its top-level controller, such as a ReplicaSet to its Deployment.
func (d disruptionIndex) resolveOwners(workloads []report.Object) []report.Object {
	owners := slices.Clone(workloads)
	for i, workload := range workloads {
		if item := d[workload]; item != nil {
			owners[i] = item.owner
		}
	}
	return owners
}
