package doctor

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/cluster/health"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/cluster/veto"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

var now = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func timeAgo(age time.Duration) time.Time { return now.Add(-age) }

// newOfflineDiagnosis returns a diagnosis that has a fixed clock and no clients.
func newOfflineDiagnosis() *diagnosis {
	return &diagnosis{Now: func() time.Time { return now }}
}

func TestEvaluatePod(t *testing.T) {
	finalizers := []string{"example.com/backup"}
	daemonSetOwner := []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Controller: new(true)}}
	for name, test := range map[string]struct {
		metadata                         metav1.ObjectMeta
		deletionAge                      time.Duration
		phase                            corev1.PodPhase
		isNodeMissing, isNodeUnavailable bool
		expectedReason                   report.Reason
		expectedFixPrefix                string
	}{
		"running":                        {},
		"terminating for 119s":           {deletionAge: 119 * time.Second},
		"terminating for 2m":             {deletionAge: 2 * time.Minute, expectedReason: report.PodStuckTerminating},
		"terminating on a reported node": {deletionAge: time.Hour, isNodeUnavailable: true},
		"opted out":                      {metadata: metav1.ObjectMeta{Labels: map[string]string{"nodemedic.io/ignore": "true"}}, deletionAge: time.Hour},
		"finalizer while running":        {metadata: metav1.ObjectMeta{Finalizers: finalizers}, deletionAge: time.Hour, expectedReason: report.PodStuckTerminating},
		"finalizer after succeeding": {
			metadata: metav1.ObjectMeta{Finalizers: finalizers}, deletionAge: time.Hour, phase: corev1.PodSucceeded, isNodeUnavailable: true,
			expectedReason: report.PodStuckTerminating, expectedFixPrefix: "kubectl patch",
		},
		"missing node":                  {isNodeMissing: true, expectedReason: report.PodOnMissingNode, expectedFixPrefix: "kubectl delete"},
		"missing node, DaemonSet pod":   {metadata: metav1.ObjectMeta{OwnerReferences: daemonSetOwner}, isNodeMissing: true},
		"missing node, phase Succeeded": {phase: corev1.PodSucceeded, isNodeMissing: true},
	} {
		p := &corev1.Pod{ObjectMeta: test.metadata, Spec: corev1.PodSpec{NodeName: "worker"}, Status: corev1.PodStatus{Phase: test.phase}}
		if test.deletionAge > 0 {
			p.DeletionTimestamp, p.DeletionGracePeriodSeconds = new(metav1.NewTime(timeAgo(test.deletionAge))), new(int64(30))
		}
		d := newOfflineDiagnosis()
		if test.isNodeUnavailable {
			d.unavailableNodes.insert("worker")
		}

		finding, isStuck := d.evaluatePod(p, test.isNodeMissing)

		isFixExpected := strings.HasPrefix(finding.Fix, test.expectedFixPrefix) && (finding.Fix == "") == (test.expectedFixPrefix == "")
		if finding.Reason != test.expectedReason || isStuck != (test.expectedReason != "") || !isFixExpected {
			t.Errorf("%s: got reason %q and fix %q, expected reason %q and fix prefix %q", name, finding.Reason, finding.Fix, test.expectedReason, test.expectedFixPrefix)
		}
	}
}

func TestFindPendingStage(t *testing.T) {
	const launched = `"providerID":"aws:///us-west-2a/i-0123456789abcdef0"`
	for name, test := range map[string]struct {
		status   string
		expected report.Reason
	}{
		"no providerID":          {`{}`, report.ClaimNotLaunched},
		"no conditions":          {`{` + launched + `}`, ""},
		"first incomplete stage": {`{` + launched + `,"conditions":[{"type":"Initialized","status":"Unknown"},{"type":"Registered","status":"False"}]}`, report.ClaimNotRegistered},
		"not initialized":        {`{` + launched + `,"conditions":[{"type":"Registered","status":"True"},{"type":"Initialized","status":"Unknown"}]}`, report.ClaimNotInitialized},
		"initialized":            {`{` + launched + `,"conditions":[{"type":"Initialized","status":"True"}]}`, ""},
	} {
		var nodeClaim karpenter.NodeClaim
		if err := json.Unmarshal([]byte(`{"status":`+test.status+`}`), &nodeClaim); err != nil {
			t.Fatal(err)
		}
		if pendingStage, isPending := findPendingStage(&nodeClaim); pendingStage.stage.reason != test.expected || isPending != (test.expected != "") {
			t.Errorf("%s: got reason %q, expected %q", name, pendingStage.stage.reason, test.expected)
		}
	}
}

func TestListOrphanCandidates(t *testing.T) {
	newInstance := func(id instance.ID, tag string, age time.Duration) instance.Instance {
		return instance.Instance{ID: id, State: instance.Running, LaunchTime: timeAgo(age), PrivateDNSName: "ip-" + string(id) + ".ec2.internal", Tags: map[string]string{tag: "any"}}
	}
	stoppedInstance := newInstance("stopped", karpenter.NodePoolLabel, time.Hour)
	stoppedInstance.State = instance.Stopped
	instances := []instance.Instance{
		newInstance("owned", karpenter.NodePoolLabel, time.Hour),
		newInstance("unowned", karpenter.NodePoolLabel, launchGracePeriod),
		newInstance("launching", karpenter.NodePoolLabel, launchGracePeriod-time.Second),
		newInstance("joined", veto.AutoScalingGroupTag, time.Hour),
		newInstance("unjoined", veto.AutoScalingGroupTag, joinTimeout),
		newInstance("joining", veto.AutoScalingGroupTag, joinTimeout-time.Second),
		newInstance("unmanaged", "Name", time.Hour),
		stoppedInstance,
	}
	for name, test := range map[string]struct {
		areListsRead bool
		expected     []instance.ID
	}{
		"lists read":   {areListsRead: true, expected: []instance.ID{"unowned", "unjoined"}},
		"lists failed": {},
	} {
		d := newOfflineDiagnosis()
		d.getInstances = func() ([]instance.Instance, bool) { return instances, true }
		d.getNodes = func() (nodeSummary, bool) {
			return nodeSummary{names: sets.New("ip-joined.example.com")}, test.areListsRead
		}
		d.getNodeClaims = func() (nodeClaimSummary, bool) {
			return nodeClaimSummary{instanceIDs: sets.New[instance.ID]("owned")}, test.areListsRead
		}
		var actual []instance.ID
		for _, candidate := range d.listOrphanCandidates() {
			actual = append(actual, candidate.ID)
		}
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s: got %v, expected %v", name, actual, test.expected)
		}
	}
}

func TestBuildUnownedFinding(t *testing.T) {
	for name, test := range map[string]struct {
		orphan            orphanedInstance
		expectedReason    report.Reason
		expectedFixPrefix string
		expectedRelated   []report.Object
	}{
		"has a Node":     {orphanedInstance{nodeName: "worker"}, report.UnownedNode, "nodemedic drain", newNodeRefs("worker")},
		"adopted a Node": {orphanedInstance{adoptedNodeName: "old"}, report.NameReused, "kubectl describe node old", newNodeRefs("old")},
		"managed":        {orphanedInstance{Managed: true}, report.UnownedInstance, "aws ec2 describe-instance-status", nil},
		"no Node":        {orphanedInstance{}, report.UnownedInstance, "aws ec2 terminate-instances", nil},
	} {
		actual := newOfflineDiagnosis().buildUnownedFinding(&test.orphan, "us-west-2")
		if actual.Reason != test.expectedReason || !strings.HasPrefix(actual.Fix, test.expectedFixPrefix) || !slices.Equal(actual.Related, test.expectedRelated) {
			t.Errorf("%s: got %+v, expected %+v", name, actual, test)
		}
	}
}

func TestIsTransient(t *testing.T) {
	for name, test := range map[string]struct {
		action       health.Action
		heartbeatAge time.Duration
		deletionTime time.Time
		expected     bool
	}{
		"one missed heartbeat": {action: health.ActionReport, heartbeatAge: 20 * time.Second, expected: true},
		"no heartbeat for 1m":  {action: health.ActionReport, heartbeatAge: time.Minute},
		"stuck deleting":       {action: health.ActionReport, heartbeatAge: 20 * time.Second, deletionTime: timeAgo(time.Hour)},
		"awaiting a recheck":   {action: health.ActionRecheck, expected: true},
		"terminated":           {action: health.ActionDelete, heartbeatAge: 20 * time.Second},
	} {
		assessment := &health.Assessment{
			Action: test.action, ObservedAt: now,
			Observation: health.Observation{HasNode: true, LastHeartbeatTime: timeAgo(test.heartbeatAge), DeletionTime: test.deletionTime},
		}
		if actual := isTransient(assessment); actual != test.expected {
			t.Errorf("%s: got %t, expected %t", name, actual, test.expected)
		}
	}
}

func TestBuildAffinityQueries(t *testing.T) {
	require := func(key string, operator corev1.NodeSelectorOperator, values ...string) []corev1.NodeSelectorRequirement {
		return []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}
	}
	for name, test := range map[string]struct {
		terms    []corev1.NodeSelectorTerm
		expected affinityQueries
	}{
		"label":          {[]corev1.NodeSelectorTerm{{MatchExpressions: require("zone", "In", "a", "b")}}, affinityQueries{{Labels: "zone in (a,b)"}}},
		"field":          {[]corev1.NodeSelectorTerm{{MatchFields: require("metadata.name", "In", "worker")}}, affinityQueries{{Fields: "metadata.name=worker"}}},
		"other operator": {[]corev1.NodeSelectorTerm{{MatchExpressions: require("zone", "NotIn", "a")}}, affinityQueries{{}}},
		"two terms": {
			[]corev1.NodeSelectorTerm{{MatchExpressions: require("zone", "In", "a")}, {MatchExpressions: require("rack", "In", "1")}},
			affinityQueries{{Labels: "zone in (a)"}, {Labels: "rack in (1)"}},
		},
	} {
		pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: test.terms}}}}
		if actual := buildAffinityQueries(pv); !slices.Equal(actual, test.expected) {
			t.Errorf("%s: got %q, expected %q", name, actual, test.expected)
		}
	}
}

func TestBuildKubectlCommand(t *testing.T) {
	for object, expected := range map[report.Object]string{
		{Kind: "Node", Name: "worker"}:     "kubectl describe node worker",
		{Kind: "Pod", Name: "shop/web"}:    "kubectl describe pod -n shop web",
		{Kind: "pdb", Name: "shop/-h"}:     "kubectl describe pdb -n shop -- -h",
		{Kind: "pdb", Name: "shop/a; b c"}: "kubectl describe pdb -n shop 'a; b c'",
	} {
		if actual := buildKubectlCommand("describe", object); actual != expected {
			t.Errorf("got %q, expected %q", actual, expected)
		}
	}
}
