package testbed

import (
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

const (
	// TerminationHandlerRole is the IAM role of a real aws-node-termination-handler.
	TerminationHandlerRole Role = "handler"
	// TerminationHandlerTag must be on an instance, or the handler ignores it.
	TerminationHandlerTag = "aws-node-termination-handler/managed"
)

// The handler supports only the in-cluster configuration, so it runs with a private mount of /var/run.
const inClusterScript = `account=/var/run/secrets/kubernetes.io/serviceaccount
mount -t tmpfs tmpfs /var/run && mkdir -p $account && cp "$0/token" "$0/ca.crt" $account && exec "$@"`

// TerminationHandlerOptions configure a real aws-node-termination-handler.
type TerminationHandlerOptions struct {
	Binary string
	// Queue is the name of its SQS queue, which is created. Use AWS.Enqueue to send messages.
	Queue string
	// Server is the API server's URL.
	Server string
	// Flags are additional command-line flags. They cannot disable queue mode.
	Flags []string
}

// StartTerminationHandler runs a real aws-node-termination-handler, authenticated as Operator, until the test ends.
// It returns the process ID once the handler has polled its queue.
func (env *Environment) StartTerminationHandler(t TB, options TerminationHandlerOptions) (pid int) {
	t.Helper()
	RequireLoopbackOnly(t)
	server, err := url.Parse(options.Server)
	requireNoError(t, err)
	dir, err := os.MkdirTemp(env.Dir, "handler-")
	requireNoError(t, err)
	log, err := os.Create(filepath.Join(dir, "log"))
	requireNoError(t, errors.Join(err,
		os.WriteFile(filepath.Join(dir, "token"), []byte(SignToken(t, Operator, ClusterName, time.Now())), 0o600),
		os.WriteFile(filepath.Join(dir, "ca.crt"), env.Config.CAData, 0o600)))
	defer log.Close()

	// Outside queue mode the handler would call the instance metadata service, so these flags come last and take precedence.
	requiredFlags := []string{
		"--enable-sqs-termination-draining=true", "--metadata-url=" + env.AWS.URL, "--aws-endpoint=" + env.AWS.URL,
		"--aws-region=" + Region, "--queue-url=" + env.AWS.Enqueue(options.Queue), "--node-name=elsewhere",
	}
	cmd := exec.Command("unshare", slices.Concat([]string{"--map-root-user", "--mount", "sh", "-c", inClusterScript, dir, options.Binary}, options.Flags, requiredFlags)...)
	cmd.Stdout, cmd.Stderr = log, log
	// A positional argument in options.Flags would end flag parsing, so the environment repeats the settings.
	cmd.Env = env.BuildEnv(TerminationHandlerRole, "KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port(),
		"ENABLE_SQS_TERMINATION_DRAINING=true", "INSTANCE_METADATA_URL="+env.AWS.URL)
	pollCount := len(env.AWS.ListCalls("sqs:ReceiveMessage"))
	stop, err := StartProcess(cmd)
	requireNoError(t, err)
	t.Cleanup(stop)
	env.resetCleanups.pushFunc(stop)
	if err := pollUntil("the termination handler to poll its queue", func() (bool, error) { return len(env.AWS.ListCalls("sqs:ReceiveMessage")) > pollCount, nil }); err != nil {
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("testbed: %v\n%s", err, output)
	}
	return cmd.Process.Pid
}
