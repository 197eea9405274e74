package spec

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
)

const redactionMarker = "[redacted]"

var (
	quotedStringPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	// Matches a word, or an escape sequence of any depth so that its letter is not parsed as the start of a word.
	tokenPattern           = regexp.MustCompile(`\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[abfnrtv])|([\pL\pN]+)`)
	adjacentMarkersPattern = regexp.MustCompile(`\[redacted\](?:(?:\\+[a-z]|\\+u[0-9a-f]{4}|[^\pL\pN])*\[redacted\])+`)
	fieldPathPattern       = regexp.MustCompile(`\bspec(\.[a-zA-Z]+|\[\d+\])+`)
	randomTokenPattern     = regexp.MustCompile(`\pL\pN|\pN\pL|\pN{6}|.{14}`)
)

// maxQuoteLength exceeds any name or rule that an admission error quotes. A longer quote is a whole value or object.
const maxQuoteLength = 300

// maxTextLength bounds the processing time for an error that lists thousands of fields.
const maxTextLength = 8000

// Redact removes the userData of specs from text. The API server and webhooks quote userData in part and with varied escaping,
// so it is matched by tokens: any two consecutive tokens, or one that matches randomTokenPattern.
func Redact(text string, specs ...karpenter.ClassSpec) string {
	text = quotedStringPattern.ReplaceAllStringFunc(text, func(quote string) string {
		if len(quote) > maxQuoteLength {
			return redactionMarker
		}
		return quote
	})
	if len(text) > maxTextLength {
		// Truncate at a space, because a partial token would not be matched.
		text = text[:max(0, strings.LastIndexByte(text[:maxTextLength], ' '))] + " …"
	}
	secret := map[string]bool{}
	for _, spec := range specs {
		words, _ := tokenizeText(spec.UserData())
		for i, word := range words {
			secret[word] = secret[word] || len(words) == 1 || len(word) >= 6 && randomTokenPattern.MatchString(word)
			if i > 0 {
				secret[words[i-1]+" "+word] = true
			}
		}
	}
	words, spans := tokenizeText(text)
	var output strings.Builder
	offset := 0
	paths := fieldPathPattern.FindAllStringIndex(text, -1)
	for i, word := range words {
		// Field paths are preserved: a NodeConfig also contains "spec: kubelet:", and the error must identify the rejected field.
		if !secret[word] && slices.ContainsFunc(paths, func(path []int) bool { return path[0] <= spans[i][0] && spans[i][1] <= path[1] }) {
			continue
		}
		if secret[word] || i > 0 && secret[words[i-1]+" "+word] || i+1 < len(words) && secret[word+" "+words[i+1]] {
			output.WriteString(text[offset:spans[i][0]] + redactionMarker)
			offset = spans[i][1]
		}
	}
	return adjacentMarkersPattern.ReplaceAllLiteralString(output.String()+text[offset:], redactionMarker)
}

func tokenizeText(text string) (words []string, spans [][]int) {
	for _, match := range tokenPattern.FindAllStringSubmatchIndex(text, -1) {
		if span := match[2:]; span[0] >= 0 {
			words, spans = append(words, text[span[0]:span[1]]), append(spans, span)
		}
	}
	return words, spans
}

// redactedError wraps cause for errors.Is, and prints only the redacted text.
type redactedError struct {
	text  string
	cause error
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }

// RedactError applies Redact to err's message. It returns nil if err is nil.
func RedactError(err error, specs ...karpenter.ClassSpec) error {
	if err == nil {
		return nil
	}
	return redactedError{Redact(err.Error(), specs...), err}
}
