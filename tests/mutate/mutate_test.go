// Package mutate runs mutation tests on the safety guards. It disables each guard through a build overlay, without
// modifying the source tree, and runs the one test that must then fail. See `make mutate`.
package mutate

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

var runMutations = flag.Bool("mutate", false, "build and test every mutation")

// mutation disables one guard by replacing source text.
type mutation struct {
	guard    string
	file     string // relative to shared/
	old, new string // old must occur exactly once in file, inside a function body
	test     string // the package directory, a space, and the name of the test or subtest that must fail
}

// forceFalse returns a mutation that makes condition always false.
func forceFalse(guard, file, condition, test string) mutation {
	return mutation{guard, file, condition, "(false && " + condition + ")", test}
}

var mutations = slices.Concat(verdictGuards, stopGuards, removalGuards, fencerGuards, drainerGuards, nodeClassGuards, clientGuards, jobGuards, invariants)

const repositoryRoot = "../.."

func (m mutation) getSourcePath(t *testing.T) string {
	return must(filepath.Abs(filepath.Join(repositoryRoot, "shared", m.file)))(t)
}

// parseTest returns the directory of the test's package, and the test name as `go test` prints it.
func (m mutation) parseTest() (directory, name string) {
	directory, name, _ = strings.Cut(m.test, " ")
	return filepath.Join(repositoryRoot, directory), strings.ReplaceAll(name, " ", "_")
}

// A mutation whose text or test was renamed would otherwise go unnoticed until the next `make mutate`.
func TestEveryMutationStillFitsTheSource(t *testing.T) {
	for _, m := range mutations {
		source, err := os.ReadFile(m.getSourcePath(t))
		if err == nil {
			err = m.validateSource(string(source))
		}
		if err != nil {
			t.Errorf("%s: %s: %v", m.guard, m.file, err)
		}
		directory, name := m.parseTest()
		name, _, _ = strings.Cut(name, "/")
		if !slices.ContainsFunc(must(filepath.Glob(directory+"/*_test.go"))(t), func(file string) bool {
			return strings.Contains(string(must(os.ReadFile(file))(t)), "\nfunc "+name+"(")
		}) {
			t.Errorf("%s: test %s does not exist", m.guard, m.test)
		}
	}
}

// setupFailurePattern matches a failure to build a function or to start the test environment.
var setupFailurePattern = regexp.MustCompile(`testbed: (build |timed out after \S+ waiting for the (controller manager|Lambda emulator|admission policies))`)

func TestEveryMutationIsDetected(t *testing.T) {
	if !*runMutations {
		t.Skip("the mutations take many minutes: run `make mutate`")
	}
	// The testbed inherits GOFLAGS, so it also builds the functions with the overlay.
	env := append(os.Environ(), "RAPID_SHRINKTIME=1ms", "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+writeOverlay(t))
	build := exec.Command("go", "build", "./shared/...")
	build.Dir, build.Env = repositoryRoot, env
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("a mutation does not compile: %v\n%s", err, output)
	}
	binaryBuilders := map[string]func() (string, error){}
	for i, m := range mutations {
		directory, name := m.parseTest()
		if binaryBuilders[directory] == nil {
			binary := filepath.Join(t.TempDir(), "test")
			binaryBuilders[directory] = sync.OnceValues(func() (string, error) { return binary, compileTests(directory, binary, env) })
		}
		buildBinary := binaryBuilders[directory]
		t.Run(m.guard, func(t *testing.T) {
			t.Parallel()
			test := exec.Command(must(buildBinary())(t), "-test.failfast", "-test.run", "^"+strings.ReplaceAll(name, "/", "$/^")+"$")
			test.Dir, test.Env = directory, slices.Concat(env, []string{"PATH=" + os.Getenv("PATH") + getSelector(i)})
			output, _ := test.CombinedOutput()
			switch text := string(output); {
			case setupFailurePattern.MatchString(text):
				t.Errorf("%s failed during setup, not because of the mutation:\n%.2000s", m.test, text)
			case !strings.Contains(text, "--- FAIL: "+name+" "):
				t.Errorf("expected %s to fail with the mutation:\n%.2000s", m.test, text)
			default:
				t.Logf("%.400s", text)
			}
		})
	}
}

func compileTests(directory, binary string, env []string) error {
	build := exec.Command("go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", binary, ".")
	build.Dir, build.Env = directory, env
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the tests in %s: %w\n%s", directory, err, output)
	}
	return nil
}

// must returns a function that returns value, or fails the test if err is not nil.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
