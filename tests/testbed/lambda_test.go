package testbed_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/lambda"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// serveAsLambda runs the test binary as a Lambda function whose payload selects its behavior.
func serveAsLambda() {
	lambda.Start(func(command string) (string, error) {
		fmt.Println("command:", command)
		switch command {
		case "fail":
			return "", errors.New("injected error")
		case "crash":
			os.Exit(3)
		case "hang":
			time.Sleep(time.Hour)
		}
		return os.Getenv("CLUSTER_NAME"), nil
	})
}

func startTestBinaryAsLambda(t *testing.T, extra ...string) *testbed.Lambda {
	executable, err := os.Executable()
	requireNoError(t, err)
	return env.StartEmulator(t, executable, env.BuildEnv(testbed.Operator, extra...))
}

func TestLambdaDistinguishesResponsesFromErrors(t *testing.T) {
	env.Reset(t)
	function := startTestBinaryAsLambda(t)
	if r := function.TryInvoke([]byte(`"fail"`)); r.Error != "injected error" {
		t.Errorf("expected a function error, got %+v", r)
	}
	r := function.Invoke(t, []byte(`"respond"`))
	if string(r.Body) != `"demo"` || !strings.Contains(r.Logs, "command: respond") || strings.Contains(r.Logs, "command: fail") {
		t.Errorf("expected the cluster name and the logs of one invocation, got body %s and logs %s", r.Body, r.Logs)
	}
	if r := function.TryInvoke([]byte(`"crash"`)); r.Error == "" {
		t.Errorf("expected an error after a crash, got body %s", r.Body)
	}
	if r := startTestBinaryAsLambda(t, testbed.WithTimeout(time.Second)).TryInvoke([]byte(`"hang"`)); !strings.Contains(r.Error, "timed out") {
		t.Errorf("expected a timeout, got body %s and error %q", r.Body, r.Error)
	}
}

func TestLambdaCanBeKilledInMidInvocation(t *testing.T) {
	env.Reset(t)
	function, responses := startTestBinaryAsLambda(t), make(chan testbed.Response)
	go func() { responses <- function.TryInvoke([]byte(`"hang"`)) }()
	testbed.WaitUntil(t, "the function to start", func() bool { return strings.Contains(function.Logs(), "command: hang") })

	function.Kill()

	if r := <-responses; r.Error == "" {
		t.Errorf("expected an error after Kill, got body %s", r.Body)
	}
}
