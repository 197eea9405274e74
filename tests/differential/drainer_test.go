package differential

import (
	"bytes"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

const (
	autoScalingGroup = "workers"
	hookName         = "nodemedic"
	// scheduleInterval stands for the production schedule's minute.
	scheduleInterval = 15 * time.Second
)

var drainerSettings = []string{
	"SURGE_TIMEOUT=" + surgeTimeout.String(), "SURGE_OVERLAP=" + surgeOverlap.String(), "DRAIN_TIMEOUT=" + shortNotice.String(),
	"REBALANCE=drain", "AUTO_SCALING_GROUPS=" + autoScalingGroup,
}

// drainer is the product: the Lambda function with its schedule, and the command.
type drainer struct {
	t           *testing.T
	commandPath string
	idleLambdas chan *testbed.Lambda
	invocations sync.WaitGroup
}

// startDrainer runs environmentCount execution environments and the schedule, until the test ends.
func startDrainer(t *testing.T, environmentCount int) *drainer {
	d := &drainer{t: t, commandPath: testbed.BuildBinary(t, "nodemedic"), idleLambdas: make(chan *testbed.Lambda, environmentCount)}
	t.Cleanup(d.invocations.Wait) // runs after the cleanups that kill the environments
	for _, lambda := range env.StartLambdaPool(t, environmentCount, testbed.Drainer, drainerSettings...) {
		d.idleLambdas <- lambda
	}
	d.invocations.Go(func() {
		for {
			select {
			case <-time.After(scheduleInterval):
				d.invokeAsync(testbed.ScheduledEvent())
			case <-t.Context().Done():
				return
			}
		}
	})
	return d
}

func (d *drainer) invokeAsync(payload []byte) {
	d.invocations.Go(func() {
		lambda := <-d.idleLambdas
		defer func() { d.idleLambdas <- lambda }()
		if response := lambda.TryInvoke(payload); d.t.Context().Err() == nil {
			assertNoCrash(d.t, response.Logs)
			if response.Error != "" {
				d.t.Logf("the drainer returned an error: %s", response.Error)
			}
		}
	})
}

// assertNoCrash ignores ordinary errors: a drain that is blocked or whose Node is deleted may report one.
func assertNoCrash(t *testing.T, output string) {
	if strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic") {
		t.Errorf("the drainer crashed:\n%s", output)
	}
}

func (d *drainer) startDrain(s *scenario) {
	instanceID := s.drainedNode.InstanceID
	switch s.cause.Kind {
	case spotWarning:
		issueTime := s.deadline.Add(-s.cause.Notice)
		// The drainer ignores a warning that predates the instance's launch.
		env.AWS.UpdateInstance(instanceID, func(instance *fakeaws.Instance) { instance.LaunchTime = issueTime.Add(-time.Hour) })
		d.invokeAsync(testbed.SpotWarningEvent(instanceID, issueTime))
	case lifecycleHook:
		env.AWS.PutAutoScalingGroup(fakeaws.AutoScalingGroup{Name: autoScalingGroup, Hooks: []fakeaws.LifecycleHook{{Name: hookName}}}, instanceID)
		env.AWS.SetLifecycleState(instanceID, "Terminating:Wait")
		d.invokeAsync(testbed.LifecycleEvent(instanceID, autoScalingGroup, hookName))
	case maintenance:
		env.AWS.SetScheduledEvents(instanceID, fakeaws.ScheduledEvent{ID: "instance-event-1", Code: "instance-retirement", NotBefore: s.deadline.UTC()})
		d.invokeAsync(testbed.HealthEvent(instanceID))
	case rebalance:
		d.invokeAsync(testbed.RebalanceEvent(instanceID, s.startTime))
	case plannedDrain:
		d.startCommand(s)
	}
}

// startCommand runs `nodemedic drain`. It times out before the observation ends, so that its cleanup is observed too.
func (d *drainer) startCommand(s *scenario) {
	cmd := exec.Command(d.commandPath, "drain", s.drainedNode.Name, "--approve", "--timeout", (voluntaryDuration - 5*time.Second).String())
	if s.cause.ForceFlag {
		cmd.Args = append(cmd.Args, "--force")
	}
	var output bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = env.BuildEnv(testbed.Operator, drainerSettings...), &output, &output
	stop, err := testbed.StartProcess(cmd)
	requireNoError(s.t, err)
	s.t.Cleanup(func() {
		stop()
		assertNoCrash(s.t, output.String())
		if s.t.Failed() {
			s.t.Logf("output of %q:\n%s", cmd.Args[1:], &output)
		}
	})
}

// isFinished follows Auto Scaling for a hook: the instance is terminated when the hook is completed, and not before.
func (d *drainer) isFinished(s *scenario) bool {
	if s.cause.Kind != lifecycleHook {
		return s.hasTimeElapsed()
	}
	return slices.ContainsFunc(env.AWS.ListLifecycleActions(), func(action fakeaws.LifecycleAction) bool {
		return action.Instance == s.drainedNode.InstanceID && action.Result != ""
	})
}
