package cli

import (
	"cmp"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const demoARN = "arn:aws:eks:us-west-2:111122223333:cluster/demo"

// kubeconfigOptions overrides fields of the kubeconfig that `aws eks update-kubeconfig` would write for the test cluster.
type kubeconfigOptions struct{ cluster, impersonatedUser string }

func (s *shell) writeKubeconfig(c kubeconfigOptions) {
	s.t.Helper()
	cluster := cmp.Or(c.cluster, demoARN)
	if err := clientcmd.WriteToFile(api.Config{
		CurrentContext: "work",
		Contexts:       map[string]*api.Context{"work": {Cluster: cluster, AuthInfo: "me"}},
		Clusters:       map[string]*api.Cluster{cluster: {Server: testEnv.Config.Host, CertificateAuthorityData: testEnv.Config.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{"me": {Token: testbed.SignToken(s.t, testbed.Operator, "demo", time.Now()), Impersonate: c.impersonatedUser}},
	}, filepath.Join(s.dir, "config")); err != nil {
		s.t.Fatal(err)
	}
}

func TestAKubeconfigForAnotherClusterIsRefused(t *testing.T) {
	s := newShell(t)
	terminatedNode, auditOffset := createTerminatedNode(t, 1), testEnv.GetAuditOffset(t)
	for _, other := range []string{
		strings.Replace(demoARN, "demo", "prod", 1), strings.Replace(demoARN, "us-west-2", "eu-west-1", 1),
		strings.Replace(demoARN, fakeaws.Account, fakeaws.OtherAccount, 1), "demo.eu-west-1.eksctl.io",
	} {
		s.writeKubeconfig(kubeconfigOptions{cluster: other})
		s.runCommand(2, "reap --kubeconfig config --approve")
	}
	s.writeKubeconfig(kubeconfigOptions{cluster: "renamed"})
	testEnv.StartAPIProxy(t) // DescribeCluster now returns another server and CA
	s.runCommand(2, "reap --kubeconfig config --approve")
	s.runCommand(2, "reap --kubeconfig config --context home")
	s.assertGolden()
	assertNodesExist(t, terminatedNode)
	if requests := testEnv.ListRequests(t, auditOffset); len(requests) > 0 {
		t.Errorf("expected no API requests, got:\n%s", requests)
	}
}

func TestTheCurrentContextNamesTheClusterOnlyIfNothingElseDoes(t *testing.T) {
	s := newShell(t)
	createTerminatedNode(t, 1)
	s.env = append(s.env, "KUBECONFIG=config")
	s.writeKubeconfig(kubeconfigOptions{cluster: strings.Replace(demoARN, "demo", "prod", 1)})
	assertContains(t, s.runCommand(0, "reap").stdout, "Cluster demo in us-west-2: 1 change planned")

	s.env = append(s.env, "CLUSTER_NAME=", "AWS_REGION=")
	s.writeKubeconfig(kubeconfigOptions{})
	assertContains(t, s.runCommand(0, "reap").stdout, "Cluster demo in us-west-2: 1 change planned")
	s.writeKubeconfig(kubeconfigOptions{cluster: "kind-kind"})
	assertContains(t, s.runCommand(2, "reap").stderr, "does not name an EKS cluster")
}

func TestAKubeconfigMayReachTheClusterThroughATunnel(t *testing.T) {
	s := newShell(t)
	terminatedNode := createTerminatedNode(t, 1)
	closedAddress := testbed.ReserveAddress(t)
	testEnv.AWS.UpdateCluster(func(c *fakeaws.Cluster) { c.Endpoint = "https://" + closedAddress })
	s.writeKubeconfig(kubeconfigOptions{})
	assertContains(t, s.runCommand(1, "doctor --kubeconfig config --context work").stdout,
		"nodemedic reap "+terminatedNode.InstanceID+" --approve --kubeconfig config --context work")
}
