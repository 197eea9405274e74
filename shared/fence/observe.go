package fence

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/cluster/veto"
	"github.com/nodemedic/nodemedic/shared/cluster/volume"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// blockerReadConcurrency keeps the DescribeInstanceAttribute calls well below the account's rate limit.
const blockerReadConcurrency = 4

// candidate is a machine with its observation and its verdict.
type candidate struct {
	*machine.Machine
	Verdict
	observation Observation
	observedAt  time.Time // taken before the Leases are read, so that the latency of the reads never adds to a heartbeat's age
	clusterSize int       // all instances that have a Node, in any state; the base of the hourly limit
	err         error     // the read that failed, if any
}

// observer gathers observations. Its clients are in dry-run mode.
type observer struct {
	job.Env
	isOperatorRequest bool
}

func newObserver(env job.Env) observer {
	env.Cluster, env.AWS, env.Report = env.Cluster.WithDryRun(), env.AWS.WithDryRun(), nil
	return observer{Env: env}
}

// assessMachines evaluates each of machines. Each stage of reads runs only for the candidates that have no verdict yet.
func (o observer) assessMachines(ctx context.Context, machines []*machine.Machine) []*candidate {
	// An unreadable NodeClaim may have the opt-out label. The caller reports the read error.
	machines = slices.DeleteFunc(slices.Clone(machines), func(m *machine.Machine) bool { return m.NodeClaimErr != nil })
	lookup := o.AWS.LookUpInstances(ctx, machine.ProviderIDs(machines))
	var candidates []*candidate
	for _, m := range machines {
		observation := Observation{
			Instance: lookup.Instances[m.ID], ClusterName: o.Settings.ClusterName, FenceAfter: o.Settings.Fencer.FenceAfter,
			IsOperatorRequest: o.isOperatorRequest, IsOptedOut: m.IsIgnored(), HasNodeClaim: m.NodeClaim != nil,
			Markers: veto.ListMarkers(m.Node, m.NodeClaim), ZoneName: machine.GetZone(m.Node),
		}
		if m.NodeClaim != nil {
			observation.RebootDeadline = m.NodeClaim.RebootDeadline()
		}
		candidates = append(candidates, &candidate{Machine: m, observedAt: o.Now(), err: lookup.Errors[m.ID], observation: observation})
	}
	readCluster := func(ctx context.Context, undecided []*candidate) error { return o.readCluster(ctx, undecided, lookup) }
	for _, readStage := range []func(context.Context, []*candidate) error{readCluster, o.readStatuses, o.readBlockers} {
		if undecided := updateVerdicts(candidates); len(undecided) > 0 {
			err := readStage(ctx, undecided)
			for _, c := range undecided {
				c.err = cmp.Or(c.err, err)
			}
		}
	}
	updateVerdicts(candidates)
	return candidates
}

// updateVerdicts evaluates every candidate again, and returns those that need further reads.
func updateVerdicts(candidates []*candidate) (undecided []*candidate) {
	for _, c := range candidates {
		if c.err != nil {
			c.Verdict = Verdict{Action: ActionUnknown}
			continue
		}
		if c.Verdict = Evaluate(c.observation, c.observedAt); c.Action == ActionUnknown {
			undecided = append(undecided, c)
		}
	}
	return undecided
}

// readCluster sets the fields of each observation that depend on all Nodes and on the stored state.
// cached is the result of the EC2 lookup that the run has already made.
func (o observer) readCluster(ctx context.Context, candidates []*candidate, cached instance.LookupResult) error {
	now := o.Now()
	members, hasLease, shiftedNodeByZone := map[instance.ID]member{}, map[string]bool{}, map[string]string{}
	err := machine.ForEachHeartbeat(ctx, o.Cluster, now, func(n machine.NodeHeartbeat) {
		zone := machine.GetZone(n.Node)
		members[n.ID] = member{n.ProviderID, zone, maxTime(members[n.ID].lastHeartbeatTime, n.LastHeartbeatTime)}
		hasLease[n.Node.Name] = n.HasLease
		if veto.HasZonalShiftTaint(n.Node) {
			shiftedNodeByZone[zone] = n.Node.Name
		}
	})
	if err != nil {
		return err
	}
	record, err := newStateStore(o.Cluster).Load(ctx)
	if err != nil {
		return err
	}
	clusterCounts, countsByZone := countNodes(members, o.lookUpStaleMembers(ctx, members, cached, now), now)
	for _, c := range candidates {
		observation := &c.observation
		if observation.ZoneName == "" || !hasLease[c.Node.Name] {
			c.err = fmt.Errorf("cannot evaluate the heartbeat of Node %s: it has no Lease or no zone", c.Node.Name)
			continue
		}
		c.observedAt, c.clusterSize = now, len(members)
		observation.Cluster, observation.Zone = clusterCounts, countsByZone[observation.ZoneName]
		observation.ShiftedNodeName = shiftedNodeByZone[observation.ZoneName]
		observation.LastHeartbeatTime = members[c.ID].lastHeartbeatTime
		observation.FirstDetectionTime = record.Value.getDetectionTime(c.ID, observation.UnresponsiveSince())
	}
	return nil
}

// lookUpStaleMembers describes the members that have a stale heartbeat, and calls EC2 only for those that cached does not list.
func (o observer) lookUpStaleMembers(ctx context.Context, members map[instance.ID]member, cached instance.LookupResult, now time.Time) instance.LookupResult {
	var uncached []instance.ProviderID
	for id, m := range members {
		if _, isCached := cached.Instances[id]; !isCached && heartbeat.IsStale(m.lastHeartbeatTime, now) {
			uncached = append(uncached, m.provider)
		}
	}
	lookup := o.AWS.LookUpInstances(ctx, uncached)
	maps.Copy(lookup.Instances, cached.Instances)
	return lookup
}

func (o observer) readStatuses(ctx context.Context, candidates []*candidate) error {
	var ids []instance.ID
	for _, c := range candidates {
		ids = append(ids, c.ID)
	}
	statuses, err := o.AWS.DescribeInstanceStatuses(ctx, ids)
	if err != nil {
		return err
	}
	for _, c := range candidates {
		status, isListed := statuses[c.ID]
		if !isListed {
			c.err = fmt.Errorf("EC2 returned no status for instance %s", c.ID)
			continue
		}
		c.observation.Status, c.observation.State = &status, status.State
	}
	return nil
}

func (o observer) readBlockers(ctx context.Context, candidates []*candidate) error {
	boundVolumes, err := volume.ListBound(ctx, o.Cluster, kube.Query{})
	if err != nil {
		return err
	}
	parallel.ForEach(blockerReadConcurrency, candidates, func(c *candidate) {
		c.observation.Blockers, c.err = o.readMachineBlockers(ctx, c.Machine, boundVolumes)
	})
	return nil
}

func (o observer) readMachineBlockers(ctx context.Context, m *machine.Machine, boundVolumes []*corev1.PersistentVolume) (*veto.TerminationBlockers, error) {
	var blockers veto.TerminationBlockers
	var err error
	if blockers.HasTerminationProtection, err = o.AWS.IsTerminationProtected(ctx, m.ID); err != nil {
		return nil, err
	}
	if blockers.HasStopProtection, err = o.AWS.IsStopProtected(ctx, m.ID); err != nil {
		return nil, err
	}
	pods, err := o.Cluster.ListPodsOnNode(ctx, m.Node.Name, kube.Consistent)
	if err != nil {
		return nil, err
	}
	blockers.OptedOutPods = veto.ListOptedOutPods(pods)
	blockers.LocalVolumes = volume.ListLocalNames(boundVolumes, m.Node, pods)
	return &blockers, nil
}

// buildEntry returns an entry with the candidate's verdict and the evidence for it.
func (c *candidate) buildEntry(outcome report.Outcome) report.Entry {
	entry := c.Entry().WithOutcome(outcome, c.Reason, c.Message)
	if o := c.observation; o.Status != nil {
		entry.Evidence = []string{
			fmt.Sprintf("instance %s is %s; its system check is %s and its instance check is %s", c.ID, o.State, o.Status.System.Status, o.Status.Instance.Status),
			fmt.Sprintf("unresponsive nodes: %d of %d in the cluster, %d of %d in zone %s",
				o.Cluster.Unresponsive, o.Cluster.Total, o.Zone.Unresponsive, o.Zone.Total, o.ZoneName),
		}
	}
	return entry
}
