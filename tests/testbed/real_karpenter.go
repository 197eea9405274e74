package testbed

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// KarpenterRole is the IAM role of a real Karpenter. Hooks and the call log use it to distinguish Karpenter from the functions.
const KarpenterRole Role = "karpenter"

// KarpenterOptions configure a real Karpenter.
type KarpenterOptions struct {
	// Binary is the path of the AWS provider's controller.
	Binary string
	// Queue is the name of its interruption queue, which is created; empty for none. Use AWS.Enqueue to send messages.
	Queue string
	// Env has additional "NAME=value" entries, which take precedence.
	Env []string
}

// Karpenter is a running controller. It is a cluster administrator, and its requests are not audited.
type Karpenter struct {
	// Stop kills the process. The end of the test and Reset also call it.
	Stop func()
	PID  int

	logPath string
}

// Logs returns Karpenter's combined output.
func (k *Karpenter) Logs() string {
	text, _ := os.ReadFile(k.logPath)
	return string(text)
}

// RequireLoopbackOnly fails the test if any interface other than loopback is up or has an address.
func RequireLoopbackOnly(t TB) {
	t.Helper()
	interfaces, err := net.Interfaces()
	requireNoError(t, err)
	for _, networkInterface := range interfaces {
		addresses, err := networkInterface.Addrs()
		requireNoError(t, err)
		// Some kernels create unconfigured tunnel devices in every network namespace.
		if networkInterface.Flags&net.FlagLoopback == 0 && (networkInterface.Flags&net.FlagUp != 0 || len(addresses) > 0) {
			t.Fatalf("testbed: the program listens on all interfaces, and interface %s is not loopback: run the test in a network namespace, as `make test-peers` does", networkInterface.Name)
		}
	}
}

// StartKarpenter starts a real Karpenter, and returns once its readiness probe passes. Create NodeClaims first:
// Karpenter tries to launch a NodeClaim that has no status, and the fake EC2 cannot launch instances.
func (env *Environment) StartKarpenter(t TB, options KarpenterOptions) *Karpenter {
	t.Helper()
	RequireLoopbackOnly(t)
	if _, err := os.Stat(options.Binary); err != nil {
		t.Fatalf("testbed: Karpenter's binary: %v", err)
	}
	env.AWS.ServeKarpenter()
	env.AWS.PutImage(fakeaws.Image{ID: DefaultImage})
	if options.Queue != "" {
		env.AWS.Enqueue(options.Queue)
	}
	healthAddress := ReserveAddress(t)
	_, metricsPort, _ := net.SplitHostPort(ReserveAddress(t))
	_, healthPort, _ := net.SplitHostPort(healthAddress)

	k := &Karpenter{logPath: filepath.Join(env.Dir, fmt.Sprintf("karpenter-%d.log", env.idCounter.Add(1)))}
	log, err := os.Create(k.logPath)
	requireNoError(t, err)
	defer log.Close()
	cmd := exec.Command(options.Binary)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = env.BuildEnv(KarpenterRole, slices.Concat([]string{
		"KUBECONFIG=" + env.controllersKubeconfig(), "CLUSTER_ENDPOINT=" + env.serverURL(), "CLUSTER_CA_BUNDLE=" + base64.StdEncoding.EncodeToString(env.Config.CAData),
		"METRICS_PORT=" + metricsPort, "HEALTH_PROBE_PORT=" + healthPort, "INTERRUPTION_QUEUE=" + options.Queue,
		"SYSTEM_NAMESPACE=kube-system", "DISABLE_LEADER_ELECTION=true", "ISOLATED_VPC=true", "DISABLE_DRY_RUN=true",
	}, options.Env)...)
	k.Stop, err = StartProcess(cmd)
	requireNoError(t, err)
	k.PID = cmd.Process.Pid
	t.Cleanup(k.Stop)
	env.resetCleanups.pushFunc(k.Stop)

	if err := pollUntil("Karpenter to be ready", func() (bool, error) { return isHealthy("http://" + healthAddress + "/readyz"), nil }); err != nil {
		t.Fatalf("testbed: %v\n%s", err, k.Logs())
	}
	return k
}

func isHealthy(url string) bool {
	response, err := http.Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
