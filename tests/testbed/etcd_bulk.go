package testbed

import (
	"encoding/json"
	"maps"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// operationsPerTransaction is etcd's default --max-txn-ops.
const operationsPerTransaction = 128

// PutInEtcd writes objects directly to etcd, overwriting any with the same name. It is much faster than Create,
// but skips validation, sets no UID or creationTimestamp, and does not wait for the watch cache; see WaitForCacheSync.
func (env *Environment) PutInEtcd(objects ...client.Object) error {
	for chunk := range slices.Chunk(objects, operationsPerTransaction) {
		var puts []map[string]etcdKeys
		for _, object := range chunk {
			kind, err := env.Client.GroupVersionKindFor(object)
			if err != nil {
				return err
			}
			mapping, err := env.Client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
			if err != nil {
				return err
			}
			object.GetObjectKind().SetGroupVersionKind(kind)
			value, err := json.Marshal(object)
			if err != nil {
				return err
			}
			key := path.Join(etcdPrefix(mapping.Resource), object.GetNamespace(), object.GetName())
			puts = append(puts, map[string]etcdKeys{"request_put": {Key: []byte(key), Value: value}})
		}
		if _, err := env.callEtcd("txn", map[string][]map[string]etcdKeys{"success": puts}); err != nil {
			return err
		}
	}
	return nil
}

// WaitForCacheSync waits until the watch cache matches etcd for kinds such as "Node" or "NodeClaim.karpenter.sh".
func (env *Environment) WaitForCacheSync(t TB, kinds ...string) {
	t.Helper()
	for _, kind := range kinds {
		mapping, err := env.Client.RESTMapper().RESTMapping(schema.ParseGroupKind(kind), "v1")
		requireNoError(t, err)
		listVersions := func(resourceVersion string) map[string]string {
			list, versions := &metav1.PartialObjectMetadataList{}, map[string]string{}
			list.SetGroupVersionKind(mapping.GroupVersionKind)
			requireNoError(t, env.Client.List(ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: resourceVersion}}))
			for _, item := range list.Items {
				versions[path.Join(item.Namespace, item.Name)] = item.ResourceVersion
			}
			return versions
		}
		WaitUntil(t, "the watch cache of "+kind+" to match etcd", func() bool { return maps.Equal(listVersions(""), listVersions("0")) })
	}
}
