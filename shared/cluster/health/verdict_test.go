package health

import (
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

var now = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func timeAgo(d time.Duration) time.Time { return now.Add(-d) }

type verdictCase struct {
	mutate         func(*Observation)
	expectedAction Action
	expectedReason report.Reason
}

// runVerdictCases applies each case to a copy of baseline, which is the minimal observation for its verdict.
func runVerdictCases(t *testing.T, baseline Observation, cases map[string]verdictCase) {
	t.Helper()
	baseline.ProviderID, baseline.Region = instance.ProviderID{Zone: "us-west-2a", ID: "i-0123456789abcdef0"}, "us-west-2"
	for name, c := range cases {
		o := baseline
		c.mutate(&o)
		if actual := Evaluate(o, now); actual.Action != c.expectedAction || actual.Reason != c.expectedReason {
			t.Errorf("%s: got %+v, expected action %d and reason %s", name, actual, c.expectedAction, c.expectedReason)
		}
	}
}

func noChange(*Observation) {}

func TestEvaluateTerminated(t *testing.T) {
	baseline := Observation{State: instance.Terminated, HasNode: true, Ready: true, LastHeartbeatTime: timeAgo(15 * time.Second), Successor: Successor{ConfirmedAbsent: true}}
	runVerdictCases(t, baseline, map[string]verdictCase{
		"stale heartbeat":                {noChange, ActionDelete, report.InstanceTerminated},
		"without a Node":                 {func(o *Observation) { o.HasNode, o.LastHeartbeatTime = false, time.Time{} }, ActionDelete, report.InstanceTerminated},
		"fresh heartbeat":                {func(o *Observation) { o.LastHeartbeatTime = timeAgo(14 * time.Second) }, ActionRecheck, report.JustTerminated},
		"fresh heartbeat at the recheck": {func(o *Observation) { o.LastHeartbeatTime, o.IsRecheck = now, true }, ActionReport, report.StillHeard},
		"a successor": {func(o *Observation) {
			o.LastHeartbeatTime, o.Successor = timeAgo(time.Hour), Successor{Instance: "i-1"}
		}, ActionReport, report.NameReused},
		"successors unknown":             {func(o *Observation) { o.LastHeartbeatTime, o.Successor = timeAgo(599*time.Second), Successor{} }, ActionUnknown, ""},
		"successors unknown, 10m stale":  {func(o *Observation) { o.LastHeartbeatTime, o.Successor = timeAgo(10*time.Minute), Successor{} }, ActionDelete, report.InstanceTerminated},
		"successors unknown, no Node":    {func(o *Observation) { o.HasNode, o.LastHeartbeatTime, o.Successor = false, time.Time{}, Successor{} }, ActionUnknown, ""},
		"in scale-down grace period":     {func(o *Observation) { o.ScaleDown.StartTime = timeAgo(119 * time.Second) }, ActionNone, report.ScaleDown},
		"after scale-down grace period":  {func(o *Observation) { o.ScaleDown.StartTime = timeAgo(2 * time.Minute) }, ActionDelete, report.InstanceTerminated},
		"in metal grace period":          {func(o *Observation) { o.ScaleDown = ScaleDown{StartTime: timeAgo(12 * time.Minute), IsMetal: true} }, ActionNone, report.ScaleDown},
		"request skips the grace period": {func(o *Observation) { o.ScaleDown.StartTime, o.Requested = now, true }, ActionDelete, report.InstanceTerminated},
	})
}

func TestEvaluateUnlisted(t *testing.T) {
	baseline := Observation{
		HasNode: true, LastHeartbeatTime: timeAgo(10 * time.Minute), Provisioned: true,
		Successor: Successor{ConfirmedAbsent: true}, Absence: Absence{QueriedByID: true, VisibleLiveNodeCount: 1},
	}
	const doesNotExist, unproven = report.InstanceDoesNotExist, report.AbsenceUnproven
	runVerdictCases(t, baseline, map[string]verdictCase{
		"omitted, visible live node":  {noChange, ActionDelete, doesNotExist},
		"NotFound, no live node":      {func(o *Observation) { o.Absence = Absence{QueriedByID: true, NotFound: true} }, ActionDelete, doesNotExist},
		"omitted, no live node":       {func(o *Observation) { o.Absence.VisibleLiveNodeCount = 0 }, ActionReport, unproven},
		"no live node, deleting":      {func(o *Observation) { o.Absence.VisibleLiveNodeCount, o.NodeDeleting = 0, true }, ActionDelete, doesNotExist},
		"no live node, requested":     {func(o *Observation) { o.Absence.VisibleLiveNodeCount, o.Requested = 0, true }, ActionDelete, doesNotExist},
		"a live node is unlisted too": {func(o *Observation) { o.Absence.UnlistedLiveInstances, o.Requested = []instance.ID{"i-1"}, true }, ActionReport, unproven},
		"not queried by ID":           {func(o *Observation) { o.Absence.QueriedByID = false }, ActionUnknown, ""},
		"successors unknown":          {func(o *Observation) { o.Successor.ConfirmedAbsent = false }, ActionUnknown, ""},
		"Ready":                       {func(o *Observation) { o.Ready = true }, ActionReport, unproven},
		"heartbeat under 10m old":     {func(o *Observation) { o.LastHeartbeatTime = timeAgo(599 * time.Second) }, ActionReport, unproven},
		"fresh heartbeat":             {func(o *Observation) { o.LastHeartbeatTime = now }, ActionNone, unproven},
		"another region":              {func(o *Observation) { o.Zone = "us-west-21a" }, ActionReport, unproven},
		"self-managed":                {func(o *Observation) { o.Provisioned = false }, ActionReport, unproven},
		"self-managed, deleting":      {func(o *Observation) { o.Provisioned, o.NodeDeleting = false, true }, ActionDelete, doesNotExist},
		"self-managed, requested":     {func(o *Observation) { o.Provisioned, o.Requested = false, true }, ActionDelete, doesNotExist},
		"new NodeClaim":               {func(o *Observation) { o.HasNode, o.CreationTime = false, timeAgo(899*time.Second) }, ActionNone, unproven},
		"15m old NodeClaim":           {func(o *Observation) { o.HasNode, o.CreationTime = false, timeAgo(15*time.Minute) }, ActionDelete, doesNotExist},
	})
}

func TestEvaluateStopped(t *testing.T) {
	baseline := Observation{State: instance.Stopped, HasNode: true, LastHeartbeatTime: timeAgo(15 * time.Second), Stop: Stop{HasStuckResources: true, HasOtherLiveNode: true}}
	runVerdictCases(t, baseline, map[string]verdictCase{
		"stale heartbeat":                {noChange, ActionDetachVolumes, report.InstanceStopped},
		"fresh heartbeat":                {func(o *Observation) { o.LastHeartbeatTime = timeAgo(14 * time.Second) }, ActionRecheck, report.JustStopped},
		"fresh heartbeat at the recheck": {func(o *Observation) { o.LastHeartbeatTime, o.IsRecheck = now, true }, ActionReport, report.StillHeard},
		"hibernating":                    {func(o *Observation) { o.HibernationEnabled = true }, ActionReport, report.SilentButAlive},
		"no stuck resources":             {func(o *Observation) { o.Stop.HasStuckResources = false }, ActionReport, report.SilentButAlive},
		"no other live node":             {func(o *Observation) { o.Stop.HasOtherLiveNode = false }, ActionReport, report.SilentButAlive},
		"still stopping":                 {func(o *Observation) { o.State = instance.Stopping }, ActionNone, report.Alive},
	})
}

func TestEvaluateAlive(t *testing.T) {
	runVerdictCases(t, Observation{State: instance.Running, HasNode: true, LastHeartbeatTime: now}, map[string]verdictCase{
		"fresh heartbeat":       {noChange, ActionNone, report.Alive},
		"stale heartbeat":       {func(o *Observation) { o.LastHeartbeatTime = timeAgo(time.Minute) }, ActionReport, report.SilentButAlive},
		"unrecognized state":    {func(o *Observation) { o.State, o.LastHeartbeatTime = "migrating", timeAgo(time.Hour) }, ActionReport, report.SilentButAlive},
		"shutting down":         {func(o *Observation) { o.State, o.LastHeartbeatTime = instance.ShuttingDown, timeAgo(899*time.Second) }, ActionNone, report.Alive},
		"shutting down for 15m": {func(o *Observation) { o.State, o.LastHeartbeatTime = instance.ShuttingDown, timeAgo(15*time.Minute) }, ActionReport, report.SilentButAlive},
		"deleting":              {func(o *Observation) { o.DeletionTime = timeAgo(899 * time.Second) }, ActionNone, report.Alive},
		"deleting for 15m":      {func(o *Observation) { o.DeletionTime = timeAgo(15 * time.Minute) }, ActionReport, report.StuckDeleting},
	})
}

func TestZeroObservationPermitsNoWrite(t *testing.T) {
	for _, state := range []instance.State{instance.Unlisted, instance.Terminated, instance.Stopped} {
		if actual := Evaluate(Observation{State: state}, now); actual.Action == ActionDelete || actual.Action == ActionDetachVolumes {
			t.Errorf("state %q: got %+v, expected an action that writes nothing", state, actual)
		}
	}
}
