package timeutil

import (
	"cmp"
	"time"
)

// Earliest returns the earlier of two deadlines. A zero time is no deadline.
func Earliest(a, b time.Time) time.Time {
	if !b.IsZero() && b.Before(a) {
		return b
	}
	return cmp.Or(a, b)
}

// IsReached reports whether now is at or after deadline. A zero deadline is never reached.
func IsReached(deadline, now time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }

// FormatUTC formats t as RFC 3339 in UTC.
func FormatUTC(t time.Time) string { return t.UTC().Format(time.RFC3339) }
