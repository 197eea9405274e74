package cli

import (
	"strings"
	"testing"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestNodesAreNamedAsForKubectl(t *testing.T) {
	s := newShell(t)
	labelledNode := createNode(t, 1, testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(longDuration), testbed.WithNotReady(), testbed.WithNodeLabel("team", "a"))
	byNodeClaim, fromStdin, unselectedNode := createTerminatedNode(t, 2), createTerminatedNode(t, 3), createTerminatedNode(t, 4)
	deployFunctions(t, testbed.Reaper)
	s.runCommand(0, "reap -o name")
	s.runCommand(0, "reap -l team=a --approve --remote -o name")
	s.runCommand(0, "reap nodeclaim.karpenter.sh/default-2 --approve -o name")
	s.stdin = []byte("node/" + fromStdin.Name + "\r\n\r\n")
	s.runCommand(2, "reap - mistyped --approve -o name")
	assertNodesDeleted(t, labelledNode, byNodeClaim, fromStdin)

	// None of these commands may select the whole cluster.
	s.stdin = []byte("\n")
	s.runCommand(0, "reap - --approve")
	s.runCommand(0, "drain - --approve")
	s.runCommand(0, "reap -l team=nobody --approve")
	s.runCommand(2, "reap --selector= --approve")
	s.runUnrecorded(2, "reap", "-l", " ", "--approve")
	s.runCommand(2, "reap -l team=( --approve")
	s.runCommand(2, "reap -l team=a "+unselectedNode.Name)
	s.runCommand(0, "reap --approve --dry-run=server -o name")
	s.runCommand(0, "reap --dry-run --approve -o name")
	s.runCommand(2, "reap --dry-run client --approve")
	assertNodesExist(t, unselectedNode)
	s.assertGolden()
}

func TestADrainTakesASelector(t *testing.T) {
	s := newShell(t)
	selectedNode, unselectedNode := createNode(t, 1, testbed.WithFutureHeartbeat(), testbed.WithNodeLabel("team", "a")), createNode(t, 2, testbed.WithFutureHeartbeat())
	s.runCommand(0, "drain -l team=a --approve")
	assertDeepEqual(t, "cordoned", []bool{testbed.Get(t, testEnv, selectedNode.Object()).Spec.Unschedulable, testbed.Get(t, testEnv, unselectedNode.Object()).Spec.Unschedulable}, []bool{true, false})
}

func TestWideOutputIsNotTruncated(t *testing.T) {
	s := newShell(t)
	terminatedNode := createTerminatedNode(t, 1)
	for _, name := range strings.Split("a b c d e f g h i last", " ") {
		testEnv.CreatePod(t, terminatedNode, testbed.WithPodName(name))
	}
	if defaultOutput := s.runCommand(0, "reap").stdout; strings.Contains(defaultOutput, "default/last") {
		t.Errorf("the default table names every pod:\n%s", defaultOutput)
	}
	assertContains(t, s.runCommand(0, "reap -o wide").stdout, "default/last", "instance: "+terminatedNode.InstanceID, "assumed-role/operator/testbed, on request: sweep")
}

func TestDoctorOfOneNode(t *testing.T) {
	s := newShell(t)
	terminatedNode, healthyNode := createTerminatedNode(t, 1), createNode(t, 3, testbed.WithFutureHeartbeat())
	createTerminatedNode(t, 2)
	// The testbed runs no Karpenter, so KarpenterDown is reported for every node.
	listSubjects := func(exitCode int, names string) (subjects []string) {
		for _, entry := range s.runForReport(exitCode, "doctor "+names).Entries {
			if entry.Reason != report.KarpenterDown {
				subjects = append(subjects, string(entry.Outcome)+" "+entry.Subject())
			}
		}
		return subjects
	}
	for _, name := range []string{terminatedNode.Name, terminatedNode.InstanceID, "default-1"} {
		assertDeepEqual(t, "doctor "+name, listSubjects(1, name), []string{"finding Node " + terminatedNode.Name})
	}
	assertDeepEqual(t, "a healthy node", listSubjects(1, healthyNode.Name), []string(nil))
	assertDeepEqual(t, "a mistyped name", listSubjects(2, "mistyped"), []string{"failed Node mistyped"})
	assertDeepEqual(t, "a mistyped id", listSubjects(2, formatInstanceID(9)), []string{"failed " + formatInstanceID(9)})
}

func TestSuggestionIsNeverTheInverseCommand(t *testing.T) {
	s := newShell(t)
	for _, line := range []string{
		"undrain", "Uncordon", "dedrain", "unreap", "keep", "unfence", "nodepool untaint", "nodepool detaint", "nodeclass unrelease", "darin", "histroy",
	} {
		s.runCommand(2, line)
	}
	s.assertGolden()
}
