package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// IgnoreLabel with the value "true" disables all writes to an object.
const IgnoreLabel = "nodemedic.io/ignore"

// IsIgnored reports whether object has IgnoreLabel set to "true".
func IsIgnored(object metav1.Object) bool { return object.GetLabels()[IgnoreLabel] == "true" }

// The errors for a write that GuardedWriter skips because its target is stale.
var (
	ErrDeleted   = errors.New("the object was already deleted")
	ErrRecreated = errors.New("the object was recreated with another UID")
	ErrIgnored   = errors.New("the object is labelled " + IgnoreLabel + "=true")
)

// IsStaleTarget reports whether a write was skipped because the object was deleted, recreated or labelled with IgnoreLabel.
func IsStaleTarget(err error) bool {
	return errors.Is(err, ErrDeleted) || errors.Is(err, ErrRecreated) || errors.Is(err, ErrIgnored)
}

// maxConflictAttempts is the number of consecutive conflicts after which a write fails.
const maxConflictAttempts = 8

// GuardedWriter is the only way to modify an object that a decision was based on. Each write is conditional on the version
// that was read. After a conflict it reads the object again, and retries only if the UID is unchanged and the precondition
// is still satisfied.
type GuardedWriter[T any, P Object[T]] struct {
	Object     P    // the latest observed version
	HasWritten bool // a write succeeded, or was suppressed by a dry run
	WriteCount int  // the number of such writes

	resource     Resource[T, P]
	precondition func(latest P) error
	deleted      bool
}

// Guard returns a GuardedWriter for object. precondition returns an error if a newer version invalidates the decision to
// write. It may be nil.
func (r Resource[T, P]) Guard(object P, precondition func(latest P) error) *GuardedWriter[T, P] {
	return &GuardedWriter[T, P]{Object: object, resource: r.InNamespace(object.GetNamespace()), precondition: precondition}
}

// Revalidate reads the object again, and checks its UID, IgnoreLabel and the precondition.
func (w *GuardedWriter[T, P]) Revalidate(ctx context.Context) error {
	latest, err := w.resource.Get(ctx, w.Object.GetName())
	if err != nil {
		return err
	}
	if err := w.validateVersion(latest); err != nil {
		return err
	}
	w.Object = latest
	return nil
}

// validateVersion returns an error if latest, which is nil for a deleted object, must not be written in place of Object.
func (w *GuardedWriter[T, P]) validateVersion(latest P) error {
	switch {
	case latest == nil:
		return w.resource.newStaleError(w.Object, ErrDeleted, "was already deleted")
	case latest.GetUID() != w.Object.GetUID():
		return w.resource.newStaleError(latest, ErrRecreated, fmt.Sprintf("was recreated: UID is %s, expected %s", latest.GetUID(), w.Object.GetUID()))
	case IsIgnored(latest):
		return w.resource.newIgnoredError(w.Object)
	case w.precondition != nil:
		return w.precondition(latest)
	}
	return nil
}

// staleError wraps ErrDeleted, ErrRecreated or ErrIgnored with a message that identifies the object.
type staleError struct {
	cause   error
	message string
}

func (e staleError) Error() string { return e.message }
func (e staleError) Unwrap() error { return e.cause }

func (r Resource[T, P]) newStaleError(object P, cause error, description string) error {
	return staleError{cause, r.kind + " " + NamespacedName(object) + " " + description}
}

func (r Resource[T, P]) newIgnoredError(object P) error {
	return r.newStaleError(object, ErrIgnored, "is labelled "+IgnoreLabel+"=true")
}

// Patch is a JSON merge patch: it modifies only the fields that it sets, and a nil map value removes the key.
type Patch struct {
	Metadata MetadataPatch   `json:"metadata"`
	Spec     json.RawMessage `json:"spec,omitempty"`
	Status   json.RawMessage `json:"status,omitempty"` // if set, the patch is sent to the status subresource
}

// MetadataPatch is the metadata of a Patch.
type MetadataPatch struct {
	ResourceVersion string                   `json:"resourceVersion"` // set by GuardedWriter
	Labels          map[string]*string       `json:"labels,omitempty"`
	Annotations     map[string]*string       `json:"annotations,omitempty"`
	Finalizers      *[]string                `json:"finalizers,omitempty"`
	OwnerReferences *[]metav1.OwnerReference `json:"ownerReferences,omitempty"`
	// ManagedFields with one empty entry clears the object's managedFields.
	ManagedFields []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
}

// NewAnnotationPatch returns a patch that sets the annotation key to value, or removes it if value is nil.
func NewAnnotationPatch(key string, value *string) *Patch {
	return &Patch{Metadata: MetadataPatch{Annotations: map[string]*string{key: value}}}
}

// Patch sends the patch that buildPatch returns for the latest version. If that is nil, nothing is sent.
func (w *GuardedWriter[T, P]) Patch(ctx context.Context, buildPatch func(P) *Patch) error {
	result, err := w.writeWithRetry(ctx, func() *apiRequest {
		patch := buildPatch(w.Object)
		if patch == nil {
			return nil
		}
		return new(w.resource.newPatchRequest(w.Object, patch))
	})
	return cmp.Or(err, w.storeResponse(result))
}

// newPatchRequest returns a request that applies patch only if the resource version is still that of object.
func (r Resource[T, P]) newPatchRequest(object P, patch *Patch) apiRequest {
	patch.Metadata.ResourceVersion = object.GetResourceVersion()
	request := r.newRequest(http.MethodPatch, "patch", object.GetName())
	request.contentType, request.body = string(types.MergePatchType), MustMarshalJSON(patch)
	if patch.Status != nil {
		request.path += "/status"
	}
	return request
}

// Delete deletes the object, unless it already has a deletion timestamp. Its finalizers still apply.
func (w *GuardedWriter[T, P]) Delete(ctx context.Context) error {
	result, err := w.writeWithRetry(ctx, func() *apiRequest {
		if w.Object.GetDeletionTimestamp() != nil {
			return nil
		}
		return w.newDeleteRequest(metav1.DeleteOptions{Preconditions: &metav1.Preconditions{
			UID: new(w.Object.GetUID()), ResourceVersion: new(w.Object.GetResourceVersion()),
		}})
	})
	w.deleted = err == nil
	if err != nil || len(w.Object.GetFinalizers()) == 0 {
		return err // without finalizers, the response may be a Status instead of the object
	}
	return w.storeResponse(result)
}

// RemoveFinalizers removes only the named finalizers, and only from an object that is being deleted. On any other object,
// its controller would add them again.
func (w *GuardedWriter[T, P]) RemoveFinalizers(ctx context.Context, names ...string) error {
	return w.Patch(ctx, func(object P) *Patch {
		remaining := FinalizersExcept(object, names...)
		if len(remaining) == len(object.GetFinalizers()) || object.GetDeletionTimestamp() == nil && !w.deleted {
			return nil
		}
		patch := &Patch{Metadata: MetadataPatch{Finalizers: &remaining}}
		if len(remaining) == 0 {
			// The server will delete the object without persisting it, so it can skip computing field ownership.
			patch.Metadata.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		}
		return patch
	})
}

// FinalizersExcept returns the finalizers of object that are not in names.
func FinalizersExcept(object metav1.Object, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool { return slices.Contains(names, name) })
}

func (w *GuardedWriter[T, P]) newDeleteRequest(options metav1.DeleteOptions) *apiRequest {
	request := w.resource.newRequest(http.MethodDelete, "delete", w.Object.GetName())
	request.body = MustMarshalJSON(options)
	return &request
}

// writeWithRetry sends the request that buildRequest returns, and rebuilds it after each conflict. The result is nil if
// nothing was sent.
func (w *GuardedWriter[T, P]) writeWithRetry(ctx context.Context, buildRequest func() *apiRequest) (*rest.Result, error) {
	if IsIgnored(w.Object) {
		return nil, w.resource.newIgnoredError(w.Object)
	}
	for attempt := 1; ; attempt++ {
		request := buildRequest()
		if request == nil {
			return nil, nil
		}
		result, err := w.resource.client.sendWithRetry(ctx, *request)
		if err == nil {
			w.HasWritten = true
			w.WriteCount++
			return result, nil
		}
		// A webhook can also return 404, so only a read confirms that the object was deleted.
		if isStale := apierrors.IsConflict(err) || apierrors.IsNotFound(err); !isStale || attempt == maxConflictAttempts {
			return nil, err
		}
		if err := w.Revalidate(ctx); err != nil {
			return nil, err
		}
	}
}

func (w *GuardedWriter[T, P]) storeResponse(result *rest.Result) error {
	if result == nil {
		return nil
	}
	written, err := w.resource.decodeObject(result)
	if err == nil {
		w.Object = written
	}
	return err
}
