package proof

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

// fault is injected into one Kubernetes or AWS call of a run.
type fault string

const (
	crashBefore     fault = "crash before"
	crashAfter      fault = "crash after"
	persistentError fault = "persistent error" // the call fails, and so do the client's retries of it
	responseLost    fault = "response lost"
)

// task is a job on its own set of objects, so that many tasks can share the cluster.
type task struct {
	payload []byte
	// onWrite is called for each successful write, and afterRun after each run. They simulate controllers.
	onWrite       func(write string)
	afterRun      func(injected fault, faultedCall string)
	describeState func() string
	now           func() time.Time // the function's clock; nil for the API server's
}

func TestNextRunRecoversFromAFaultAtAnyCall(t *testing.T) {
	for _, job := range crashJobs {
		t.Run(job.name, func(t *testing.T) {
			resetWithImages(t)
			connect := newConnector(t, job.role)
			baseline := job.build(t, "baseline")
			first := &faultInjector{task: baseline}
			if err := first.runTask(t, connect); err != nil {
				t.Fatal(err)
			}
			if actual := baseline.describeState(); actual != job.expected {
				t.Fatalf("state without faults:\n     got %s\nexpected %s", actual, job.expected)
			}

			var injectors []*faultInjector
			for _, call := range first.calls {
				for _, injectedFault := range []fault{crashBefore, crashAfter, persistentError, responseLost} {
					// A fault after a read is equivalent to one before the next call.
					if !slices.Contains(job.skippedFaults, injectedFault) && (isWrite(call.kind) || injectedFault == crashBefore || injectedFault == persistentError) {
						injectors = append(injectors, &faultInjector{targetCall: call, fault: injectedFault})
					}
				}
			}
			parallel.Map(12, injectors, func(injector *faultInjector) bool {
				name := fmt.Sprintf("c%02d-%s", slices.Index(first.calls, injector.targetCall)+1, strings.ReplaceAll(string(injector.fault), " ", "-"))
				return t.Run(name, func(t *testing.T) {
					injector.task = job.build(t, name)
					_ = injector.runTask(t, connect)
					// A later occurrence may have been a retry after a conflict, which this run need not have.
					if injector.faultedCall == "" && isWrite(injector.targetCall.kind) && injector.targetCall.occurrence == 0 {
						t.Errorf("the run did not make the call %s", injector.targetCall.kind)
					}
					err := (&faultInjector{task: injector.task}).runTask(t, connect)
					if actual := injector.describeState(); actual != job.expected || err != nil && !job.repeatFails {
						t.Errorf("after a fault at %s, the next run returned error %v and state:\n     got %s\nexpected %s", injector.faultedCall, err, actual, job.expected)
					}
				})
			})
			t.Logf("%d calls, %d crashes", len(first.calls), len(injectors))
		})
	}
}

func TestConcurrentRunsConvergeToTheSameState(t *testing.T) {
	for _, job := range crashJobs {
		t.Run(job.name, func(t *testing.T) {
			resetWithImages(t)
			connect, sharedFixture := newConnector(t, job.role), job.build(t, "shared")

			err := errors.Join(parallel.Map(parallel.Unlimited, make([]int, 4), func(int) error { return (&faultInjector{task: sharedFixture}).runTask(t, connect) })...)

			if actual := sharedFixture.describeState(); actual != job.expected || err != nil && !job.repeatFails {
				t.Errorf("the concurrent runs returned error %v and state:\n     got %s\nexpected %s", err, actual, job.expected)
			}
		})
	}
}

// newConnector returns a function that creates handlers with a given AWS endpoint. A mutex is needed because the SDK reads
// the endpoint from the process environment.
func newConnector(t *testing.T, role testbed.Role) func(awsURL string) lambda.Handler {
	var environment sync.Mutex
	return func(awsURL string) lambda.Handler {
		environment.Lock()
		defer environment.Unlock()
		return newInProcessHandler(t, role, noRetries, "AWS_ENDPOINT_URL="+awsURL)
	}
}

// callID identifies a call within a run. An index would not, because a run also reads other tasks' objects.
type callID struct {
	kind       string // the request, without its object's name
	occurrence int    // the number of earlier calls of the same kind
}

var objectNameRegexp = regexp.MustCompile(`(/v1(?:/namespaces/[^/]+)?/[a-z0-9]+)/[^/ ]+((?:/status|/eviction)? )`)

// getNextCallID returns the callID of call, which follows calls.
func getNextCallID(calls []callID, call string) callID {
	next := callID{kind: objectNameRegexp.ReplaceAllString(call, "$1/*$2")}
	for slices.Contains(calls, next) {
		next.occurrence++
	}
	return next
}

// faultInjector proxies all calls of one run, and injects fault into targetCall.
type faultInjector struct {
	task
	targetCall callID
	fault      fault

	cancel       context.CancelFunc
	mu           sync.Mutex
	calls        []callID
	faultedCall  string
	failureCount int
	crashed      bool
}

func (injector *faultInjector) runTask(t *testing.T, connect func(string) lambda.Handler) error {
	upstream, _ := url.Parse(testEnv.AWS.URL)
	aws := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) }, Transport: injector.wrapTransport(http.DefaultTransport),
	})
	defer aws.Close()
	handler := connect(aws.URL)
	config := rest.AnonymousClientConfig(testEnv.Config)
	config.BearerToken, config.WrapTransport = testbed.SignToken(t, testbed.Role(handler.Job.Name), testbed.ClusterName, time.Now()), injector.wrapTransport
	var err error
	if handler.Env.Cluster, err = kube.New(config); err != nil {
		return err
	}
	if injector.now != nil {
		handler.Env.Now = injector.now
	}
	var ctx context.Context
	ctx, injector.cancel = context.WithTimeout(t.Context(), 2*time.Minute)
	defer injector.cancel()
	_, err = handler.Invoke(ctx, injector.payload)

	injector.mu.Lock()
	defer injector.mu.Unlock()
	if injector.afterRun != nil {
		injector.afterRun(injector.fault, injector.faultedCall)
	}
	return err
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// wrapTransport serializes the calls, so that none is in flight at a simulated crash.
func (injector *faultInjector) wrapTransport(next http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
		injector.mu.Lock()
		defer injector.mu.Unlock()
		call := r.Method + " " + r.URL.Path + " " + r.URL.Query().Get("dryRun")
		current := getNextCallID(injector.calls, call)
		injector.calls = append(injector.calls, current)
		var activeFault fault
		if current == injector.targetCall {
			activeFault, injector.faultedCall = injector.fault, call
		}
		if injector.fault == persistentError && call == injector.faultedCall && injector.failureCount < 3 {
			injector.failureCount++
			return newServerError(r), nil
		}
		if injector.crashed || activeFault == crashBefore {
			return injector.simulateCrash(r), nil
		}
		response, err := next.RoundTrip(r)
		if err == nil && response.StatusCode < http.StatusMultipleChoices && isWrite(call) && injector.onWrite != nil {
			injector.onWrite(call)
		}
		if err != nil {
			return nil, err
		}
		if activeFault == "" { // buffer the body, because a later crash would truncate it
			body, err := io.ReadAll(response.Body)
			_ = response.Body.Close()
			response.Body = io.NopCloser(bytes.NewReader(body))
			return response, err
		}
		if _ = response.Body.Close(); activeFault == crashAfter {
			return injector.simulateCrash(r), nil
		}
		return newServerError(r), nil
	})
}

func (injector *faultInjector) simulateCrash(r *http.Request) *http.Response {
	injector.crashed = true
	injector.cancel()
	return newServerError(r)
}

func newServerError(r *http.Request) *http.Response {
	return &http.Response{StatusCode: http.StatusInternalServerError, Header: http.Header{}, Body: http.NoBody, Request: r}
}

// isWrite reports whether call modifies the cluster. AWS calls are POST requests to "/", and do not count.
func isWrite(call string) bool {
	return !strings.HasPrefix(call, "GET") && strings.Contains(call, " /api") && !strings.HasSuffix(call, "All")
}
