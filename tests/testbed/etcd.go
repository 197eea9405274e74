package testbed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// etcdKeys is the body of a put or range request in etcd's JSON gateway.
type etcdKeys struct {
	Key      []byte `json:"key"`
	RangeEnd []byte `json:"range_end,omitempty"`
	Value    []byte `json:"value,omitempty"`
}

type etcdResponse struct {
	Header    struct{ Revision string }
	Succeeded bool
	Deleted   string
	KVs       []etcdKeys
}

func (env *Environment) callEtcd(operation string, request any) (result etcdResponse, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return result, err
	}
	response, err := http.Post(env.etcdURL+"/v3/kv/"+operation, "application/json", bytes.NewReader(body))
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil {
		return result, err
	}
	if response.StatusCode != http.StatusOK {
		return result, fmt.Errorf("etcd %s: %s", operation, body)
	}
	return result, json.Unmarshal(body, &result)
}

// etcdPrefix returns the etcd key prefix under which the API server stores resource.
func etcdPrefix(resource schema.GroupVersionResource) string {
	switch {
	case resource.Resource == "nodes":
		return "/registry/minions"
	case strings.Contains(resource.Group, "karpenter"):
		return path.Join("/registry", resource.Group, resource.Resource)
	}
	return "/registry/" + resource.Resource
}

func (env *Environment) etcdKey(object client.Object) ([]byte, error) {
	kind, err := env.Client.GroupVersionKindFor(object)
	if err != nil {
		return nil, err
	}
	mapping, err := env.Client.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	return []byte(path.Join(etcdPrefix(mapping.Resource), object.GetNamespace(), object.GetName())), nil
}

// Backdate sets object's creationTimestamp to age ago, and refreshes object.
func (env *Environment) Backdate(t TB, object client.Object, age time.Duration) {
	t.Helper()
	requireNoError(t, env.backdateCreation(object, age))
}

func (env *Environment) backdateCreation(object client.Object, age time.Duration) error {
	return env.rewriteInEtcd(object, func(stored client.Object) { stored.SetCreationTimestamp(timeAgo(age)) })
}

// BackdateDeletion marks object as deleted age ago and still terminating, because of a finalizer or, for a pod,
// its kubelet. It refreshes object.
func (env *Environment) BackdateDeletion(t TB, object client.Object, age time.Duration) {
	t.Helper()
	requireNoError(t, env.backdateDeletion(object, age))
}

func (env *Environment) backdateDeletion(object client.Object, age time.Duration) error {
	return env.rewriteInEtcd(object, func(stored client.Object) {
		// Only a pod has a grace period, and its deletionTimestamp is the end of that period.
		graceSeconds, _, _ := unstructured.NestedInt64(stored.(*unstructured.Unstructured).Object, "spec", "terminationGracePeriodSeconds")
		stored.SetDeletionGracePeriodSeconds(&graceSeconds)
		stored.SetDeletionTimestamp(new(timeAgo(age - time.Duration(graceSeconds)*time.Second)))
		if stored.GetCreationTimestamp().After(timeAgo(age).Time) {
			stored.SetCreationTimestamp(timeAgo(age + time.Hour))
		}
	})
}

// rewriteInEtcd modifies server-owned fields by replacing object in etcd. It stores JSON, which the API server
// decodes as well as protobuf.
func (env *Environment) rewriteInEtcd(object client.Object, mutate func(stored client.Object)) error {
	kind, err := env.Client.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	key, err := env.etcdKey(object)
	if err != nil {
		return err
	}
	return pollUntil("the update of etcd key "+string(key), func() (bool, error) {
		stored := &unstructured.Unstructured{}
		stored.SetGroupVersionKind(kind)
		if err := env.Client.Get(ctx, client.ObjectKeyFromObject(object), stored); err != nil {
			return false, err
		}
		revision := stored.GetResourceVersion()
		stored.SetResourceVersion("")
		mutate(stored)
		value, err := stored.MarshalJSON()
		if err != nil {
			return false, err
		}
		result, err := env.callEtcd("txn", map[string][]map[string]any{
			"compare": {{"key": key, "target": "MOD", "mod_revision": revision}},
			"success": {{"request_put": etcdKeys{Key: key, Value: value}}},
		})
		if err != nil || !result.Succeeded {
			return false, err
		}
		object.SetResourceVersion(result.Header.Revision)
		return true, env.waitForCache(object)
	})
}

func timeAgo(age time.Duration) metav1.Time { return metav1.NewTime(time.Now().Add(-age)) }
