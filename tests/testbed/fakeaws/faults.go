package fakeaws

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// AllOperations is the SetHook key for every operation that has no specific hook.
const AllOperations = "*"

// Hook runs before an operation. A non-nil error is sent as the response; nil lets the operation run.
// Throttle, Deny, Hang and ServerError are hooks.
type Hook func(*Call) error

// SetHook sets the hook of an operation such as "ec2:DescribeInstances". A nil hook removes it.
func (s *Server) SetHook(operation string, hook Hook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks[operation] = hook
}

// SetLatency delays every call by latency.
func (s *Server) SetLatency(latency time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latency = latency
}

// EnableEC2RateLimit enables EC2's token bucket: a burst of 100 calls, refilled at 20 per second.
func (s *Server) EnableEC2RateLimit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ec2Limiter = rate.NewLimiter(20, 100)
}

// ClearFaults removes the hooks, the latency and the rate limit, and unblocks the calls in Hang.
func (s *Server) ClearFaults() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.faultsCleared)
	s.faultsCleared, s.hooks, s.latency, s.ec2Limiter = make(chan struct{}), map[string]Hook{}, 0, nil
}

// ForFirstCalls applies hook to the first count calls only.
func ForFirstCalls(count int, hook Hook) Hook {
	var callCount atomic.Int64
	return func(call *Call) error {
		if callCount.Add(1) > int64(count) {
			return nil
		}
		return hook(call)
	}
}

// Throttle returns the service's rate limit error.
func Throttle(call *Call) error {
	if call.service == "ec2" {
		return &Error{http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded."}
	}
	return newBadRequest("ThrottlingException", "Rate exceeded")
}

// Deny returns the service's IAM authorization error.
func Deny(call *Call) error {
	code := "AccessDeniedException"
	switch call.service {
	case "ec2":
		code = "UnauthorizedOperation"
	case "sts", "autoscaling":
		code = "AccessDenied"
	}
	message := fmt.Sprintf("User: %s is not authorized to perform: %s", RoleARN(call.Role), call.Operation)
	return &Error{http.StatusForbidden, code, message}
}

// Hang blocks until the client cancels the request or ClearFaults is called.
func Hang(call *Call) error {
	select {
	case <-call.Request.Context().Done():
	case <-call.faultsCleared:
	}
	return ServerError(call)
}

// ServerError returns an HTTP 500 error.
func ServerError(*Call) error {
	return &Error{http.StatusInternalServerError, "InternalError", "An internal error has occurred."}
}
