package workload

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Deployment implements Workload.
type Deployment struct{ Object *appsv1.Deployment }

func (d Deployment) DesiredReplicas() int            { return int(*d.Object.Spec.Replicas) }
func (d Deployment) Selector() *metav1.LabelSelector { return d.Object.Spec.Selector }

func (d Deployment) MinReadyDuration() time.Duration {
	return time.Duration(d.Object.Spec.MinReadySeconds) * time.Second
}

func (d Deployment) AllowsSurge() bool {
	spec := d.Object.Spec
	if d.Object.DeletionTimestamp != nil || spec.Strategy.RollingUpdate == nil || spec.Template.Spec.NodeName != "" {
		return false
	}
	maxSurge, err := intstr.GetScaledValueFromIntOrPercent(spec.Strategy.RollingUpdate.MaxSurge, d.DesiredReplicas(), true)
	return err == nil && maxSurge > 0
}

func (d Deployment) CreationFailure() string {
	for _, condition := range d.Object.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return condition.Reason + ": " + condition.Message
		}
	}
	return ""
}

func (d Deployment) ControllerReference() metav1.OwnerReference {
	return newControllerReference(d.Object, "Deployment")
}

// StatefulSet implements Workload. Its pods have unique identities, so it never surges.
type StatefulSet struct{ Object *appsv1.StatefulSet }

func (s StatefulSet) DesiredReplicas() int            { return int(*s.Object.Spec.Replicas) }
func (s StatefulSet) Selector() *metav1.LabelSelector { return s.Object.Spec.Selector }
func (StatefulSet) AllowsSurge() bool                 { return false }
func (StatefulSet) CreationFailure() string           { return "" }

func (s StatefulSet) MinReadyDuration() time.Duration {
	return time.Duration(s.Object.Spec.MinReadySeconds) * time.Second
}

func (s StatefulSet) ControllerReference() metav1.OwnerReference {
	return newControllerReference(s.Object, "StatefulSet")
}

// newControllerReference omits BlockOwnerDeletion, which would need permission to update the owner's finalizers.
func newControllerReference(owner metav1.Object, kind string) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}
}
