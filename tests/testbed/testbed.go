// Package testbed runs a real Kubernetes control plane and a fake AWS server on loopback, for the
// tests, the demo and the benchmarks.
//
// A test package shares one Environment. Its tests run sequentially, and each starts with Reset:
//
//	var env *testbed.Environment
//
//	func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{}) }
//
//	func TestTerminatedNodeIsDeleted(t *testing.T) {
//		env.Reset(t)
//		node := env.CreateNode(t, testbed.WithTerminatedInstance())
//		env.StartLambda(t, testbed.Reaper).Invoke(t, testbed.TerminatedEvent(node.InstanceID))
//		if env.Exists(t, node.Object()) {
//			t.Errorf("Node %s still exists", node.Name)
//		}
//	}
package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// The cluster's name and AWS location.
const (
	ClusterName = fakeaws.ClusterName
	Account     = fakeaws.Account
	Region      = fakeaws.Region
	Zone        = fakeaws.Zone
)

// TB is the subset of testing.TB that the testbed uses. Script implements it outside tests.
type TB interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Options configure an Environment. The zero value is an API server with an audit log and Karpenter's CRDs.
type Options struct {
	// Controllers starts the controller manager and the scheduler with their default timings, and calls StartKubelets.
	Controllers bool
	// HighThroughput, with Controllers, raises their client rate limits and runs only the workload controllers.
	HighThroughput bool
	// NoKarpenter omits Karpenter's CRDs, and therefore every NodeClaim.
	NoKarpenter bool
	// NoAudit disables the audit log.
	NoAudit bool
	// TokenCacheTTL is how long the API server caches the token webhook's responses. Benchmarks set it.
	TokenCacheTTL time.Duration
	// HeartbeatInterval is how often a live node renews its Lease. The default of 5 s, half a real kubelet's
	// interval, keeps the Lease from becoming stale under CPU load.
	HeartbeatInterval time.Duration
}

// ErrNoControllers means that the binaries for Options.Controllers are not installed.
var ErrNoControllers = errors.New("kube-controller-manager and kube-scheduler are not installed (conda-forge's kubernetes-server has them)")

// Environment is a running cluster and fake AWS account. Its clients have administrator rights and are not audited.
type Environment struct {
	AWS    *fakeaws.Server
	Client client.WithWatch // its scheme includes Karpenter's types
	Kube   *kubernetes.Clientset
	Config *rest.Config
	// Kubeconfig is the path of an administrator's kubeconfig, whose requests are audited under the Operator role.
	Kubeconfig string
	// Dir is a temporary directory with the servers' logs. Stop removes it.
	Dir string

	options           Options
	etcdURL           string
	servers           []launcher          // the API server and etcd
	shippedPolicyUIDs sets.Set[types.UID] // the admission policies and bindings of infra/kubernetes
	tokenWebhook      *tokenWebhook
	idCounter         atomic.Int64 // keeps names and IDs unique, also across resets
	heartbeats        sync.Map     // node name to *heartbeatLoop
	startupOverrides  sync.Map     // app label to the annotations of OverrideStartup
	stopCleanups      cleanupStack // run by Stop
	resetCleanups     cleanupStack // run by Reset
	kubeletsRunning   atomic.Bool  // set by StartKubelets
}

// Start starts an Environment. Its servers and files are removed when this process exits, for any reason.
func Start(options Options) (*Environment, error) {
	options.HeartbeatInterval = cmp.Or(options.HeartbeatInterval, 5*time.Second)
	env := &Environment{options: options}
	if err := env.startServers(); err != nil {
		return nil, errors.Join(err, env.Stop())
	}
	return env, nil
}

func (env *Environment) startServers() error {
	if _, err := os.Stat(KubernetesBinary("kube-controller-manager")); err != nil && env.options.Controllers {
		return ErrNoControllers
	}
	tempDir, err := getTempDir()
	if err != nil {
		return err
	}
	if env.Dir, err = os.MkdirTemp(tempDir, "environment-"); err != nil {
		return err
	}
	env.stopCleanups.push(func() error { return os.RemoveAll(env.Dir) })
	env.AWS = fakeaws.Start()
	env.stopCleanups.pushFunc(env.AWS.Close)
	env.tokenWebhook = startTokenWebhook(env.AWS.URL)
	env.stopCleanups.pushFunc(env.tokenWebhook.server.Close)
	if err := env.startControlPlane(); err != nil {
		return err
	}
	env.stopCleanups.push(env.writeUsage)
	if err := env.installManifests(); err != nil {
		return err
	}
	if env.options.Controllers {
		if err := env.startControllers(); err != nil {
			return err
		}
	}
	return env.beginTest()
}

// Stop stops every server and process of the Environment. It is idempotent.
func (env *Environment) Stop() error {
	return errors.Join(env.resetCleanups.runAll(), env.stopCleanups.runAll())
}

// RunMain implements a package's TestMain: it starts *env, runs the tests and exits.
func RunMain(m interface{ Run() int }, env **Environment, options Options) {
	var err error
	code := 0
	if *env, err = Start(options); err == nil {
		code = m.Run()
		err = (*env).Stop()
	}
	if isSkippable(err) {
		fmt.Println("SKIP:", err)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		code = 1
	}
	os.Exit(code)
}

// New starts an Environment for one test or script that needs different options from its package's.
func New(t TB, options Options) *Environment {
	t.Helper()
	env, err := Start(options)
	if skipper, ok := t.(interface{ Skip(...any) }); ok && isSkippable(err) {
		skipper.Skip(err)
	}
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, env.Stop()) })
	return env
}

func isSkippable(err error) bool {
	return errors.Is(err, ErrNoControllers) && os.Getenv("CI") != "true"
}

// WaitUntil polls condition for up to a minute. On a timeout it fails the test with description.
func WaitUntil(t TB, description string, condition func() bool) {
	t.Helper()
	requireNoError(t, pollUntil(description, func() (bool, error) { return condition(), nil }))
}

func pollUntil(description string, condition func() (bool, error)) error {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if done, err := condition(); done || err != nil {
			return err
		}
	}
	return fmt.Errorf("timed out after 1m waiting for %s", description)
}

func requireNoError(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testbed: %v", err)
	}
}

// ctx is the context of the testbed's own requests, which fail once the servers have stopped.
var ctx = context.Background()
