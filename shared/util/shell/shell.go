// Package shell formats commands that an operator can paste into a POSIX shell.
package shell

import (
	"regexp"
	"slices"
	"strings"
)

var safeWordPattern = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Quote quotes word so that a shell performs no splitting or expansion on it.
func Quote(word string) string {
	if safeWordPattern.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// FormatCommand quotes each of words and joins them with spaces.
func FormatCommand(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// Flag is a command-line flag with a Value, or a boolean flag that is Enabled. If neither is set, it is omitted.
type Flag struct {
	Name, Value string
	Enabled     bool
}

// WithFlags returns command with each of flags that it does not already contain.
func WithFlags(command string, flags ...Flag) string {
	program, _, _ := strings.Cut(command, " ")
	masked := maskQuotedText(command)
	var addedFlags string
	for _, flag := range flags {
		switch {
		case slices.Contains(strings.Fields(masked), flag.Name):
		case flag.Value != "":
			addedFlags += " " + FormatCommand(flag.Name, flag.Value)
		case flag.Enabled:
			addedFlags += " " + flag.Name
		}
	}
	// The same program may also run in a command substitution.
	substitution := "$(" + program + " "
	for index := strings.LastIndex(masked, substitution); index >= 0; index = strings.LastIndex(masked[:index], substitution) {
		end := index + len(substitution) - 1
		command = command[:end] + addedFlags + command[end:]
	}
	// Appended flags would become part of a trailing pipeline or comment, so they are inserted after the program name.
	if strings.ContainsAny(masked, "|#;&>") {
		return program + addedFlags + command[len(program):]
	}
	return command + addedFlags
}

var quotedTextPattern = regexp.MustCompile(`\\.|'[^']*'`)

// maskQuotedText replaces each byte of quoted or escaped text in command with an underscore. The result has the same
// offsets, and can be searched for flags and operators without matching quoted text.
func maskQuotedText(command string) string {
	return quotedTextPattern.ReplaceAllStringFunc(command, func(text string) string { return strings.Repeat("_", len(text)) })
}
