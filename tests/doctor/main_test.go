// Package doctor tests the doctor function's real binary against a real API server.
package doctor

import (
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

var env *testbed.Environment

func TestMain(m *testing.M) { testbed.RunMain(m, &env, testbed.Options{}) }

// staleAge exceeds every threshold of the doctor.
const staleAge = 3 * time.Hour

// resetCluster creates a cluster that has no findings, and returns the node that Karpenter runs on.
func resetCluster(t *testing.T) *testbed.Node {
	t.Helper()
	env.Reset(t)
	systemNode := env.CreateNode(t, testbed.WithFutureHeartbeat(), testbed.WithoutNodeClaim(), testbed.WithAge(staleAge))
	createKarpenterPod(t, systemNode)
	return systemNode
}

func createKarpenterPod(t *testing.T, node *testbed.Node) {
	env.CreatePod(t, node, testbed.InNamespace("kube-system"), testbed.WithPodLabel("app.kubernetes.io/name", "karpenter"))
}

func createHealthyNode(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	return env.CreateNode(t, append([]testbed.NodeOption{testbed.WithFutureHeartbeat(), testbed.WithAge(staleAge)}, options...)...)
}

func createUnresponsiveNode(t *testing.T, options ...testbed.NodeOption) *testbed.Node {
	return env.CreateNode(t, append([]testbed.NodeOption{testbed.WithHeartbeatAge(staleAge), testbed.WithNotReady()}, options...)...)
}

// deletedNode names a Node that does not exist.
var deletedNode = &testbed.Node{Name: "ip-10-9-9-9.us-west-2.compute.internal", InstanceID: "i-09999999999999999"}

// createUnschedulablePod creates a pod that has been unschedulable for staleAge.
func createUnschedulablePod(t *testing.T, options ...testbed.PodOption) *corev1.Pod {
	p := env.CreatePod(t, &testbed.Node{}, append(options, testbed.WithPhase(corev1.PodPending), func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "0/1 nodes are available",
		}}
	})...)
	env.Backdate(t, p, staleAge)
	return p
}

// listFindings invokes the doctor function, and checks that no read failed and that it made no write.
func listFindings(t *testing.T) []report.Entry {
	t.Helper()
	auditOffset := env.GetAuditOffset(t)
	findings := expect.DecodeResult(t, env.StartLambda(t, testbed.Doctor).Invoke(t, []byte(`{"action":"doctor"}`))).FilterByOutcome(report.Finding)
	expect.NoWrites(t, env, auditOffset)
	return findings
}

// assertSingleFinding checks that the cluster has one finding, with reason and with text that contains each of parts, and returns it.
func assertSingleFinding(t *testing.T, reason report.Reason, parts ...string) report.Entry {
	t.Helper()
	findings := listFindings(t)
	if len(findings) != 1 || findings[0].Reason != reason {
		t.Fatalf("expected one finding, %s; got %+v", reason, findings)
	}
	expect.Contains(t, formatFinding(findings[0]), parts...)
	return findings[0]
}

func assertNoFindings(t *testing.T) {
	t.Helper()
	if findings := listFindings(t); len(findings) > 0 {
		t.Errorf("expected no finding, got %+v", findings)
	}
}

func formatFinding(finding report.Entry) string {
	return strings.Join(slices.Concat([]string{finding.Subject(), finding.Message, finding.Fix}, finding.Evidence), "\n")
}

// runCommand runs command in a shell with an operator's credentials, and returns its output. The testbed has no AWS CLI,
// so an aws command is instead validated against the operation's input type in the SDK.
func runCommand(t *testing.T, command string) string {
	t.Helper()
	if strings.HasPrefix(command, "aws ") {
		checkAWSCommand(t, strings.Split(strings.TrimSpace(runCommand(t, `printf '%s\n' `+command)), "\n"))
		return ""
	}
	path := filepath.Dir(testbed.KubernetesBinary("kubectl")) + ":" + filepath.Dir(testbed.BuildBinary(t, "nodemedic")) + ":/usr/bin:/bin"
	shell := exec.Command("sh", "-c", command)
	shell.Env = env.BuildEnv(testbed.Operator, "PATH="+path, "KUBECONFIG="+env.Kubeconfig, "KUBE_EDITOR=true")
	output, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

var awsInputs = map[string]reflect.Type{
	"ec2 stop-instances":           reflect.TypeFor[ec2.StopInstancesInput](),
	"ec2 start-instances":          reflect.TypeFor[ec2.StartInstancesInput](),
	"ec2 reboot-instances":         reflect.TypeFor[ec2.RebootInstancesInput](),
	"ec2 terminate-instances":      reflect.TypeFor[ec2.TerminateInstancesInput](),
	"ec2 describe-instance-status": reflect.TypeFor[ec2.DescribeInstanceStatusInput](),
	"ec2 get-console-output":       reflect.TypeFor[ec2.GetConsoleOutputInput](),
	"eks describe-cluster":         reflect.TypeFor[eks.DescribeClusterInput](),
}

func checkAWSCommand(t *testing.T, args []string) {
	t.Helper()
	input, isKnown := awsInputs[args[1]+" "+args[2]]
	if !isKnown {
		t.Fatalf("%q is not a known operation", args)
	}
	for _, arg := range args[3:] {
		flag, isFlag := strings.CutPrefix(arg, "--")
		_, exists := input.FieldByNameFunc(func(field string) bool { return strings.EqualFold(field, strings.ReplaceAll(flag, "-", "")) })
		if isFlag && !exists && !slices.Contains([]string{"region", "query", "output"}, flag) {
			t.Errorf("command %q has argument %s, which the operation does not accept", args, arg)
		}
	}
}
