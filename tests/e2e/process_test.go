//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"sync"
	"testing"
)

// maxLogBytes is how much of the end of a process's log a failed test prints.
const maxLogBytes = 6000

// process is a background program of one test.
type process struct {
	logPath string
	// kill sends SIGKILL and waits for the exit. It is idempotent.
	kill func()
}

// startProcess runs cmd until the test ends. If the test fails, the end of its output is logged under name.
func startProcess(t *testing.T, name string, cmd *exec.Cmd) *process {
	t.Helper()
	logFile, err := os.CreateTemp(env.Dir, name+"-*.log")
	requireNoError(t, err)
	defer logFile.Close()
	cmd.Stdout, cmd.Stderr = logFile, logFile
	requireNoError(t, cmd.Start())
	startedProcess := &process{logPath: logFile.Name(), kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	t.Cleanup(func() {
		startedProcess.kill()
		if t.Failed() {
			log := startedProcess.readLog(t)
			t.Logf("log of %s:\n%s", name, log[max(0, len(log)-maxLogBytes):])
		}
	})
	return startedProcess
}

func (p *process) readLog(t *testing.T) string {
	t.Helper()
	log, err := os.ReadFile(p.logPath)
	requireNoError(t, err)
	return string(log)
}
