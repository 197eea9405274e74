//go:build deploy

package deploy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ssm"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// The real provider invokes the real function, which writes to a real API server.
func TestNodeClassExampleUpdatesInPlaceReportsErrorsAndNeverDeletes(t *testing.T) {
	t.Parallel()
	const image, laterImage = "ami-0aaaaaaaaaaaaaaa1", "ami-0bbbbbbbbbbbbbbb2"
	env := testbed.New(t, testbed.Options{})
	env.AWS.PutImage(fakeaws.Image{ID: image})
	class := env.CreateEC2NodeClass(t, "default")
	function := env.StartLambda(t, testbed.NodeClass)

	var invocations atomic.Int32
	invoke := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		invocations.Add(1)
		payload, _ := io.ReadAll(r.Body)
		response := function.TryInvoke(payload)
		if response.Error != "" {
			w.Header().Set("X-Amz-Function-Error", "Unhandled") // as Lambda does, and its emulator does not
		}
		_, _ = w.Write(response.Body)
	}))
	defer invoke.Close()

	a := account{motoForModules(t), testbed.Region}
	_, err := ssm.NewFromConfig(a.newConfig()).PutParameter(t.Context(), &ssm.PutParameterInput{
		Name: new("/nodemedic/example/deployment"), Type: "String", Value: new(`{"functions":{"nodeclass":"nodeclass"}}`),
	})
	requireNoError(t, err)
	dir := filepath.Join(copyModule(t, t.TempDir()), "examples", "nodeclass")
	newExampleCommand := func(verb, ami string) *exec.Cmd {
		cmd := a.setEndpoint(newTofuCommand(t, dir, verb, "-auto-approve", "-var=cluster_name=example", "-var=node_role_name="+class.Spec.Role, "-var=ami_id="+ami))
		cmd.Env = append(cmd.Env, "AWS_ENDPOINT_URL_LAMBDA="+invoke.URL)
		return cmd
	}
	assertClassImage := func(after, ami string) {
		t.Helper()
		current := testbed.Get(t, env, class.DeepCopy())
		if current.UID != class.UID || current.DeletionTimestamp != nil || current.Spec.AMISelectorTerms[0].ID != ami {
			t.Fatalf("after %s, expected the same class on %s; got %s, deleting at %v, on %+v", after, ami, current.UID, current.DeletionTimestamp, current.Spec.AMISelectorTerms)
		}
	}
	// The example waits for Ready, and no Karpenter runs to update observedGeneration.
	env.UpdateStatus(t, class, func() { clearObservedGenerations(class) })

	runCommand(t, newExampleCommand("apply", image))
	assertClassImage("an apply", image)

	var stderr strings.Builder
	failingCommand := newExampleCommand("apply", laterImage)
	failingCommand.Stderr = &stderr
	if err := failingCommand.Run(); err == nil || !strings.Contains(stderr.String(), laterImage) {
		t.Fatalf("an AMI that does not exist should fail the run by name, got %v:\n%s", err, &stderr)
	}
	assertClassImage("a refused apply", image)

	env.AWS.PutImage(fakeaws.Image{ID: laterImage})
	runCommand(t, newExampleCommand("apply", laterImage))
	assertClassImage("the same apply again", laterImage)

	runCommand(t, newExampleCommand("destroy", laterImage))
	assertClassImage("a destroy", laterImage)
	if n := invocations.Load(); n != 3 {
		t.Errorf("three applies and a destroy made %d invocations, expected 3", n)
	}
}

// clearObservedGenerations removes observedGeneration from the conditions of class, as in Karpenter's first releases.
func clearObservedGenerations(class *awsv1.EC2NodeClass) {
	for i := range class.Status.Conditions {
		class.Status.Conditions[i].ObservedGeneration = 0
	}
}
