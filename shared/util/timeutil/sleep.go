// Package timeutil provides a sleep that a context can cancel.
package timeutil

import (
	"context"
	"time"
)

// Sleep returns nil after d, or ctx.Err() as soon as ctx is done.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
