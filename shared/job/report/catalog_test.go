package report

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/reasons.md")

// readSourceFiles returns the content of the non-test Go files, by path.
func readSourceFiles(t *testing.T) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, root := range []string{"../../../shared", "../../../functions"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			text, err := os.ReadFile(path)
			files[path] = string(text)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}

func TestEveryReasonIsDefinedOnceAndUsed(t *testing.T) {
	var source, packageSource strings.Builder // other packages have their own types named Reason
	for path, text := range readSourceFiles(t) {
		source.WriteString(text)
		if strings.HasSuffix(filepath.Dir(path), "job/report") {
			packageSource.WriteString(text)
		}
	}
	definitionCounts := map[Reason]int{}
	for _, d := range getRankedDefinitions() {
		definitionCounts[d.Reason]++
		if !strings.HasSuffix(d.Meaning, ".") || d.Fix != "" && !strings.HasSuffix(d.Fix, ".") {
			t.Errorf("reason %s has Meaning %q and Fix %q, expected each to end with a period", d.Reason, d.Meaning, d.Fix)
		}
	}
	usedNames := map[string]bool{}
	for _, use := range regexp.MustCompile(`(?:\.WithOutcome\(\w+, (?:report\.)?|report\.)(\w+)`).FindAllStringSubmatch(source.String(), -1) {
		usedNames[use[1]] = true
	}
	for _, declaration := range regexp.MustCompile(`(?m)^\t(\w+) +Reason = "([A-Z]\w+)"`).FindAllStringSubmatch(packageSource.String(), -1) {
		name, reason := declaration[1], Reason(declaration[2])
		if definitionCounts[reason] != 1 {
			t.Errorf("reason %s is in the catalog %d times, expected 1", reason, definitionCounts[reason])
		}
		if !usedNames[name] {
			t.Errorf("no code uses the reason %s", reason)
		}
	}
}

// The compiler accepts any untyped string constant as a Reason, so this test rejects literals.
func TestNoReasonIsAStringLiteral(t *testing.T) {
	literalPattern := regexp.MustCompile(`\.WithOutcome\([\w.()]+, "\w+",|\.Reason = "\w+"|report\.Reason\("`)
	for path, text := range readSourceFiles(t) {
		if found := literalPattern.FindString(text); found != "" {
			t.Errorf("%s contains the literal %s, expected a Reason constant", path, found)
		}
	}
}

func TestReasonsPageMatchesCatalog(t *testing.T) {
	const path = "../../../docs/reasons.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	introduction, _, _ := strings.Cut(string(page), "\n## ")
	expected := introduction
	for _, section := range Catalog() {
		expected += fmt.Sprintf("\n## %s\n\n| Reason | Severity | Meaning | What to do |\n|---|---|---|---|\n", section.Title)
		for _, d := range section.Definitions {
			expected += fmt.Sprintf("| `%s` | %s | %s | %s |\n", d.Reason, d.Severity, d.Meaning, d.Fix)
		}
	}
	if *update {
		if err := os.WriteFile(path, []byte(expected), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(expected, string(page)); diff != "" {
		t.Errorf("docs/reasons.md differs from the catalog; `go test ./shared/job/report -update` rewrites it:\n%s", diff)
	}
}
