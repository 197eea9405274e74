package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodemedic/nodemedic/shared/util/ref"
)

const (
	jsonMediaType         = "application/json"
	protobufMediaType     = "application/vnd.kubernetes.protobuf"
	metadataListMediaType = protobufMediaType + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	pageSize              = 500
)

// Object is a pointer to a Kubernetes object of type T.
type Object[T any] interface {
	*T
	metav1.Object
}

// Resource reads and creates objects of one kind. Existing objects are modified through Guard.
type Resource[T any, P Object[T]] struct {
	client                   *Client
	apiVersion, kind, plural string
	namespace                string
	// newList is nil for a custom resource, which is encoded as JSON and whose CRD may not be installed.
	newList func() runtime.Object
}

// InNamespace returns the resource scoped to namespace.
func (r Resource[T, P]) InNamespace(namespace string) Resource[T, P] {
	r.namespace = namespace
	return r
}

// Ref returns a reference to object, for use in a report.
func (r Resource[T, P]) Ref(object metav1.Object) ref.Object {
	return ref.Object{APIVersion: r.apiVersion, Kind: r.kind, Name: NamespacedName(object), UID: string(object.GetUID())}
}

// NamespacedName returns namespace/name, or only the name of a cluster-scoped object.
func NamespacedName(object metav1.Object) string {
	return path.Join(object.GetNamespace(), object.GetName())
}

// Get makes a consistent read of the named object. It returns nil and no error if the object does not exist.
func (r Resource[T, P]) Get(ctx context.Context, name string) (P, error) {
	result, err := r.client.sendWithRetry(ctx, r.newRequest(http.MethodGet, "read", name))
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return r.decodeObject(result)
}

// Query contains the selectors and the read consistency of a list.
type Query struct {
	Fields, Labels string
	// Cached allows the server to respond from its watch cache, which is much cheaper and may be stale. A cached list can
	// identify candidates, but cannot prove that an object is absent.
	Cached bool
}

// List returns every object that matches query. After an error the result is nil, unless SplitUndecodable accepts the error:
// then the result contains all the objects that could be decoded.
func (r Resource[T, P]) List(ctx context.Context, query Query) ([]P, error) {
	var objects []P
	err := r.ForEach(ctx, query, func(object P) { objects = append(objects, object) })
	if _, listErr := SplitUndecodable(err); listErr != nil {
		return nil, listErr
	}
	return objects, err
}

// ListOnce returns a function that calls List on first use and memoizes the result.
func (r Resource[T, P]) ListOnce(ctx context.Context, query Query) func() ([]P, error) {
	return sync.OnceValues(func() ([]P, error) { return r.List(ctx, query) })
}

// ForEach calls visit for every object that matches query. It keeps one page in memory at a time.
func (r Resource[T, P]) ForEach(ctx context.Context, query Query, visit func(P)) error {
	var skipped undecodableErrors
	err := r.forEachPage(ctx, query, r.getAcceptHeader(), func(result *rest.Result) (string, error) {
		if r.newList != nil {
			return visitPage(result, r.newList(), visit)
		}
		var page struct {
			Metadata metav1.ListMeta
			Items    []json.RawMessage
		}
		body, _ := result.Raw()
		err := json.Unmarshal(body, &page)
		for _, item := range page.Items {
			object := P(new(T))
			if err := json.Unmarshal(item, object); err != nil {
				skipped = append(skipped, r.newUndecodableError(item, err))
				continue
			}
			visit(object)
		}
		return page.Metadata.Continue, err
	})
	if err == nil && len(skipped) > 0 {
		return skipped
	}
	return err
}

func (r Resource[T, P]) newUndecodableError(data []byte, err error) UndecodableError {
	var metadata metav1.PartialObjectMetadata
	_ = json.Unmarshal(data, &metadata) // the server has normalized the metadata, so it decodes
	return UndecodableError{Object: r.Ref(&metadata), Err: err}
}

// ForEachMetadata is like ForEach, but reads only metadata.
func (r Resource[T, P]) ForEachMetadata(ctx context.Context, query Query, visit func(*metav1.PartialObjectMetadata)) error {
	return r.forEachPage(ctx, query, metadataListMediaType, func(result *rest.Result) (string, error) {
		return visitPage(result, &metav1.PartialObjectMetadataList{}, visit)
	})
}

func (r Resource[T, P]) forEachPage(ctx context.Context, query Query, accept string, readPage func(*rest.Result) (next string, err error)) error {
	parameters := url.Values{"limit": {strconv.Itoa(pageSize)}}
	if query.Fields != "" {
		parameters.Set("fieldSelector", query.Fields)
	}
	if query.Labels != "" {
		parameters.Set("labelSelector", query.Labels)
	}
	list := r.newRequest(http.MethodGet, "list", "")
	list.accept, list.query = accept, maps.Clone(parameters)
	if query.Cached {
		// resourceVersion=0 has the same consistency, but makes the server ignore the limit.
		list.query.Set("resourceVersion", "1")
		list.query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	}
	for {
		result, err := r.client.sendWithRetry(ctx, list)
		if apierrors.IsNotFound(err) && r.newList == nil && !list.query.Has("continue") {
			return nil // the CRD is not installed
		}
		if err != nil {
			return err
		}
		next, err := readPage(result)
		if err != nil {
			return fmt.Errorf("%s: %w", list.operation, err)
		}
		if next == "" {
			return nil
		}
		list.query = parameters
		list.query.Set("continue", next)
	}
}

func visitPage[P any](result *rest.Result, list runtime.Object, visit func(P)) (next string, err error) {
	if err := result.Into(list); err != nil {
		return "", err
	}
	return list.(metav1.ListInterface).GetContinue(), meta.EachListItem(list, func(item runtime.Object) error {
		visit(item.(P))
		return nil
	})
}

func (r Resource[T, P]) getAcceptHeader() string {
	if r.newList == nil {
		return jsonMediaType
	}
	return protobufMediaType
}

func (r Resource[T, P]) decodeObject(result *rest.Result) (P, error) {
	object := P(new(T))
	if builtIn, ok := metav1.Object(object).(runtime.Object); ok && r.newList != nil {
		if err := result.Into(builtIn); err != nil {
			return nil, fmt.Errorf("decode a %s: %w", r.kind, err)
		}
		return object, nil
	}
	body, _ := result.Raw()
	if err := json.Unmarshal(body, object); err != nil {
		return nil, r.newUndecodableError(body, err)
	}
	return object, nil
}

// newRequest returns a request for the named object, or for the collection if name is empty.
func (r Resource[T, P]) newRequest(method, verb, name string) apiRequest {
	root, scope, operation := "/apis", "", verb+" "+r.kind+"s"
	if r.apiVersion == "v1" {
		root = "/api"
	}
	if r.namespace != "" {
		scope = "namespaces/" + r.namespace
	}
	if name != "" {
		operation = verb + " " + r.kind + " " + path.Join(r.namespace, name)
	}
	return apiRequest{
		operation: operation, method: method, path: path.Join(root, r.apiVersion, scope, r.plural, name),
		accept: r.getAcceptHeader(), contentType: jsonMediaType,
	}
}

// Create creates object. It returns the server's AlreadyExists error if the name is in use.
func (r Resource[T, P]) Create(ctx context.Context, object P) (P, error) {
	create := r.InNamespace(object.GetNamespace()).newRequest(http.MethodPost, "create", "")
	create.operation = "create " + r.kind + " " + NamespacedName(object)
	create.body = MustMarshalJSON(object)
	return r.sendWrite(ctx, create, object)
}

// sendWrite sends request and returns the object in the response, or dryRunResult if a dry run suppressed the request.
func (r Resource[T, P]) sendWrite(ctx context.Context, request apiRequest, dryRunResult P) (P, error) {
	result, err := r.client.sendWithRetry(ctx, request)
	if err != nil {
		return nil, err
	}
	if result == nil {
		return dryRunResult, nil
	}
	return r.decodeObject(result)
}

// MustMarshalJSON encodes a value of a type that is always encodable, such as a request body. It panics on an error.
func MustMarshalJSON[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
