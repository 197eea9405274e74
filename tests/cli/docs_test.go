package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

var (
	shellBlockPattern = regexp.MustCompile("(?s)```sh\n(.*?)```")
	// A line that runs the command, by itself or at the end of a pipe from kubectl.
	commandPattern = regexp.MustCompile(`(?m)^ *(kubectl .*\| )?nodemedic (.*\\\n)*.*`)
	// jq is not installed for the tests, and --follow never exits.
	skippedCommandPattern = regexp.MustCompile(`\| jq |--follow`)
)

// documentedNodeName is the node name in the documentation's examples.
const documentedNodeName = "ip-10-0-1-23.us-west-2.compute.internal"

func TestDocumentedCommandsSucceed(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(testbed.RepositoryRoot(), "docs", "*.md"))
	if err != nil {
		t.Fatal(err)
	}
	commandCount := 0
	for _, page := range append(pages, filepath.Join(testbed.RepositoryRoot(), "README.md"), filepath.Join(testbed.RepositoryRoot(), "CHANGELOG.md")) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range shellBlockPattern.FindAllString(string(text), -1) {
			commands := slices.DeleteFunc(commandPattern.FindAllString(block, -1), skippedCommandPattern.MatchString)
			if len(commands) == 0 {
				continue
			}
			commandCount += len(commands)
			t.Run(filepath.Base(page), func(t *testing.T) {
				s := createDocumentedCluster(t, block)
				for _, command := range commands {
					s.addClustersFor(command)
					s.runInShell(command)
				}
			})
		}
	}
	if commandCount < 30 {
		t.Errorf("found %d documented commands, expected at least 30", commandCount)
	}
}

// createDocumentedCluster creates a deployment, and the objects and files that the commands in block refer to.
func createDocumentedCluster(t *testing.T, block string) *shell {
	s := newShell(t)
	programs := []string{filepath.Dir(testbed.BuildBinary(t, "nodemedic")), filepath.Dir(testbed.KubernetesBinary("kubectl")), os.Getenv("PATH")}
	s.env = append(s.env, "PATH="+strings.Join(programs, ":"), "KUBECONFIG="+testEnv.Kubeconfig)
	deployFunctions(t, testbed.Reaper, testbed.Drainer, testbed.NodeClass, testbed.Doctor)

	testEnv.AWS.PutImage(fakeaws.Image{ID: newImage})
	testEnv.AWS.PublishRelease(fakeaws.Release{Family: "al2023", Version: "v20260201"})
	inUse := testEnv.AWS.PublishRelease(fakeaws.Release{Family: "al2023", Version: "v20260101"})
	class := testEnv.CreateEC2NodeClass(t, "default", testbed.WithAlias("al2023@v20260101", inUse))
	if err := os.Mkdir(filepath.Join(s.dir, "karpenter"), 0o700); err != nil {
		t.Fatal(err)
	}
	s.writeFile("karpenter/class.yaml", []byte(strings.Replace(manifest, "id: "+newImage, "alias: al2023@v20260201", 1)))

	switch {
	case strings.Contains(block, "nodeclass release"):
		testEnv.Delete(t, class)
		return s // a NodeClaim would block the class's deletion
	case strings.Contains(block, "nodemedic fence"):
		testEnv.CreateNode(t, testbed.WithNodeName(documentedNodeName), testbed.WithAge(2*longDuration), testbed.WithHeartbeatAge(longDuration), testbed.WithNotReady())
	default:
		testEnv.CreateNode(t, testbed.WithNodeName(documentedNodeName))
	}
	createPoolWithUndeclaredTaint(t, testbed.WithNodeName("ip-10-0-1-23.ec2.internal"))
	s.writeFile("events.jsonl", testbed.TerminatedEvent(createTerminatedNode(t, 1).InstanceID))
	for n := range 9 { // keeps two stale nodes below the outage threshold
		createNode(t, 10+n, testbed.WithFutureHeartbeat())
	}
	return s
}

// addClustersFor sets up the other clusters and the profiles that a command names.
func (s *shell) addClustersFor(command string) {
	switch {
	case strings.Contains(command, "--cluster staging,production"):
		createStaticDeployment(testEnv.AWS, "staging").logSuccessfulSweeps()
		createStaticDeployment(testEnv.AWS, "production").logSuccessfulSweeps()
	case strings.Contains(command, "--profile staging,production"):
		production := startOtherAccount(s.t)
		s.useAWSConfig(formatProfile("staging", "us-west-2", testEnv.AWS) + formatProfile("production", "us-east-1", production))
		if strings.Contains(command, "--remote") { // a static deployment cannot be invoked
			testEnv.AWS.RemoveParameter("/nodemedic/staging/deployment")
			testEnv.AWS.RemoveParameter("/nodemedic/production/deployment")
			return
		}
		createStaticDeployment(testEnv.AWS, "staging").logSuccessfulSweeps()
		createStaticDeploymentIn(production, "us-east-1:"+fakeaws.OtherAccount, "production").logSuccessfulSweeps()
	}
}

// runInShell runs line with sh. Exit code 1 means findings, and is accepted.
func (s *shell) runInShell(line string) {
	s.t.Helper()
	cmd := exec.Command("sh", "-c", line)
	cmd.Dir, cmd.Env = s.dir, s.env
	output, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState.ExitCode() != 1 {
		s.t.Errorf("%s: %v\n%s", line, err, output)
	}
}
