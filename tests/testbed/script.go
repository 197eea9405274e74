package testbed

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
)

// Script implements TB for a program that is not a test. The caller must defer Close. Fatalf runs the cleanups and exits.
type Script struct{ cleanups cleanupStack }

func (*Script) Helper() {}

func (*Script) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *Script) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.Close()
	os.Exit(1)
}

func (s *Script) Cleanup(cleanup func()) { s.cleanups.pushFunc(cleanup) }

// Close runs the cleanup functions.
func (s *Script) Close() { _ = s.cleanups.runAll() }

// cleanupStack runs each cleanup function once, in reverse order of registration.
type cleanupStack struct {
	mu        sync.Mutex
	functions []func() error
}

func (c *cleanupStack) push(cleanup func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.functions = append(c.functions, cleanup)
}

// pushFunc adds a cleanup function that cannot fail.
func (c *cleanupStack) pushFunc(cleanup func()) { c.push(func() error { cleanup(); return nil }) }

func (c *cleanupStack) runAll() (err error) {
	c.mu.Lock()
	steps := c.functions
	c.functions = nil
	c.mu.Unlock()
	for _, cleanup := range slices.Backward(steps) {
		err = errors.Join(err, cleanup())
	}
	return err
}
