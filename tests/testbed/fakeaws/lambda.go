package fakeaws

import (
	"cmp"
	"net/http"
	"time"
)

func init() {
	registerRoute("POST /2015-03-31/functions/{name}/invocations", "lambda:InvokeFunction")
	registerRoute("GET /2015-03-31/functions/{name}/configuration", "lambda:GetFunctionConfiguration")
	registerRoute("GET /2019-09-30/functions/{name}/concurrency", "lambda:GetFunctionConcurrency")
	registerRoute("GET /2016-08-19/account-settings", "lambda:GetAccountSettings")
	registerOperation("lambda:InvokeFunction", withFunction(invokeFunction))
	registerOperation("lambda:GetFunctionConfiguration", withFunction(getFunctionConfiguration))
	registerOperation("lambda:GetFunctionConcurrency", withFunction(getFunctionConcurrency))
	registerOperation("lambda:GetAccountSettings", getAccountSettings)
}

// Function is a Lambda function.
type Function struct {
	// Invoke handles an invocation. clientContext is base64-encoded. If failed is true, body is a function error.
	Invoke              func(payload []byte, clientContext string) (body []byte, failed bool)
	Environment         map[string]string
	Encrypted           bool   // Environment is encrypted with a KMS key that the caller cannot use
	State               string // defaults to "Active"
	Modified            time.Time
	ReservedConcurrency *int
}

type functionStore struct {
	byARN map[string]Function
	quota int
}

// PutFunction creates or replaces a function, and returns its ARN.
func (s *Server) PutFunction(name string, function Function) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	store, arn := getState[functionStore](s), "arn:aws:lambda:"+Region+":"+Account+":function:"+name
	if store.byARN == nil {
		store.byARN = map[string]Function{}
	}
	store.byARN[arn] = function
	return arn
}

// UpdateFunction applies mutate to a function. mutate must not call the Server.
func (s *Server) UpdateFunction(arn string, mutate func(*Function)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	function := getState[functionStore](s).byARN[arn]
	mutate(&function)
	getState[functionStore](s).byARN[arn] = function
}

// SetConcurrencyQuota overrides the account's default concurrency quota of 1,000.
func (s *Server) SetConcurrencyQuota(quota int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getState[functionStore](s).quota = quota
}

func withFunction(operation func(Function, *Call) (any, error)) Handler {
	return func(s *Server, call *Call) (any, error) {
		arn := call.Request.PathValue("name")
		s.mu.Lock()
		function, found := getState[functionStore](s).byARN[arn]
		s.mu.Unlock()
		if !found {
			return nil, &Error{http.StatusNotFound, "ResourceNotFoundException", "Function not found: " + arn}
		}
		return operation(function, call)
	}
}

func invokeFunction(function Function, call *Call) (any, error) {
	if len(call.Body) > 6<<20 {
		return nil, &Error{http.StatusRequestEntityTooLarge, "RequestTooLargeException", "The payload is too large."}
	}
	body, failed := function.Invoke(call.Body, call.Request.Header.Get("X-Amz-Client-Context"))
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if failed {
			w.Header().Set("X-Amz-Function-Error", "Unhandled")
		}
		_, _ = w.Write(body)
	}), nil
}

func getFunctionConfiguration(function Function, _ *Call) (any, error) {
	type fault struct{ ErrorCode, Message string }
	var out struct {
		State, StateReason, LastModified string
		Environment                      struct {
			Variables map[string]string `json:",omitempty"`
			Error     *fault            `json:",omitempty"`
		}
	}
	out.State, out.LastModified = cmp.Or(function.State, "Active"), function.Modified.UTC().Format("2006-01-02T15:04:05.000-0700")
	if out.State != "Active" {
		out.StateReason = "The function cannot be started."
	}
	if function.Encrypted {
		out.Environment.Error = &fault{"AccessDeniedException", "Lambda was unable to decrypt your environment variables because the KMS access was denied."}
	} else {
		out.Environment.Variables = function.Environment
	}
	return out, nil
}

func getFunctionConcurrency(function Function, _ *Call) (any, error) {
	return struct {
		ReservedConcurrentExecutions *int `json:",omitempty"`
	}{function.ReservedConcurrency}, nil
}

func getAccountSettings(s *Server, _ *Call) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	type limits struct{ ConcurrentExecutions, UnreservedConcurrentExecutions int }
	store := getState[functionStore](s)
	quota := cmp.Or(store.quota, 1000)
	limit := limits{quota, quota}
	for _, function := range store.byARN {
		if function.ReservedConcurrency != nil {
			limit.UnreservedConcurrentExecutions -= *function.ReservedConcurrency
		}
	}
	return struct{ AccountLimit limits }{limit}, nil
}
