// Package cli tests the built nodemedic command. After changing its output, run `go test ./tests/cli -update` and review the
// diff of testdata.
package cli

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var (
	testEnv *testbed.Environment
	update  = flag.Bool("update", false, "rewrite the golden files")
)

func TestMain(m *testing.M) { testbed.RunMain(m, &testEnv, testbed.Options{}) }

// longDuration is formatted as "9h" regardless of how long a test takes.
const longDuration = 9*time.Hour + 10*time.Minute

// shell runs commands as an operator in a temporary directory, and records their output in transcript.
type shell struct {
	t          *testing.T
	dir        string
	env        []string
	stdin      []byte
	transcript strings.Builder
}

func newShell(t *testing.T) *shell {
	t.Helper()
	testEnv.Reset(t)
	return &shell{t: t, dir: t.TempDir(), env: testEnv.BuildEnv(testbed.Operator)}
}

type commandResult struct {
	stdout, stderr string
	exitCode       int
}

func (s *shell) newCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(testbed.BuildBinary(s.t, "nodemedic"), args...)
	cmd.Dir, cmd.Env, cmd.Stdin = s.dir, s.env, bytes.NewReader(s.stdin)
	return cmd
}

// runUnrecorded runs the command with args and asserts exitCode. It does not add to the transcript.
func (s *shell) runUnrecorded(exitCode int, args ...string) commandResult {
	s.t.Helper()
	var stdout, stderr strings.Builder
	cmd := s.newCommand(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		s.t.Fatal(err)
	}
	got := commandResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	if got.exitCode != exitCode {
		s.t.Errorf("nodemedic %s: exit code %d, expected %d\n%s%s", strings.Join(args, " "), got.exitCode, exitCode, got.stdout, got.stderr)
	}
	return got
}

// runCommand runs line, asserts exitCode and records the output. It also asserts that nothing is written without --approve, and
// that the output fits 80 columns.
func (s *shell) runCommand(exitCode int, line string) commandResult {
	s.t.Helper()
	auditOffset, publishedCount := testEnv.GetAuditOffset(s.t), len(testEnv.AWS.ListEvents())
	got := s.runUnrecorded(exitCode, strings.Fields(line)...)
	if writes := testEnv.ListWrites(s.t, auditOffset); !strings.Contains(line, "--approve") && len(writes)+len(testEnv.AWS.ListEvents()) > publishedCount {
		s.t.Errorf("nodemedic %s wrote without --approve:\n%s%v", line, writes, testEnv.AWS.ListEvents()[publishedCount:])
	}
	fmt.Fprintf(&s.transcript, "$ nodemedic %s\n%s", line, got.stdout)
	for stderrLine := range strings.Lines(got.stderr) {
		s.transcript.WriteString("2> " + stderrLine)
	}
	fmt.Fprintf(&s.transcript, "(exit %d)\n\n", got.exitCode)
	for output := range strings.Lines(got.stdout + got.stderr) {
		if len(output) > 81 && strings.Contains(strings.TrimSpace(output), " ") && !unwrappedLinePattern.MatchString(output) && !strings.Contains(line, "-o ") {
			s.t.Errorf("nodemedic %s: expected at most 80 columns in the line:\n%s", line, output)
		}
	}
	return got
}

var unwrappedLinePattern = regexp.MustCompile(`^  [$|] `)

func (s *shell) runForReport(exitCode int, line string) (r printer.Report) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(s.runUnrecorded(exitCode, strings.Fields(line+" -o json")...).stdout), &r); err != nil {
		s.t.Fatal(err)
	}
	return r
}

func (s *shell) writeFile(name string, content []byte) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.dir, name), content, 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// transcriptNormalizers replace the values that differ between runs.
var transcriptNormalizers = []struct {
	pattern *regexp.Regexp
	fixed   string
}{
	{regexp.MustCompile(`127\.0\.0\.1:\d+`), "127.0.0.1:PORT"},
	{regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`), "UID"},
	{regexp.MustCompile(`nodemedic-\d{8}T\d{6}Z-\w{6}`), "REPLAY"},
	{regexp.MustCompile(`\b[A-Z2-7]{26}\b`), "MESSAGE-ID"},
	{regexp.MustCompile(`20[2-9]\d-\d\d-\d\dT[\d:.]+Z`), "TIME"},
	{regexp.MustCompile(`\b(\d+h)\d+m\d+s\b`), "$1"},
	{regexp.MustCompile(`(PodDisruptionBudget|pdb -n default) web-\d+`), "$1 web"},
	{regexp.MustCompile(`heard \d+s ago`), "heard moments ago"},
}

// assertGolden compares the transcript with the test's golden file.
func (s *shell) assertGolden() {
	s.t.Helper()
	got := strings.TrimSuffix(s.transcript.String(), "\n")
	for _, v := range transcriptNormalizers {
		got = v.pattern.ReplaceAllString(got, v.fixed)
	}
	path := filepath.Join("testdata", strings.TrimPrefix(s.t.Name(), "Test")+".golden")
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			s.t.Fatal(err)
		}
	}
	expected, err := os.ReadFile(path)
	if err != nil {
		s.t.Fatal(err)
	}
	if diff := cmp.Diff(string(expected), got); diff != "" {
		s.t.Errorf("%s differs (-expected +got); -update rewrites it:\n%s", path, diff)
	}
}

// createNode creates the nth node, with names that do not depend on earlier tests.
func createNode(t *testing.T, n int, options ...testbed.NodeOption) *testbed.Node {
	t.Helper()
	return testEnv.CreateNode(t, append([]testbed.NodeOption{
		testbed.WithNodeName(fmt.Sprintf("ip-10-0-0-%d.us-west-2.compute.internal", n)), testbed.WithInstanceID(formatInstanceID(n)),
		testbed.EditNodeClaim(func(c *karpv1.NodeClaim) { c.Name = fmt.Sprintf("default-%d", n) }),
	}, options...)...)
}

func formatInstanceID(n int) string { return fmt.Sprintf("i-0%016d", n) }

func createTerminatedNode(t *testing.T, n int) *testbed.Node {
	t.Helper()
	return createNode(t, n, testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(longDuration), testbed.WithNotReady())
}

// deployFunctions starts and registers the function of each role.
func deployFunctions(t *testing.T, roles ...testbed.Role) {
	t.Helper()
	lambdas := map[testbed.Role]*testbed.Lambda{}
	for _, role := range roles {
		lambdas[role] = testEnv.StartLambda(t, role)
	}
	testEnv.Deploy(t, lambdas)
}

func assertNodesDeleted(t *testing.T, nodes ...*testbed.Node) {
	t.Helper()
	for _, n := range nodes {
		if testEnv.Exists(t, n.Object()) {
			t.Errorf("Node %s exists, expected it to be deleted", n.Name)
		}
	}
}

func assertNodesExist(t *testing.T, nodes ...*testbed.Node) {
	t.Helper()
	for _, n := range nodes {
		if !testEnv.Exists(t, n.Object()) {
			t.Errorf("Node %s was deleted, expected it to exist", n.Name)
		}
	}
}

func assertContains(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func assertDeepEqual[T any](t *testing.T, description string, got, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("%s (-expected +got):\n%s", description, diff)
	}
}
