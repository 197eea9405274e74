//go:build e2e

// Package e2e tests the built functions and the command against real kubelets, containerd and kube-proxy: see
// `make test-e2e`. It requires Linux and root, and runs in private namespaces that leave the machine unchanged.
package e2e

import (
	"context"
	"os"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) {
	if !isInSandbox() {
		os.Exit(runInSandbox())
	}
	testbed.RunMain(m, &env, testbed.Options{Controllers: true})
}

// waitTimeout is longer than the testbed's, because real containers and the node controller's timers take longer.
const waitTimeout = 4 * time.Minute

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 200*time.Millisecond, waitTimeout, true, func(context.Context) (bool, error) {
		return condition(), nil
	})
	if err != nil {
		t.Fatalf("timed out after %s waiting for %s", waitTimeout, description)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
