// Package retry repeats an operation with exponential backoff.
package retry

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// Policy specifies when an operation is retried. If both Timeout and MaxAttempts are zero, there is one attempt.
type Policy struct {
	// InitialDelay is the delay after the first attempt. It doubles after each attempt. The default is 250 ms.
	InitialDelay time.Duration
	// MaxDelay caps the delay, before jitter is added. The default is 2 s.
	MaxDelay time.Duration
	// Jitter is the maximum random increase of each delay, as a fraction of the delay.
	Jitter float64

	// Timeout, if not zero, is the duration after which no attempt starts. It does not cancel a running attempt.
	Timeout time.Duration
	// MaxAttempts, if not zero, limits the number of attempts, including the first.
	MaxAttempts int
	// IsPermanent, if not nil, reports whether an error must not be retried.
	IsPermanent func(error) bool
}

const (
	defaultInitialDelay = 250 * time.Millisecond
	defaultMaxDelay     = 2 * time.Second
)

// Delay returns the delay after the attempt with the zero-based attemptIndex.
// For the zero Policy the delays are 250 ms, 500 ms, 1 s, and then always 2 s.
func (p Policy) Delay(attemptIndex int) time.Duration {
	backoff := wait.Backoff{
		Duration: cmp.Or(p.InitialDelay, defaultInitialDelay), Cap: cmp.Or(p.MaxDelay, defaultMaxDelay),
		Factor: 2, Jitter: p.Jitter, Steps: attemptIndex,
	}
	for backoff.Steps > 0 { // Step sets Steps to zero when the delay reaches Cap
		backoff.Step()
	}
	return backoff.Step()
}

// Do calls operation until it succeeds, its error is permanent, a limit of the policy is reached, or ctx is done.
// It always makes the first attempt, and returns the error of the last attempt, never ctx.Err().
func (p Policy) Do(ctx context.Context, operation func(context.Context) error) error {
	start := time.Now()
	for attemptIndex := 0; ; attemptIndex++ {
		err := operation(ctx)
		if err == nil || p.IsPermanent != nil && p.IsPermanent(err) {
			return err
		}
		delay := p.Delay(attemptIndex)
		if !p.allowsRetry(attemptIndex+1, time.Since(start)+delay) || timeutil.Sleep(ctx, delay) != nil {
			return err
		}
	}
}

// allowsRetry reports whether another attempt may start, elapsed after the first, when attemptCount have failed.
func (p Policy) allowsRetry(attemptCount int, elapsed time.Duration) bool {
	if p.MaxAttempts != 0 && attemptCount >= p.MaxAttempts || p.Timeout != 0 && elapsed > p.Timeout {
		return false
	}
	return p.MaxAttempts != 0 || p.Timeout != 0
}
