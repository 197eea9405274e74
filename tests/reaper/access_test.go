package reaper

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestWarmFunctionRecoversFromConnectionFaults(t *testing.T) {
	for name, injectFault := range map[string]func(*testing.T, *testbed.APIProxy){
		"token revoked":      func(*testing.T, *testbed.APIProxy) { env.RevokeTokens() },
		"CA rotated":         func(t *testing.T, proxy *testbed.APIProxy) { proxy.RotateCA(t) },
		"connections frozen": func(_ *testing.T, proxy *testbed.APIProxy) { proxy.Freeze() },
		"connections closed": func(_ *testing.T, proxy *testbed.APIProxy) { proxy.Disconnect() },
	} {
		t.Run(name, func(t *testing.T) {
			env.Reset(t)
			proxy, function := env.StartAPIProxy(t), startReaper(t)
			function.Invoke(t, testbed.ScheduledEvent())
			node := env.CreateNode(t, testbed.WithTerminatedInstance())

			injectFault(t, proxy)
			function.Invoke(t, testbed.TerminatedEvent(node.InstanceID))

			expect.NotFound(t, env, node.Object())
		})
	}
}

// expiringTokenSigner returns oldToken, which is about to expire, from its first call. This simulates a function that has
// been warm for 14 minutes.
type expiringTokenSigner struct {
	*aws.Client
	oldToken string
}

func (a *expiringTokenSigner) SignToken(ctx context.Context) (token string, useUntil time.Time, err error) {
	if token, a.oldToken = a.oldToken, ""; token != "" {
		return token, time.Now().Add(-6 * time.Minute), nil
	}
	return a.Client.SignToken(ctx)
}

func TestTokenIsRefreshedBeforeItExpires(t *testing.T) {
	env.Reset(t)
	env.Setenv(t, testbed.Reaper)
	aws, err := aws.LoadClient(t.Context(), testbed.ClusterName, aws.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if _, useUntil, err := aws.SignToken(t.Context()); err != nil || time.Until(useUntil) > 14*time.Minute {
		t.Fatalf("SignToken returned expiry %s and error %v, expected an expiry within 14m", useUntil, err)
	}
	old := testbed.SignToken(t, testbed.Reaper, testbed.ClusterName, time.Now().Add(-14*time.Minute))
	var uses atomic.Int32
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if strings.HasSuffix(e.HTTP.Header.Get("Authorization"), old) {
			uses.Add(1)
		}
	})
	client, err := kube.NewForEKS(&expiringTokenSigner{aws, old})
	for range 2 {
		if err == nil {
			_, err = client.Nodes().Get(t.Context(), "any")
		}
	}
	if err != nil || uses.Load() != 1 {
		t.Errorf("the old token was used %d times and the last error is %v, expected 1 use and no error", uses.Load(), err)
	}
}

func TestNewCredentialsAreUsedAfterA401(t *testing.T) {
	env.Reset(t)
	node, dir := env.CreateNode(t, testbed.WithTerminatedInstance()), t.TempDir()
	writeFile := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	setCredentials := func(role testbed.Role) {
		id, secret := fakeaws.Credentials(string(role))
		writeFile("keys", fmt.Sprintf(`{"Version":1,"AccessKeyId":%q,"SecretAccessKey":%q}`, id, secret))
	}
	writeFile("config", "[default]\ncredential_process = cat "+filepath.Join(dir, "keys"))
	setCredentials(testbed.Unmapped)
	function := startReaper(t, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_CONFIG_FILE="+filepath.Join(dir, "config"))
	expect.Contains(t, function.TryInvoke(testbed.ScheduledEvent()).Error, "access entry")

	setCredentials(testbed.Reaper)
	function.Invoke(t, testbed.ScheduledEvent())

	expect.NotFound(t, env, node.Object())
}

func TestReaperAndDrainerUseWorkloadHighPriority(t *testing.T) {
	env.Reset(t)
	level, err := env.Kube.FlowcontrolV1().PriorityLevelConfigurations().Get(t.Context(), "workload-high", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, role := range []testbed.Role{testbed.Reaper, testbed.Drainer} {
		config := rest.AnonymousClientConfig(env.Config)
		config.BearerToken = testbed.SignToken(t, role, testbed.ClusterName, time.Now())
		client, err := rest.HTTPClientFor(config)
		if err != nil {
			t.Fatal(err)
		}
		testbed.WaitUntil(t, "the "+string(role)+" to be queued at workload-high", func() bool {
			response, err := client.Get(strings.TrimSuffix(config.Host, "/") + "/api/v1/nodes")
			return err == nil && response.Body.Close() == nil && response.Header.Get("X-Kubernetes-PF-PriorityLevel-UID") == string(level.UID)
		})
	}
}

func TestWarmFunctionDescribesTheClusterOnce(t *testing.T) {
	env.Reset(t)
	function := startReaper(t)
	for range 3 {
		function.Invoke(t, testbed.ScheduledEvent())
	}
	expect.Equal(t, "DescribeCluster calls", len(env.AWS.ListCalls("eks:DescribeCluster")), 1)
}

func TestAccessErrorsIncludeTheFixAndNotTheToken(t *testing.T) {
	for role, fix := range map[testbed.Role]string{testbed.Unmapped: "access entry", testbed.Unbound: "kubectl apply -k infra/kubernetes"} {
		env.Reset(t)
		response := startReaper(t, testbed.CredentialsEnv(role)...).TryInvoke(testbed.ScheduledEvent())
		expect.Contains(t, response.Error, fix)
		if strings.Contains(response.Error+response.Logs, "k8s-aws-v1") {
			t.Errorf("expected no token in the error %q or the logs: %s", response.Error, response.Logs)
		}
	}
}

func TestDeletedClusterIsAFindingAndNotAFailure(t *testing.T) {
	env.Reset(t)
	node := env.CreateNode(t, testbed.WithTerminatedInstance(), testbed.WithHeartbeatAge(time.Minute))
	env.AWS.RemoveCluster()
	function := startReaper(t)

	expect.FindEntry(t, function.Invoke(t, testbed.ScheduledEvent()), report.Finding, report.NoSuchCluster)
	expect.Redelivered(t, function.Invoke(t, testbed.TerminatedBatch(node.InstanceID)))
	expect.Contains(t, function.TryInvoke(newReapRequest(node)).Error, "EKS has no cluster demo")
}

func TestSessionTokenInAnAWSErrorIsRedacted(t *testing.T) {
	env.Reset(t)
	const token = "IQoJb3JpZ2luX2Vj/dummy+session=="
	env.AWS.SetHook(fakeaws.AllOperations, func(call *fakeaws.Call) error {
		return &fakeaws.Error{Status: 403, Code: "InvalidSignatureException",
			Message: "The canonical string should have been\n'POST\nx-amz-security-token:" + call.Request.Header.Get("X-Amz-Security-Token") + "\n'"}
	})
	function := startReaper(t, "AWS_SESSION_TOKEN="+token)

	for _, payload := range [][]byte{testbed.ScheduledEvent(), testbed.TerminatedEvent(env.NewInstanceID())} {
		response := function.TryInvoke(payload)
		expect.Contains(t, response.Error, "x-amz-security-token:[redacted]")
		if strings.Contains(response.Error+response.Logs, token) {
			t.Errorf("expected no token in the error %q or the logs: %s", response.Error, response.Logs)
		}
	}
}
