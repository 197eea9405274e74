package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/job/settings"
)

var now = time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)

func TestShouldContinue(t *testing.T) {
	plannedPolicy, noWait := predict.NewPolicy(settings.Drainer{}, predict.Rules{WaitsForExit: true}), predict.Policy{}
	forcedPolicy := predict.NewPolicy(settings.Drainer{}, predict.NewForcedRules(now, now.Add(time.Hour)))
	hook := forcedPolicy
	hook.EndsOnCompletion = true
	newBlocked := func(blocked BlockedPod, untilDue time.Duration) Status {
		blocked.Pod = cmp.Or(blocked.Pod, &corev1.Pod{})
		return Status{BlockedPods: []BlockedPod{blocked}, NextDueTime: now.Add(untilDue)}
	}
	blockedPod, permanent, queuedStatus := newBlocked(BlockedPod{}, time.Hour), newBlocked(BlockedPod{IsPermanent: true}, time.Hour), Status{Queue: &QueueStatus{}}
	tolerating := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}}
	lostKubelet := Status{TerminatingPods: []*corev1.Pod{{}}, LostHeartbeatTime: now}

	for name, test := range map[string]struct {
		state    loopState
		expected bool
	}{
		"recent change":                       {state: loopState{status: blockedPod, policy: forcedPolicy}, expected: true},
		"idle":                                {state: loopState{status: blockedPod, policy: forcedPolicy, isIdle: true}},
		"idle, manual":                        {state: loopState{status: blockedPod, policy: plannedPolicy, isIdle: true, isManual: true}, expected: true},
		"idle, with an action due soon":       {state: loopState{status: newBlocked(BlockedPod{}, time.Minute), policy: forcedPolicy, isIdle: true}, expected: true},
		"idle, with released pods":            {state: loopState{status: blockedPod, policy: forcedPolicy, isIdle: true, hasReleasedPods: true}, expected: true},
		"overdue, with released pods":         {state: loopState{status: blockedPod, policy: forcedPolicy, isIdle: true, hasReleasedPods: true, isOverdue: true}},
		"permanently blocked":                 {state: loopState{status: permanent, policy: plannedPolicy, isManual: true}},
		"permanently blocked, while settling": {state: loopState{status: permanent, policy: plannedPolicy, isSettling: true}, expected: true},
		"permanently blocked, with deadline":  {state: loopState{status: permanent, policy: forcedPolicy}, expected: true},
		"lost kubelet":                        {state: loopState{status: lostKubelet, policy: plannedPolicy, isManual: true}},
		"only a distant last call":            {state: loopState{status: newBlocked(BlockedPod{Decision: predict.Decision{Pod: tolerating, Reason: predict.Protected}}, time.Hour), policy: forcedPolicy}},
		"transient error":                     {state: loopState{err: context.DeadlineExceeded, policy: plannedPolicy}, expected: true},
		"transient error, idle":               {state: loopState{err: context.DeadlineExceeded, policy: plannedPolicy, isIdle: true}},
		"transient error, before a deadline":  {state: loopState{err: context.DeadlineExceeded, policy: forcedPolicy, isIdle: true}, expected: true},
		"permanent error":                     {state: loopState{err: aws.ErrNoCluster, policy: forcedPolicy}},
		"permanent error, in a hook":          {state: loopState{err: aws.ErrNoCluster, policy: hook}, expected: true},
		"queued, manual":                      {state: loopState{status: queuedStatus, policy: plannedPolicy, isManual: true, isIdle: true}, expected: true},
		"queued, with --no-wait":              {state: loopState{status: queuedStatus, policy: noWait, isManual: true}},
		"queued behind a stalled node":        {state: loopState{status: queuedStatus, policy: plannedPolicy, isManual: true, queue: queueState{isStalled: true}}},
		"queued behind a running node":        {state: loopState{status: queuedStatus, policy: noWait, isIdle: true, queue: queueState{hasRunningNode: true}}, expected: true},
		"queued, idle":                        {state: loopState{status: queuedStatus, policy: plannedPolicy, isIdle: true}},
	} {
		test.state.now, test.state.remainingTime, test.state.isStored = now, time.Minute, true
		if actual := shouldContinue(test.state); actual != test.expected {
			t.Errorf("%s: shouldContinue is %v, expected %v", name, actual, test.expected)
		}
		if test.state.remainingTime = 0; shouldContinue(test.state) {
			t.Errorf("%s: shouldContinue is true with remainingTime 0, expected false", name)
		}
	}
}

func TestPodIsRecurringOnlyAfterALatePodOfItsOwner(t *testing.T) {
	var tracker arrivalTracker
	// The lists are: before the scheduler saw the cordon, the first one after, one with a late pod, and one with its replacement.
	for index, expected := range [][]types.UID{nil, nil, nil, {"3"}} {
		p := &corev1.Pod{UID: types.UID(fmt.Sprint(index)), OwnerReferences: []metav1.OwnerReference{{UID: "owner", Controller: new(true)}}}
		isSettled := index > 0
		tracker.recordPods([]*corev1.Pod{p}, isSettled)
		if actual := sets.List(tracker.recurringPods); !slices.Equal(actual, expected) {
			t.Errorf("list %d: recurring pods are %v, expected %v", index, actual, expected)
		}
	}
}

func TestBatchViewListsTheNodesAhead(t *testing.T) {
	newCause := func(id string, index int, startedAt time.Time) state.Cause {
		return state.Cause{Kind: state.Operator, Batch: &state.Batch{ID: id, Index: index, StartedAt: startedAt}}
	}
	finishedCause := newCause("batch", 0, now)
	finishedCause.Done = true
	drains := map[string]predict.StoredDrain{}
	for name, causes := range map[string][]state.Cause{
		"finished": {finishedCause}, "started": {newCause("batch", 1, now)}, "earlier": {newCause("batch", 2, time.Time{})},
		"later": {newCause("batch", 5, time.Time{})}, "later-interrupted": {newCause("batch", 6, time.Time{}), {Kind: state.Interruption}},
		"other-batch": {newCause("other", 0, now)},
	} {
		drains[name] = predict.StoredDrain{Node: &metav1.PartialObjectMetadata{}, Record: state.Record{Causes: causes}}
	}

	view := newBatchView("own", newCause("batch", 4, time.Time{}), drains)

	if expected := []string{"earlier", "later-interrupted", "started"}; !slices.Equal(view.Nodes, expected) {
		t.Errorf("nodes are %v, expected %v", view.Nodes, expected)
	}
	if len(view.finished) != 1 || view.finished["finished"] == nil || !view.hasMissingPredecessor {
		t.Errorf("view is %+v, expected one finished member and a missing member with index 3", view)
	}
}
