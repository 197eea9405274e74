//go:build deploy

package deploy

import (
	"crypto/sha256"
	"debug/buildinfo"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var testRelease = flag.Bool("release", false, "build a release, and test it")

func requireReleaseFlag(t *testing.T) {
	if !*testRelease {
		t.Skip("building a release takes minutes: run `make test-release`")
	}
}

// release is the output of `make release` in a tagged repository.
type release struct{ repository, version string }

func (r release) getDirectory() string { return filepath.Join(r.repository, "dist", "release") }

func (r release) getFilePath(suffix string) string {
	return filepath.Join(r.getDirectory(), "nodemedic_"+r.version+"_"+suffix)
}

var platforms = []string{"darwin_amd64", "darwin_arm64", "linux_amd64", "linux_arm64"}

// getRelease builds a release from the working tree, including uncommitted changes, in a temporary tagged repository.
var getRelease = memoizeFixture(func(t *testing.T) release {
	newest := regexp.MustCompile(`(?m)^## (\d\S+)`).FindSubmatch(readFile(t, resolveCheckoutPath("CHANGELOG.md")))
	r := release{filepath.Join(sharedTempDir, "released"), string(newest[1])}
	copyCheckout(t, r.repository, ".")
	commitAll(t, r.repository)
	runCommand(t, newIsolatedCommand(r.repository, "git", "tag", "v"+r.version))
	runCommand(t, newBuildCommand(r.repository, "make", "release"))
	return r
})

// newBuildCommand returns a command with the caller's Go settings and caches, and the checkout's tools.
func newBuildCommand(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TOOLS="+testbed.ToolPath(), "MAKEFLAGS=")
	return cmd
}

// listLambdaFunctions returns the directories of functions/, except the command's.
func listLambdaFunctions(t *testing.T) (names []string) {
	directories, err := os.ReadDir(resolveCheckoutPath("functions"))
	requireNoError(t, err)
	for _, directory := range directories {
		if directory.Name() != "nodemedic" {
			names = append(names, directory.Name())
		}
	}
	return names
}

func TestReleaseHasEveryFileUnderItsChecksum(t *testing.T) {
	requireReleaseFlag(t)
	r := getRelease(t)
	suffixes := []string{"kubernetes.yaml", "kubernetes_strict.yaml", "template.yaml", "sbom.cdx.json"}
	for _, platform := range platforms {
		suffixes = append(suffixes, platform+".tar.gz")
	}
	for _, function := range listLambdaFunctions(t) {
		suffixes = append(suffixes, function+".zip")
	}
	slices.Sort(suffixes)
	var expected strings.Builder
	for _, suffix := range suffixes {
		fmt.Fprintf(&expected, "%x  %s\n", sha256.Sum256(readFile(t, r.getFilePath(suffix))), filepath.Base(r.getFilePath(suffix)))
	}
	if diff := cmp.Diff(expected.String(), string(readFile(t, r.getFilePath("checksums.txt")))); diff != "" {
		t.Errorf("checksums (-expected +got):\n%s", diff)
	}
	files, err := os.ReadDir(r.getDirectory())
	requireNoError(t, err)
	expect.Equal(t, "files", len(files), len(suffixes)+1)
}

func TestReleaseIsReproducibleAcrossDirectoryTimeZoneAndUmask(t *testing.T) {
	requireReleaseFlag(t)
	first := getRelease(t)
	second := release{filepath.Join(t.TempDir(), "elsewhere"), first.version}
	runCommand(t, newIsolatedCommand(sharedTempDir, "git", "clone", first.repository, second.repository))
	runCommand(t, newBuildCommand(second.repository, "sh", "-c", "umask 077 && TZ=Asia/Tokyo make release"))
	if diff := cmp.Diff(string(readFile(t, first.getFilePath("checksums.txt"))), string(readFile(t, second.getFilePath("checksums.txt")))); diff != "" {
		t.Errorf("the checksums differ:\n%s", diff)
	}
}

func TestReleaseNumberIsOnlyForTheTaggedTree(t *testing.T) {
	requireReleaseFlag(t)
	r, clone := getRelease(t), t.TempDir()
	runCommand(t, newIsolatedCommand(sharedTempDir, "git", "clone", r.repository, clone))
	assertVersion := func(state, suffix string) {
		plan := runCommand(t, newBuildCommand(clone, "make", "--dry-run", "install"))
		if !regexp.MustCompile(`Version=` + regexp.QuoteMeta(r.version) + suffix + `'`).Match(plan) {
			t.Errorf("%s: expected Version=%s%s in the output of make install:\n%s", state, r.version, suffix, plan)
		}
	}
	assertVersion("at the tag", "")
	requireNoError(t, os.WriteFile(filepath.Join(clone, "README.md"), nil, 0o644))
	assertVersion("with an edit", `-g[0-9a-f]{12}-dirty`)
	commitAll(t, clone)
	assertVersion("at a later commit", `-g[0-9a-f]{12}`)
}

// extractCommand returns the path of the command for a platform.
func (r release) extractCommand(t *testing.T, platform string) string {
	dir := t.TempDir()
	runCommand(t, newIsolatedCommand(dir, "tar", "-xzf", r.getFilePath(platform+".tar.gz")))
	return filepath.Join(dir, "nodemedic")
}

func TestReleaseSBOMListsEveryModuleOfEveryBinary(t *testing.T) {
	requireReleaseFlag(t)
	r := getRelease(t)
	type component struct{ Name, Version string }
	sbom := decodeJSON[struct {
		BOMFormat  string
		Components []component
	}](t, readFile(t, r.getFilePath("sbom.cdx.json")))
	expect.Equal(t, "format", sbom.BOMFormat, "CycloneDX")

	binaries := map[string]string{} // path to platform
	for _, platform := range platforms {
		binaries[r.extractCommand(t, platform)] = platform
	}
	for _, function := range listLambdaFunctions(t) {
		path := filepath.Join(t.TempDir(), function)
		requireNoError(t, os.WriteFile(path, extractBootstrap(t, r.getFilePath(function+".zip")), 0o644))
		binaries[path] = "linux_arm64"
	}
	for path, platform := range binaries {
		built, err := buildinfo.ReadFile(path)
		requireNoError(t, err)
		system, architecture, _ := strings.Cut(platform, "_")
		expect.Contains(t, built.String(), "GOOS="+system, "GOARCH="+architecture, "CGO_ENABLED=0")
		expected := []component{{"stdlib", built.GoVersion}}
		for _, module := range built.Deps {
			expected = append(expected, component{module.Path, module.Version})
		}
		for _, c := range expected {
			if !slices.Contains(sbom.Components, c) {
				t.Errorf("the SBOM lacks %v, of %s", c, path)
			}
		}
	}
}
