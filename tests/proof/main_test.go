// Package proof tests that nodemedic never harms a live node and always converges, with a seeded simulation, a fault at
// every call, and a search for leaked secrets. The functions run in the test process, so the race detector covers them and
// the test controls their clock.
package proof

import (
	"io"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/lambda"
	"github.com/nodemedic/nodemedic/shared/job/registry"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

var testEnv *testbed.Environment

func TestMain(m *testing.M) {
	testbed.RunMain(m, &testEnv, testbed.Options{NoAudit: true, TokenCacheTTL: time.Minute})
}

// noRetries disables the AWS SDK's retries, whose backoff takes seconds.
const noRetries = "AWS_MAX_ATTEMPTS=1"

// newInProcessHandler creates a function's handler as its main package does, with its own IAM role and RBAC.
func newInProcessHandler(t *testing.T, role testbed.Role, settings ...string) lambda.Handler {
	t.Helper()
	testEnv.Setenv(t, role, settings...)
	env, err := job.Connect(t.Context(), testEnv.BuildEnv(role, settings...), aws.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return lambda.Handler{Job: registry.AllJobs()[event.Function(role)], Env: env, Output: io.Discard}
}

// nodeKinds are the kinds that the reaper and the drainer list from the cache.
var nodeKinds = []string{"Node", "NodeClaim.karpenter.sh", "Pod", "Lease.coordination.k8s.io", "VolumeAttachment.storage.k8s.io"}

const (
	followAnnotation = "nodemedic.io/ami-parameter"
	newImage         = "ami-0123456789abcdef0"
)

func resetWithImages(t *testing.T) {
	testEnv.Reset(t)
	testEnv.AWS.PutImage(fakeaws.Image{ID: testbed.DefaultImage})
	testEnv.AWS.PutImage(fakeaws.Image{ID: newImage})
}
