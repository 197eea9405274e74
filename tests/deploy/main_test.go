//go:build deploy

// Package deploy checks template.yaml and infra/opentofu without an AWS account. Run `make test-deploy`.
package deploy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var (
	sharedTempDir string // outside the checkout, and shared by the tests
	usageDir      string // the API usage that the end-to-end tests recorded
)

func TestMain(m *testing.M) {
	// Unset, so that the clusters started here add nothing to the record.
	usageDir = os.Getenv("NODEMEDIC_USAGE_DIR")
	os.Unsetenv("NODEMEDIC_USAGE_DIR")
	var err error
	if sharedTempDir, err = os.MkdirTemp("", "nodemedic-deploy-"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(sharedTempDir)
	m.Run()
}

// memoizeFixture returns a function that calls create once, in the first test that needs the value.
func memoizeFixture[T any](create func(t *testing.T) T) func(t *testing.T) T {
	var (
		once        sync.Once
		value       T
		isCreated   bool
		creatorName string
	)
	return func(t *testing.T) T {
		t.Helper()
		once.Do(func() {
			creatorName = t.Name()
			value, isCreated = create(t), true
		})
		if !isCreated {
			t.Fatalf("the fixture failed in %s", creatorName)
		}
		return value
	}
}

func resolveCheckoutPath(path ...string) string {
	return filepath.Join(testbed.RepositoryRoot(), filepath.Join(path...))
}

// newIsolatedCommand returns a command that inherits none of the caller's AWS settings. Until an endpoint is added to its
// environment, its AWS calls go to a closed loopback port.
func newIsolatedCommand(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + sharedTempDir, "PYTHONWARNINGS=ignore",
		"AWS_ACCESS_KEY_ID=dummy", "AWS_SECRET_ACCESS_KEY=dummy", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ENDPOINT_URL=http://127.0.0.1:1", "AWS_DEFAULT_REGION=" + testbed.Region,
	}
	return cmd
}

func newPythonCommand(args ...string) *exec.Cmd {
	return newIsolatedCommand(testbed.RepositoryRoot(), testbed.ToolPath("deploy", "bin", "python"), args...)
}

// runCommand returns the standard output of a command that must succeed.
func runCommand(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s\n%s", strings.Join(cmd.Args, " "), err, stdout[max(0, len(stdout)-4000):], &stderr)
	}
	return stdout
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	requireNoError(t, err)
	return content
}

func decodeJSON[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatal(fmt.Errorf("decode %T from %.300s: %w", value, text, err))
	}
	return value
}

func encodeJSON[T any](t *testing.T, value T) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	requireNoError(t, err)
	return text
}
