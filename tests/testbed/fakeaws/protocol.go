package fakeaws

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Call is one request to the Server.
type Call struct {
	Time      time.Time
	Role      string
	Operation string     // "ec2:DescribeInstances"
	Params    url.Values // the form parameters of EC2, Auto Scaling and STS; for other services, the URL query
	Body      []byte     // the request body of a JSON service
	Request   *http.Request

	service       string
	faultsCleared <-chan struct{}
}

// Error is an error response, which the SDK returns as an API error with Code.
type Error struct {
	Status        int
	Code, Message string
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

func newBadRequest(code, format string, args ...any) *Error {
	return &Error{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

var credentialScope = regexp.MustCompile(`Credential=([^/]+)/\d+/[^/]+/([^/]+)/`)

func readCall(r *http.Request, operation string) (*Call, error) {
	call := &Call{Time: time.Now(), Operation: operation, Params: r.URL.Query(), Request: r}
	scope := credentialScope.FindStringSubmatch(r.Header.Get("Authorization"))
	if scope == nil {
		return call, &Error{http.StatusForbidden, "MissingAuthenticationToken", "the request is not signed"}
	}
	call.Role, call.service = ParseRole(scope[1]), scope[2]
	var err error
	if call.Body, err = io.ReadAll(r.Body); err != nil {
		return call, err
	}
	if _, action, ok := strings.Cut(r.Header.Get("X-Amz-Target"), "."); ok {
		call.Operation = call.service + ":" + action
	} else if operation == "" {
		call.Params, err = url.ParseQuery(string(call.Body))
		call.Operation = call.service + ":" + call.Params.Get("Action")
	}
	return call, err
}

// ListParam returns the values of a numbered parameter: InstanceId.1, InstanceId.2 and so on.
func (c *Call) ListParam(name string) []string {
	var values []string
	for i := 1; c.Params.Has(name + "." + strconv.Itoa(i)); i++ {
		values = append(values, c.Params.Get(name+"."+strconv.Itoa(i)))
	}
	return values
}

// Filters returns the values of an EC2 call's filters, by name.
func (c *Call) Filters() map[string][]string {
	filters := map[string][]string{}
	for i := 1; c.Params.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		filters[c.Params.Get(fmt.Sprintf("Filter.%d.Name", i))] = c.ListParam(fmt.Sprintf("Filter.%d.Value", i))
	}
	return filters
}

// withInput adapts a JSON operation to a Handler: it decodes the input, and locks s.mu during the operation.
func withInput[In any](operation func(*Server, In) (any, error)) Handler {
	return func(s *Server, call *Call) (any, error) {
		var in In
		if err := json.Unmarshal(call.Body, &in); err != nil {
			return nil, newBadRequest("SerializationException", "%v", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		return operation(s, in)
	}
}

// writeResponse ignores write errors, which occur only if the client has disconnected.
func (c *Call) writeResponse(w http.ResponseWriter, result any, err error) {
	if raw, ok := result.(http.Handler); ok && err == nil {
		raw.ServeHTTP(w, c.Request)
		return
	}
	status, root := http.StatusOK, c.Params.Get("Action")+"Response"
	if err != nil {
		apiErr := &Error{http.StatusInternalServerError, "InternalError", err.Error()}
		errors.As(err, &apiErr)
		status = apiErr.Status
		root, result = c.buildErrorBody(apiErr)
		w.Header().Set("X-Amzn-Errortype", apiErr.Code)
	}
	w.Header().Set("X-Amzn-Requestid", "00000000-0000-4000-8000-000000000000")
	if c.service == "ec2" || c.service == "sts" || c.service == "autoscaling" {
		w.Header().Set("Content-Type", "text/xml")
		w.WriteHeader(status)
		_ = xml.NewEncoder(w).EncodeElement(result, xml.StartElement{Name: xml.Name{Local: root}})
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(result)
}

func (c *Call) buildErrorBody(e *Error) (root string, body any) {
	type detail struct {
		Code    string `json:"__type"`
		Message string `json:"message"`
	}
	switch d := (detail{e.Code, e.Message}); c.service {
	case "ec2":
		return "Response", struct {
			Error detail `xml:"Errors>Error"`
		}{d}
	case "sts", "autoscaling":
		return "ErrorResponse", struct{ Error detail }{d}
	default:
		return "", d
	}
}

// toEpochSeconds encodes a time as the JSON protocols do.
func toEpochSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
