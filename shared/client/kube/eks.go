package kube

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// EKS provides a cluster's endpoint and signs bearer tokens for it.
type EKS interface {
	GetEndpoint(ctx context.Context) (url string, ca []byte, err error)
	SignToken(ctx context.Context) (token string, expiry time.Time, err error)
}

// NewForEKS returns a client that resolves the cluster's endpoint on first use, and refreshes the endpoint, the CA and the
// token when they change or expire.
func NewForEKS(eks EKS) (*Client, error) {
	return New(&rest.Config{Host: "https://eks", Transport: &eksTransport{eks: eks}})
}

type eksTransport struct {
	eks EKS

	mu             sync.Mutex
	pool           *connectionPool
	token          string
	tokenExpiry    time.Time
	lookupErr      error
	lookupFailedAt time.Time
}

// connectionPool is the HTTP transport for one endpoint and CA.
type connectionPool struct {
	host      string
	ca        []byte
	transport *http.Transport
}

// RoundTrip retries once with a refreshed endpoint after a dial or certificate error, and once with a new token after a 401.
// In both cases the server has not processed the request.
func (t *eksTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	pool, token, err := t.getPoolAndToken(ctx, nil, "")
	if err != nil {
		return nil, err
	}
	response, err := pool.sendRequest(request, token)
	if IsUntrustedCertificate(err) || isDialError(err) {
		latest, _, lookupErr := t.getPoolAndToken(ctx, pool, "")
		if lookupErr != nil {
			return nil, lookupErr
		}
		if latest != pool {
			pool = latest
			response, err = pool.sendRequest(request, token)
		}
	}
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	_ = response.Body.Close()
	if pool, token, err = t.getPoolAndToken(ctx, nil, token); err != nil {
		return nil, err
	}
	return pool.sendRequest(request, token)
}

// getPoolAndToken returns the connection pool and the token. It first refreshes either one if it is unset, expired, or equal
// to stalePool or staleToken.
func (t *eksTransport) getPoolAndToken(ctx context.Context, stalePool *connectionPool, staleToken string) (*connectionPool, string, error) {
	requestedAt := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lookupFailedAt.After(requestedAt) { // requests that waited for a failed lookup share its error
		return nil, "", t.lookupErr
	}
	var err error
	if t.pool == nil || t.pool == stalePool {
		err = t.refreshEndpoint(ctx)
	}
	if err == nil && (t.token == staleToken || time.Now().After(t.tokenExpiry)) {
		t.token, t.tokenExpiry, err = t.eks.SignToken(ctx)
	}
	if err != nil {
		t.lookupErr, t.lookupFailedAt = lookupError{err}, time.Now()
		return nil, "", t.lookupErr
	}
	return t.pool, t.token, nil
}

func (t *eksTransport) refreshEndpoint(ctx context.Context) error {
	endpoint, ca, err := t.eks.GetEndpoint(ctx)
	if err != nil {
		return err
	}
	address, err := url.Parse(endpoint)
	if err != nil {
		return fmt.Errorf("parse the cluster endpoint: %w", err)
	}
	if t.pool != nil && t.pool.host == address.Host && bytes.Equal(t.pool.ca, ca) {
		return nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return fmt.Errorf("the CA data of endpoint %s contains no PEM certificate", endpoint)
	}
	t.pool = &connectionPool{host: address.Host, ca: ca, transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 5 * time.Second,
		ForceAttemptHTTP2:   true,
		MaxConnsPerHost:     2, // otherwise a burst on an empty pool makes one TLS handshake per request
		DisableCompression:  true,
		// Connections can be dropped without notification while Lambda freezes the process. IdleConnTimeout, which uses the
		// wall clock, discards them after a long freeze; the HTTP/2 ping timeout detects them after a short one.
		IdleConnTimeout: 5 * time.Second,
		HTTP2:           &http.HTTP2Config{SendPingTimeout: 2 * time.Second, PingTimeout: 3 * time.Second},
	}}
	return nil
}

func (r *connectionPool) sendRequest(original *http.Request, token string) (*http.Response, error) {
	request := original.Clone(original.Context())
	request.URL.Host, request.Host = r.host, r.host
	request.Header.Set("Authorization", "Bearer "+token)
	if original.GetBody != nil {
		body, err := original.GetBody()
		if err != nil {
			return nil, err
		}
		request.Body = body
	}
	return r.transport.RoundTrip(request)
}

// lookupError is an AWS error from resolving the endpoint or signing a token, before any request to the API server.
type lookupError struct{ error }

func (e lookupError) Unwrap() error { return e.error }
