package testbed

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// APIProxy is a TLS and HTTP/2 reverse proxy for the API server, in which a test can inject faults.
// The Environment's own clients bypass it.
type APIProxy struct {
	URL string

	env          *Environment
	reverseProxy *httputil.ReverseProxy
	certificate  atomic.Pointer[tls.Certificate]
	hook         atomic.Pointer[func(*Exchange)]
	latency      atomic.Int64

	mu          sync.Mutex
	connections []*freezableConn
}

func (env *Environment) serverURL() string { return strings.TrimSuffix(env.Config.Host, "/") }

// StartAPIProxy starts a proxy and sets it as DescribeCluster's endpoint, until the next Reset. Call it before the first
// invocation, because a warm function caches the endpoint.
func (env *Environment) StartAPIProxy(t TB) *APIProxy {
	t.Helper()
	upstream, err := url.Parse(env.serverURL())
	requireNoError(t, err)
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(env.Config))
	requireNoError(t, err)
	discardLogger := log.New(io.Discard, "", 0)
	proxy := &APIProxy{env: env, reverseProxy: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) }, Transport: transport, ErrorLog: discardLogger,
	}}
	server := httptest.NewUnstartedServer(http.HandlerFunc(proxy.serveRequest))
	server.Config.ErrorLog = discardLogger
	server.Listener = tls.NewListener(proxyListener{server.Listener, proxy}, &tls.Config{
		NextProtos:     []string{"h2", "http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return proxy.certificate.Load(), nil },
	})
	proxy.URL = "https://" + server.Listener.Addr().String()
	proxy.RotateCA(t)
	server.Start()
	env.tokenWebhook.markProxied()
	// server.Close would block on a hook that never returns.
	env.resetCleanups.pushFunc(func() {
		_ = server.Listener.Close()
		proxy.Disconnect()
	})
	return proxy
}

// SetHook sets the function that is called, concurrently, for each request. A nil hook removes it.
func (proxy *APIProxy) SetHook(hook func(*Exchange)) { proxy.hook.Store(&hook) }

// SetLatency delays every request by latency.
func (proxy *APIProxy) SetLatency(latency time.Duration) { proxy.latency.Store(int64(latency)) }

// RotateCA replaces the serving certificate and DescribeCluster's CA, and closes the open connections.
func (proxy *APIProxy) RotateCA(t TB) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	requireNoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	requireNoError(t, err)
	proxy.certificate.Store(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private})
	proxy.env.AWS.UpdateCluster(func(c *fakeaws.Cluster) {
		c.Endpoint, c.CA = proxy.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	})
	proxy.Disconnect()
}

// Disconnect closes the open connections.
func (proxy *APIProxy) Disconnect() {
	proxy.mu.Lock()
	defer proxy.mu.Unlock()
	for _, connection := range proxy.connections {
		_ = connection.Close()
	}
	proxy.connections = nil
}

// Freeze makes the open connections discard all data without closing, like those of a frozen Lambda environment.
// New connections are unaffected.
func (proxy *APIProxy) Freeze() {
	proxy.mu.Lock()
	defer proxy.mu.Unlock()
	for _, connection := range proxy.connections {
		connection.frozen.Store(true)
	}
}

func (proxy *APIProxy) serveRequest(w http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Duration(proxy.latency.Load()))
	role, err := proxy.env.tokenWebhook.verifyToken(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	exchange := &Exchange{Request: parseRequest(r, role), HTTP: r, proxy: proxy.reverseProxy}
	if hook := proxy.hook.Load(); errors.Is(err, errRevoked) {
		exchange.Respond(http.StatusUnauthorized, "Unauthorized")
	} else if hook != nil && *hook != nil {
		(*hook)(exchange)
	}
	exchange.writeResponse(w)
}

type proxyListener struct {
	net.Listener
	proxy *APIProxy
}

func (l proxyListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	connection := &freezableConn{Conn: accepted}
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	l.proxy.connections = append(l.proxy.connections, connection)
	return connection, nil
}

type freezableConn struct {
	net.Conn
	frozen atomic.Bool
}

func (c *freezableConn) Read(p []byte) (int, error) {
	for {
		n, err := c.Conn.Read(p)
		if !c.frozen.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *freezableConn) Write(p []byte) (int, error) {
	if c.frozen.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
