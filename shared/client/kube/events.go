package kube

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// Event contains the fields of a Kubernetes Event that callers set.
type Event struct {
	Object          ref.Object
	Reason, Message string
	IsWarning       bool
	At              time.Time
}

// RecordEvent creates a Kubernetes Event with a random name.
func (c *Client) RecordEvent(ctx context.Context, e Event) error {
	// The name is generated before the first attempt, so that a retry cannot create a duplicate.
	_, err := c.RecordEventOnce(ctx, string(uuid.NewUUID()), e)
	return err
}

// RecordEventOnce creates an Event named after key unless it exists, and reports whether this call created it. Of several
// concurrent callers, at most one gets true.
func (c *Client) RecordEventOnce(ctx context.Context, key string, e Event) (recorded bool, err error) {
	// An Event must be in its object's namespace, or in the default namespace if the object is cluster-scoped.
	namespace, name := e.Object.SplitName()
	eventType := corev1.EventTypeNormal
	if e.IsWarning {
		eventType = corev1.EventTypeWarning
	}
	_, err = newBuiltInResource[corev1.Event, corev1.EventList](c, "v1", "Event", "events").Create(ctx, &corev1.Event{
		Namespace: cmp.Or(namespace, metav1.NamespaceDefault), Name: FieldManager + "." + key,
		InvolvedObject: corev1.ObjectReference{
			APIVersion: e.Object.APIVersion, Kind: e.Object.Kind, Namespace: namespace, Name: name, UID: types.UID(e.Object.UID),
		},
		Type:           eventType,
		Reason:         e.Reason,
		Message:        fmt.Sprintf("%.1000s", e.Message),
		Source:         corev1.EventSource{Component: FieldManager},
		FirstTimestamp: metav1.NewTime(e.At), LastTimestamp: metav1.NewTime(e.At), Count: 1,
	})
	if apierrors.IsAlreadyExists(err) {
		return false, nil
	}
	return err == nil, err
}
