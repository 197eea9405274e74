//go:build deploy

package deploy

import (
	"slices"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/chat"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

func TestAChatNoticeReachesOnlyTheChatTopic(t *testing.T) {
	t.Parallel()
	allInputs.forTemplateAndModule(t, func(t *testing.T, a account, d deployment) {
		listReceivers, target := newRouter(t, a, d, "chat"), d.Rules["Chat"].Targets[0]
		newNotice := func(cluster string) []byte {
			notice := chat.Notice{Cluster: cluster, Entries: []report.Entry{{Action: report.NodeReaped}}}
			return testbed.NewEvent("nodemedic", chat.DetailType, time.Now(), string(encodeJSON(t, notice.BuildDetail())))
		}
		if got := listReceivers(newNotice(formatParameter(allInputs.inputs["cluster_name"]))); !slices.Equal(got, []string{d.getReceiver(d.Rules["Chat"])}) {
			t.Errorf("this cluster's notice reaches %s, expected only the chat topic", got)
		}
		if got := listReceivers(newNotice("another")); got != nil {
			t.Errorf("another cluster's notice reaches %s, expected no receiver", got)
		}
		if target.Arn != chatTopic || target.InputPath != "$.detail.notification" {
			t.Errorf("the Chat rule's target is %+v, expected the chat topic with the path $.detail.notification", target)
		}
	})
}

func TestAnAMIThatIsDisabledReachesTheNodeClassFunctionAndTheArchive(t *testing.T) {
	t.Parallel()
	defaults.forTemplateAndModule(t, func(t *testing.T, a account, d deployment) {
		disabledEvent := editSample(t, "ami-state-change.json", `"available"`, `"disabled"`)
		if got := newRouter(t, a, d, "disabled")(disabledEvent); !slices.Equal(got, []string{"archive", "nodeclass"}) {
			t.Errorf("the event reaches %s, expected archive and nodeclass", got)
		}
	})
}
