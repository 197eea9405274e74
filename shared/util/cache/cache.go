// Package cache shares the results of reads among goroutines for a short time.
package cache

import (
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// Value caches one result. The zero value is empty.
type Value[V any] struct {
	mutex  sync.Mutex
	value  V
	expiry timeutil.Timer
}

// Get returns the cached value, or calls load and caches its result for ttl. Concurrent callers wait for that call.
// An error is not cached.
func (c *Value[V]) Get(ttl time.Duration, load func() (V, error)) (V, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.expiry.IsRunning() {
		return c.value, nil
	}
	value, err := load()
	if err == nil {
		c.value, c.expiry = value, timeutil.StartTimer(ttl)
	}
	return value, err
}

// Invalidate discards the cached value.
func (c *Value[V]) Invalidate() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.expiry = timeutil.Timer{}
}

// Map caches one result for each key. The zero value is empty.
type Map[K comparable, V any] struct {
	mutex   sync.Mutex
	entries map[K]*Value[V]
}

// Get is Value.Get for the entry of key.
func (c *Map[K, V]) Get(key K, ttl time.Duration, load func() (V, error)) (V, error) {
	return c.getEntry(key).Get(ttl, load)
}

// Invalidate discards the cached value of key.
func (c *Map[K, V]) Invalidate(key K) { c.getEntry(key).Invalidate() }

func (c *Map[K, V]) getEntry(key K) *Value[V] {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.entries == nil {
		c.entries = map[K]*Value[V]{}
	}
	if c.entries[key] == nil {
		c.entries[key] = &Value[V]{}
	}
	return c.entries[key]
}
