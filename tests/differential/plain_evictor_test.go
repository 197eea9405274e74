package differential

import (
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const evictionRetryInterval = 2 * time.Second

// plainEvictor is the reference implementation of what the model describes.
type plainEvictor struct{}

func (plainEvictor) startDrain(s *scenario) {
	node := s.drainedNode.Object()
	env.Update(s.t, node, func() { node.Spec.Unschedulable = true })
	for _, d := range s.draws {
		for _, pod := range s.recorder.listEvents(d).listPods() {
			if pod.nodeName == node.Name && !d.isProtected() {
				s.background.Go(func() { evictWithRetries(s, pod) })
			}
		}
	}
}

func (plainEvictor) isFinished(s *scenario) bool { return s.hasTimeElapsed() }

func evictWithRetries(s *scenario, pod podState) {
	eviction := &policyv1.Eviction{Namespace: s.namespace, Name: pod.name, DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.uid))}
	for !s.hasTimeElapsed() && apierrors.IsTooManyRequests(env.Kube.CoreV1().Pods(s.namespace).EvictV1(s.t.Context(), eviction)) {
		time.Sleep(evictionRetryInterval)
	}
}
