package cli

import (
	"bytes"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/tests/expect"
	"github.com/nodemedic/nodemedic/tests/testbed"
	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

func TestAnEventOfAnotherAccountOrRegionIsRefused(t *testing.T) {
	for reason, change := range map[report.Reason][2]string{
		report.OtherAccount: {testbed.Account, fakeaws.OtherAccount},
		report.OtherRegion:  {testbed.Region, "eu-west-1"},
	} {
		t.Run(string(reason), func(t *testing.T) {
			s := newShell(t)
			rewriteOrigin := func(event []byte) []byte { return bytes.ReplaceAll(event, []byte(change[0]), []byte(change[1])) }
			// Lambda's credentials do not include the account ID, so the function must call STS.
			reaper, drainer := testEnv.StartLambda(t, testbed.Reaper, "AWS_ACCOUNT_ID="), testEnv.StartLambda(t, testbed.Drainer, "AWS_ACCOUNT_ID=")
			terminatedNode, local, spot := createTerminatedNode(t, 1), createTerminatedNode(t, 2), createNode(t, 3, testbed.WithFutureHeartbeat(), testbed.WithSpotInstance())

			auditOffset := testEnv.GetAuditOffset(t)
			var result report.Result
			drainer.Invoke(t, rewriteOrigin(testbed.SpotWarningEvent(spot.InstanceID, time.Now()))).Decode(t, &result)
			if len(result.Entries) != 1 || result.Entries[0].Outcome != report.Skipped || result.Entries[0].Reason != reason {
				t.Errorf("the drainer returned %+v, expected one skipped entry with the subtest's reason", result.Entries)
			}
			s.writeFile("event.json", rewriteOrigin(testbed.TerminatedEvent(terminatedNode.InstanceID)))
			expect.Equal(t, "a replay's reason", s.runForReport(2, "replay -f event.json --approve").Entries[0].Reason, reason)
			expect.Equal(t, "writes", len(testEnv.ListWrites(t, auditOffset)), 0)

			response := reaper.Invoke(t, testbed.SQSBatch(rewriteOrigin(testbed.TerminatedEvent(terminatedNode.InstanceID)), testbed.TerminatedEvent(local.InstanceID)))
			expect.Equal(t, "the messages to deliver again", string(response.Body), `{"batchItemFailures":[]}`)
			assertNodesExist(t, terminatedNode)
			assertNodesDeleted(t, local)
		})
	}
}
