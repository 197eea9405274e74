package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
)

// Deployments returns the resource for the Deployments of all namespaces.
func (c *Client) Deployments() Resource[appsv1.Deployment, *appsv1.Deployment] {
	return newBuiltInResource[appsv1.Deployment, appsv1.DeploymentList](c, "apps/v1", "Deployment", "deployments")
}

// StatefulSets returns the resource for the StatefulSets of all namespaces.
func (c *Client) StatefulSets() Resource[appsv1.StatefulSet, *appsv1.StatefulSet] {
	return newBuiltInResource[appsv1.StatefulSet, appsv1.StatefulSetList](c, "apps/v1", "StatefulSet", "statefulsets")
}

// Services returns the resource for the Services of all namespaces.
func (c *Client) Services() Resource[corev1.Service, *corev1.Service] {
	return newBuiltInResource[corev1.Service, corev1.ServiceList](c, "v1", "Service", "services")
}

// OwnLeases returns the resource for the Leases in OwnNamespace.
func (c *Client) OwnLeases() Resource[coordinationv1.Lease, *coordinationv1.Lease] {
	return c.NodeLeases().InNamespace(OwnNamespace)
}
