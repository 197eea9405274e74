package job

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/chat"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// A function publishes at most maxNoticesPerPeriod change notices in each chatRateLimitPeriod, across all its invocations.
const (
	maxNoticesPerPeriod = 4
	chatRateLimitPeriod = 10 * time.Minute
)

// notifyChat publishes one notice for the whole run. An error is only a warning, because the changes are complete and
// logged.
func (a *announcer) notifyChat(function event.Function) []report.Entry {
	if a.env.Settings.ChatTopicARN == "" || len(a.announced) == 0 {
		return nil
	}
	if err := a.publishNotice(function); err != nil {
		return []report.Entry{report.Entry{}.WithOutcome(report.Warning, report.ChatNotTold, "no chat notice was published: "+aws.SummarizeError(err))}
	}
	return nil
}

func (a *announcer) publishNotice(function event.Function) error {
	notice := chat.Notice{Region: a.env.AWS.Region(), Cluster: a.env.Settings.ClusterName, Function: string(function)}
	// Findings are not rate-limited. A scheduled run raises each one once, which already limits their rate.
	if !slices.ContainsFunc(a.announced, func(entry report.Entry) bool { return entry.Action.IsFindingTransition() }) {
		period := a.env.Now().Truncate(chatRateLimitPeriod)
		slot, err := a.acquireChatSlot(function, period)
		if err != nil || slot > maxNoticesPerPeriod {
			return err
		}
		if slot == maxNoticesPerPeriod {
			notice.MutedUntil = period.Add(chatRateLimitPeriod)
		}
	}
	notice.Account, _ = a.env.AWS.GetAccountID(a.ctx) // the account ID is optional
	for _, entry := range a.announced {
		entry.Workloads = a.disruptions.resolveOwners(entry.Workloads)
		notice.Entries = append(notice.Entries, entry)
	}
	detail, err := json.Marshal(notice.BuildDetail())
	if err != nil {
		return err
	}
	return a.env.AWS.PublishEvents(a.ctx, a.env.Settings.EventBusName, []aws.Event{{DetailType: chat.DetailType, Detail: detail}})
}

// acquireChatSlot returns the one-based number of this run's notice within period. Each slot is a Kubernetes Event with a
// deterministic name, so only one run can create it, and Kubernetes deletes it when its TTL expires.
func (a *announcer) acquireChatSlot(function event.Function, period time.Time) (int, error) {
	for slot := 1; slot <= maxNoticesPerPeriod; slot++ {
		acquired, err := a.env.Cluster.RecordEventOnce(a.ctx, fmt.Sprintf("chat.%s.%d.%d", function, period.Unix(), slot), kube.Event{
			Object: report.Object{APIVersion: "v1", Kind: "Namespace", Name: kube.OwnNamespace}, Reason: "ChatNotice", At: a.env.Now(),
			Message: fmt.Sprintf("the %s function posts notice %d of at most %d in %s", function, slot, maxNoticesPerPeriod, chatRateLimitPeriod),
		})
		if acquired || err != nil {
			return slot, err
		}
	}
	return maxNoticesPerPeriod + 1, nil
}
