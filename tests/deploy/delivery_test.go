//go:build deploy

package deploy

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var deadLetterQueueARN = formatSymbol("DeadLettersQueue", "Arn")

func TestEveryDeliveryHasDeadLetterQueue(t *testing.T) {
	forEachDeployment(t, func(t *testing.T, d deployment) {
		for id, rule := range d.Rules {
			if len(rule.Targets) != 1 || rule.Targets[0].DeadLetterConfig.Decoded.Arn != deadLetterQueueARN {
				t.Errorf("rule %s has the targets %+v, expected one with the dead-letter queue", id, rule.Targets)
			}
		}
		for id := range d.Functions {
			if d.Async[id].DestinationConfig.Decoded.OnFailure.Decoded.Destination != deadLetterQueueARN {
				t.Errorf("function %s discards a failed asynchronous invocation, expected the dead-letter queue as its destination", id)
			}
			if !slices.Contains(findStatement(d.Roles[id+"Role"].Statements, "LambdaDeadLetters").Resource, deadLetterQueueARN) {
				t.Errorf("function %s has no permission to send to the dead-letter queue, expected sqs:SendMessage", id)
			}
		}
		for _, c := range d.Consumers {
			queue := d.Queues[parseLogicalID(c.EventSourceArn)]
			if redrive := queue.RedrivePolicy.Decoded; redrive.DeadLetterTargetArn != deadLetterQueueARN || redrive.MaxReceiveCount < 5 {
				t.Errorf("the queue's redrive policy is %+v, expected the dead-letter queue after at least 5 receives", redrive)
			}
			if timeout := d.Functions[c.FunctionName].Timeout; queue.VisibilityTimeout < 6*timeout {
				t.Errorf("the visibility timeout is %d s, expected at least 6 times the function's timeout of %d s", queue.VisibilityTimeout, timeout)
			}
		}
	})
}

func TestTerminationsAreQueuedWithoutDelayAndWarningsAreNot(t *testing.T) {
	t.Parallel()
	defaults.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) {
		if len(d.Consumers) != 1 {
			t.Fatalf("the queue's consumers are %+v, expected one", d.Consumers)
		}
		c := d.Consumers[0]
		if d.Rules["ReaperTerminations"].Targets[0].Arn != c.EventSourceArn || c.FunctionName != "Reaper" ||
			c.MaximumBatchingWindowInSeconds != 0 || c.ScalingConfig.Decoded.MaximumConcurrency == 0 ||
			!slices.Contains(c.FunctionResponseTypes, "ReportBatchItemFailures") {
			t.Errorf("the consumer is %+v, expected the reaper with no batching window, a concurrency limit and partial batch responses", c)
		}
		if to := d.Rules["DrainerWarnings"].Targets[0].Arn; to != formatSymbol("Drainer", "Arn") {
			t.Errorf("the warnings' target is %s, expected the drainer", to)
		}
	})
}

func TestEachRuleAndNoOtherMayReachItsTarget(t *testing.T) {
	forEachDeployment(t, func(t *testing.T, d deployment) {
		permissions, senders := map[string]permission{}, map[string][]string{}
		for _, id := range slices.Sorted(maps.Keys(d.Rules)) {
			from, to := formatSymbol(id, "Arn"), parseLogicalID(d.Rules[id].Targets[0].Arn)
			senders["DeadLettersQueue"] = append(senders["DeadLettersQueue"], from)
			if _, invoked := d.Functions[to]; invoked {
				permissions[id] = permission{"lambda:InvokeFunction", formatSymbol(to, "Name"), "events.amazonaws.com", from}
			} else {
				senders[to] = append(senders[to], from)
			}
		}
		if diff := cmp.Diff(permissions, d.Permissions); diff != "" {
			t.Errorf("permissions (-expected +actual):\n%s", diff)
		}
		for id, queue := range d.Queues {
			for _, s := range queue.Statements {
				if s.Effect == "Allow" && !slices.Equal(s.Condition["ArnEquals"]["aws:SourceArn"], senders[id]) {
					t.Errorf("%s allows %+v, and its senders are %s", id, s, senders[id])
				}
			}
			if findStatement(queue.Statements, "OurRules").Effect != "Allow" || findStatement(queue.Statements, "NobodyElse").Effect != "Deny" {
				t.Errorf("%s has the policy %+v, expected it to allow the rules and deny other principals", id, queue.Statements)
			}
		}
	})
}

func TestQueuesAreEncryptedAndRequireTLS(t *testing.T) {
	forEachDeployment(t, func(t *testing.T, d deployment) {
		for id, queue := range d.Queues {
			if !queue.SqsManagedSseEnabled && queue.KmsMasterKeyID == "" {
				t.Errorf("%s is not encrypted", id)
			}
			s := findStatement(queue.Statements, "OnlyTLS")
			if s.Effect != "Deny" || !slices.Equal(s.Action, []string{"sqs:*"}) || !slices.Equal(s.Condition["Bool"]["aws:SecureTransport"], stringList{"false"}) {
				t.Errorf("%s accepts plain HTTP: %+v", id, s)
			}
		}
	})
}

func TestReplaysFeedOnlyOurRulesOnTheArchivedBus(t *testing.T) {
	forEachDeployment(t, func(t *testing.T, d deployment) {
		var expected []string
		for _, id := range slices.Sorted(maps.Keys(d.Rules)) {
			if strings.Contains(string(encodeJSON(t, d.Rules[id].EventPattern.Decoded)), `"aws.`) {
				expected = append(expected, formatSymbol(id, "Arn"))
				if bus := d.Rules[id].EventBusName; bus != "default" {
					t.Errorf("%s listens on the bus %s for events that AWS sends to the default one", id, bus)
				}
			}
		}
		directory := d.Parameter.Value.Decoded
		if !slices.Equal(directory.RuleArns, expected) || directory.EventBusArn != d.Archive.SourceArn {
			t.Errorf("the deployment parameter is %+v; expected the rules %s on %s", directory, expected, d.Archive.SourceArn)
		}
	})
}

func findStatement(statements []statement, sid string) statement {
	if i := slices.IndexFunc(statements, func(s statement) bool { return s.Sid == sid }); i >= 0 {
		return statements[i]
	}
	return statement{}
}
