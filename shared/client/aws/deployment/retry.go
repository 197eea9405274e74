package deployment

import (
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
)

// maxThrottledAttempts is sufficient for a command that reads many clusters of one account concurrently. Lambda and
// CloudWatch Logs allow only about ten such reads per second.
const maxThrottledAttempts = 15

// newThrottleRetryer allows maxThrottledAttempts for a throttled call, and the attempts of base for any other error.
func newThrottleRetryer(base aws.Retryer) aws.Retryer { return throttleRetryer{base} }

type throttleRetryer struct{ aws.Retryer }

func (throttleRetryer) MaxAttempts() int { return maxThrottledAttempts }

func (r throttleRetryer) RetryDelay(attempt int, err error) (time.Duration, error) {
	if attempt >= r.Retryer.MaxAttempts() && !retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool() {
		return 0, err
	}
	return r.Retryer.RetryDelay(attempt, err)
}
