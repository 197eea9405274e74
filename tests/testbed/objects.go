package testbed

import (
	"fmt"
	"reflect"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Namespace is the default namespace of the objects that the testbed creates.
const Namespace = "default"

// Create creates typed objects, including any status. Like every Create method, it returns
// once the objects are in the API server's watch cache.
func (env *Environment) Create(t TB, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		requireNoError(t, env.createObject(object))
	}
}

func (env *Environment) createObject(object client.Object, options ...client.CreateOption) error {
	desiredStatus := getStatusField(object.DeepCopyObject().(client.Object))
	err := env.Client.Create(ctx, object, options...)
	// The API server discards the status on create for every kind but Node.
	if _, isNode := object.(*corev1.Node); err == nil && !isNode && desiredStatus.IsValid() && !desiredStatus.IsZero() {
		err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			getStatusField(object).Set(desiredStatus)
			err := env.Client.Status().Update(ctx, object)
			if apierrors.IsConflict(err) {
				_ = env.readObject(object)
			}
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("create %T %s: %w", object, object.GetName(), err)
	}
	return env.waitForCache(object)
}

func getStatusField(object client.Object) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName("Status")
}

// waitForCache reads object at its own resourceVersion, which blocks until the watch cache has that version.
func (env *Environment) waitForCache(object client.Object) error {
	return pollUntil(object.GetName()+" to appear in the watch cache", func() (bool, error) {
		minVersion := &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: object.GetResourceVersion()}}
		err := env.Client.Get(ctx, client.ObjectKeyFromObject(object), object, minVersion)
		if apierrors.IsTimeout(err) {
			return false, nil
		}
		return true, client.IgnoreNotFound(err)
	})
}

func (env *Environment) readObject(object client.Object) error {
	return env.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
}

// Exists refreshes object in place, and reports whether it exists.
func (env *Environment) Exists(t TB, object client.Object) bool {
	t.Helper()
	err := env.readObject(object)
	requireNoError(t, client.IgnoreNotFound(err))
	return err == nil
}

// Get refreshes object in place and returns it. It fails the test if object does not exist.
func Get[T client.Object](t TB, env *Environment, object T) T {
	t.Helper()
	requireNoError(t, env.readObject(object))
	return object
}

// Update refreshes object, calls mutate, and writes everything but the status. It retries on a conflict.
func (env *Environment) Update(t TB, object client.Object, mutate func()) {
	t.Helper()
	requireNoError(t, env.updateObject(object, mutate, func() error { return env.Client.Update(ctx, object) }))
}

// UpdateStatus refreshes object, calls mutate, and writes the status. It retries on a conflict.
func (env *Environment) UpdateStatus(t TB, object client.Object, mutate func()) {
	t.Helper()
	requireNoError(t, env.updateStatus(object, mutate))
}

func (env *Environment) updateStatus(object client.Object, mutate func()) error {
	return env.updateObject(object, mutate, func() error { return env.Client.Status().Update(ctx, object) })
}

func (env *Environment) updateObject(object client.Object, mutate func(), write func() error) error {
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := env.readObject(object); err != nil {
			return err
		}
		mutate()
		return write()
	})
	if err != nil {
		return err
	}
	return env.waitForCache(object)
}

// PatchStatus applies a JSON merge patch to object's status. patch may contain values that the Go type cannot decode, so object is not refreshed.
func (env *Environment) PatchStatus(t TB, object client.Object, patch string) {
	t.Helper()
	kind, err := env.Client.GroupVersionKindFor(object)
	requireNoError(t, err)
	untyped := &unstructured.Unstructured{}
	untyped.SetGroupVersionKind(kind)
	untyped.SetNamespace(object.GetNamespace())
	untyped.SetName(object.GetName())
	requireNoError(t, env.Client.Status().Patch(ctx, untyped, newMergePatch("%s", patch)))
	requireNoError(t, env.waitForCache(untyped))
}

// Delete requests the deletion of object, subject to its finalizers and grace period.
func (env *Environment) Delete(t TB, object client.Object, options ...client.DeleteOption) {
	t.Helper()
	requireNoError(t, client.IgnoreNotFound(env.Client.Delete(ctx, object, options...)))
	if env.Exists(t, object) {
		requireNoError(t, env.waitForCache(object))
		return
	}
	WaitUntil(t, object.GetName()+" to be removed from the watch cache", func() bool {
		cached := object.DeepCopyObject().(client.Object)
		err := env.Client.Get(ctx, client.ObjectKeyFromObject(object), cached, &client.GetOptions{Raw: &metav1.GetOptions{ResourceVersion: "0"}})
		return apierrors.IsNotFound(err) || cached.GetUID() != object.GetUID()
	})
}

// ForceDelete removes object's finalizers and deletes it with a grace period of zero.
func (env *Environment) ForceDelete(t TB, object client.Object) {
	t.Helper()
	requireNoError(t, client.IgnoreNotFound(env.Client.Patch(ctx, object, newMergePatch(`{"metadata":{"finalizers":null}}`))))
	env.Delete(t, object, client.GracePeriodSeconds(0))
}

func newMergePatch(format string, args ...any) client.Patch {
	return client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, format, args...))
}

// newOwnerReferences returns a single reference to owner. versionAndKind has the form "apps/v1 ReplicaSet".
func newOwnerReferences(versionAndKind string, owner metav1.Object) []metav1.OwnerReference {
	version, kind, _ := strings.Cut(versionAndKind, " ")
	return []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: owner.GetName(), UID: owner.GetUID()}}
}

// buildConcurrently calls build for each index below count, and returns the results in index order.
func buildConcurrently[T any](t TB, count int, build func(i int) (T, error)) []T {
	t.Helper()
	results := make([]T, count)
	var group errgroup.Group
	group.SetLimit(32)
	for i := range results {
		group.Go(func() (err error) {
			results[i], err = build(i)
			return err
		})
	}
	requireNoError(t, group.Wait())
	return results
}
