package kube

import (
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// unconnectedClient builds requests. It panics if one is sent.
var unconnectedClient = &Client{}

func TestValidateVersion(t *testing.T) {
	errCordoned := errors.New("cordoned")
	writer := unconnectedClient.Nodes().Guard(&corev1.Node{Name: "a", UID: "1"}, func(latest *corev1.Node) error {
		if latest.Spec.Unschedulable {
			return errCordoned
		}
		return nil
	})
	cordonedSpec := corev1.NodeSpec{Unschedulable: true}
	for name, test := range map[string]struct {
		latest        *corev1.Node
		expectedErr   error
		isStaleTarget bool
	}{
		"same UID":            {latest: &corev1.Node{Name: "a", UID: "1", ResourceVersion: "2"}},
		"deleted":             {expectedErr: ErrDeleted, isStaleTarget: true},
		"recreated":           {latest: &corev1.Node{Name: "a", UID: "2", Spec: cordonedSpec}, expectedErr: ErrRecreated, isStaleTarget: true},
		"ignore label true":   {latest: &corev1.Node{Name: "a", UID: "1", Labels: map[string]string{IgnoreLabel: "true"}}, expectedErr: ErrIgnored, isStaleTarget: true},
		"ignore label false":  {latest: &corev1.Node{Name: "a", UID: "1", Labels: map[string]string{IgnoreLabel: "false"}}},
		"failed precondition": {latest: &corev1.Node{Name: "a", UID: "1", Spec: cordonedSpec}, expectedErr: errCordoned},
	} {
		if err := writer.validateVersion(test.latest); !errors.Is(err, test.expectedErr) || IsStaleTarget(err) != test.isStaleTarget {
			t.Errorf("%s: got %v with IsStaleTarget %t, expected %v and %t", name, err, IsStaleTarget(err), test.expectedErr, test.isStaleTarget)
		}
	}
}

func TestFinalizersExceptDoesNotModifyTheObject(t *testing.T) {
	for _, test := range []struct{ removed, expected []string }{
		{nil, []string{"a", "b", "c"}},
		{[]string{"a", "other"}, []string{"b", "c"}},
		{[]string{"c", "b", "a"}, nil},
	} {
		node := &corev1.Node{Finalizers: []string{"a", "b", "c"}}
		if actual := FinalizersExcept(node, test.removed...); !slices.Equal(actual, test.expected) {
			t.Errorf("without %q: got %q, expected %q", test.removed, actual, test.expected)
		}
		if !slices.Equal(node.Finalizers, []string{"a", "b", "c"}) {
			t.Errorf("after removing %q: the original Node's finalizers are %q, expected [a b c]", test.removed, node.Finalizers)
		}
	}
}

func TestIsPartiallyDeleted(t *testing.T) {
	for name, test := range map[string]struct {
		pod      corev1.Pod
		expected bool
	}{
		"not terminating":               {},
		"graceful deletion":             {pod: corev1.Pod{DeletionGracePeriodSeconds: new(int64(30))}},
		"force delete with a finalizer": {pod: corev1.Pod{DeletionGracePeriodSeconds: new(int64(0)), Finalizers: []string{"a"}}},
		"interrupted force delete":      {pod: corev1.Pod{DeletionGracePeriodSeconds: new(int64(0))}, expected: true},
	} {
		if actual := IsPartiallyDeleted(&test.pod); actual != test.expected {
			t.Errorf("%s: got %t, expected %t", name, actual, test.expected)
		}
	}
}
