//go:build deploy

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

const hostPlatform = runtime.GOOS + "_" + runtime.GOARCH

func TestReleasedCommandRepairsTheDemoCluster(t *testing.T) {
	requireReleaseFlag(t)
	r := getRelease(t)
	assertRepairsDemoCluster(t, r.extractCommand(t, hostPlatform), r.version)
}

func TestReleaseInstalledFromAGitURLRepairsTheDemoCluster(t *testing.T) {
	requireReleaseFlag(t)
	const module = "github.com/nodemedic/nodemedic"
	r, home := getRelease(t), t.TempDir()
	downloads := filepath.Join(strings.TrimSpace(string(runCommand(t, newBuildCommand(home, "go", "env", "GOMODCACHE")))), "cache", "download")
	install := newBuildCommand(home, "go", "install", module+"/functions/nodemedic@v"+r.version)
	install.Env = append(install.Env,
		// git is sent to the local repository, and may use no other protocol.
		"GOPRIVATE="+module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+r.repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		// The caller's module cache serves the dependencies, and must not cache this tag.
		"GOPROXY=file://"+downloads, "GOSUMDB=off", "GOMODCACHE="+filepath.Join(home, "modules"),
		"GOFLAGS="+os.Getenv("GOFLAGS")+" -modcacherw", "GOBIN="+home)
	runCommand(t, install)
	installedPath := filepath.Join(home, "nodemedic")

	// Symbols and debug information add about half. An import that keeps the linker from dropping unused methods triples it.
	size, strippedSize := len(readFile(t, installedPath)), len(readFile(t, r.extractCommand(t, hostPlatform)))
	if size > 2*strippedSize {
		t.Errorf("the installed binary has %d MB, expected at most twice the release's %d MB", size>>20, strippedSize>>20)
	}
	assertRepairsDemoCluster(t, installedPath, r.version)
}

// assertRepairsDemoCluster runs program on the demo's first scenario: a database's instance is terminated with its volume
// attached.
func assertRepairsDemoCluster(t *testing.T, program, version string) {
	env := testbed.New(t, testbed.Options{Controllers: true})
	runNodemedic := func(code int, args ...string) string {
		t.Helper()
		cmd := exec.Command(program, args...)
		cmd.Dir, cmd.Env = t.TempDir(), env.BuildEnv(testbed.Operator)
		output, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != code {
			t.Fatalf("nodemedic %s: %v, expected exit code %d\n%s", args, err, code, output)
		}
		return string(output)
	}
	expect.Equal(t, "version", runNodemedic(0, "version"), "nodemedic version "+version+"\n")
	runNodemedic(0, "check")

	database := env.CreateNode(t, testbed.WithCSIDriver())
	set := env.CreateStatefulSet(t, "postgres", database)
	spare := env.CreateNode(t, testbed.WithCSIDriver())
	env.TerminateInstance(database)
	env.BackdateHeartbeats(t, time.Hour, database)
	expect.Contains(t, runNodemedic(1, "doctor"), database.Name)

	runNodemedic(0, "reap", database.Name, "--approve")
	expect.NotFound(t, env, database.Object(), database.NodeClaim())
	testbed.WaitUntil(t, "the volume of pod "+set.Pod().Name+" to attach to Node "+spare.Name, func() bool { return slices.Contains(env.ListAttachedNodes(t, set.Volume), spare.Name) })
	expect.NotDeleted(t, env, spare.Object())
}
