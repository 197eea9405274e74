// Package kube is the Kubernetes API client. It makes every Kubernetes call and contains no policy.
package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/nodemedic/nodemedic/shared/util/retry"
	"github.com/nodemedic/nodemedic/shared/util/version"
)

// FieldManager is the field manager name of every write.
const FieldManager = "nodemedic"

// SlowResponseThreshold is the latency from which a request is treated as hung.
const SlowResponseThreshold = 5 * time.Second

const (
	writeGracePeriod     = 750 * time.Millisecond
	maxInFlightRequests  = 64
	requestTimeout       = 15 * time.Second // exceeds the default webhook timeout of 10 s, so that the server's error, which names the webhook, arrives
	maxTransientAttempts = 3
	maxThrottledAttempts = 6 // a throttling server is still healthy, so retrying for a few seconds is likely to succeed
)

// Client calls one cluster's API server.
type Client struct {
	rest      *rest.RESTClient
	semaphore chan struct{}
	clock     *serverClock
	dryRun    bool
	// serverDryRun makes a dry-run client send creates and patches with dryRun=All.
	serverDryRun bool
}

// New returns a client for the server and credentials in config.
func New(config *rest.Config) (*Client, error) {
	// Only Status is registered. Other objects decode directly into their Go types, which keeps hundreds of unused types out
	// of the binary.
	scheme := runtime.NewScheme()
	coreVersion := schema.GroupVersion{Version: "v1"}
	scheme.AddUnversionedTypes(coreVersion, &metav1.Status{})

	config = rest.CopyConfig(config)
	config.GroupVersion = &coreVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.UserAgent = FieldManager + "/" + version.String()
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.QPS = -1 // maxInFlightRequests and API Priority and Fairness limit the request rate
	clock := &serverClock{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return clockSyncTransport{next, clock} })
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("configure the Kubernetes client: %w", err)
	}
	return &Client{rest: client, semaphore: make(chan struct{}, maxInFlightRequests), clock: clock}, nil
}

// WithDryRun returns a client that sends reads and suppresses writes.
func (c *Client) WithDryRun() *Client {
	dryRunClient := *c
	dryRunClient.dryRun = true
	return &dryRunClient
}

// WithServerDryRun returns a client that sends creates and patches with dryRun=All, so they pass admission and are not
// persisted. It suppresses deletes, because DeleteOptions in the body would override the query parameter.
func (c *Client) WithServerDryRun() *Client {
	serverDryRunClient := c.WithDryRun()
	serverDryRunClient.serverDryRun = true
	return serverDryRunClient
}

// IsDryRun reports whether writes are suppressed.
func (c *Client) IsDryRun() bool { return c.dryRun }

// apiRequest describes one HTTP request to the API server.
type apiRequest struct {
	operation    string // the prefix of errors, such as "delete Node a"
	method       string
	path         string
	query        url.Values
	accept       string
	contentType  string
	body         []byte
	sendInDryRun bool          // not a GET, but has no side effects
	timeout      time.Duration // overrides requestTimeout
	disableRetry bool          // the caller classifies errors and retries
}

// sendWithRetry sends request, and retries transient errors and throttling. Retries are safe because every write has a
// precondition. A write that a dry run suppresses returns a nil result and no error.
func (c *Client) sendWithRetry(ctx context.Context, request apiRequest) (*rest.Result, error) {
	if c.serverDryRun && (request.method == http.MethodPost || request.method == http.MethodPatch) {
		request.query, request.sendInDryRun = url.Values{"dryRun": {metav1.DryRunAll}}, true
	}
	if c.dryRun && request.method != http.MethodGet && !request.sendInDryRun {
		return nil, nil
	}
	var result *rest.Result
	var attempt int
	var latency time.Duration
	policy := retry.Policy{
		InitialDelay: 80 * time.Millisecond, Jitter: 0.5, MaxAttempts: maxThrottledAttempts,
		IsPermanent: func(err error) bool { return request.disableRetry || !isRetryable(err, attempt, latency) },
	}
	err := policy.Do(ctx, func(ctx context.Context) (err error) {
		sentAt := time.Now()
		result, err = c.sendOnce(ctx, request)
		attempt, latency = attempt+1, time.Since(sentAt)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", request.operation, classifyAccessError(err))
	}
	return result, nil
}

// isRetryable reports whether to retry after the one-based attempt failed with err after latency.
func isRetryable(err error, attempt int, latency time.Duration) bool {
	// A slow 500 is a webhook timeout, which a retry would repeat.
	isWebhookTimeout := apierrors.IsInternalError(err) && latency >= SlowResponseThreshold
	return IsThrottled(err) || isTransient(err) && !isWebhookTimeout && attempt < maxTransientAttempts
}

func (c *Client) sendOnce(ctx context.Context, request apiRequest) (*rest.Result, error) {
	select {
	case c.semaphore <- struct{}{}:
		defer func() { <-c.semaphore }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := request.newAttemptContext(ctx)
	defer cancel()
	// By default client-go follows Retry-After up to ten times, which can consume most of a spot interruption notice.
	restRequest := c.rest.Verb(request.method).AbsPath(request.path).MaxRetries(0)
	if request.accept != "" {
		restRequest.SetHeader("Accept", request.accept)
	}
	if request.body != nil {
		restRequest.SetHeader("Content-Type", request.contentType).Body(request.body)
	}
	for key := range request.query {
		restRequest.Param(key, request.query.Get(key))
	}
	result := restRequest.Do(ctx)
	if errors.Is(result.Error(), context.Canceled) && ctx.Err() != nil {
		return &result, context.Cause(ctx) // the parent context's error, if writeGracePeriod expired
	}
	return &result, result.Error()
}

// newAttemptContext returns the context of one attempt. A write that is in flight when parent ends gets writeGracePeriod
// more, because it will probably be persisted and the caller needs the result to report it.
func (request apiRequest) newAttemptContext(parent context.Context) (context.Context, context.CancelFunc) {
	timeout := cmp.Or(request.timeout, requestTimeout)
	if request.method == http.MethodGet || parent.Err() != nil {
		return context.WithTimeout(parent, timeout)
	}
	detached, cancelDetached := context.WithCancelCause(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(writeGracePeriod, func() { cancelDetached(parent.Err()) }) })
	ctx, cancel := context.WithTimeout(detached, timeout)
	return ctx, func() {
		stop()
		cancel()
	}
}

func isTransient(err error) bool {
	return apierrors.IsInternalError(err) || apierrors.IsServiceUnavailable(err) ||
		apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsConnectionReset(err)
}
