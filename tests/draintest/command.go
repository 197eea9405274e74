package draintest

import (
	"bytes"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// The exit codes of the nodemedic command.
const (
	ExitSuccess  = 0
	ExitFindings = 1
)

// Command is a nodemedic process that runs as the operator, with JSON output.
type Command struct {
	process        *exec.Cmd
	stdout, stderr bytes.Buffer
}

// NewCommand returns a command that has not started. settings are NAME=value entries, which override NoOverlap.
func NewCommand(t *testing.T, env *testbed.Environment, settings []string, args ...string) *Command {
	t.Helper()
	c := &Command{process: exec.Command(testbed.BuildBinary(t, "nodemedic"), append(args, "--output=json")...)}
	c.process.Env = env.BuildEnv(testbed.Operator, append([]string{NoOverlap}, settings...)...)
	c.process.Stdout, c.process.Stderr = &c.stdout, &c.stderr
	return c
}

// RedirectOutput sends the command's stdout and stderr to file. It must be called before Start.
func (c *Command) RedirectOutput(file *os.File) { c.process.Stdout, c.process.Stderr = file, file }

// Start starts the process, which is killed when the test ends.
func (c *Command) Start(t *testing.T) *Command {
	t.Helper()
	// A child inherits an ignored SIGHUP, as under nohup, but exec resets a handled signal to its default.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	defer signal.Stop(signals)
	if err := c.process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.process.Process.Kill() })
	return c
}

// SendSignal sends sig to the running process.
func (c *Command) SendSignal(t *testing.T, sig os.Signal) {
	t.Helper()
	if err := c.process.Process.Signal(sig); err != nil {
		t.Fatal(err)
	}
}

// Wait waits for the process to exit, and kills it after commandTimeout. The exit code is -1 if a signal ended the process.
// The response has its stdout as Body and its stderr as Logs.
func (c *Command) Wait() (response testbed.Response, exitCode int) {
	timer := time.AfterFunc(commandTimeout, func() { _ = c.process.Process.Kill() })
	defer timer.Stop()
	_ = c.process.Wait()
	return testbed.Response{Body: c.stdout.Bytes(), Logs: c.stderr.String()}, c.process.ProcessState.ExitCode()
}

// commandTimeout bounds a test whose drain never ends, since `nodemedic drain` has no default timeout.
const commandTimeout = 90 * time.Second

// WaitForExitCode is Wait, and fails the test unless the exit code is expected.
func (c *Command) WaitForExitCode(t *testing.T, expected int) testbed.Response {
	t.Helper()
	response, exitCode := c.Wait()
	if exitCode != expected {
		t.Fatalf("%v: exit code is %d, expected %d\n%s\n%s", c.process.Args[1:], exitCode, expected, response.Body, response.Logs)
	}
	return response
}

// StartDrain starts `nodemedic drain --approve` with args.
func StartDrain(t *testing.T, env *testbed.Environment, settings []string, args ...string) *Command {
	t.Helper()
	return NewCommand(t, env, settings, append([]string{"drain", "--approve"}, args...)...).Start(t)
}
