//go:build bench

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/nodemedic/nodemedic/tests/testbed"
)

// contender is an implementation that is benchmarked.
type contender struct {
	name string
	// binary points to the path of a peer's executable, and is nil for other contenders. A peer with an empty path is skipped.
	binary  *string
	prepare func(*trial, task) preparedContender
}

// preparedContender is a contender that has been started and warmed up.
type preparedContender struct {
	run      func() error
	getUsage func() usage
	notes    []string
}

var (
	baseline     = contender{name: "baseline", prepare: prepareBaseline}
	lambda       = contender{name: "nodemedic", prepare: prepareLambda}
	cli          = contender{name: "cli", prepare: prepareCLI}
	karpenter    = contender{"karpenter", &options.Karpenter, prepareKarpenter}
	handler      = contender{"nth", &options.Handler, func(t *trial, w task) preparedContender { return prepareHandler(t, w) }}
	tunedHandler = contender{"nth-tuned", &options.Handler, func(t *trial, w task) preparedContender { return prepareHandler(t, w, getHandlerTuningFlags(t)...) }}
)

func (c contender) isPeer() bool { return c.binary != nil }

func filterAvailable(all ...contender) []contender {
	return slices.DeleteFunc(slices.Clone(all), func(c contender) bool { return c.isPeer() && *c.binary == "" })
}

func listNames(contenders []contender) (names []string) {
	for _, c := range contenders {
		names = append(names, c.name)
	}
	return names
}

// prepareLambda warms each execution environment with a check request, which opens connections but caches no data of the job.
func prepareLambda(t *trial, w task) preparedContender {
	pool := t.env.StartLambdaPool(t, cmp.Or(w.environmentCount, 1), w.function)
	if !w.isColdStart {
		requireNoError(t, findFailure(pool.TryInvoke(slices.Repeat([][]byte{testbed.ReadSampleEvent(t, "request-check.json")}, len(pool))...)))
	}
	return preparedContender{
		run: func() error { return findFailure(pool.TryInvoke(w.payloads...)) },
		getUsage: func() usage {
			pids := make([]int, len(pool))
			for i, l := range pool {
				pids[i] = l.PID()
			}
			return readUsage(pids...)
		},
	}
}

func findFailure(responses []testbed.Response) error {
	for _, response := range responses {
		var batch events.SQSEventResponse
		if response.Error != "" {
			return errors.New(response.Error)
		} else if json.Unmarshal(response.Body, &batch) == nil && len(batch.BatchItemFailures) > 0 {
			return fmt.Errorf("%d items of a batch failed: %s", len(batch.BatchItemFailures), response.Logs)
		}
	}
	return nil
}

// prepareCLI measures the whole process. It polls peak memory, because a child's maximum RSS in rusage starts at its parent's.
func prepareCLI(t *trial, w task) preparedContender {
	var used usage
	var output bytes.Buffer
	cmd := exec.Command(testbed.BuildBinary(t, "nodemedic"), w.command...)
	cmd.Env, cmd.Stdout, cmd.Stderr = t.env.BuildEnv(testbed.Operator), &output, &output
	return preparedContender{getUsage: func() usage { return used }, run: func() error {
		if err := cmd.Start(); err != nil {
			return err
		}
		done := make(chan error)
		go func() { done <- cmd.Wait() }()
		for {
			select {
			case <-time.After(5 * time.Millisecond):
				used.megabytes = max(used.megabytes, readUsage(cmd.Process.Pid).megabytes)
			case err := <-done:
				used.cpu = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
				if hasFindings := cmd.ProcessState.ExitCode() == 1; err == nil || hasFindings {
					return nil
				}
				return fmt.Errorf("%w: %s", err, output.Bytes()[max(0, output.Len()-250):])
			}
		}
	}}
}
