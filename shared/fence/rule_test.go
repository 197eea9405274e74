package fence

import (
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/veto"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

var now = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func timeAgo(age time.Duration) time.Time { return now.Add(-age) }

func newImpairedCheck(age time.Duration) instance.Check {
	return instance.Check{Status: "impaired", ImpairedSince: timeAgo(age)}
}

// newTerminableObservation returns an observation that meets each threshold of StatusCheckFailed exactly.
func newTerminableObservation() Observation {
	return Observation{
		Instance:    instance.Instance{State: instance.Running, LaunchTime: timeAgo(24 * time.Hour), Tags: map[string]string{"kubernetes.io/cluster/demo": "owned"}},
		ClusterName: "demo", FenceAfter: 10 * time.Minute, HasNodeClaim: true, LastHeartbeatTime: timeAgo(2 * time.Minute),
		ZoneName: "us-west-2a", Cluster: NodeCounts{10, 2}, Zone: NodeCounts{5, 1},
		Status: &instance.Status{System: newImpairedCheck(2 * time.Minute)}, Blockers: &veto.TerminationBlockers{},
	}
}

func withPassingChecks(heartbeatAge time.Duration, firstDetectionTime time.Time) func(*Observation) {
	return func(o *Observation) {
		o.Status, o.LastHeartbeatTime, o.FirstDetectionTime = &instance.Status{}, timeAgo(heartbeatAge), firstDetectionTime
	}
}

func withOperatorRequest(heartbeatAge time.Duration) func(*Observation) {
	return func(o *Observation) {
		withPassingChecks(heartbeatAge, time.Time{})(o)
		o.IsOperatorRequest = true
	}
}

func TestEvaluate(t *testing.T) {
	for name, test := range map[string]struct {
		modify         func(*Observation)
		expectedAction Action
		expectedReason report.Reason
	}{
		"system check failing":   {func(*Observation) {}, ActionTerminate, report.StatusCheckFailed},
		"instance check failing": {func(o *Observation) { o.Status = &instance.Status{Instance: newImpairedCheck(time.Hour)} }, ActionTerminate, report.StatusCheckFailed},
		"recent heartbeat":       {func(o *Observation) { o.LastHeartbeatTime, o.Status.System = now, newImpairedCheck(time.Hour) }, ActionNone, report.NotHung},
		"heartbeat 119s old":     {func(o *Observation) { o.LastHeartbeatTime = timeAgo(119 * time.Second) }, ActionNone, report.NotHung},
		"check failing for 119s": {func(o *Observation) { o.Status.System = newImpairedCheck(119 * time.Second) }, ActionNone, report.NotHung},
		"no ImpairedSince":       {func(o *Observation) { o.Status.System.ImpairedSince = time.Time{} }, ActionNone, report.NotHung},
		"check recovered":        {func(o *Observation) { o.Status.System.Status = "ok" }, ActionNone, report.NotHung},
		"started 90s ago": {func(o *Observation) {
			o.LastHeartbeatTime, o.LaunchTime = timeAgo(12*time.Hour), timeAgo(90*time.Second)
		}, ActionNone, report.NotHung},
		"reboot in progress": {func(o *Observation) { o.RebootDeadline = now.Add(time.Second) }, ActionNone, report.NotHung},
		"reboot timed out":   {func(o *Observation) { o.RebootDeadline = now }, ActionTerminate, report.StatusCheckFailed},

		"below FenceAfter":          {withPassingChecks(599*time.Second, timeAgo(time.Hour)), ActionNone, report.NotHung},
		"first detection":           {withPassingChecks(10*time.Minute, time.Time{}), ActionAwaitConfirmation, report.AwaitingSecondRun},
		"detected 119s ago":         {withPassingChecks(time.Hour, timeAgo(119*time.Second)), ActionAwaitConfirmation, report.AwaitingSecondRun},
		"detected 2m ago":           {withPassingChecks(12*time.Minute, timeAgo(2*time.Minute)), ActionTerminate, report.SilentTooLong},
		"request at FenceAfter":     {withOperatorRequest(10 * time.Minute), ActionTerminate, report.SilentTooLong},
		"request below FenceAfter":  {withOperatorRequest(9 * time.Minute), ActionNone, report.NotHung},
		"request 5m after starting": {func(o *Observation) { withOperatorRequest(time.Hour)(o); o.LaunchTime = timeAgo(5 * time.Minute) }, ActionNone, report.NotHung},

		"cluster outage":        {func(o *Observation) { o.Cluster = NodeCounts{14, 3} }, ActionReportOutage, report.TooManySilent},
		"zone outage":           {func(o *Observation) { o.Zone = NodeCounts{9, 2} }, ActionReportOutage, report.TooManySilent},
		"request during outage": {func(o *Observation) { o.Zone, o.IsOperatorRequest = NodeCounts{9, 2}, true }, ActionReportOutage, report.TooManySilent},
		"single-node cluster":   {func(o *Observation) { o.Cluster, o.Zone = NodeCounts{1, 1}, NodeCounts{1, 1} }, ActionTerminate, report.StatusCheckFailed},

		"opted out":        {func(o *Observation) { o.IsOptedOut = true }, ActionNone, report.Ignored},
		"stopped":          {func(o *Observation) { o.State = instance.Stopped }, ActionNone, report.NotHung},
		"pending":          {func(o *Observation) { o.State = "pending" }, ActionNone, report.NotHung},
		"unlisted":         {func(o *Observation) { o.Instance = instance.Instance{} }, ActionNone, report.NotHung},
		"veto by marker":   {func(o *Observation) { o.Markers, o.Blockers = []string{"do-not-repair"}, nil }, ActionRefuse, report.NotFenceable},
		"veto by blockers": {func(o *Observation) { o.Blockers.LocalVolumes = []string{"disk"} }, ActionRefuse, report.NotFenceable},

		"no heartbeat time": {func(o *Observation) { o.LastHeartbeatTime = time.Time{} }, ActionUnknown, ""},
		"no launch time":    {func(o *Observation) { o.LaunchTime = time.Time{} }, ActionUnknown, ""},
		"no node counts":    {func(o *Observation) { o.Cluster, o.Zone = NodeCounts{}, NodeCounts{} }, ActionUnknown, ""},
		"no status":         {func(o *Observation) { o.Status = nil }, ActionUnknown, ""},
		"no blockers":       {func(o *Observation) { o.Blockers = nil }, ActionUnknown, ""},
	} {
		observation := newTerminableObservation()
		test.modify(&observation)
		if actual := Evaluate(observation, now); actual.Action != test.expectedAction || actual.Reason != test.expectedReason {
			t.Errorf("%s: got %+v, expected action %d and reason %s", name, actual, test.expectedAction, test.expectedReason)
		}
	}
}

func TestDueTimeIsWhenBothThresholdsAreMet(t *testing.T) {
	observation := newTerminableObservation()
	observation.LastHeartbeatTime, observation.Status.System = timeAgo(100*time.Second), newImpairedCheck(70*time.Second)
	if actual, expected := Evaluate(observation, now).DueTime, now.Add(50*time.Second); !actual.Equal(expected) {
		t.Errorf("DueTime is %s, expected %s", actual, expected)
	}
}
