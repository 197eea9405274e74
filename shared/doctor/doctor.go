// Package doctor diagnoses a cluster. It is read-only: it uses assessments, and never runs a repair.
package doctor

import (
	"context"
	"sync"

	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass"
	"github.com/nodemedic/nodemedic/shared/nodeclass/startuptaint"
)

// scope names a part of the cluster that is diagnosed independently of the others. Its values are stored in the record.
type scope string

var diagnoseFuncs = map[scope]func(context.Context, job.Env){
	"nodes":       diagnoseNodes,
	"classes":     nodeclass.Diagnose,
	"taints":      startuptaint.Diagnose,
	"maintenance": diagnoseMaintenance,
}

// HandleRequest diagnoses the cluster for an operator's request.
func HandleRequest(ctx context.Context, env job.Env, _ event.Request) {
	diagnoseCluster(ctx, env, func(_ scope, entry report.Entry) { env.Report(entry) })
}

// diagnoseCluster diagnoses all scopes concurrently, with clients in dry-run mode, and passes each entry to collect.
func diagnoseCluster(ctx context.Context, env job.Env, collect func(scope, report.Entry)) {
	env.Cluster, env.AWS = env.Cluster.WithDryRun(), env.AWS.WithDryRun()
	var wg sync.WaitGroup
	defer wg.Wait()
	for name, diagnose := range diagnoseFuncs {
		env := env
		env.Report = func(entries ...report.Entry) {
			for _, entry := range entries {
				collect(name, entry)
			}
		}
		wg.Go(func() { diagnose(ctx, env) })
	}
}
