package shell_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/shared/util/shell"
)

func TestFormatCommandRoundTripsThroughShell(t *testing.T) {
	words := []string{"plain", "", "two words", "it's", "$(echo run)", "`echo run`", "a;b|c#d", "line\nbreak", `back\slash`, "*", "~", "é"}
	output, err := exec.Command("sh", "-c", shell.FormatCommand(append([]string{"printf", `%s\000`}, words...)...)).Output()
	if err != nil {
		t.Fatal(err)
	}
	if actual := strings.Split(strings.TrimSuffix(string(output), "\x00"), "\x00"); !slices.Equal(actual, words) {
		t.Errorf("the shell parsed %q, expected %q", actual, words)
	}
}
