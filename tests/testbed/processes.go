package testbed

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// RepositoryRoot returns the nearest directory with a go.mod, searching upwards from the working directory.
var RepositoryRoot = sync.OnceValue(func() string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	panic("testbed: the working directory must be inside the repository; no go.mod found above " + start)
})

// ToolPath returns a path in the directory that `make tools` installs into.
func ToolPath(path ...string) string {
	return filepath.Join(cmp.Or(os.Getenv("NODEMEDIC_TOOLS"), filepath.Join(RepositoryRoot(), ".tools")), filepath.Join(path...))
}

// KubernetesBinary returns the path of kubectl, etcd or another control plane binary.
func KubernetesBinary(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("KUBEBUILDER_ASSETS"), ToolPath("kubernetes", "bin")), name)
}

// The watchdog's stdin closes whenever this process exits, including on SIGINT, a panic or a test
// timeout. The watchdog then kills every process that still has a PID file, and removes the temporary directory.
const watchdogScript = `read -r _; for f in "$0"/*.pid; do kill -9 "$(cat "$f")"; done; sleep 1; rm -rf "$0"`

// watchdogInput keeps the pipe reachable, because the garbage collector would otherwise close it.
var watchdogInput io.Closer //nolint:unused // Assigned, never read.

// getTempDir returns this process's temporary directory, which the watchdog removes.
var getTempDir = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("", "nodemedic-")
	if err != nil {
		return "", err
	}
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, dir)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if watchdogInput, err = watchdog.StdinPipe(); err != nil {
		return "", err
	}
	return dir, watchdog.Start()
})

// launcher is a wrapper script that writes a PID file for the watchdog and then execs a program. It also works
// for the programs that envtest and the Lambda emulator start, whose PIDs are otherwise unknown.
type launcher struct{ path, pidFile string }

func newLauncher(program string) (launcher, error) {
	if _, err := os.Stat(program); err != nil {
		return launcher{}, fmt.Errorf("%w; run `make tools`", err)
	}
	tempDir, err := getTempDir()
	if err != nil {
		return launcher{}, err
	}
	dir, err := os.MkdirTemp(tempDir, "run-")
	if err != nil {
		return launcher{}, err
	}
	l := launcher{filepath.Join(dir, filepath.Base(program)), dir + ".pid"}
	// A fork while the script is open for writing would make its exec fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return l, os.WriteFile(l.path, fmt.Appendf(nil, "#!/bin/sh\necho $$ >%s\nexec %s \"$@\"\n", quoteShellWord(l.pidFile), quoteShellWord(program)), 0o755)
}

func quoteShellWord(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// readPID returns 0 if the program is not running.
func (l launcher) readPID() int {
	text, _ := os.ReadFile(l.pidFile)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// removePIDFile must be called once the program has exited, because its PID may be reused.
func (l launcher) removePIDFile() { _ = os.Remove(l.pidFile) }

// killProcess sends SIGKILL to the program, if it is running.
func (l launcher) killProcess() {
	if pid := l.readPID(); pid > 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	l.removePIDFile()
}

// StartProcess starts cmd so that it cannot outlive this process, and returns a function that kills it.
func StartProcess(cmd *exec.Cmd) (stop func(), err error) {
	l, err := newLauncher(cmd.Path)
	if err != nil {
		return nil, err
	}
	cmd.Path = l.path
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{Setpgid: true})
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		l.removePIDFile()
	}), nil
}

var builds sync.Map

// BuildBinary compiles functions/<name>, once per process, and returns the path of the binary.
func BuildBinary(t TB, name string) string {
	t.Helper()
	build, _ := builds.LoadOrStore(name, sync.OnceValues(func() (string, error) { return compileBinary(name) }))
	path, err := build.(func() (string, error))()
	requireNoError(t, err)
	return path
}

func compileBinary(name string) (string, error) {
	tempDir, err := getTempDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(tempDir, "build", name, "bootstrap")
	if name == "nodemedic" {
		path = filepath.Join(tempDir, "build", name, name)
	}
	// If the test uses the race detector, so does the binary, because the product code runs there.
	race, cgo := "-race=false", "CGO_ENABLED=0"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		race, cgo = "-race", "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", "build", race, "-trimpath", "-tags=lambda.norpc", "-ldflags=-s -w", "-o", path, "./functions/"+name)
	cmd.Dir, cmd.Env = RepositoryRoot(), append(os.Environ(), cgo)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build functions/%s: %w\n%s", name, err, output)
	}
	return path, nil
}
