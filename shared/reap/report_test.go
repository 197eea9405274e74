package reap

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/machine"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// newTestCleanup returns a cleanup of a Node without volumes, for which reporting makes no API call.
func newTestCleanup(reason report.Reason) (cleanup, *[]report.Entry) {
	r, entries := newTestReaper()
	node := &corev1.Node{Name: "worker"}
	assessment := &health.Assessment{Machine: &machine.Machine{ID: testInstanceID, Node: node}, Reason: reason}
	return cleanup{reaper: r, Assessment: assessment, node: &kube.GuardedWriter[corev1.Node, *corev1.Node]{Object: node}}, entries
}

// newWrittenDeletion returns the successful deletion of a pod.
func newWrittenDeletion() []*podDeletion {
	deletion := newFinishedDeletion(newPod("StatefulSet"), nil)
	deletion.pod.HasWritten = true
	return []*podDeletion{deletion}
}

var (
	partlyReapedKey = entryKey{outcome: report.Changed, reason: report.PartlyReaped}
	stillHeardKey   = entryKey{outcome: report.Finding, reason: report.StillHeard}
)

func TestReportOutcome(t *testing.T) {
	for name, testCase := range map[string]struct {
		mutate   func(*removal)
		expected []entryKey
	}{
		"Node deleted": {
			func(m *removal) { m.deleted = true },
			[]entryKey{{report.Changed, report.InstanceTerminated, report.NodeReaped}},
		},
		"dry run": {
			func(m *removal) { m.deleted, m.Mode.DryRun = true, true },
			[]entryKey{{report.Planned, report.InstanceTerminated, report.NodeReaped}},
		},
		"no write": {
			func(*removal) {},
			[]entryKey{{outcome: report.Skipped, reason: report.NothingLeft}},
		},
		"new pod on an announced Node": {
			func(m *removal) {
				m.deletions, m.Node.Annotations = newWrittenDeletion(), map[string]string{reapedAnnotation: ""}
			},
			[]entryKey{{outcome: report.Changed, reason: report.LeftoversRemoved}},
		},
		"detach already requested": {
			func(m *removal) {
				m.Node, m.node, m.OrphanedVolumes = nil, nil, &machine.OrphanedVolumes{DetachRequested: true}
			},
			[]entryKey{{outcome: report.Finding, reason: report.VolumeNotDetached}},
		},
		"error before any write": {
			func(m *removal) { m.err = errServer },
			[]entryKey{failureKey},
		},
		"error after a Node patch": {
			func(m *removal) { m.err, m.node.HasWritten = errServer, true },
			[]entryKey{partlyReapedKey, failureKey},
		},
		"heartbeat after a Node patch": {
			func(m *removal) { m.err, m.node.HasWritten = errHeartbeatReceived, true },
			[]entryKey{stillHeardKey},
		},
		"heartbeat after a pod deletion": {
			func(m *removal) { m.err, m.deletions = errHeartbeatReceived, newWrittenDeletion() },
			[]entryKey{partlyReapedKey, stillHeardKey},
		},
		"Node recreated": {
			func(m *removal) { m.err = kube.ErrRecreated },
			[]entryKey{{outcome: report.Skipped, reason: report.Overtaken}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, entries := newTestCleanup(report.InstanceTerminated)
			m := &removal{cleanup: c}
			testCase.mutate(m)
			m.reportOutcome(t.Context())
			assertEntries(t, *entries, testCase.expected)
		})
	}
}

func TestReportStopped(t *testing.T) {
	for name, testCase := range map[string]struct {
		deletions    []*podDeletion
		detachFailed bool
		err          error
		expected     []entryKey
	}{
		"no write":      {},
		"pod deleted":   {deletions: newWrittenDeletion(), expected: []entryKey{{report.Changed, report.InstanceStopped, report.NodeFreed}}},
		"detach failed": {deletions: newWrittenDeletion(), detachFailed: true, expected: []entryKey{partlyReapedKey}},
		"one of two pod deletions failed": {
			deletions: append(newWrittenDeletion(), newFinishedDeletion(newPod("StatefulSet"), errServer)),
			expected:  []entryKey{partlyReapedKey, failureKey},
		},
		"restarted": {err: errRestarted, expected: []entryKey{{outcome: report.Skipped, reason: report.Alive}}},
		"heartbeat": {err: errHeartbeatReceived, expected: []entryKey{stillHeardKey}},
	} {
		t.Run(name, func(t *testing.T) {
			c, entries := newTestCleanup(report.InstanceStopped)
			c.deletions, c.detachFailed = testCase.deletions, testCase.detachFailed
			c.reportStopped(t.Context(), testCase.err)
			assertEntries(t, *entries, testCase.expected)
		})
	}
}
