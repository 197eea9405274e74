package trigger

import (
	"context"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/scaling"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/drain/state"
)

// AWSState is AWS's view of a drained instance.
type AWSState struct {
	Instance instance.Instance
	Status   instance.Status
	// Member is zero if the instance is in no Auto Scaling group.
	Member scaling.Member
}

// IsCordonExpired reports whether the instance is running, and every cause in record is finished and has expired.
// A cause of an unknown kind never expires.
func IsCordonExpired(record state.Record, observed AWSState, now time.Time) bool {
	return observed.Instance.State == instance.Running && !slices.ContainsFunc(record.Causes, func(cause state.Cause) bool {
		trigger := Find(cause.Kind)
		return trigger == nil || !cause.Done || !trigger.IsExpired(cause, observed, now)
	})
}

// ReadAWSStates calls each service only for the machines that have a cause which that service can confirm.
func (e *Env) ReadAWSStates(ctx context.Context, machines []*machine.Machine) (map[instance.ID]AWSState, error) {
	var ids []instance.ID
	idsByKind := map[state.Kind][]instance.ID{}
	for _, m := range machines {
		ids = append(ids, m.ID)
		for _, cause := range state.GetRecord(m.Node).Causes {
			idsByKind[cause.Kind] = append(idsByKind[cause.Kind], m.ID)
		}
	}
	instances, err := e.AWS.DescribeInstances(ctx, ids)
	if err != nil {
		return nil, err
	}
	statuses, err := e.AWS.DescribeInstanceStatuses(ctx, idsByKind[state.Maintenance])
	if err != nil {
		return nil, err
	}
	members, err := scaling.New(e.AWS).DescribeMembers(ctx, idsByKind[state.LifecycleHook])
	if err != nil {
		return nil, err
	}
	states := map[instance.ID]AWSState{}
	for _, id := range ids {
		states[id] = AWSState{Instance: instances[id], Status: statuses[id], Member: members[id]}
	}
	return states, nil
}
