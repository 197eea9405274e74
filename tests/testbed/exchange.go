package testbed

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Exchange is one request in an APIProxy hook. If the hook calls neither Forward nor Respond, the request is
// forwarded when the hook returns. The client receives no response until then.
type Exchange struct {
	Request
	HTTP *http.Request

	proxy    http.Handler
	response *httptest.ResponseRecorder
}

// Body returns the request body without consuming it.
func (e *Exchange) Body() []byte {
	body, _ := io.ReadAll(e.HTTP.Body)
	e.HTTP.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

// Forward sends the request to the API server immediately, and sets Code. It does not support watches.
func (e *Exchange) Forward() {
	e.response = httptest.NewRecorder()
	e.proxy.ServeHTTP(e.response, e.HTTP)
	e.Code = e.response.Code
}

// Respond fails the request with an HTTP status code such as 409, 429 or 500. After Forward, it simulates a request
// that took effect but whose response was lost.
func (e *Exchange) Respond(code int, message string) {
	status := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false).ErrStatus
	status.Message = message
	e.RespondWithStatus(status)
}

// RespondWithStatus is Respond with a full Status. status.Details.RetryAfterSeconds becomes the Retry-After header.
func (e *Exchange) RespondWithStatus(status metav1.Status) {
	status.APIVersion, status.Kind = "v1", "Status"
	e.response, e.Code = httptest.NewRecorder(), int(status.Code)
	e.response.Header().Set("Content-Type", "application/json")
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		e.response.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	e.response.WriteHeader(e.Code)
	_ = json.NewEncoder(e.response).Encode(status)
}

// FailConversion responds as the API server does when a CRD's conversion webhook is unavailable.
func (e *Exchange) FailConversion() {
	e.Respond(http.StatusInternalServerError, `conversion webhook for karpenter.sh/v1beta1, Kind=NodeClaim failed: `+
		`Post "https://karpenter.kube-system.svc:8443/conversion/karpenter.sh?timeout=30s": no endpoints available for service "karpenter"`)
}

// Hang blocks until the client cancels the request.
func (e *Exchange) Hang() {
	<-e.HTTP.Context().Done()
	e.Respond(http.StatusGatewayTimeout, "the client canceled the request")
}

func (e *Exchange) writeResponse(w http.ResponseWriter) {
	if e.response == nil {
		e.proxy.ServeHTTP(w, e.HTTP)
		return
	}
	maps.Copy(w.Header(), e.response.Header())
	w.WriteHeader(e.response.Code)
	_, _ = e.response.Body.WriteTo(w)
}

var verbsByMethod = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// parseRequest extracts the audit log's fields from /apis/<group>/<version>/[namespaces/<namespace>/]<resource>/<name>/<subresource>.
func parseRequest(r *http.Request, role Role) Request {
	request := Request{Role: role, Verb: verbsByMethod[r.Method], URI: r.URL.RequestURI(), Time: time.Now()}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		request.Group, parts = parts[1], parts[3:]
	default:
		return request
	}
	if parts[0] == "namespaces" && len(parts) > 2 {
		request.Namespace, parts = parts[1], parts[2:]
	}
	parts = append(parts, "", "")
	request.Resource, request.Name, request.Subresource = parts[0], parts[1], parts[2]
	switch {
	case r.URL.Query().Get("watch") == "true":
		request.Verb = "watch"
	case request.Name == "" && request.Verb == "get":
		request.Verb = "list"
	case request.Name == "" && request.Verb == "delete":
		request.Verb = "deletecollection"
	}
	return request
}
