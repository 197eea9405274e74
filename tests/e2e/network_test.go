//go:build e2e

package e2e

import (
	"io"
	"net"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// The test process, the control plane and kube-proxy share the sandbox's network namespace. Each node is attached to
// its bridge. Node N has the address 192.168.0.N, and its pods have addresses in 10.244.N.0/24.
const (
	bridgeName    = "nodes"
	gatewayIP     = "192.168.0.254"
	nodeIPFormat  = "192.168.0.%d"
	podCIDRFormat = "10.244.%d.0/24"
)

func runIP(t *testing.T, arguments string) {
	t.Helper()
	if output, err := exec.Command("ip", strings.Fields(arguments)...).CombinedOutput(); err != nil {
		t.Fatalf("ip %s: %v\n%s", arguments, err, output)
	}
}

// exposeAPIServer forwards a port of the bridge to the API server, which listens only on loopback. It returns the path
// of an administrator's kubeconfig for that port.
var exposeAPIServer = sync.OnceValues(func() (string, error) {
	server, err := url.Parse(env.Config.Host)
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", gatewayIP+":0")
	if err != nil {
		return "", err
	}
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			go forwardConnection(connection, server.Host)
		}
	}()
	path := filepath.Join(env.Dir, "node.kubeconfig")
	return path, clientcmd.WriteToFile(api.Config{
		Clusters: map[string]*api.Cluster{"e2e": {
			Server: "https://" + listener.Addr().String(), TLSServerName: server.Hostname(), CertificateAuthorityData: env.Config.CAData,
		}},
		AuthInfos:      map[string]*api.AuthInfo{"e2e": {ClientCertificateData: env.Config.CertData, ClientKeyData: env.Config.KeyData}},
		Contexts:       map[string]*api.Context{"e2e": {Cluster: "e2e", AuthInfo: "e2e"}},
		CurrentContext: "e2e",
	}, path)
})

func forwardConnection(downstream net.Conn, address string) {
	defer downstream.Close()
	upstream, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, downstream)
	}()
	_, _ = io.Copy(downstream, upstream)
}

// startKubeProxy routes this process's connections to cluster IPs until the test ends. kube-proxy requires a Node, so
// it runs under the name of one that outlives the test, and the test acts as a client on that node.
func startKubeProxy(t *testing.T, node *realNode) {
	t.Helper()
	kubeconfig, err := exposeAPIServer()
	requireNoError(t, err)
	startProcess(t, "kube-proxy", exec.Command(testbed.KubernetesBinary("kube-proxy"),
		"--kubeconfig="+kubeconfig, "--hostname-override="+node.Name, "--proxy-mode=nftables",
		// The size of the connection tracking table is a setting of the whole machine.
		"--conntrack-max-per-core=0", "--oom-score-adj=0"))
}
