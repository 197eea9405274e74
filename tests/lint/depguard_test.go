// Package lint checks that the linter's configuration matches the source tree. depguard silently ignores a pattern
// that matches nothing, so moving a package would otherwise disable its rules.
package lint

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const (
	repositoryRoot = "../.."
	modulePrefix   = "github.com/nodemedic/nodemedic/"
)

type depguardRule struct {
	Files []string
	Deny  []struct{ Pkg string }
}

func readDepguardRules(t *testing.T) map[string]depguardRule {
	t.Helper()
	var config struct {
		Linters struct {
			Settings struct {
				Depguard struct{ Rules map[string]depguardRule }
			}
		}
	}
	data, err := os.ReadFile(path.Join(repositoryRoot, ".golangci.yml"))
	if err == nil {
		err = yaml.Unmarshal(data, &config)
	}
	rules := config.Linters.Settings.Depguard.Rules
	if err != nil || len(rules) == 0 {
		t.Fatalf("read %d depguard rules from .golangci.yml: %v", len(rules), err)
	}
	return rules
}

// listGoFiles returns the paths of the Go files outside hidden directories, relative to the repository root.
func listGoFiles(t *testing.T) []string {
	t.Helper()
	var files []string
	err := fs.WalkDir(os.DirFS(repositoryRoot), ".", func(file string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && file != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(file) == ".go":
			files = append(files, file)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

var alternativesPattern = regexp.MustCompile(`^(.*?)\{(.*?)\}(.*)$`)

// expandAlternatives returns one glob for each combination of the {a,b} alternatives in glob.
func expandAlternatives(glob string) []string {
	match := alternativesPattern.FindStringSubmatch(glob)
	if match == nil {
		return []string{glob}
	}
	var globs []string
	for alternative := range strings.SplitSeq(match[2], ",") {
		globs = append(globs, expandAlternatives(match[1]+alternative+match[3])...)
	}
	return globs
}

// compileGlob converts a glob in which ** matches any text, and * matches any text within one path segment.
func compileGlob(glob string) *regexp.Regexp {
	return regexp.MustCompile("^" + strings.NewReplacer(`\*\*`, ".*", `\*`, "[^/]*").Replace(regexp.QuoteMeta(glob)) + "$")
}

func TestEveryFilePatternMatchesAFile(t *testing.T) {
	files := listGoFiles(t)
	for name, rule := range readDepguardRules(t) {
		for _, pattern := range rule.Files {
			for _, glob := range expandAlternatives(strings.Replace(strings.TrimPrefix(pattern, "!"), "$test", "**/*_test.go", 1)) {
				// depguard matches absolute paths.
				globRegexp := compileGlob(glob)
				if !slices.ContainsFunc(files, func(file string) bool { return globRegexp.MatchString("/" + file) }) {
					t.Errorf("rule %s: %s matches no Go file", name, glob)
				}
			}
		}
	}
}

func TestEveryDeniedPackageExists(t *testing.T) {
	files := listGoFiles(t)
	for name, rule := range readDepguardRules(t) {
		for _, deniedImport := range rule.Deny {
			directory, isInModule := strings.CutPrefix(deniedImport.Pkg, modulePrefix)
			if isInModule && !slices.ContainsFunc(files, func(file string) bool { return strings.HasPrefix(file, path.Clean(directory)+"/") }) {
				t.Errorf("rule %s: %s matches no package", name, deniedImport.Pkg)
			}
		}
	}
}
