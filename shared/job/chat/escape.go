package chat

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// maxCodeSpanLength is the maximum number of characters in one code span.
const maxCodeSpanLength = 400

var (
	// Slack parses <…> as a link or a mention even in a code span, and Teams would display an HTML entity literally, so
	// these characters are replaced by homoglyphs that have no markup meaning.
	homoglyphReplacer = strings.NewReplacer("`", "ˋ", "<", "‹", ">", "›")
	// Amazon Q converts @here and @name to mentions. An @ inside a word, as in al2023@latest, is not a mention.
	mentionPattern = regexp.MustCompile(`\B@`)
)

// formatCodeSpan returns text as one Markdown code span that cannot contain formatting, a link or a mention.
func formatCodeSpan(text string) string {
	words := strings.FieldsFunc(text, func(char rune) bool { return unicode.IsSpace(char) || !unicode.IsPrint(char) })
	text = mentionPattern.ReplaceAllString(homoglyphReplacer.Replace(strings.Join(words, " ")), "＠")
	if truncated := fmt.Sprintf("%.*s", maxCodeSpanLength, text); truncated != text {
		text = truncated + "…"
	}
	if text == "" {
		text = "-" // two adjacent backticks would open a code span without closing it
	}
	return "`" + text + "`"
}
