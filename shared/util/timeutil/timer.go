package timeutil

import "time"

// Timer measures an interval on the monotonic clock, such as a backoff or a cache lifetime. It has no timestamp, so no
// decision can mistake it for the injected clock. The zero value has expired.
type Timer struct{ end time.Time }

// StartTimer returns a Timer that expires after duration.
func StartTimer(duration time.Duration) Timer { return Timer{time.Now().Add(duration)} }

// Remaining returns the time until the Timer expires, or zero.
func (t Timer) Remaining() time.Duration { return max(time.Until(t.end), 0) }

// IsRunning reports whether the Timer has not expired.
func (t Timer) IsRunning() bool { return t.Remaining() > 0 }
