package retry_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodemedic/nodemedic/shared/util/retry"
)

const ms = time.Millisecond

func TestDelayDoublesUpToMaxDelay(t *testing.T) {
	for attemptIndex, expected := range map[int]time.Duration{
		-1: 250 * ms, 0: 250 * ms, 1: 500 * ms, 2: 1000 * ms, 3: 2000 * ms, 4: 2000 * ms, math.MaxInt: 2000 * ms,
	} {
		if actual := (retry.Policy{}).Delay(attemptIndex); actual != expected {
			t.Errorf("Delay(%d) = %s, expected %s", attemptIndex, actual, expected)
		}
	}
}

func TestJitterIsBoundedAndNotCumulative(t *testing.T) {
	policy := retry.Policy{InitialDelay: 100 * ms, MaxDelay: time.Minute, Jitter: 0.5}
	for range 100 {
		if actual := policy.Delay(3); actual < 800*ms || actual > 1200*ms {
			t.Fatalf("Delay(3) = %s, expected 800ms to 1.2s", actual)
		}
	}
}

func TestDoStopsAtEachLimit(t *testing.T) {
	errTransient, errPermanent := errors.New("transient"), errors.New("permanent")
	isPermanent := func(err error) bool { return errors.Is(err, errPermanent) }
	for name, test := range map[string]struct {
		policy         retry.Policy
		contextTimeout time.Duration
		results        []error // the last result repeats
		expectedStarts []time.Duration
		expectedErr    error
	}{
		"success":          {retry.Policy{Timeout: time.Hour}, time.Hour, []error{errTransient, nil}, []time.Duration{0, 250 * ms}, nil},
		"permanent error":  {retry.Policy{Timeout: time.Hour, IsPermanent: isPermanent}, time.Hour, []error{errTransient, errPermanent}, []time.Duration{0, 250 * ms}, errPermanent},
		"Timeout":          {retry.Policy{Timeout: 3 * time.Second}, time.Hour, []error{errTransient}, []time.Duration{0, 250 * ms, 750 * ms, 1750 * ms}, errTransient},
		"negative Timeout": {retry.Policy{Timeout: -time.Second}, time.Hour, []error{errTransient}, []time.Duration{0}, errTransient},
		"MaxAttempts":      {retry.Policy{MaxAttempts: 2, Timeout: time.Hour}, time.Hour, []error{errTransient}, []time.Duration{0, 250 * ms}, errTransient},
		"zero policy":      {retry.Policy{}, time.Hour, []error{errTransient}, []time.Duration{0}, errTransient},
		"context deadline": {retry.Policy{Timeout: time.Hour}, 300 * ms, []error{errTransient}, []time.Duration{0, 250 * ms}, errTransient},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), test.contextTimeout)
				defer cancel()
				start := time.Now()
				var starts []time.Duration
				err := test.policy.Do(ctx, func(context.Context) error {
					starts = append(starts, time.Since(start))
					return test.results[min(len(starts), len(test.results))-1]
				})
				if !errors.Is(err, test.expectedErr) || !slices.Equal(starts, test.expectedStarts) {
					t.Errorf("got %v after attempts at %v, expected %v after attempts at %v", err, starts, test.expectedErr, test.expectedStarts)
				}
			})
		})
	}
}
