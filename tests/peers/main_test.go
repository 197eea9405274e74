//go:build peers

// Package peers_test runs the functions together with a real Karpenter: see `make test-peers`.
package peers_test

import (
	"os"
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{}) }

// startKarpenter starts the binary whose path is in the environment variable, and prints its log if the test fails.
func startKarpenter(t *testing.T, variable, queue string) {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Fatalf("set %s to the path of Karpenter's controller", variable)
	}
	karpenter := env.StartKarpenter(t, testbed.KarpenterOptions{Binary: os.Getenv(variable), Queue: queue})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(karpenter.Logs())
		}
	})
}
