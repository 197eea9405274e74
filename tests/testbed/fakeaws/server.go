// Package fakeaws is a fake AWS server on loopback. It implements the real wire protocols, so the real SDK
// can call it through AWS_ENDPOINT_URL.
//
// Each service has its own file. To add an operation, call registerOperation (and registerRoute, for a REST service)
// from an init function, and store its data in a struct from getState.
package fakeaws

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// The account, region and cluster that the server simulates.
const (
	Account      = "111122223333"
	OtherAccount = "444455556666"
	Region       = "us-west-2"
	Zone         = Region + "a"
	ClusterName  = "demo"
)

const keyPrefix = "TESTBED-"

// Credentials returns the dummy access key of role.
func Credentials(role string) (id, secret string) { return keyPrefix + role, "dummy-secret-of-" + role }

// ParseRole returns the role that keyID belongs to.
func ParseRole(keyID string) string { return strings.TrimPrefix(keyID, keyPrefix) }

// RoleARN returns the ARN that STS reports for role.
func RoleARN(role string) string {
	return "arn:aws:sts::" + Account + ":assumed-role/" + role + "/testbed"
}

// Handler implements one operation. Its result is encoded in the service's protocol, unless it is an
// http.Handler, which writes the response itself. It is called with s.mu unlocked.
type Handler func(s *Server, call *Call) (any, error)

var (
	operations = map[string]Handler{}
	routes     = map[string]string{}
)

// registerOperation sets the handler of an operation, given by its IAM action name, such as "ec2:DescribeInstances".
func registerOperation(operation string, handler Handler) { operations[operation] = handler }

// registerRoute maps an http.ServeMux pattern to an operation of a REST service.
func registerRoute(pattern, operation string) { routes[pattern] = operation }

// getState returns the server's singleton of type T, which Reset discards. The caller must lock s.mu.
func getState[T any](s *Server) *T {
	key := reflect.TypeFor[T]()
	if s.states[key] == nil {
		s.states[key] = new(T)
	}
	return s.states[key].(*T)
}

// Server is a running fake AWS server. Its methods are safe for concurrent use.
type Server struct {
	URL string

	http *httptest.Server

	mu             sync.Mutex
	states         map[reflect.Type]any
	handlers       map[string]Handler
	hooks          map[string]Hook
	latency        time.Duration
	ec2Limiter     *rate.Limiter
	calls          []Call
	usedOperations map[string]map[string]bool
	faultsCleared  chan struct{} // closed to unblock the calls in Hang
}

// Start serves an empty account on loopback.
func Start() *Server {
	s := &Server{usedOperations: map[string]map[string]bool{}, faultsCleared: make(chan struct{})}
	s.Reset()
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.serveRequest(w, r, "") })
	for pattern, operation := range routes {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serveRequest(w, r, operation) })
	}
	s.http = httptest.NewServer(mux)
	s.URL = s.http.URL
	return s
}

// Close stops the server.
func (s *Server) Close() {
	s.Reset()
	s.http.CloseClientConnections()
	s.http.Close()
}

// Reset discards every resource, fault and logged call. Only the result of ListUsedOperations persists.
func (s *Server) Reset() {
	s.ClearFaults()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.states, s.handlers, s.calls = map[reflect.Type]any{}, maps.Clone(operations), nil
}

// SetHandler adds or replaces an operation until the next Reset.
func (s *Server) SetHandler(operation string, handler Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[operation] = handler
}

// ListCalls returns the calls to operations, including failed ones, oldest first. With no arguments it returns all calls.
func (s *Server) ListCalls(operations ...string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool {
		return len(operations) > 0 && !slices.Contains(operations, c.Operation)
	})
}

// ClearCalls empties the call log.
func (s *Server) ClearCalls() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = nil
}

// ListUsedOperations returns the distinct operations that each role has called since Start.
func (s *Server) ListUsedOperations() map[string][]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	used := map[string][]string{}
	for role, operations := range s.usedOperations {
		used[role] = slices.Sorted(maps.Keys(operations))
	}
	return used
}

func (s *Server) serveRequest(w http.ResponseWriter, r *http.Request, operation string) {
	call, err := readCall(r, operation)
	var result any
	if err == nil {
		result, err = s.dispatchCall(call)
	}
	call.writeResponse(w, result, err)
}

func (s *Server) dispatchCall(call *Call) (any, error) {
	s.mu.Lock()
	call.faultsCleared = s.faultsCleared
	s.calls = append(s.calls, *call)
	if s.usedOperations[call.Role] == nil {
		s.usedOperations[call.Role] = map[string]bool{}
	}
	s.usedOperations[call.Role][call.Operation] = true
	handler, hook, latency, limit := s.handlers[call.Operation], s.hooks[call.Operation], s.latency, s.ec2Limiter
	if hook == nil {
		hook = s.hooks[AllOperations]
	}
	s.mu.Unlock()

	time.Sleep(latency)
	if limit != nil && call.service == "ec2" && !limit.Allow() {
		return nil, Throttle(call)
	}
	if hook != nil {
		if err := hook(call); err != nil {
			return nil, err
		}
	}
	if handler == nil {
		return nil, newBadRequest("InvalidAction", "fakeaws does not implement %s", call.Operation)
	}
	return handler(s, call)
}
