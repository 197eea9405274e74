package trigger

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/scaling"
	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/drain/state"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// Hook heartbeats run in their own goroutines, so that an unavailable API server cannot let a hook time out.

const (
	// minHeartbeatTimeout is the shortest timeout that Auto Scaling allows.
	minHeartbeatTimeout = 30 * time.Second
	// heartbeatsPerTimeout leaves time for two more attempts before the hook times out.
	heartbeatsPerTimeout = 3
	// heartbeatPollInterval is how often the goroutine checks whether a heartbeat is due.
	heartbeatPollInterval = time.Second
	// slowLookupThreshold is how long a lookup may take before heartbeats are sent without its result.
	slowLookupThreshold = 5 * time.Second
)

// hookState is shared by a drain and its heartbeat goroutine.
type hookState struct {
	startOnce sync.Once

	mutex             sync.Mutex
	lastHeartbeatTime time.Time
	isInactive        bool
	err               error
}

func (m *Monitor) getHookState(cause state.Cause) *hookState {
	if m.hooks[cause.Name] == nil {
		// A Node's annotation does not authorize calls for a hook that is not in LIFECYCLE_HOOKS.
		m.hooks[cause.Name] = &hookState{isInactive: !slices.Contains(m.env.Settings.Drainer.Hooks, cause.Name)}
	}
	return m.hooks[cause.Name]
}

// StartHeartbeats sends heartbeats for the hooks among causes until ctx ends. Repeated calls start no second goroutine.
func (m *Monitor) StartHeartbeats(ctx context.Context, causes []state.Cause) {
	for _, cause := range filterHooks(causes) {
		hook, id := m.getHookState(cause), m.ID
		hook.startOnce.Do(func() {
			go func() {
				for isActive := true; isActive && timeutil.Sleep(ctx, heartbeatPollInterval) == nil; {
					isActive = hook.sendHeartbeatIfDue(ctx, m.env, cause, id)
				}
			}()
		})
	}
}

// GetHeartbeatStatus returns when the next heartbeat for causes is due, or zero, and the errors of the last attempts.
func (m *Monitor) GetHeartbeatStatus(causes []state.Cause) (nextTime time.Time, err error) {
	for _, cause := range filterHooks(causes) {
		hook := m.getHookState(cause)
		hook.mutex.Lock()
		if err = errors.Join(err, hook.err); hook.err == nil {
			nextTime = timeutil.Earliest(nextTime, hook.getNextHeartbeatTime(cause))
		}
		hook.mutex.Unlock()
	}
	return nextTime, err
}

func filterHooks(causes []state.Cause) []state.Cause {
	return slices.DeleteFunc(slices.Clone(causes), func(cause state.Cause) bool { return cause.Kind != state.LifecycleHook })
}

func (h *hookState) getNextHeartbeatTime(cause state.Cause) time.Time {
	return h.lastHeartbeatTime.Add(max(time.Duration(cause.HeartbeatSeconds)*time.Second, minHeartbeatTimeout) / heartbeatsPerTimeout)
}

func (h *hookState) isActive() bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return !h.isInactive
}

// sendHeartbeatIfDue reports whether the instance with id may still wait on the hook.
func (h *hookState) sendHeartbeatIfDue(ctx context.Context, env *Env, cause state.Cause, id instance.ID) bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.isInactive || env.Now().Before(h.getNextHeartbeatTime(cause)) {
		return !h.isInactive
	}
	requestCtx, cancel := context.WithTimeout(ctx, 2*ec2Timeout)
	defer cancel()
	switch err := scaling.New(env.AWS).RecordHeartbeat(requestCtx, cause.Group, cause.Name, id); {
	case err == nil:
		h.lastHeartbeatTime, h.err = env.Now(), nil
	case errors.Is(err, scaling.ErrNoLifecycleAction):
		h.isInactive, h.err = true, nil
	case ctx.Err() == nil:
		h.err = err
	}
	return !h.isInactive
}

// RunWithHeartbeats calls read. While that is slow, or if it fails, it sends heartbeats for every waiting instance of
// AUTO_SCALING_GROUPS, since the stored drains cannot be resumed.
func (e *Env) RunWithHeartbeats(ctx context.Context, read func() error) error {
	return e.runWithHeartbeats(ctx, func(ctx context.Context) []scaling.Member {
		members, _ := scaling.New(e.AWS).ListWaitingMembers(ctx, e.Settings.Drainer.Groups) // PollHooks reports the error
		return members
	}, read)
}

func (e *Env) runWithHeartbeats(ctx context.Context, listMembers func(context.Context) []scaling.Member, read func() error) error {
	sendHeartbeats := func(ctx context.Context) {
		parallel.ForEach(hookConcurrency, listMembers(ctx), func(member scaling.Member) {
			for _, name := range e.Settings.Drainer.Hooks {
				_ = scaling.New(e.AWS).RecordHeartbeat(ctx, member.Group, name, member.ID) // it fails for each hook that is not active
			}
		})
	}
	readCtx, cancel := context.WithCancel(ctx)
	var sender sync.WaitGroup
	sender.Go(func() {
		for delay := slowLookupThreshold; timeutil.Sleep(readCtx, delay) == nil; delay = minHeartbeatTimeout / heartbeatsPerTimeout {
			sendHeartbeats(readCtx)
		}
	})
	err := read()
	cancel()
	sender.Wait()
	if err != nil {
		sendHeartbeats(ctx)
	}
	return err
}
