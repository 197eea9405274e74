package cli

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const otherARN = "arn:aws:eks:eu-west-1:" + fakeaws.OtherAccount + ":cluster/demo"

// useAWSConfig makes the shell read credentials, regions and endpoints from an AWS config file with content text.
func (s *shell) useAWSConfig(text string) {
	s.writeFile("config", []byte(text))
	s.env = append(s.env, "AWS_CONFIG_FILE="+filepath.Join(s.dir, "config"),
		"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_ACCOUNT_ID=", "AWS_REGION=", "AWS_ENDPOINT_URL=", "CLUSTER_NAME=")
	// If a client ignores its endpoint, the proxy keeps its request on loopback. Loopback endpoints are never proxied.
	s.env = append(s.env, "HTTPS_PROXY="+testEnv.AWS.URL)
}

func formatProfile(name, region string, aws *fakeaws.Server) string {
	id, secret := fakeaws.Credentials(string(testbed.Operator))
	return fmt.Sprintf("[profile %s]\nregion = %s\nendpoint_url = %s\naws_access_key_id = %s\naws_secret_access_key = %s\n", name, region, aws.URL, id, secret)
}

// startOtherAccount starts a second fake AWS server whose STS reports fakeaws.OtherAccount.
func startOtherAccount(t *testing.T) *fakeaws.Server {
	other := fakeaws.Start()
	t.Cleanup(other.Close)
	other.SetHandler("sts:GetCallerIdentity", func(*fakeaws.Server, *fakeaws.Call) (any, error) {
		return struct {
			ARN string `xml:"GetCallerIdentityResult>Arn"`
		}{"arn:aws:iam::" + fakeaws.OtherAccount + ":user/operator"}, nil
	})
	return other
}

func TestAFleetInTwoAccounts(t *testing.T) {
	s := newShell(t)
	other, denyingServer := startOtherAccount(t), fakeaws.Start()
	t.Cleanup(denyingServer.Close)
	denyingServer.SetHook("ssm:GetParametersByPath", fakeaws.Deny)
	s.useAWSConfig(formatProfile("a", "us-west-2", testEnv.AWS) + formatProfile("again", "us-west-2", testEnv.AWS) + formatProfile("b", "eu-west-1", other) + formatProfile("c", "us-east-1", denyingServer))
	testEnv.AWS.PutParameter(fakeaws.Parameter{Name: "/nodemedic/ami/team/deployment", Value: "ami-0123"})
	createStaticDeployment(testEnv.AWS, "demo").logSuccessfulSweeps().appendLog("reaper", time.Hour, formatEntryLine("changed", "InstanceTerminated", 1, "second"))
	createStaticDeployment(testEnv.AWS, "web").logSuccessfulSweeps()
	otherDeployment := createStaticDeploymentIn(other, "eu-west-1:"+fakeaws.OtherAccount, "demo").logSuccessfulSweeps()
	otherDeployment.appendLog("reaper", 2*time.Hour, formatEntryLine("finding", "SilentButAlive", 1, "first", `"fix":"nodemedic doctor"`))
	other.Enqueue(otherDeployment.getQueueName(), "one")

	s.runCommand(0, "status --all-clusters --profile a,again")
	s.runCommand(1, "status --profile a,b --cluster "+demoARN+" --cluster "+otherARN)
	s.runCommand(2, "status --all-clusters --profile a,b,c")
	s.runCommand(2, "history --all-clusters --profile a,b,c")
	s.runCommand(2, "status --profile a --cluster "+otherARN)
	s.runCommand(2, "reap --profile a --region us-east-1 --cluster "+demoARN)
	s.assertNormalizedGolden()
}

func TestUnreachableClusterDoesNotAffectOthers(t *testing.T) {
	s := newShell(t)
	terminatedNode := createTerminatedNode(t, 1)
	var fleet printer.Fleet
	if err := json.Unmarshal([]byte(s.runUnrecorded(2, "doctor", "--cluster", "gone,demo", "-o", "json").stdout), &fleet); err != nil {
		t.Fatal(err)
	}
	expect.Equal(t, "the first cluster's reason", string(fleet.Clusters[0].Entries[0].Reason), "NoSuchCluster")
	assertContains(t, s.runCommand(2, "doctor --cluster gone --cluster demo").stdout,
		"nodemedic reap "+terminatedNode.InstanceID+" --approve --cluster demo", "2 clusters: 0 healthy, 1 with findings, 1 with failures.")
}

func createStaticFleet(count int) {
	for i := range count {
		createStaticDeployment(testEnv.AWS, fmt.Sprint("cluster-", i)).logSuccessfulSweeps()
	}
}

func TestTwelveClustersAreReadConcurrently(t *testing.T) {
	s := newShell(t)
	const count = 12
	createStaticFleet(count)
	// Each DescribeAlarms call blocks until all clusters' calls have arrived.
	var requests atomic.Int32
	allRequested := make(chan struct{})
	testEnv.AWS.SetHook("monitoring:DescribeAlarms", func(call *fakeaws.Call) error {
		if requests.Add(1) == count {
			close(allRequested)
		}
		select {
		case <-allRequested:
			return nil
		case <-call.Request.Context().Done():
			requests.Add(-1)
			return fakeaws.ServerError(call)
		}
	})
	if output := s.runCommand(0, "status --all-clusters").stdout; strings.Count(output, "protected") != count {
		t.Errorf("expected %d protected clusters:\n%s", count, output)
	}
}

func TestInvalidMultiClusterFlagsAreRejected(t *testing.T) {
	s := newShell(t)
	for _, line := range []string{
		"reap --cluster a --cluster b --approve", "reap --all-clusters", "status --cluster a --all-clusters", "status --cluster a --region x,y",
		"status --cluster a,b --context c", "doctor --cluster a,b -o name", "doctor --cluster a,b some-node", "status --all-clusters",
	} {
		s.runCommand(2, line)
	}
	s.assertGolden()
}
