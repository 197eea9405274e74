package health

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/heartbeat"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
)

// observeAbsence queries the unlisted instances by ID, and checks whether EC2 would list them if they existed.
func (a *Assessor) observeAbsence(ctx context.Context, unlisted []*Assessment) error {
	if len(unlisted) == 0 {
		return nil
	}
	var ids []instance.ID
	for _, m := range unlisted {
		ids = append(ids, m.ID)
	}
	listed, notFound, err := a.env.AWS.DescribeInstancesByID(ctx, slices.Compact(slices.Sorted(slices.Values(ids))))
	if err != nil {
		return err
	}
	visibility, err := a.getLiveNodeVisibility()
	if err != nil {
		return err
	}
	for _, m := range unlisted {
		if i := slices.IndexFunc(listed, func(described instance.Instance) bool { return described.ID == m.ID }); i >= 0 {
			m.setInstance(listed[i])
			continue
		}
		m.Observation.Absence = visibility
		m.Observation.Absence.QueriedByID = true
		m.Observation.Absence.NotFound = slices.Contains(notFound, m.ID)
	}
	return nil
}

// checkLiveNodeVisibility checks whether EC2 lists this cluster's instances to this role, using the nodes with an active
// heartbeat as a control.
func (a *Assessor) checkLiveNodeVisibility(ctx context.Context) (Absence, error) {
	activeMachines, err := a.listActiveMachines(ctx)
	if err != nil {
		return Absence{}, err
	}
	lookup := a.env.AWS.LookUpInstances(ctx, machine.ProviderIDs(activeMachines))
	var unlistedLive []*machine.Machine
	for _, m := range activeMachines {
		if err := lookup.Errors[m.ID]; err != nil {
			return Absence{}, err
		}
		if lookup.Instances[m.ID].State == instance.Unlisted {
			unlistedLive = append(unlistedLive, m)
		}
	}
	// An adopted Node references an instance that EC2 has purged, but EC2 does list its successor.
	successors, err := machine.FindSuccessors(ctx, a.env.AWS, a.env.Settings.ClusterName, unlistedLive)
	if err != nil {
		return Absence{}, err
	}
	var absence Absence
	for _, m := range unlistedLive {
		if successors[m] == "" {
			absence.UnlistedLiveInstances = append(absence.UnlistedLiveInstances, m.ID)
		}
	}
	absence.VisibleLiveNodeCount = len(activeMachines) - len(absence.UnlistedLiveInstances)
	return absence, nil
}

func (a *Assessor) listActiveMachines(ctx context.Context) ([]*machine.Machine, error) {
	now := a.env.Now()
	var machines []*machine.Machine
	err := machine.ForEachHeartbeat(ctx, a.env.Cluster, now, func(nodeHeartbeat machine.NodeHeartbeat) {
		if node := nodeHeartbeat.Node; heartbeat.IsActive(nodeHeartbeat.LastHeartbeatTime, now) {
			// Copy only the required fields, because a pointer to the Node retains its whole list page in memory.
			trimmed := &corev1.Node{Name: node.Name, Status: corev1.NodeStatus{Addresses: node.Status.Addresses}}
			machines = append(machines, &machine.Machine{ProviderID: nodeHeartbeat.ProviderID, Node: trimmed})
		}
	})
	return machines, err
}
