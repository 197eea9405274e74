package workload

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

// Read returns the current state of the workload that key names.
func Read(ctx context.Context, cluster *kube.Client, key Key) (Snapshot, error) {
	snapshot, err := readController(ctx, cluster, key)
	if err != nil || snapshot.IsDeleted {
		return snapshot, err
	}
	var query kube.Query
	if snapshot.Workload != nil {
		query.Labels = metav1.FormatLabelSelector(snapshot.Workload.Selector())
	}
	err = cluster.Pods().InNamespace(key.Namespace).ForEach(ctx, query, func(p *corev1.Pod) {
		if pod.IsActive(p) && GetKey(p) == key {
			snapshot.Pods = append(snapshot.Pods, p)
		}
	})
	return snapshot, err
}

func readController(ctx context.Context, cluster *kube.Client, key Key) (Snapshot, error) {
	switch {
	case key.IsDeployment():
		object, err := cluster.Deployments().InNamespace(key.Namespace).Get(ctx, key.Name)
		if object == nil {
			return Snapshot{IsDeleted: err == nil}, err
		}
		return Snapshot{Workload: Deployment{object}}, nil
	case key.APIVersion == "apps/v1" && key.Kind == "StatefulSet":
		object, err := cluster.StatefulSets().InNamespace(key.Namespace).Get(ctx, key.Name)
		if object == nil {
			return Snapshot{IsDeleted: err == nil}, err
		}
		return Snapshot{Workload: StatefulSet{object}}, nil
	}
	return Snapshot{}, nil
}
