package kube

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Unstructured is a JSON object whose schema is defined outside this module.
type Unstructured = map[string]any

// ApplyConfiguration is the desired state of one object, as declared in a manifest.
type ApplyConfiguration struct {
	Name string
	// Fields has "metadata" and "spec".
	Fields Unstructured
	// UseMergePatch sends a merge patch, where a nil field is a removal, in place of a server-side apply.
	UseMergePatch bool
}

// DryRunApply applies config as a server-side dry run, and returns the resulting object or the server's error.
func (r Resource[T, P]) DryRunApply(ctx context.Context, config ApplyConfiguration) (P, error) {
	result, err := r.client.sendWithRetry(ctx, withServerDryRun(r.newApplyRequest(config, "", true)))
	if err != nil {
		return nil, err
	}
	return r.decodeObject(result)
}

// ApplyNew creates an object by server-side apply without force, so it cannot take field ownership from an object that was
// created concurrently. In a dry run it returns nil.
func (r Resource[T, P]) ApplyNew(ctx context.Context, config ApplyConfiguration) (P, error) {
	result, err := r.client.sendWithRetry(ctx, r.newApplyRequest(config, "", false))
	if err != nil || result == nil {
		return nil, err
	}
	return r.decodeObject(result)
}

// Apply writes config with force, which takes ownership of its fields from other field managers.
func (w *GuardedWriter[T, P]) Apply(ctx context.Context, config ApplyConfiguration) error {
	result, err := w.writeWithRetry(ctx, func() *apiRequest {
		return new(w.resource.newApplyRequest(config, w.Object.GetResourceVersion(), true))
	})
	return cmp.Or(err, w.storeResponse(result))
}

// DryRunCreate creates object as a server-side dry run, and returns any error other than AlreadyExists.
func (r Resource[T, P]) DryRunCreate(ctx context.Context, object P) error {
	create := r.newRequest(http.MethodPost, "create", "")
	create.body, create.query = MustMarshalJSON(object), url.Values{}
	// The server checks name uniqueness last, after validation and admission.
	if _, err := r.client.sendWithRetry(ctx, withServerDryRun(create)); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func withServerDryRun(request apiRequest) apiRequest {
	request.query.Set("dryRun", metav1.DryRunAll)
	request.sendInDryRun = true
	return request
}

func (r Resource[T, P]) newApplyRequest(config ApplyConfiguration, resourceVersion string, force bool) apiRequest {
	metadata := Unstructured{"name": config.Name}
	if declared, ok := config.Fields["metadata"].(Unstructured); ok {
		maps.Copy(metadata, declared)
	}
	if resourceVersion != "" {
		metadata["resourceVersion"] = resourceVersion
	}
	request := r.newRequest(http.MethodPatch, "apply", config.Name)
	request.body = escapeForYAML(MustMarshalJSON(Unstructured{"apiVersion": r.apiVersion, "kind": r.kind, "metadata": metadata, "spec": config.Fields["spec"]}))
	request.query = url.Values{"fieldManager": {FieldManager}, "fieldValidation": {metav1.FieldValidationStrict}}
	request.contentType = string(types.MergePatchType)
	if !config.UseMergePatch {
		request.contentType = string(types.ApplyYAMLPatchType)
		request.query.Set("force", strconv.FormatBool(force))
	}
	return request
}

var yamlUnsafePattern = regexp.MustCompile(`[\x{7f}-\x{9f}\x{feff}\x{fffe}\x{ffff}]`)

// escapeForYAML escapes the characters that JSON allows unescaped and YAML rejects or folds, because the server parses an
// apply request as YAML.
func escapeForYAML(data []byte) []byte {
	return yamlUnsafePattern.ReplaceAllFunc(data, func(char []byte) []byte { return fmt.Appendf(nil, `\u%04x`, []rune(string(char))[0]) })
}
