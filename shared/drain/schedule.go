package drain

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/cordon"
	"github.com/nodemedic/nodemedic/shared/drain/trigger"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// runSchedule resumes the stored drains, removes the expired cordons, and polls for the causes whose events were lost.
func (dr *Drainer) runSchedule(ctx context.Context, r *run) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	if dr.startMaintenancePoll(r.Env.Env) {
		tasks.Go(func() {
			targets, hasDeferred := r.PollMaintenance(ctx)
			r.startTargets(ctx, targets)
			if hasDeferred {
				dr.resetMaintenancePoll()
			}
		})
	}
	var nodes []*corev1.Node
	err := r.RunWithHeartbeats(ctx, func() error {
		// Any failure of the drainer raises its alarm, which a transient error must not do.
		return trigger.Retry(ctx, trigger.LookupTimeout, func(ctx context.Context) (err error) {
			nodes, err = r.Cluster.Nodes().List(ctx, kube.Query{Labels: cordon.DrainLabel, Cached: true})
			return err
		})
	})
	if err != nil {
		r.Report(report.Entry{}.WithError(err))
	}
	var drainingNodes []metav1.Object
	var finishedNodes []*corev1.Node
	for _, node := range nodes {
		if cordon.IsDraining(node) {
			drainingNodes = append(drainingNodes, node)
		} else {
			finishedNodes = append(finishedNodes, node)
		}
	}
	tasks.Go(func() { r.resumeDrains(ctx, drainingNodes) })
	tasks.Go(func() { r.startTargets(ctx, r.PollHooks(ctx, nodes)) })
	tasks.Go(func() { r.uncordonExpired(ctx, finishedNodes) })
}

// startMaintenancePoll returns true in an environment's first scheduled run, and then once in each maintenancePollInterval.
func (dr *Drainer) startMaintenancePoll(env job.Env) bool {
	dr.mutex.Lock()
	defer dr.mutex.Unlock()
	if !env.Mode.Manual && env.Now().Sub(dr.lastMaintenancePoll) < maintenancePollInterval {
		return false
	}
	dr.lastMaintenancePoll = env.Now()
	return true
}

// resetMaintenancePoll makes the next scheduled run poll, so that a deferred drain starts as soon as it may.
func (dr *Drainer) resetMaintenancePoll() {
	dr.mutex.Lock()
	defer dr.mutex.Unlock()
	dr.lastMaintenancePoll = time.Time{}
}
