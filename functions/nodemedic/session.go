package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/functions/nodemedic/printer"
	"github.com/nodemedic/nodemedic/shared/admin/history"
	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// session is the state of one command for one cluster.
type session struct {
	*options
	env    job.Env
	report printer.Report
	table  printer.Table

	// Lazily evaluated and cached.
	getDeployment       func() (*deployment.Deployment, error)
	getDeployedSettings func() (map[event.Function]variables, error)
	getOperator         func() string             // the caller's IAM identity; empty if STS fails
	getLogWriter        func() *history.LogWriter // nil without a deployment

	mu       sync.Mutex
	messages []string
}

// sessionFunc runs a subcommand in one cluster, and adds its entries to the session's report.
type sessionFunc func(context.Context, *session) error

// runInClusters runs action in each selected cluster within --timeout, and prints the report.
func (o *options) runInClusters(cmd *cobra.Command, action sessionFunc) error {
	ctx, cancel := o.withTimeout(cmd.Context())
	defer cancel()
	if o.selection.isMultiCluster() {
		return o.runInFleet(ctx, action)
	}
	s, err := o.openSession(ctx)
	if err != nil {
		return err
	}
	if err := s.runAction(ctx, action); err != nil {
		return err
	}
	return s.printReport()
}

// withTimeout applies --timeout to ctx, if there is one.
func (o *options) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if o.timeout == noTimeout {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, o.timeout, fmt.Errorf("--timeout of %s expired", o.timeout))
}

// runInFleet runs action in the selected clusters concurrently. An error becomes an entry in that cluster's report.
func (o *options) runInFleet(ctx context.Context, action sessionFunc) error {
	targets, err := o.listTargets(ctx)
	if err != nil {
		return err
	}
	return o.printFleetReport(parallel.Map(clusterConcurrency, targets, func(t target) *session {
		s, err := t.openSession(ctx)
		if err == nil {
			s.report.Account, _ = s.env.AWS.GetAccountID(ctx) // if STS fails, action reports that error
			err = s.runAction(ctx, action)
		}
		if err != nil {
			s.report.Add("", report.Entry{}.WithError(err))
		}
		return s
	}))
}

// openSession connects to the cluster. On error, only the returned session's report is usable.
func (t target) openSession(ctx context.Context) (*session, error) {
	if t.err != nil {
		return t.newSession(), t.err
	}
	return t.options.openSession(ctx)
}

func (o *options) newSession() *session {
	ref := parseClusterRef(o.cluster)
	return &session{options: o, report: printer.Report{Cluster: ref.cluster, Account: ref.account, Region: cmp.Or(ref.region, o.region), DryRun: !o.approve}}
}

// openSession connects to the cluster. On error, only the returned session's report is usable.
func (o *options) openSession(ctx context.Context) (*session, error) {
	s := o.newSession()
	var err error
	if s.env, err = o.connectCluster(ctx); err != nil {
		return s, err
	}
	s.env.Progress = s.reportProgress
	s.report.Cluster, s.report.Region = s.env.Settings.ClusterName, s.env.AWS.Region()
	s.getDeployment = sync.OnceValues(func() (*deployment.Deployment, error) {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		return deployment.Find(ctx, s.env.AWS, s.report.Cluster)
	})
	s.getDeployedSettings = sync.OnceValues(func() (map[event.Function]variables, error) { return s.readDeployedSettings(ctx) })
	s.getOperator = sync.OnceValue(func() string {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		if caller, err := s.env.AWS.GetCallerIdentity(ctx); err == nil {
			return caller.String()
		}
		return ""
	})
	s.getLogWriter = sync.OnceValue(func() *history.LogWriter {
		if d, err := s.getDeployment(); err == nil {
			return history.NewLogWriter(d)
		}
		return nil
	})
	return s, nil
}

func (s *session) runAction(ctx context.Context, action sessionFunc) error {
	if s.remote {
		if _, err := s.getDeployment(); err != nil {
			return err
		}
	}
	if !s.approve {
		return action(ctx, s)
	}
	s.reportProgress(fmt.Sprintf("Working on cluster %s in %s...", s.report.Cluster, s.report.Region))
	defer s.flushHistory()
	return action(ctx, s)
}

// recordEntry writes an entry of a local run to the deployment's history.
func (s *session) recordEntry(result report.Result, entry report.Entry) {
	if s.approve && s.getLogWriter() != nil {
		s.getLogWriter().Add(result, entry)
	}
}

// addCommandEntries reports and records entries that the command produced itself, outside any function's job.
func (s *session) addCommandEntries(trigger string, entries ...report.Entry) {
	for _, entry := range entries {
		entry.Origin = report.Origin{Trigger: trigger, Actor: cmp.Or(s.getOperator(), job.UnknownCaller)}
		s.recordEntry(report.Result{Cluster: s.report.Cluster, Function: "command", Manual: true}, entry)
		entry.Fix = s.addClusterFlags(entry.Fix)
		s.report.Add("", entry)
	}
}

func (s *session) flushHistory() {
	_, err := s.getDeployment()
	if err == nil {
		err = s.getLogWriter().Flush()
	}
	if err != nil && !errors.Is(err, deployment.ErrNotDeployed) && s.report.Count(report.Changed) > 0 {
		s.report.Add("", report.Entry{}.WithOutcome(report.Warning, report.NotRecorded, "the changes were made, but could not be recorded for nodemedic history: "+err.Error()))
	}
}

// reportProgress prints line to standard error. With multiple clusters, lines are buffered until all clusters have finished.
func (s *session) reportProgress(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportProgressLocked(line)
}

// reportProgressOnce is reportProgress without duplicates, which each batch of a replay would otherwise print.
func (s *session) reportProgressOnce(line string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.messages, line) {
		s.reportProgressLocked(line)
	}
}

func (s *session) reportProgressLocked(line string) {
	s.messages = append(s.messages, line)
	if !s.selection.isMultiCluster() {
		printMessage("", line)
	}
}
