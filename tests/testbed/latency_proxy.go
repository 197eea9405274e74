package testbed

import (
	"net"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// StartLatencyProxy starts a TCP proxy that adds roundTrip of latency to the API server, and sets it as DescribeCluster's endpoint
// until the test ends. Unlike an APIProxy it does not terminate TLS, so it works with any client and uses little CPU.
func (env *Environment) StartLatencyProxy(t TB, roundTrip time.Duration) (url string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	url = "https://" + listener.Addr().String()
	env.AWS.UpdateCluster(func(c *fakeaws.Cluster) { c.Endpoint = url })
	t.Cleanup(func() {
		env.AWS.UpdateCluster(func(c *fakeaws.Cluster) { c.Endpoint = env.serverURL() })
		_ = listener.Close()
	})
	go func() {
		for clientConn, err := listener.Accept(); err == nil; clientConn, err = listener.Accept() {
			serverConn, err := net.Dial("tcp", strings.TrimPrefix(env.serverURL(), "https://"))
			if err != nil {
				_ = clientConn.Close()
				continue
			}
			go copyWithDelay(serverConn, clientConn, roundTrip/2)
			go copyWithDelay(clientConn, serverConn, roundTrip/2)
		}
	}()
	return url
}

// copyWithDelay writes each chunk from source to destination after delay. Chunks are pipelined, so throughput is unaffected.
func copyWithDelay(destination, source net.Conn, delay time.Duration) {
	type packet struct {
		data         []byte
		deliveryTime time.Time
	}
	packets := make(chan packet, 4096)
	go func() {
		defer close(packets)
		buffer := make([]byte, 64<<10)
		for n, err := source.Read(buffer); err == nil; n, err = source.Read(buffer) {
			packets <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	defer destination.Close()
	for p := range packets {
		time.Sleep(time.Until(p.deliveryTime))
		_, _ = destination.Write(p.data) // the copy in the other direction detects a broken connection and closes this one
	}
}
