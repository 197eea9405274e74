// Package check verifies that an identity has the connectivity and the permissions that a function needs. It modifies
// nothing.
package check

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// checkTimeout is the timeout for all checks together. They run concurrently.
const checkTimeout = 8 * time.Second

type checker struct {
	job.Env
	function event.Function
}

// checkResult is the entry for one check, and the error that it describes.
type checkResult struct {
	entry             report.Entry
	err               error
	hasAllPermissions bool // RBAC grants every permission of the function
}

// NewHandler returns the handler for the check request of function. probes are its AWS calls other than DescribeCluster and
// PutEvents, which every function makes.
func NewHandler(function event.Function, probes ...aws.Probe) job.Handler {
	return func(ctx context.Context, env job.Env, _ event.Request) {
		env.Report(checker{env, function}.runChecks(ctx, probes)...)
	}
}

// runChecks returns an entry for each AWS probe and each Kubernetes check.
func (c checker) runChecks(ctx context.Context, probes []aws.Probe) []report.Entry {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	kubernetesResult := make(chan checkResult, 1)
	go func() { kubernetesResult <- c.checkKubernetes(ctx) }()
	probes = append([]aws.Probe{aws.ProbeDescribeCluster(), aws.ProbePutEvents(c.Settings.EventBusName)}, probes...)
	results := parallel.Map(parallel.Unlimited, probes, func(probe aws.Probe) checkResult { return c.checkAWS(ctx, probe) })
	eks, kubernetes := results[0], <-kubernetesResult

	if aws.IsCredentialsError(eks.err) { // every call has the same error
		eks.entry.Object.Name = "credentials"
		results = []checkResult{eks}
	}
	// The endpoint lookup depends on EKS, and one EKS error must not be reported twice.
	if _, isAccessError := errors.AsType[kube.AccessError](kubernetes.err); kubernetes.err != nil && !isAccessError && eks.err != nil {
		kubernetes.entry = report.Entry{Object: kubernetes.entry.Object}.WithOutcome(report.Skipped, report.NotChecked, "not checked: the endpoint lookup in EKS failed")
	}
	var entries []report.Entry
	for _, result := range append(results, kubernetes) {
		entries = append(entries, result.entry)
	}
	if kubernetes.err == nil {
		entries = append(entries, c.checkPolicies(ctx))
	}
	if kubernetes.hasAllPermissions { // otherwise an RBAC denial would be reported again as an admission denial
		entries = append(entries, c.checkAdmission(ctx)...)
	}
	if c.Settings.DryRun {
		function := report.Entry{Object: report.Object{Kind: "Function", Name: string(c.function)}}
		entries = append(entries, function.WithOutcome(report.Warning, report.InDryRun, "DRY_RUN is set, so it changes nothing"))
	}
	return entries
}

func isNetworkError(err error) bool {
	_, isOpError := errors.AsType[*net.OpError](err)
	netErr, ok := errors.AsType[net.Error](err)
	return isOpError || errors.Is(err, context.DeadlineExceeded) || ok && netErr.Timeout()
}
