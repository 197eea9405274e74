package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// cleanupGracePeriod is how long after the first signal further signals are discarded. It covers the 10 s in which a
// cancelled drain restores its released pods, and the writes of its events and history.
const cleanupGracePeriod = 30 * time.Second

// newSignalContext returns a context that SIGINT, SIGTERM or SIGHUP cancels. Signals often arrive in pairs (when a
// terminal closes, both the kernel and the shell send SIGHUP), so a repeated one terminates the process only after
// cleanupGracePeriod.
func newSignalContext() context.Context {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // a handler would override nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, restoreDefaultHandlers := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, func() { time.AfterFunc(cleanupGracePeriod, restoreDefaultHandlers) })
	return ctx
}

// discardSIGPIPE makes a write to a broken stdout or stderr pipe fail with EPIPE, instead of terminating the process in
// the middle of a change. signal.Ignore is not used, because kubeconfig exec plugins would inherit it.
func discardSIGPIPE() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// isBrokenStdout reports whether err is from a write to a stdout pipe whose reader has exited.
func isBrokenStdout(err error) bool {
	pathErr, ok := errors.AsType[*fs.PathError](err)
	return ok && pathErr.Path == os.Stdout.Name() && errors.Is(pathErr, syscall.EPIPE)
}

// runUntilCancelled returns the result of read, or the cause of ctx if ctx is cancelled first. It is for reads from a
// terminal or a pipe, which cancellation does not interrupt.
func runUntilCancelled(ctx context.Context, read func() error) error {
	done := make(chan error, 1)
	go func() { done <- read() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
