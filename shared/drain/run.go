package drain

import (
	"context"
	"crypto/rand"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/util/cache"
)

// run is one invocation, which may reconcile many drains concurrently.
type run struct {
	*trigger.Env
	id string
	// isBacklogged is true if more events probably wait for this Lambda environment.
	isBacklogged bool
	// goroutines counts the running drains, and the leader loop that may start more.
	goroutines sync.WaitGroup
	leadership leadership
	planner    planner

	attachments       cache.Value[map[string][]string]
	persistentVolumes cache.Value[[]*corev1.PersistentVolume]
	// recoveredNodes has the names of the finished batch members whose displaced workloads have recovered.
	recoveredNodes sync.Map

	mutex sync.Mutex
	// runningCounts is the number of running drains, by node name.
	runningCounts map[string]int
	// exitRecords is the drain annotation with which this run's last drain of a node exited, by node name.
	exitRecords map[string]string
}

// executeRun calls start, and returns when every drain that it has started has exited.
func executeRun(ctx context.Context, env job.Env, start func(context.Context, *run)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &run{
		Env: trigger.NewEnv(env), id: rand.Text(), runningCounts: map[string]int{}, exitRecords: map[string]string{},
		leadership: leadership{lost: make(chan struct{}), idle: make(chan struct{}, 1)},
	}
	start(ctx, r)
	r.goroutines.Wait()
}

func (r *run) startTargets(ctx context.Context, targets []trigger.Target) {
	for _, target := range targets {
		r.startDrains(ctx, r.newDrain(target.Monitor, &target.Cause))
	}
}

// startDrains registers all of drains before any of them runs, so that each can see the others.
func (r *run) startDrains(ctx context.Context, drains ...*drain) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, d := range drains {
		name := d.Node.Name
		r.runningCounts[name]++
		r.goroutines.Go(func() {
			d.runDrain(ctx)
			r.recordExit(name, d.node.Object.Annotations[cordon.DrainAnnotation])
		})
	}
}

func (r *run) recordExit(name, record string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.exitRecords[name] = record
	if r.runningCounts[name]--; r.runningCounts[name] == 0 {
		delete(r.runningCounts, name)
	}
	if len(r.runningCounts) == 0 {
		r.leadership.notifyIdle()
	}
}

// resumeDrains starts the unfinished stored drains of nodes, and returns how many it started. It skips a node that
// this run is draining, or has left with the same record.
func (r *run) resumeDrains(ctx context.Context, nodes []metav1.Object) int {
	var names []string
	for _, node := range nodes {
		if r.shouldResume(node) {
			names = append(names, node.GetName())
		}
	}
	machines, _ := r.FindMachinesByName(ctx, names)
	var drains []*drain
	for _, m := range machines {
		if r.shouldResume(m.Node) {
			drains = append(drains, r.newDrain(r.NewMonitor(m), nil))
		}
	}
	r.startDrains(ctx, drains...)
	return len(drains)
}

func (r *run) shouldResume(node metav1.Object) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	exitRecord, hasExited := r.exitRecords[node.GetName()]
	return cordon.IsDraining(node) && r.runningCounts[node.GetName()] == 0 && (!hasExited || exitRecord != node.GetAnnotations()[cordon.DrainAnnotation])
}

// getDrainState reports whether this run is draining the node with name, and whether it has done so and exited.
func (r *run) getDrainState(name string) (isRunning, hasExited bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	_, hasRecord := r.exitRecords[name]
	return r.runningCounts[name] > 0, hasRecord && r.runningCounts[name] == 0
}

func (r *run) isIdle() bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return len(r.runningCounts) == 0
}
