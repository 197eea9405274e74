// Package parallel runs independent calls concurrently.
package parallel

import "golang.org/x/sync/errgroup"

// Unlimited is the limit that starts all calls immediately.
const Unlimited = -1

// Map calls f for every item, with at most limit concurrent calls, and returns the results in the order of items. Errors are
// ordinary results, so one failure never cancels the other calls.
func Map[T, R any](limit int, items []T, f func(T) R) []R {
	results := make([]R, len(items))
	var group errgroup.Group
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() error {
			results[i] = f(item)
			return nil
		})
	}
	_ = group.Wait()
	return results
}

// ForEach is like Map, for a function without a result.
func ForEach[T any](limit int, items []T, f func(T)) {
	Map(limit, items, func(item T) struct{} {
		f(item)
		return struct{}{}
	})
}
