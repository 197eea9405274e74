package health

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/limit"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

const (
	// correlationWindow is the maximum interval between two nodes' last heartbeats that indicates a common cause.
	correlationWindow = 5 * time.Minute
	// maxReportedNodes is the maximum number of nodes whose names and pods an outage's evidence lists.
	maxReportedNodes = 20
)

// Outage is a set of nodes whose heartbeats stopped at about the same time, and whose instances are running.
type Outage struct {
	Zone      string // empty for the whole cluster
	NodeCount int    // all nodes in the zone or the cluster, except those known to be stopped or terminated
	Machines  []*Assessment
}

// DetectOutages partitions reportable into outages and the rest. If it returns an error, rest omits every machine
// that may be part of an outage.
func (a *Assessor) DetectOutages(ctx context.Context, reportable []*Assessment) (outages []Outage, rest []*Assessment, err error) {
	stale := filterAssessments(reportable, (*Assessment).isStaleAndRunning)
	if len(stale) < 2 {
		return nil, reportable, nil
	}
	nodeCountByZone, err := a.countNodesByZone(ctx, reportable)
	if err != nil {
		return nil, slices.DeleteFunc(slices.Clone(reportable), (*Assessment).isStaleAndRunning), err
	}
	outages = findOutages(stale, nodeCountByZone)
	inOutage := sets.New[*Assessment]()
	for _, outage := range outages {
		inOutage.Insert(outage.Machines...)
	}
	return outages, filterAssessments(reportable, func(m *Assessment) bool { return !inOutage.Has(m) }), nil
}

func (m *Assessment) isStaleAndRunning() bool {
	return m.isStale() && m.Observation.State == instance.Running
}

// countNodesByZone counts the cluster's Nodes. It omits those that assessments show as stopped or terminated, which
// would otherwise lower the ratio of unresponsive nodes and hide an outage.
func (a *Assessor) countNodesByZone(ctx context.Context, assessments []*Assessment) (map[string]int, error) {
	poweredOff := sets.New[string]()
	for _, m := range assessments {
		if state := m.Observation.State; m.isStale() && (state == instance.Stopped || state == instance.Terminated) {
			poweredOff.Insert(m.Node.Name)
		}
	}
	nodeCountByZone := map[string]int{}
	err := a.env.Cluster.Nodes().ForEach(ctx, kube.Query{Cached: true}, func(node *corev1.Node) {
		if !poweredOff.Has(node.Name) {
			nodeCountByZone[machine.GetZone(node)]++
		}
	})
	return nodeCountByZone, err
}

// findOutages attributes each correlated group of stale machines to a zone if it is confined to one of several zones,
// and otherwise to the cluster.
func findOutages(stale []*Assessment, nodeCountByZone map[string]int) []Outage {
	totalNodeCount := 0
	for _, nodeCount := range nodeCountByZone {
		totalNodeCount += nodeCount
	}
	outageByZone := map[string]Outage{}
	addOutage := func(zone string, nodeCount int, machines []*Assessment) {
		outageByZone[zone] = Outage{Zone: zone, NodeCount: nodeCount, Machines: append(outageByZone[zone].Machines, machines...)}
	}
	for _, group := range groupByHeartbeatTime(stale) {
		machinesByZone := map[string][]*Assessment{}
		for _, m := range group {
			zone := machine.GetZone(m.Node)
			machinesByZone[zone] = append(machinesByZone[zone], m)
		}
		isZonal := len(machinesByZone) == 1 && len(nodeCountByZone) > 1 && machinesByZone[""] == nil
		if limit.IsOutage(len(group), totalNodeCount) && !isZonal {
			addOutage("", totalNodeCount, group)
			continue
		}
		for zone, machines := range machinesByZone {
			if zone != "" && limit.IsOutage(len(machines), nodeCountByZone[zone]) {
				addOutage(zone, nodeCountByZone[zone], machines)
			}
		}
	}
	var outages []Outage
	for _, zone := range slices.Sorted(maps.Keys(outageByZone)) {
		outages = append(outages, outageByZone[zone])
	}
	return outages
}

// groupByHeartbeatTime sorts stale by last heartbeat, and splits it at each interval longer than correlationWindow.
func groupByHeartbeatTime(stale []*Assessment) [][]*Assessment {
	var groups [][]*Assessment
	var previousTime time.Time
	for _, m := range slices.SortedFunc(slices.Values(stale), func(a, b *Assessment) int {
		return a.Observation.LastHeartbeatTime.Compare(b.Observation.LastHeartbeatTime)
	}) {
		if len(groups) == 0 || m.Observation.LastHeartbeatTime.Sub(previousTime) > correlationWindow {
			groups = append(groups, nil)
		}
		groups[len(groups)-1], previousTime = append(groups[len(groups)-1], m), m.Observation.LastHeartbeatTime
	}
	return groups
}

// BuildOutageFinding returns one finding for the whole outage. The finding is valid even if the error is not nil.
func (a *Assessor) BuildOutageFinding(ctx context.Context, outage Outage) (report.Entry, error) {
	cluster, region := a.env.Settings.ClusterName, a.env.AWS.Region()
	finding := report.Entry{
		Object: report.Object{Kind: "Cluster", Name: cluster},
		Fix:    shell.FormatCommand("aws", "eks", "describe-cluster", "--region", region, "--name", cluster, "--query", "cluster.[health,resourcesVpcConfig]"),
	}
	if outage.Zone != "" {
		finding.Object = report.Object{Kind: "Zone", Name: outage.Zone}
		finding.Fix = shell.FormatCommand("aws", "ec2", "describe-instance-status", "--region", region, "--filters", "Name=availability-zone,Values="+outage.Zone)
	}
	first := outage.Machines[0]
	finding = finding.WithOutcome(report.Finding, report.NodesCutOff, fmt.Sprintf(
		"%d of its %d nodes stopped sending heartbeats %s ago, and their instances are running: this indicates a network or control plane fault, so do not terminate them",
		len(outage.Machines), outage.NodeCount, formatAge(first.Observation.LastHeartbeatTime, first.ObservedAt)))

	var names []string
	for _, m := range outage.Machines {
		names = append(names, m.Node.Name)
		finding.Related = append(finding.Related, m.Object)
	}
	slices.Sort(names)
	finding.Evidence, finding.BackgroundLineCount = []string{"unresponsive: " + report.JoinTruncated(names, maxReportedNodes)}, 1
	podLines, err := a.describeUnreachablePods(ctx, outage.Machines)
	finding.Evidence = append(finding.Evidence, podLines...)
	return finding, err
}

// describeUnreachablePods lists the stateful pods on the maxReportedNodes machines that have the most volumes.
func (a *Assessor) describeUnreachablePods(ctx context.Context, machines []*Assessment) ([]string, error) {
	countVolumes := func(m *Assessment) int { return len(volume.ListAttachedVolumes(m.Node)) }
	byVolumeCount := slices.SortedStableFunc(slices.Values(machines), func(a, b *Assessment) int { return countVolumes(b) - countVolumes(a) })
	type podListResult struct {
		pods []*corev1.Pod
		err  error
	}
	results := parallel.Map(parallel.Unlimited, byVolumeCount[:min(len(machines), maxReportedNodes)], func(m *Assessment) podListResult {
		pods, err := a.env.Cluster.ListPodsOnNode(ctx, m.Node.Name, kube.Cached)
		return podListResult{pods, err}
	})
	var lines []string
	for _, result := range results {
		if result.err != nil {
			return lines, result.err
		}
		lines = append(lines, DescribeStatefulPods(result.pods, "is unreachable")...)
	}
	if len(machines) > maxReportedNodes && countVolumes(byVolumeCount[maxReportedNodes]) > 0 {
		lines = append(lines, fmt.Sprintf("more nodes have attached volumes; only the pods of %d nodes are listed", maxReportedNodes))
	}
	return lines, nil
}
