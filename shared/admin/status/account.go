package status

import (
	"context"
	"fmt"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

const (
	// minConcurrentDrains is the concurrency required for drains even if the cluster has few spot instances.
	minConcurrentDrains = 10
	// concurrencyHeadroom is the concurrency for the reaper runs that follow the drains, and for scheduled runs.
	concurrencyHeadroom = 10
	// concurrencyQuotaCode is the Service Quotas code of Lambda's concurrent executions quota.
	concurrencyQuotaCode = "L-B99A9384"
)

// CheckAccount runs the checks for which no function has permission: whether Lambda's concurrency quota suffices for a burst
// of interruptions, and whether the dead-letter queue has messages. d may be nil.
func CheckAccount(ctx context.Context, client *aws.Client, cluster string, d *deployment.Deployment) []report.Entry {
	entry := report.Entry{Object: report.Object{Kind: "AWS", Name: "Lambda concurrency"}}
	switch observed, err := readConcurrency(ctx, client, cluster, d); {
	case aws.IsCredentialsError(err): // already reported by the other checks
		return nil
	case err != nil:
		entry = entry.WithOutcome(report.Skipped, report.NotChecked, "not checked: "+aws.SummarizeError(err))
	default:
		entry = observed.evaluateQuota(entry, client.Region())
	}
	entries := []report.Entry{entry}
	if d == nil {
		return entries
	}
	// Queue access is not among the permissions being checked, so an error is ignored here. Read reports it.
	if count, err := d.CountDeadLetters(ctx); err == nil && count > 0 {
		entries = append(entries, newDeadLettersEntry(report.Warning, count))
	}
	return entries
}

// concurrency contains the values that determine whether a burst of interruptions is throttled. Each warning uses one
// drainer invocation.
type concurrency struct {
	spotInstanceCount int
	unreserved        int
	reserved          *int32 // for the drainer
}

func readConcurrency(ctx context.Context, client *aws.Client, cluster string, d *deployment.Deployment) (observed concurrency, err error) {
	if observed.unreserved, err = deployment.GetUnreservedConcurrency(ctx, client); err != nil {
		return observed, err
	}
	if d != nil && d.HasFunction(event.Drainer) {
		if observed.reserved, err = d.GetReservedConcurrency(ctx, event.Drainer); err != nil {
			return observed, err
		}
	}
	spot, err := client.DescribeInstancesByFilter(ctx, "instance-lifecycle", []string{"spot"})
	for _, spotInstance := range spot {
		if spotInstance.State.IsAlive() && spotInstance.HasClusterTag(cluster) {
			observed.spotInstanceCount++
		}
	}
	return observed, err
}

func (c concurrency) evaluateQuota(entry report.Entry, region string) report.Entry {
	drainCount := max(c.spotInstanceCount, minConcurrentDrains)
	limit, required, limitName := c.unreserved, drainCount+concurrencyHeadroom, "the account's unreserved concurrency"
	if c.reserved != nil {
		limit, required, limitName = int(*c.reserved), drainCount, "the drainer's reserved concurrency"
	}
	if limit >= required {
		return entry.WithOutcome(report.Passed, report.Allowed, fmt.Sprintf("the limit is %d, and a burst of interruptions needs %d", limit, required))
	}
	entry.Evidence = []string{fmt.Sprintf("the cluster has %s, and each warning uses one invocation", report.FormatCount(c.spotInstanceCount, "spot instance"))}
	if c.reserved == nil {
		entry.Fix = shell.FormatCommand("aws", "service-quotas", "request-service-quota-increase", "--region", region,
			"--service-code", "lambda", "--quota-code", concurrencyQuotaCode, "--desired-value", fmt.Sprint(1000+required))
	}
	return entry.WithOutcome(report.Finding, report.LowConcurrency, fmt.Sprintf("%s is %d, and a burst of %d interruptions needs %d", limitName, limit, drainCount, required))
}
