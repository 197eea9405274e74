package mutate

import (
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Compilation takes longer than the tests, so one build contains every mutation. The overlay prepends to each mutated
// function a copy of its body with the mutation applied, which runs only if that mutation is selected.

// getSelector returns the suffix of PATH that selects mutations[index]. PATH is the only environment variable that a
// function under test inherits.
func getSelector(index int) string { return fmt.Sprintf(":/nonexistent/mutation-%d", index) }

const selectorSourceTemplate = `package %s

import ("os"; "strings")

func isMutationSelected(selector string) bool { return strings.HasSuffix(os.Getenv("PATH"), selector) }
`

// writeOverlay writes the mutated sources, and returns the path of a file for the -overlay flag of `go build`.
func writeOverlay(t *testing.T) string {
	sources := map[string]string{}
	for _, m := range mutations {
		path := m.getSourcePath(t)
		sources[path] = insertMutations(t, m.file, path)
		sources[filepath.Join(filepath.Dir(path), "mutated.go")] = fmt.Sprintf(selectorSourceTemplate, filepath.Base(filepath.Dir(path)))
	}
	directory := t.TempDir()
	writeFile := func(name string, content []byte) string {
		path := filepath.Join(directory, name)
		return must(path, os.WriteFile(path, content, 0o600))(t)
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range sources {
		overlay.Replace[path] = writeFile(fmt.Sprint(len(overlay.Replace), ".go"), []byte(source))
	}
	return writeFile("overlay.json", must(json.Marshal(overlay))(t))
}

// insertMutations returns the source at path with a selectable copy of a function body for each mutation of file.
func insertMutations(t *testing.T, file, path string) string {
	source := string(must(os.ReadFile(path))(t))
	// Inserting in reverse order keeps the offsets of the remaining bodies valid.
	for _, body := range slices.Backward(must(parseFunctionBodies(source))(t)) {
		for i, m := range mutations {
			if m.file != file || !strings.Contains(body.text, m.old) {
				continue
			}
			mutatedBody := strings.Replace(body.text, m.old, m.new, 1)
			if !body.hasResults {
				mutatedBody += "\nreturn"
			}
			source = source[:body.offset] + fmt.Sprintf("\nif isMutationSelected(%q) {%s\n}\n", getSelector(i), mutatedBody) + source[body.offset:]
		}
	}
	return source
}

// functionBody is the text between the braces of a top-level function or method.
type functionBody struct {
	text       string
	offset     int
	hasResults bool
}

func parseFunctionBodies(source string) ([]functionBody, error) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	var bodies []functionBody
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok && function.Body != nil {
			start, end := int(function.Body.Lbrace+1-file.FileStart), int(function.Body.Rbrace-file.FileStart)
			bodies = append(bodies, functionBody{text: source[start:end], offset: start, hasResults: function.Type.Results != nil})
		}
	}
	return bodies, nil
}

var (
	errNotUnique       = errors.New("expected exactly one occurrence")
	errOutsideFunction = errors.New("not inside the body of a function declaration, so the overlay cannot apply it")
	errNoCodeChange    = errors.New("the replacement equals the old text")
	errInvalidSyntax   = errors.New("the mutated source does not parse")
)

// validateSource returns an error if the overlay cannot apply m to source.
func (m mutation) validateSource(source string) error {
	bodies, err := parseFunctionBodies(source)
	switch count := strings.Count(source, m.old); {
	case err != nil:
		return err
	case count != 1:
		return fmt.Errorf("%q: %w, found %d", m.old, errNotUnique, count)
	case !slices.ContainsFunc(bodies, func(body functionBody) bool { return strings.Contains(body.text, m.old) }):
		return fmt.Errorf("%q: %w", m.old, errOutsideFunction)
	case m.old == m.new:
		return fmt.Errorf("%q: %w", m.old, errNoCodeChange)
	}
	if _, err := parseFunctionBodies(strings.Replace(source, m.old, m.new, 1)); err != nil {
		return fmt.Errorf("%q: %w: %w", m.old, errInvalidSyntax, err)
	}
	return nil
}

func TestValidateSourceRejectsInapplicableMutations(t *testing.T) {
	const source = `package example

const limit = 10

var isSmall = func(size int) bool { return size < 3 }

func isAllowed(count int) bool { return count < limit }
`
	for name, test := range map[string]struct {
		old, new    string
		expectedErr error
	}{
		"function body":                  {"count < limit", "true", nil},
		"missing text":                   {"count <= limit", "true", errNotUnique},
		"repeated text":                  {"limit", "0", errNotUnique},
		"constant":                       {"= 10", "= 0", errOutsideFunction},
		"package-level function literal": {"size < 3", "true", errOutsideFunction},
		"signature and body":             {"bool { return count", "bool { return 0", errOutsideFunction},
		"identical replacement":          {"count < limit", "count < limit", errNoCodeChange},
		"invalid replacement":            {"count < limit", "count <", errInvalidSyntax},
	} {
		if err := (mutation{old: test.old, new: test.new}).validateSource(source); !errors.Is(err, test.expectedErr) {
			t.Errorf("%s: got %v, expected %v", name, err, test.expectedErr)
		}
	}
}
