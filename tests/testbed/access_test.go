package testbed_test

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// newClientset discovers the cluster through DescribeCluster, as the Lambda functions do.
func newClientset(t *testing.T, testEnv *testbed.Environment, token string) *kubernetes.Clientset {
	t.Helper()
	out, err := eks.NewFromConfig(testEnv.AWSConfig(testbed.Operator)).DescribeCluster(t.Context(), &eks.DescribeClusterInput{Name: new(testbed.ClusterName)})
	requireNoError(t, err)
	ca, err := base64.StdEncoding.DecodeString(*out.Cluster.CertificateAuthority.Data)
	requireNoError(t, err)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: *out.Cluster.Endpoint, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: ca}})
}

func signOperatorToken(t *testing.T) string {
	return testbed.SignToken(t, testbed.Operator, testbed.ClusterName, time.Now())
}

func readNode(t *testing.T, kube *kubernetes.Clientset, node *testbed.Node) error {
	_, err := kube.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
	return err
}

// signTokenWithSDK presigns a token with the SDK's presigner, adding headers to the request.
func signTokenWithSDK(t *testing.T, headers map[string]string) string {
	presigner := sts.NewPresignClient(sts.NewFromConfig(env.AWSConfig(testbed.Operator), func(o *sts.Options) {
		for name, value := range headers {
			o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue(name, value))
		}
	}))
	signedRequest, err := presigner.PresignGetCallerIdentity(t.Context(), &sts.GetCallerIdentityInput{})
	requireNoError(t, err)
	return "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signedRequest.URL))
}

func TestWebhookAuthenticatesOnlyValidTokens(t *testing.T) {
	env.Reset(t)
	node, now := env.CreateNode(t), time.Now()
	isAuthenticated := func(err error) bool { return err == nil }
	for name, c := range map[string]struct {
		token      string
		isExpected func(error) bool
	}{
		"signed by the SDK": {signTokenWithSDK(t, map[string]string{"x-k8s-aws-id": "demo", "X-Amz-Expires": "60"}), isAuthenticated},
		"14 minutes old":    {testbed.SignToken(t, testbed.Operator, "demo", now.Add(-14*time.Minute)), isAuthenticated},
		"16 minutes old":    {testbed.SignToken(t, testbed.Operator, "demo", now.Add(-16*time.Minute)), apierrors.IsUnauthorized},
		"no expiry":         {signTokenWithSDK(t, map[string]string{"x-k8s-aws-id": "demo"}), apierrors.IsUnauthorized},
		"no cluster header": {signTokenWithSDK(t, map[string]string{"X-Amz-Expires": "60"}), apierrors.IsUnauthorized},
		"another cluster":   {testbed.SignToken(t, testbed.Operator, "other", now), apierrors.IsUnauthorized},
		"not a token":       {"k8s-aws-v1.!", apierrors.IsUnauthorized},
		"unmapped role":     {testbed.SignToken(t, testbed.Unmapped, "demo", now), apierrors.IsUnauthorized},
		"role without RBAC": {testbed.SignToken(t, testbed.Unbound, "demo", now), apierrors.IsForbidden},
		"role with RBAC":    {testbed.SignToken(t, testbed.Reaper, "demo", now), isAuthenticated},
	} {
		if err := readNode(t, newClientset(t, env, c.token), node); !c.isExpected(err) {
			t.Errorf("%s: unexpected result %v", name, err)
		}
	}
}

func TestRevokedTokensFailAndNewOnesWork(t *testing.T) {
	env.Reset(t)
	env.StartAPIProxy(t)
	node, oldClient := env.CreateNode(t), newClientset(t, env, signOperatorToken(t))
	requireNoError(t, readNode(t, oldClient, node))

	env.RevokeTokens()

	if err := readNode(t, oldClient, node); !apierrors.IsUnauthorized(err) {
		t.Errorf("expected 401 for the revoked token, got %v", err)
	}
	requireNoError(t, readNode(t, newClientset(t, env, signOperatorToken(t)), node))
}

func TestAPIProxyDropsAResponseThatIsStillAudited(t *testing.T) {
	env.Reset(t)
	env.StartAPIProxy(t).SetHook(func(e *testbed.Exchange) {
		if e.Role == testbed.Operator && e.Verb == "delete" && e.Path() == "nodes" {
			e.Forward()
			e.Respond(http.StatusConflict, "lost")
		}
	})
	node, kube, offset := env.CreateNode(t, testbed.WithoutNodeClaim()), newClientset(t, env, signOperatorToken(t)), env.GetAuditOffset(t)
	requireNoError(t, readNode(t, kube, node))

	err := kube.CoreV1().Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{})

	if !apierrors.IsConflict(err) || env.Exists(t, node.Object()) {
		t.Errorf("expected the Node to be deleted and the response to be 409, got %v", err)
	}
	requests := env.ListRequests(t, offset, testbed.Operator)
	if writes := requests.Writes(); len(requests) != 2 || len(writes) != 1 || writes[0].Name != node.Name || writes[0].Code != http.StatusOK {
		t.Errorf("expected one read and one successful delete, got %v", requests)
	}
}

func TestAPIProxyFreezesConnectionsAndRotatesItsCA(t *testing.T) {
	env.Reset(t)
	proxy := env.StartAPIProxy(t)
	proxy.SetHook(func(e *testbed.Exchange) {
		if e.HTTP.ProtoMajor != 2 {
			e.Respond(http.StatusHTTPVersionNotSupported, e.HTTP.Proto)
		}
	})
	node, kube := env.CreateNode(t), newClientset(t, env, signOperatorToken(t))
	requireNoError(t, readNode(t, kube, node))

	proxy.Freeze()
	timeoutCtx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := kube.CoreV1().Nodes().Get(timeoutCtx, node.Name, metav1.GetOptions{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("expected a timeout on the frozen connection, got %v", err)
	}

	proxy.RotateCA(t)
	testbed.WaitUntil(t, "certificate verification to fail with the old CA", func() bool {
		err := readNode(t, kube, node)
		return err != nil && strings.Contains(err.Error(), "x509")
	})
	requireNoError(t, readNode(t, newClientset(t, env, signOperatorToken(t)), node))
}
