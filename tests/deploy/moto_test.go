//go:build deploy

package deploy

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// account is one region of an emulated AWS account.
type account struct{ url, region string }

// The template and the module use some identical resource names, so each has its own emulator.
var (
	motoForStacks  = memoizeFixture(startMoto)
	motoForModules = memoizeFixture(startMoto)
)

func startMoto(t *testing.T) string {
	address := testbed.ReserveAddress(t)
	host, port, err := net.SplitHostPort(address)
	requireNoError(t, err)
	cmd := newPythonCommand("tests/deploy/emulator.py", "-H", host, "-p", port)
	cmd.Env = append(cmd.Env, "MOTO_ACCOUNT_ID="+testbed.Account)
	_, err = testbed.StartProcess(cmd)
	requireNoError(t, err)
	testbed.WaitUntil(t, "moto to listen", func() bool {
		connection, err := net.Dial("tcp", address)
		return err == nil && connection.Close() == nil
	})
	return "http://" + address
}

func (a account) newConfig() aws.Config {
	return aws.Config{
		Region: a.region, BaseEndpoint: &a.url, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	}
}

// setEndpoint directs the AWS calls of cmd to the account.
func (a account) setEndpoint(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, "AWS_ENDPOINT_URL="+a.url, "AWS_REGION="+a.region, "AWS_DEFAULT_REGION="+a.region)
	return cmd
}

func (a account) createBus(t *testing.T, name string) {
	t.Helper()
	_, err := eventbridge.NewFromConfig(a.newConfig()).CreateEventBus(t.Context(), &eventbridge.CreateEventBusInput{Name: &name})
	requireNoError(t, err)
}

// putS3Resource sends an S3 PUT for path, which is "bucket" or "bucket/key".
func (a account) putS3Resource(t *testing.T, path string, body []byte) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, a.url+"/"+path, bytes.NewReader(body))
	requireNoError(t, err)
	// moto reads the service and the region from the header, and checks no signature.
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=dummy/20270101/"+a.region+"/s3/aws4_request")
	request.Header.Set("Content-Type", "application/zip")
	response, err := http.DefaultClient.Do(request)
	requireNoError(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("PUT %s: %s", request.URL, response.Status)
	}
}

func (a account) createBucket(t *testing.T, name string) {
	t.Helper()
	a.putS3Resource(t, name, fmt.Appendf(nil, "<CreateBucketConfiguration><LocationConstraint>%s</LocationConstraint></CreateBucketConfiguration>", a.region))
}

// uploadPackages puts the zips into a new bucket, under zips/.
func (a account) uploadPackages(t *testing.T, bucket string) {
	t.Helper()
	a.createBucket(t, bucket)
	for _, function := range functions {
		a.putS3Resource(t, bucket+"/zips/"+function+".zip", readFile(t, resolveCheckoutPath("dist", function+".zip")))
	}
}
