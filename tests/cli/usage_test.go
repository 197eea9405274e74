package cli

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

var subcommands = []string{
	"status", "history", "doctor", "check", "reap", "drain", "fence", "replay", "version",
	"nodeclass status", "nodeclass apply", "nodeclass set-ami", "nodeclass rollback", "nodeclass heal", "nodeclass release", "nodeclass rescue",
	"nodepool taint", "nodepool lift-taint",
}

func TestHelp(t *testing.T) {
	s := newShell(t)
	s.runCommand(0, "--help")
	s.runCommand(0, "nodeclass")
	s.runCommand(0, "replay --help")
	s.runCommand(0, "drain --help")
	s.assertGolden()
}

func TestEverySubcommandHasExamplesAndDocumentedFlags(t *testing.T) {
	s := newShell(t)
	reference, err := os.ReadFile(filepath.Join(testbed.RepositoryRoot(), "docs", "cli.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, subcommand := range subcommands {
		help := s.runCommand(0, subcommand+" --help").stdout
		_, examples, _ := strings.Cut(help, "Examples:")
		examples, _, _ = strings.Cut(examples, "Flags:")
		assertContains(t, examples, "nodemedic "+subcommand)
		for _, name := range append(regexp.MustCompile(`--[a-z-]+`).FindAllString(help, -1), "`"+subcommand) {
			if !strings.Contains(string(reference), name) {
				t.Errorf("docs/cli.md does not mention %s", name)
			}
		}
	}
}

func TestUsageErrorsPrecedeAPICalls(t *testing.T) {
	s := newShell(t)
	for _, line := range []string{
		"docter", "nodeclass aply", "reap --force", "doctor --approve", "doctor -o xml", "reap --timeout 0s", "drain a --timeout -1s", "reap i-0123", "reap Not_A_Node", "reap ,",
		"drain", "nodeclass set-ami default", "nodeclass apply", "nodeclass apply -f missing.yaml", "nodeclass apply -f -",
		"replay", "replay --dlq --archive", "replay --dlq --since 1h", "replay --archive", "replay --archive --since 2027-01-02",
		"replay --archive --since 1h --until 2h", "replay -f -", "doctor --cluster a/b", "doctor --profile missing",
	} {
		s.runCommand(2, line)
	}
	s.runUnrecorded(2, "nodeclass", "heal", "", "--approve")
	s.env = append(s.env, "AWS_REGION=")
	s.runCommand(2, "doctor")
	s.env = append(s.env, "CLUSTER_NAME=", "HOME="+s.dir)
	s.runCommand(2, "doctor")
	s.assertGolden()
	if calls := testEnv.AWS.ListCalls(); len(calls) > 0 {
		t.Errorf("got the AWS calls %v, expected none", calls)
	}
}

func TestVersionAndCompletionNeedNoCluster(t *testing.T) {
	s := newShell(t)
	s.env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	var build struct{ Version string }
	if err := json.Unmarshal([]byte(s.runUnrecorded(0, "version", "-o", "json").stdout), &build); err != nil || build.Version == "" {
		t.Fatalf("version %q: %v", build.Version, err)
	}
	for _, line := range []string{"version", "--version"} {
		assertContains(t, s.runCommand(0, line).stdout, "nodemedic version "+build.Version)
	}
	assertContains(t, s.runUnrecorded(0, "completion", "bash").stdout, "__start_nodemedic")
	assertContains(t, s.runUnrecorded(0, "__complete", "nodepool", "taint", "--driver", "").stdout, "ebs efs")
}

func TestColorRequiresCapableTerminal(t *testing.T) {
	if version, _ := exec.Command("script", "--version").Output(); !strings.Contains(string(version), "util-linux") {
		t.Skip("util-linux's script is needed for a terminal")
	}
	testEnv.Reset(t)
	for setting, expected := range map[string]bool{"TERM=xterm": true, "TERM=dumb": false, "NO_COLOR=1": false} {
		cmd := exec.Command("script", "-qec", "'"+testbed.BuildBinary(t, "nodemedic")+"' doctor", os.DevNull)
		cmd.Env = testEnv.BuildEnv(testbed.Operator, setting)
		output, err := cmd.Output()
		if err != nil || strings.Contains(string(output), "\x1b[") != expected {
			t.Errorf("with %s, expected color to be %t; error: %v; output: %q", setting, expected, err, output)
		}
	}
}
