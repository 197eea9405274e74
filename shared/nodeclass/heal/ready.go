package heal

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
)

const (
	readyCondition    = "Ready"
	readyPollInterval = 250 * time.Millisecond
)

// IsReady reports whether Ready is True for the current generation. Early Karpenter releases omit observedGeneration.
func IsReady(class *karpenter.NodeClass) bool {
	ready := meta.FindStatusCondition(class.Status.Conditions, readyCondition)
	return ready != nil && ready.Status == metav1.ConditionTrue && (ready.ObservedGeneration == 0 || ready.ObservedGeneration >= class.Generation)
}

// WaitForReady polls the named class until it is Ready or deleted, or waitDeadline passes. It returns the last version read.
func WaitForReady(ctx context.Context, client *kube.Client, name string, waitDeadline time.Time) (class *karpenter.NodeClass, err error) {
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(waitDeadline.Add(time.Second)) {
		waitDeadline = deadline.Add(-time.Second)
	}
	err = wait.PollUntilContextCancel(ctx, readyPollInterval, true, func(ctx context.Context) (done bool, err error) {
		class, err = karpenter.NodeClasses(client).Get(ctx, name)
		return class == nil || IsReady(class) || time.Now().After(waitDeadline), err
	})
	return class, err
}
