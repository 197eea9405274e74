package trigger

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// describeWithRetry is for a cause that needs EC2's confirmation.
func (e *Env) describeWithRetry(ctx context.Context, ids ...instance.ID) (instances map[instance.ID]instance.Instance, err error) {
	err = Retry(ctx, LookupTimeout, func(ctx context.Context) error {
		instances, err = e.AWS.DescribeInstances(ctx, ids)
		return err
	})
	return instances, err
}

// findMachines returns the machines of those instances that have a Node. An instance belongs to this cluster if a
// Node's providerID names it, regardless of its tags. Events arrive for the whole account, so for an instance that
// isProbablyForeign accepts, only its probable node names are read.
func (e *Env) findMachines(ctx context.Context, timeout time.Duration, instances map[instance.ID]instance.Instance, isProbablyForeign func(instance.Instance) bool) (map[instance.ID]*machine.Machine, error) {
	var searchedIDs []instance.ID
	var candidates machine.Candidates
	for id, described := range instances {
		if isProbablyForeign(described) {
			candidates.NodeNames = append(candidates.NodeNames, described.PrivateDNSName, described.Tags["Name"], string(id))
		} else {
			searchedIDs = append(searchedIDs, id)
		}
	}
	machines := map[instance.ID]*machine.Machine{}
	err := Retry(ctx, timeout, func(ctx context.Context) (err error) {
		for _, result := range []machine.SearchResult{machine.Find(ctx, e.Cluster, searchedIDs, instances), machine.Load(ctx, e.Cluster, candidates)} {
			for id := range instances {
				if m := result.GetMachineWithNode(id); m != nil {
					machines[id] = m
				}
			}
			if readErr := omitNodeClaimErrors(result).Err(); readErr != nil {
				err = readErr
			}
		}
		if len(machines) == len(instances) {
			return nil
		}
		return err
	})
	return machines, err
}

// findMachine is findMachines for one instance. It returns nil if there is no Node.
func (e *Env) findMachine(ctx context.Context, timeout time.Duration, id instance.ID, described instance.Instance) (*machine.Machine, error) {
	machines, err := e.findMachines(ctx, timeout, map[instance.ID]instance.Instance{id: described}, e.belongsToOtherCluster)
	return machines[id], err
}

// FindMachinesByName returns the machines of the named Nodes, and the names that no Node has. It reports the failed reads.
func (e *Env) FindMachinesByName(ctx context.Context, names []string) ([]*machine.Machine, []report.Object) {
	result, missing := machine.FindByNodeNames(ctx, e.Cluster, names)
	e.Report(omitNodeClaimErrors(result).ExclusionEntries()...)
	return result.Machines, missing
}

func (e *Env) belongsToOtherCluster(described instance.Instance) bool {
	return described.BelongsToOtherCluster(e.Settings.ClusterName)
}

// omitNodeClaimErrors removes the failed reads of NodeClaims. They do not stop a drain, which reports them itself.
func omitNodeClaimErrors(result machine.SearchResult) machine.SearchResult {
	result.ReadErrors = slices.DeleteFunc(slices.Clone(result.ReadErrors), func(e machine.ReadError) bool { return e.Object.Kind == "NodeClaim" })
	return result
}

// reportMissingNode reports why the instance with id has no machine to drain.
func (e *Env) reportMissingNode(id instance.ID, described instance.Instance, err error) {
	switch entry := (report.Entry{Instance: id}); {
	case err != nil:
		e.Report(entry.WithError(err))
	case e.belongsToOtherCluster(described):
		e.Report(entry.WithOutcome(report.Skipped, report.OtherCluster, fmt.Sprintf("the tags of instance %s name a cluster other than %s", id, e.Settings.ClusterName)))
	default:
		e.Report(entry.WithOutcome(report.Skipped, report.NoNode, e.formatNoNode(id)))
	}
}

func (e *Env) formatNoNode(id instance.ID) string {
	return fmt.Sprintf("instance %s is not a node of this cluster (%s)", id, e.Settings.ClusterName)
}

// findSuccessor returns the live instance that has adopted the Node of m, or "". A providerID is immutable, so such
// a Node still names the old instance. describeErr is the error of the request that returned described.
func (e *Env) findSuccessor(ctx context.Context, m *machine.Machine, described instance.Instance, describeErr error) (instance.ID, error) {
	if described.State == instance.Running {
		return "", nil // it still has its private address, and therefore its node name
	}
	if inferred := machine.InferInstanceID(m.Node); inferred != "" && inferred != m.ID {
		return inferred, nil
	}
	if describeErr != nil {
		return "", nil //nolint:nilerr // EC2 is unavailable, which must not use up the notice.
	}
	ctx, cancel := context.WithTimeout(ctx, 2*ec2Timeout)
	defer cancel()
	successors, err := machine.FindSuccessors(ctx, e.AWS, e.Settings.ClusterName, []*machine.Machine{m})
	return successors[m], err
}

// reportIfAdopted returns true, and reports why, if the Node of m may belong to a live successor and must not be written.
func (e *Env) reportIfAdopted(ctx context.Context, m *machine.Machine, described instance.Instance, describeErr error) bool {
	successor, err := e.findSuccessor(ctx, m, described, describeErr)
	if err != nil {
		e.Report(m.Entry().WithError(err))
	} else if successor != "" {
		e.Report(m.Entry().WithOutcome(report.Skipped, report.NameReused, fmt.Sprintf("instance %s has adopted Node %s", successor, m.Node.Name)))
	}
	return err != nil || successor != ""
}

// isPoweredOff reports whether an instance in instanceState has no kubelet to terminate pods gracefully.
func isPoweredOff(instanceState instance.State) bool {
	return instanceState == instance.Terminated || instanceState == instance.Stopped
}
