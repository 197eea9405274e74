package cordon

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestExplainExpiry(t *testing.T) {
	now := time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)
	const earlier, recent = `"2027-01-02T14:00:00Z"`, `"2027-01-02T14:59:30Z"`
	for _, test := range []struct {
		record, drain string
		heartbeatAge  time.Duration
		isExpired     bool
	}{
		{`{"reason":"reaping","at":` + earlier + `}`, "", 0, true},
		{`{"reason":"stopped","at":` + earlier + `}`, "", 0, true},
		{`{"reason":"stopped","at":` + earlier + `}`, "", time.Minute, false},
		{`{"reason":"shutdown","at":` + earlier + `}`, "", 0, true},
		{`{"reason":"shutdown","at":` + recent + `}`, "", 0, false},
		{`{"reason":"interruption","at":` + earlier + `,"deadline":` + earlier + `}`, DrainFinished, 0, true},
		{`{"reason":"interruption","at":` + earlier + `,"deadline":` + earlier + `}`, DrainActive, 0, false},
		{`{"reason":"interruption","at":` + earlier + `,"deadline":` + recent + `}`, "", 0, false},
		{`{"reason":"planned-drain","at":` + earlier + `}`, "", 0, false},
		{`{"reason":"lifecycle-hook","at":` + earlier + `}`, DrainFinished, 0, false},
		{`{"reason":"maintenance","at":` + earlier + `}`, DrainFinished, 0, false},
	} {
		node := &corev1.Node{
			Annotations: map[string]string{Annotation: test.record}, Labels: map[string]string{DrainLabel: test.drain},
			Spec: corev1.NodeSpec{Unschedulable: true},
		}
		if explanation := ExplainExpiry(node, now.Add(-test.heartbeatAge), now); (explanation != "") != test.isExpired {
			t.Errorf("%+v: explanation is %q, expected non-empty to be %t", test, explanation, test.isExpired)
		}
	}
}
