package proof

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	sessionToken = "FwoGZXIvYXdzSessi0nT0ken"
	password     = "hunter2Passw0rd"
	userData     = "#!/bin/bash\nexport PASSWORD=" + password + "\n"
)

// secrets has each secret in every encoding in which it is transmitted.
var secrets = []string{
	sessionToken, password, base64.StdEncoding.EncodeToString([]byte(userData)), "dummy-secret-of-", "k8s-aws-v1.", "X-Amz-Signature", "Signature=",
}

// payloadBuilders has, for each function, a setup that creates objects with secrets and returns payloads that process
// them.
var payloadBuilders = map[testbed.Role]func(*testing.T) [][]byte{
	testbed.Reaper: func(t *testing.T) [][]byte {
		node := testEnv.CreateNode(t, testbed.WithTerminatedInstance())
		testEnv.CreatePod(t, node, withPassword, testbed.WithOwnerKind("Job"))
		return [][]byte{testbed.TerminatedBatch(node.InstanceID), testbed.ScheduledEvent()}
	},
	testbed.Drainer: func(t *testing.T) [][]byte {
		node := testEnv.CreateNode(t, testbed.WithSpotInstance())
		testEnv.CreatePod(t, node, withPassword)
		// With the full notice remaining, the drainer would retry for two minutes.
		nearlyExpired := testbed.SpotWarningEvent(node.InstanceID, time.Now().Add(2*time.Second-2*time.Minute))
		return [][]byte{nearlyExpired, fmt.Appendf(nil, `{"action":"drain","noWait":true,"nodes":[%q]}`, node.Name)}
	},
	testbed.NodeClass: func(t *testing.T) [][]byte {
		testEnv.AWS.PutParameter(fakeaws.Parameter{Name: "/not-an-ami", Value: password})
		class := testEnv.CreateEC2NodeClass(t, "default", func(c *awsv1.EC2NodeClass) { c.Spec.UserData = new(userData) })
		testEnv.CreateEC2NodeClass(t, "mistaken", func(c *awsv1.EC2NodeClass) { c.Annotations[followAnnotation] = "/not-an-ami" })
		class.Spec.UserData = new(userData + "echo " + password)
		manifest := marshalJSON(t, awsv1.EC2NodeClass{
			APIVersion: "karpenter.k8s.aws/v1", Kind: "EC2NodeClass", Name: "default", Spec: class.Spec,
		})
		apply := fmt.Sprintf(`{"action":"apply","manifest":%s}`, marshalJSON(t, manifest))
		return [][]byte{
			[]byte(apply), testbed.ReadSampleEvent(t, "request-set-ami.json"), testbed.ScheduledEvent(),
			[]byte(apply[:len(apply)-2]), []byte(`{"action":"apply","manifest":` + manifest + `}`), testbed.SQSBatch([]byte(apply)),
			fmt.Appendf(nil, `{"action":"apply","manifest":%s}`, marshalJSON(t, userData)),
		}
	},
}

func withPassword(p *corev1.Pod) {
	p.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: password}}
}

func marshalJSON[T any](t *testing.T, value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// faultsByExpectedOutput maps a substring of the function's expected output to the fault that causes it.
var faultsByExpectedOutput = map[string]func(*testing.T){
	`"outcome":"changed"`: func(*testing.T) {},
	"access entry": func(t *testing.T) {
		testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) { e.Respond(http.StatusUnauthorized, "Unauthorized") })
	},
	"cannot be reached": func(t *testing.T) {
		closedAddress := testbed.ReserveAddress(t)
		testEnv.AWS.UpdateCluster(func(c *fakeaws.Cluster) { c.Endpoint = "https://" + closedAddress })
	},
	"not signed by the cluster's CA": func(t *testing.T) {
		testEnv.StartAPIProxy(t)
		testEnv.AWS.UpdateCluster(func(c *fakeaws.Cluster) { c.CA = testEnv.Config.CAData })
	},
	"is not authorized": func(*testing.T) { testEnv.AWS.SetHook(fakeaws.AllOperations, fakeaws.Deny) },
	"not announced":     func(*testing.T) { testEnv.AWS.SetHook("events:PutEvents", fakeaws.Deny) },
	"denied the request": func(t *testing.T) {
		testEnv.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
			if e.Verb == "patch" {
				e.Respond(http.StatusForbidden, `admission webhook "policy.example.com" denied the request: `+string(e.Body()))
			}
		})
	},
}

// This test runs the real binaries, because a library may write to stdout or stderr directly.
func TestOutputContainsNoSecrets(t *testing.T) {
	for role, prepare := range payloadBuilders {
		t.Run(string(role), func(t *testing.T) {
			for phrase, injectFault := range faultsByExpectedOutput {
				resetWithImages(t)
				payloads := append(prepare(t), testbed.ReadSampleEvent(t, "request-check.json"))
				injectFault(t)
				function := testEnv.StartLambda(t, role, "AWS_SESSION_TOKEN="+sessionToken, noRetries)
				var output strings.Builder
				for _, payload := range payloads {
					output.Write(function.TryInvoke(payload).Body)
				}
				events, err := testEnv.Kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
				fmt.Fprint(&output, function.Logs(), testEnv.AWS.ListEvents(), events)

				if err != nil || !strings.Contains(output.String(), phrase) {
					t.Errorf("expected %q in the output (list error: %v):\n%s", phrase, err, &output)
				}
				for _, secret := range secrets {
					if before, _, found := strings.Cut(output.String(), secret); found {
						t.Errorf("fault %q: the output contains secret %s, after: %s", phrase, secret, before[max(0, len(before)-500):])
					}
				}
			}
		})
	}
}
