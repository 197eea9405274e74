package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
)

// The manifest limits, shared by the CLI and the function. They apply after YAML aliases are expanded.
const (
	// MaxBytes equals the API server's request size limit.
	MaxBytes  = 3 << 20
	maxValues = 200_000
	maxDepth  = 64
)

// LimitDescription formats the limits for error messages and help text.
const LimitDescription = "3 MiB, 200,000 values and 64 levels"

// ErrTooLarge is returned for input larger than MaxBytes.
var ErrTooLarge = newLimitError("is too large")

func newLimitError(violation string) error {
	return fmt.Errorf("the manifest %s: the limit is %s", violation, LimitDescription)
}

// resourceUsage is the cumulative size of the files read so far.
type resourceUsage struct {
	textBytes, separators int // before YAML alias expansion
	bytes, values         int // after YAML alias expansion
}

// checkStructure rejects text that exceeds a limit or has a duplicate key, for which the decoders would silently use the last
// value. It does not expand aliases, so the limits bound its own cost.
func (s *resourceUsage) checkStructure(text string) error {
	if s.textBytes += len(text); s.textBytes > MaxBytes {
		return ErrTooLarge
	}
	if s.separators += countSeparators(text); s.separators > maxValues {
		return newLimitError("has too many values")
	}
	if depth, isJSON := measureJSONDepth(text); depth > maxDepth {
		return newLimitError("is nested too deeply")
	} else if isJSON {
		return nil // JSON has no aliases, and the strict decoder detects duplicate keys
	}
	decoder := yamlv3.NewDecoder(strings.NewReader(text))
	for documentNumber := 1; ; documentNumber++ {
		var document yamlv3.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return newSyntaxError(documentNumber, err)
		}
		if err := s.measureNode(&document, 0, false); err != nil {
			return err
		}
	}
}

// countSeparators counts the characters that can start a value. The count bounds the parser's memory use before parsing.
func countSeparators(text string) (count int) {
	for i := range len(text) {
		switch text[i] {
		case ',', '[', '{':
			count++
		case ':', '-', '?': // a separator only before whitespace or a line break, including Unicode ones
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				count++
			}
		}
	}
	return count
}

// measureJSONDepth returns the maximum nesting depth of text, and whether text is a stream of JSON objects.
func measureJSONDepth(text string) (maxSeenDepth int, isJSON bool) {
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return 0, false
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for depth := 0; maxSeenDepth <= maxDepth; maxSeenDepth = max(maxSeenDepth, depth) {
		token, err := decoder.Token()
		switch {
		case err != nil:
			return maxSeenDepth, errors.Is(err, io.EOF) && depth == 0
		case token == json.Delim('{'), token == json.Delim('['):
			depth++
		case token == json.Delim('}'), token == json.Delim(']'):
			depth--
		}
	}
	return maxSeenDepth, false
}

// measureNode adds the size of node, with aliases expanded, to the usage, and checks the limits.
func (s *resourceUsage) measureNode(node *yamlv3.Node, depth int, inUserData bool) error {
	node = resolveYAMLAlias(node)
	s.bytes += len(node.Value)
	s.values++
	switch {
	case s.bytes > MaxBytes:
		return newLimitError("is too large once its YAML aliases are expanded")
	case s.values > maxValues:
		return newLimitError("has too many values once its YAML aliases are expanded")
	case depth > maxDepth && len(node.Content) > 0:
		return newLimitError("is nested too deeply")
	}
	isMapping := node.Kind == yamlv3.MappingNode
	for i, child := range node.Content {
		isUserData := isMapping && i%2 == 1 && node.Content[i-1].Value == karpenter.UserDataField
		if err := s.measureNode(child, depth+1, inUserData || isUserData); err != nil {
			return err
		}
	}
	if isMapping {
		return checkKeys(node, inUserData)
	}
	return nil
}

func resolveYAMLAlias(node *yamlv3.Node) *yamlv3.Node {
	if node.Kind == yamlv3.AliasNode {
		return node.Alias
	}
	return node
}

const mergeKey = "<<"

func checkKeys(mapping *yamlv3.Node, inUserData bool) error {
	lines := map[string]int{}
	for i := 0; i < len(mapping.Content); i += 2 {
		key, line := resolveYAMLAlias(mapping.Content[i]).Value, mapping.Content[i].Line
		first, repeated := lines[key]
		switch {
		case repeated && inUserData:
			return fmt.Errorf(`the manifest, line %d: userData is not a string: start it with "userData: |"`, line)
		case repeated && key != mergeKey:
			return fmt.Errorf(`the manifest, line %d: mapping key %.80q already defined at line %d: remove one, or separate the objects with "---"`, line, key, first)
		}
		lines[key] = line
	}
	return nil
}
