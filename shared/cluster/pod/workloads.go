package pod

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// ListWorkloads returns each pod's controller, or the pod itself if it has none. For a released pod it returns the
// ReplicaSet. It omits DaemonSet, mirror and terminal pods, whose removal disrupts no workload.
func ListWorkloads(pods ...*corev1.Pod) []ref.Object {
	var workloads []ref.Object
	for _, p := range pods {
		if IsDaemonOrMirror(p) || IsTerminal(p) {
			continue
		}
		workload, hasController := kube.GetController(p)
		if release := GetRelease(p); release.ReplicaSet != "" {
			workload = ref.Object{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: p.Namespace + "/" + release.ReplicaSet, UID: string(release.ReplicaSetUID)}
		} else if !hasController {
			workload = ref.Object{APIVersion: "v1", Kind: "Pod", Name: kube.NamespacedName(p), UID: string(p.UID)}
		}
		workloads = append(workloads, workload)
	}
	return workloads
}
