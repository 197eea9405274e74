package cli

import (
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// startProcess starts cmd with the default SIGHUP disposition, even if the tests run under nohup, and kills it when the
// test ends.
func startProcess(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP) // exec resets a handled signal, and preserves an ignored one
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill() })
}

func waitForExitCode(cmd *exec.Cmd) int {
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

// blockAWSCalls makes each call of operation wait until unblock is called. waitForCall returns once one is waiting.
func blockAWSCalls(t *testing.T, operation string) (waitForCall, unblock func()) {
	unblockSignal := make(chan struct{})
	unblock = sync.OnceFunc(func() { close(unblockSignal) })
	t.Cleanup(unblock)
	testEnv.AWS.SetHook(operation, func(*fakeaws.Call) error { <-unblockSignal; return nil })
	return func() {
		t.Helper()
		testbed.WaitUntil(t, "a call of "+operation, func() bool { return len(testEnv.AWS.ListCalls(operation)) > 0 })
	}, unblock
}

func TestRepeatedSignalCancelsTheRunAndLetsItCleanUp(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			s := newShell(t)
			createStaticDeployment(testEnv.AWS, "demo")
			createTerminatedNode(t, 1)
			waitForWork, _ := blockAWSCalls(t, "ec2:DescribeInstances")
			waitForCleanup, unblockCleanup := blockAWSCalls(t, "logs:PutLogEvents")
			var output strings.Builder
			cmd := s.newCommand("reap", "--approve")
			cmd.Stdout = &output
			startProcess(t, cmd)

			waitForWork()
			_ = cmd.Process.Signal(sig)
			waitForCleanup()
			_ = cmd.Process.Signal(sig)
			unblockCleanup()

			expect.Equal(t, "exit code", waitForExitCode(cmd), 2)
			assertContains(t, output.String(), "[Cancelled]", "1 failure")
		})
	}
}

func TestSIGHUPDoesNotCancelARunUnderNohup(t *testing.T) {
	s := newShell(t)
	terminatedNode := createTerminatedNode(t, 1)
	waitForWork, unblockWork := blockAWSCalls(t, "ec2:DescribeInstances")
	cmd := exec.Command("nohup", testbed.BuildBinary(t, "nodemedic"), "reap", "--approve")
	cmd.Dir, cmd.Env = s.dir, s.env
	startProcess(t, cmd)

	waitForWork()
	_ = cmd.Process.Signal(syscall.SIGHUP)
	unblockWork()

	expect.Equal(t, "exit code", waitForExitCode(cmd), 0)
	assertNodesDeleted(t, terminatedNode)
}

func TestBrokenPipeDoesNotInterruptAChange(t *testing.T) {
	s := newShell(t)
	terminatedNode := createTerminatedNode(t, 1)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	reader.Close()
	cmd := s.newCommand("reap", "--approve") // prints progress before its first write
	cmd.Stdout, cmd.Stderr = writer, writer
	startProcess(t, cmd)

	expect.Equal(t, "exit code", waitForExitCode(cmd), 128+int(syscall.SIGPIPE))
	assertNodesDeleted(t, terminatedNode)
}
