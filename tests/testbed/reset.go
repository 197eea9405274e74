package testbed

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// resetKinds lists the kinds that Reset deletes. Owners precede the dependents that they would recreate.
var resetKinds = []string{
	"ValidatingWebhookConfiguration.admissionregistration.k8s.io", "MutatingWebhookConfiguration.admissionregistration.k8s.io",
	"Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "DaemonSet.apps", "ControllerRevision.apps", "Job.batch",
	"PodDisruptionBudget.policy", "Pod", "Node", "Lease.coordination.k8s.io",
	"PersistentVolumeClaim", "PersistentVolume", "VolumeAttachment.storage.k8s.io", "CSINode.storage.k8s.io", "CSIDriver.storage.k8s.io",
	"NodeClaim.karpenter.sh", "NodePool.karpenter.sh", "EC2NodeClass.karpenter.k8s.aws", "ConfigMap", "Secret", "Event",
}

// Kubernetes recreates its own Leases and ConfigMaps, and Events have no watch cache.
var systemPopulatedKinds = []string{"Lease.coordination.k8s.io", "ConfigMap", "Event"}

// Reset prepares the Environment for a test. It stops the Lambdas, the APIProxy and the kubelets, empties the fake AWS
// account, clears every fault, and deletes objects regardless of their finalizers. Namespaces, RBAC, CRDs and
// the admission policies of infra/kubernetes remain.
func (env *Environment) Reset(t TB) {
	t.Helper()
	requireNoError(t, env.resetCleanups.runAll())
	env.AWS.Reset()
	env.startupOverrides.Clear()
	env.tokenWebhook.resetRevocation()
	for _, name := range resetKinds {
		requireNoError(t, env.deleteAllOfKind(name))
	}
	requireNoError(t, env.removeAddedPolicies())
	requireNoError(t, env.beginTest())
}

func (env *Environment) beginTest() error {
	env.AWS.UpdateCluster(func(c *fakeaws.Cluster) {
		*c = fakeaws.Cluster{Name: ClusterName, Endpoint: env.serverURL(), CA: env.Config.CAData}
	})
	env.resetCleanups.pushFunc(env.stopHeartbeats)
	if env.options.Controllers {
		return env.startKubelets()
	}
	return nil
}

// deleteAllOfKind deletes a key range in etcd, which takes one call for any number of objects and bypasses finalizers.
func (env *Environment) deleteAllOfKind(name string) error {
	mapping, err := env.Client.RESTMapper().RESTMapping(schema.ParseGroupKind(name), "v1")
	if meta.IsNoMatchError(err) {
		return nil
	} else if err != nil {
		return err
	}
	prefix := etcdPrefix(mapping.Resource)
	return pollUntil("every "+name+" to be removed from the watch cache", func() (bool, error) {
		// "0" is the byte after "/".
		_, err := env.callEtcd("deleterange", etcdKeys{Key: []byte(prefix + "/"), RangeEnd: []byte(prefix + "0")})
		if err != nil || name == "Event" {
			return true, err
		}
		cached := &metav1.PartialObjectMetadataList{}
		cached.SetGroupVersionKind(mapping.GroupVersionKind)
		err = env.Client.List(ctx, cached, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
		return !slices.ContainsFunc(cached.Items, func(o metav1.PartialObjectMetadata) bool {
			return !slices.Contains(systemPopulatedKinds, name) || o.Namespace == leaseNamespace
		}), err
	})
}
