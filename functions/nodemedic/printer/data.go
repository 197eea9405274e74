package printer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/yaml"
)

// WriteData writes the whole report as JSON, or as YAML.
func (r *Report) WriteData(w io.Writer, asYAML bool) error {
	return WriteData(w, r.cloneSorted(), asYAML)
}

func (r *Report) cloneSorted() *Report {
	sorted := *r
	sorted.Entries = r.sortEntries()
	return &sorted
}

// WriteData writes value as JSON or YAML, with terminal control characters escaped losslessly.
func WriteData[T any](w io.Writer, value T, asYAML bool) error {
	data, err := encodeJSON(value, "  ")
	if err == nil && asYAML {
		data, err = convertToYAML(data)
	}
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

// convertToYAML converts JSON data to YAML. If that would unescape a control character it returns data, since JSON is valid
// YAML.
func convertToYAML(data []byte) ([]byte, error) {
	converted, err := yaml.JSONToYAML(data)
	if bytes.ContainsFunc(converted, isControlCharacter) {
		return data, nil
	}
	return converted, err
}

func isControlCharacter(char rune) bool {
	return char != '\n' && char <= 0xffff && !strconv.IsPrint(char)
}

// encodeJSON returns value as newline-terminated JSON, on one line if indent is empty.
func encodeJSON[T any](value T, indent string) ([]byte, error) {
	var raw, escaped bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	// encoding/json escapes only C0 control characters, but terminals also interpret DEL and C1.
	for _, char := range raw.String() {
		if isControlCharacter(char) {
			fmt.Fprintf(&escaped, `\u%04x`, char)
		} else {
			escaped.WriteRune(char)
		}
	}
	return escaped.Bytes(), nil
}

// EscapeControls replaces each non-printable character in text, including newlines, with its Go escape sequence.
func EscapeControls(text string) string {
	var escaped strings.Builder
	for _, char := range text {
		if strconv.IsPrint(char) {
			escaped.WriteRune(char)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(char), "'"))
		}
	}
	return escaped.String()
}

// WrapText escapes text and wraps it at width. The first line starts with prefix, and the others are indented to match.
func WrapText(prefix, text string, width int) []string {
	var lines []string
	line, empty := prefix, true
	for word := range strings.FieldsSeq(text) {
		word = EscapeControls(word)
		// A line that starts with "$" or "|" would look like a command or a diff.
		if !empty && word != "$" && word != "|" && utf8.RuneCountInString(line)+1+utf8.RuneCountInString(word) > width {
			lines, line, empty = append(lines, line), strings.Repeat(" ", len(prefix)), true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	return append(lines, line)
}
