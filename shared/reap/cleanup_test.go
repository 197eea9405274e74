package reap

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
)

func TestIsPreconditionFailure(t *testing.T) {
	for err, expected := range map[error]bool{
		errHeartbeatReceived: true, kube.ErrDeleted: true, kube.ErrRecreated: true, kube.ErrIgnored: true,
		errServer: false, context.DeadlineExceeded: false,
	} {
		if actual := isPreconditionFailure(fmt.Errorf("patch Node worker: %w", err)); actual != expected {
			t.Errorf("%v: got %t, expected %t", err, actual, expected)
		}
	}
}

func TestCheckNoStatusUpdate(t *testing.T) {
	newNode := func(status corev1.ConditionStatus, heartbeatTime time.Time) *corev1.Node {
		condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.NewTime(heartbeatTime)}
		return &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{condition}}}
	}
	for name, testCase := range map[string]struct {
		latest   *corev1.Node
		expected error
	}{
		"unchanged":                   {newNode(corev1.ConditionTrue, testTime), nil},
		"node controller set Unknown": {newNode(corev1.ConditionUnknown, testTime), nil},
		"new heartbeat":               {newNode(corev1.ConditionTrue, testTime.Add(time.Second)), errHeartbeatReceived},
		"heartbeat from a slow clock": {newNode(corev1.ConditionTrue, testTime.Add(-time.Hour)), errHeartbeatReceived},
	} {
		if err := checkNoStatusUpdate(newNode(corev1.ConditionTrue, testTime), testCase.latest); !errors.Is(err, testCase.expected) {
			t.Errorf("%s: got error %v, expected %v", name, err, testCase.expected)
		}
	}
}

func TestOptionalStepIsSkippedOnlyAfterASlowFailure(t *testing.T) {
	for name, testCase := range map[string]struct {
		latency            time.Duration
		err                error
		expectedWriteCount int
	}{
		"fast failure":              {0, errServer, 2},
		"slow success":              {kube.SlowResponseThreshold, nil, 2},
		"slow precondition failure": {kube.SlowResponseThreshold, kube.ErrRecreated, 2},
		"slow failure":              {kube.SlowResponseThreshold, errServer, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var step optionalStep
				writeCount := 0
				for range 2 {
					err := step.tryWrite(t.Context(), func(context.Context) error {
						writeCount++
						time.Sleep(testCase.latency)
						return testCase.err
					})
					if !errors.Is(err, testCase.err) {
						t.Errorf("got error %v, expected %v", err, testCase.err)
					}
				}
				if writeCount != testCase.expectedWriteCount {
					t.Errorf("got %d writes, expected %d", writeCount, testCase.expectedWriteCount)
				}
			})
		})
	}
}

func TestCheckStillStopped(t *testing.T) {
	assessedInstance := instance.Instance{ID: testInstanceID, State: instance.Stopped, LaunchTime: testTime}
	for name, testCase := range map[string]struct {
		current             instance.Instance
		lookupErr, expected error
	}{
		"unchanged":                 {current: assessedInstance},
		"started":                   {current: instance.Instance{State: "pending", LaunchTime: testTime}, expected: errRestarted},
		"started and stopped again": {current: instance.Instance{State: instance.Stopped, LaunchTime: testTime.Add(time.Minute)}, expected: errRestarted},
		"unlisted":                  {expected: errRestarted},
		"lookup error":              {lookupErr: errServer, expected: errServer},
	} {
		lookup := instance.LookupResult{
			Instances: map[instance.ID]instance.Instance{testInstanceID: testCase.current},
			Errors:    map[instance.ID]error{testInstanceID: testCase.lookupErr},
		}
		if err := checkStillStopped(assessedInstance, lookup); !errors.Is(err, testCase.expected) {
			t.Errorf("%s: got error %v, expected %v", name, err, testCase.expected)
		}
	}
}
