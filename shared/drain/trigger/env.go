package trigger

import (
	"context"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/aws/scaling"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/drain/predict"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/cache"
	"github.com/nodemedic/nodemedic/shared/util/retry"
)

const (
	// ec2Timeout is how much of a two-minute notice one EC2 request may use.
	ec2Timeout = 2 * time.Second
	// LookupTimeout is how long a failed read is retried, unless the cause has an earlier deadline.
	LookupTimeout = 30 * time.Second
	// maxClockSkew is the tolerated difference between EventBridge's clock and the API server's.
	maxClockSkew = time.Minute
)

// Env is a job.Env with the reads that the drains of one run share.
type Env struct {
	job.Env
	Reader *predict.Reader

	instances  instanceBatcher
	hooks      cache.Map[string, []scaling.Hook]
	nodeLeases cache.Value[[]*coordinationv1.Lease]
}

// NewEnv returns the Env for one run.
func NewEnv(env job.Env) *Env { return &Env{Env: env, Reader: predict.NewReader(env.Cluster)} }

// rejection is why an event justifies no drain.
type rejection struct {
	reason  report.Reason
	message string
}

// reportRejection reports rejected, unless it is nil, and returns whether it did.
func (e *Env) reportRejection(id instance.ID, rejected *rejection) bool {
	if rejected != nil {
		e.Report(report.Entry{Instance: id}.WithOutcome(report.Skipped, rejected.reason, rejected.message))
	}
	return rejected != nil
}

// IsPermanent reports whether an immediate retry would fail with the same error.
func IsPermanent(err error) bool {
	return kube.IsPermanent(err) || aws.IsAccessDenied(err) || errors.Is(err, aws.ErrNoCluster)
}

// Retry repeats request after transient errors, since Lambda's own retry would come after the deadline.
// No attempt starts after timeout.
func Retry(ctx context.Context, timeout time.Duration, request func(context.Context) error) error {
	return retry.Policy{Timeout: timeout, IsPermanent: func(err error) bool { return kube.IsStaleTarget(err) || IsPermanent(err) }}.Do(ctx, request)
}

// IgnoreStaleTarget returns nil if err only means that the object was deleted, recreated or opted out.
func IgnoreStaleTarget(err error) error {
	if kube.IsStaleTarget(err) {
		return nil
	}
	return err
}
