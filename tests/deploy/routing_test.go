//go:build deploy

package deploy

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	bridge "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/tests/testbed"
)

type envelope struct {
	Source     string
	DetailType string `json:"detail-type"`
	Detail     json.RawMessage
}

func (a account) publishEvent(t *testing.T, bus string, payload []byte) {
	t.Helper()
	e := decodeJSON[envelope](t, payload)
	out, err := eventbridge.NewFromConfig(a.newConfig()).PutEvents(t.Context(), &eventbridge.PutEventsInput{
		Entries: []bridge.PutEventsRequestEntry{{EventBusName: &bus, Source: &e.Source, DetailType: &e.DetailType, Detail: new(string(e.Detail))}},
	})
	requireNoError(t, err)
	if out.FailedEntryCount > 0 {
		t.Fatalf("the event was refused: %s", awssdk.ToString(out.Entries[0].ErrorMessage))
	}
}

// receiveMessages returns the bodies of the messages in the queue at url.
func (a account) receiveMessages(t *testing.T, url string) (bodies [][]byte) {
	t.Helper()
	out, err := sqs.NewFromConfig(a.newConfig()).ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{
		QueueUrl: &url, MaxNumberOfMessages: 10, VisibilityTimeout: 3600,
	})
	requireNoError(t, err)
	for _, message := range out.Messages {
		bodies = append(bodies, []byte(*message.Body))
	}
	return bodies
}

// newRouter returns a function that lists an event's receivers: function names, "topic" and "archive". moto matches patterns
// but cannot invoke functions, so each deployed pattern is copied to the bus busName, where it sends its receiver's name to a
// queue.
func newRouter(t *testing.T, a account, d deployment, busName string) func(payload []byte) []string {
	client := eventbridge.NewFromConfig(a.newConfig())
	a.createBus(t, busName)
	queue, err := sqs.NewFromConfig(a.newConfig()).CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &busName})
	requireNoError(t, err)
	copyRule := func(id, receiver string, pattern document[any]) {
		_, err := client.PutRule(t.Context(), &eventbridge.PutRuleInput{Name: &id, EventBusName: &busName, EventPattern: new(string(encodeJSON(t, pattern.Decoded)))})
		requireNoError(t, err)
		_, err = client.PutTargets(t.Context(), &eventbridge.PutTargetsInput{Rule: &id, EventBusName: &busName, Targets: []bridge.Target{{
			Id: &id, Arn: new("arn:aws:sqs:" + a.region + ":" + testbed.Account + ":" + busName),
			InputTransformer: &bridge.InputTransformer{InputTemplate: new(`{"time": 0, "receiver": "` + receiver + `"}`)}, // moto needs a time
		}}})
		requireNoError(t, err)
	}
	copyRule("Archive", "archive", d.Archive.EventPattern)
	for id, rule := range d.Rules {
		if rule.ScheduleExpression == "" {
			copyRule(id, d.getReceiver(rule), rule.EventPattern)
		}
	}
	return func(payload []byte) (receivers []string) {
		a.publishEvent(t, busName, payload)
		for _, body := range a.receiveMessages(t, *queue.QueueUrl) {
			receivers = append(receivers, decodeJSON[struct{ Receiver string }](t, body).Receiver)
		}
		return slices.Sorted(slices.Values(receivers))
	}
}

func (d deployment) getReceiver(r rule) string {
	to := r.Targets[0].Arn
	if to == topic {
		return "topic"
	}
	for _, c := range d.Consumers {
		if c.EventSourceArn == to {
			return strings.ToLower(c.FunctionName)
		}
	}
	return strings.ToLower(parseLogicalID(to))
}

// optInSamples are the samples that reach the drainer only if a setting enables them.
var optInSamples = []string{"lifecycle-action.json", "rebalance-recommendation.json"}

func TestHooksAndRebalancesReachTheDrainerIfEnabled(t *testing.T) {
	t.Parallel()
	allInputs.forTemplateAndModule(t, func(t *testing.T, a account, d deployment) {
		listReceivers := newRouter(t, a, d, "asked")
		for _, sample := range optInSamples {
			if got := listReceivers(testbed.ReadSampleEvent(t, sample)); !slices.Equal(got, []string{"archive", "drainer"}) {
				t.Errorf("%s reaches %s, expected archive and drainer", sample, got)
			}
		}
		if got := listReceivers(editSample(t, "lifecycle-action.json", `"nodemedic"`, `"Terminate-LC-Hook"`)); got != nil {
			t.Errorf("an unconfigured hook's event reaches %s, expected no receiver", got)
		}
	})
}

func TestEverySampleReachesItsOwnersAndNoOtherFunction(t *testing.T) {
	t.Parallel()
	samples, _ := filepath.Glob(resolveCheckoutPath("events", "*.json"))
	defaults.forTemplateAndModule(t, func(t *testing.T, a account, d deployment) {
		listReceivers, sampledTypes := newRouter(t, a, d, "samples"), map[string]bool{}
		for _, sample := range samples {
			payload, err := event.Decode(readFile(t, sample))
			requireNoError(t, err)
			for _, e := range payload.Events { // a manual request has none, as it has no source for a rule to match
				var expected []string
				for _, owner := range e.Payload.Owners() {
					expected = append(expected, string(owner))
				}
				got := listReceivers(e.Raw)
				if e.Payload == (event.Schedule{}) {
					for _, rule := range d.Rules {
						if rule.ScheduleExpression != "" {
							got = append(got, d.getReceiver(rule))
						}
					}
				} else if expected != nil && e.Source != aws.EventSource {
					expected = append(expected, "archive")
				}
				if slices.Contains(optInSamples, filepath.Base(sample)) {
					expected = []string{"archive"}
				}
				if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(expected))) {
					t.Errorf("%s reaches %s, expected %s", filepath.Base(sample), got, expected)
				}
				sampledTypes[e.DetailType] = true
			}
		}
		for id, rule := range d.Rules {
			pattern := decodeJSON[struct {
				Types []string `json:"detail-type"`
			}](t, encodeJSON(t, rule.EventPattern.Decoded))
			for _, detailType := range pattern.Types {
				if !sampledTypes[detailType] {
					t.Errorf("%s delivers %q, of which events/ has no sample", id, detailType)
				}
			}
		}
	})
}

func editSample(t *testing.T, sample, from, to string) []byte {
	t.Helper()
	original := testbed.ReadSampleEvent(t, sample)
	if !bytes.Contains(original, []byte(from)) {
		t.Fatalf("%s has no %s", sample, from)
	}
	return bytes.ReplaceAll(original, []byte(from), []byte(to))
}

func TestIrrelevantEventsMatchNoRule(t *testing.T) {
	t.Parallel()
	defaults.forTemplateAndModule(t, func(t *testing.T, a account, d deployment) {
		listReceivers := newRouter(t, a, d, "misses")
		for _, edit := range [][3]string{
			{"instance-terminated.json", `"terminated"`, `"running"`},
			{"instance-terminated.json", `"aws.ec2"`, `"com.example"`},
			{"health-maintenance.json", `"scheduledChange"`, `"accountNotification"`},
			{"health-maintenance.json", `"EC2"`, `"RDS"`},
			{"parameter-change.json", "/nodemedic/ami/", "/payments/"},
			{"parameter-change.json", `"Update"`, `"Delete"`},
			{"ami-state-change.json", `"available"`, `"failed"`},
			{"node-reaped.json", `"demo"`, `"demo-2"`},
			{"node-reaped.json", `"terminating": true`, `"terminating": false`},
		} {
			if got := listReceivers(editSample(t, edit[0], edit[1], edit[2])); got != nil {
				t.Errorf("%s with %s reaches %s, expected no receiver", edit[0], edit[2], got)
			}
		}
	})
}

// Lambda's recursion detection does not cover EventBridge.
func TestOutcomesReachTheTopicAndNeverTheirOwnFunction(t *testing.T) {
	t.Parallel()
	allInputs.forTemplateAndModule(t, func(t *testing.T, a account, d deployment) {
		listReceivers := newRouter(t, a, d, "outcomes")
		if got := listReceivers(testbed.ReadSampleEvent(t, "node-reaped.json")); got != nil {
			t.Errorf("another cluster's outcome reaches %s, expected no receiver", got)
		}
		local := editSample(t, "node-reaped.json", `"demo"`, string(encodeJSON(t, allInputs.inputs["cluster_name"])))
		for outcome, expected := range map[string][]string{
			"Node Reaped": {"nodeclass", "topic"}, "Node Uncordoned": {"topic"}, "Node Drained": {"topic"}, "NodeClass Patched": {"topic"},
		} {
			if got := listReceivers(bytes.ReplaceAll(local, []byte("Node Reaped"), []byte(outcome))); !slices.Equal(got, expected) {
				t.Errorf("%s reaches %s, expected %s", outcome, got, expected)
			}
		}
		for _, id := range []string{"NodeclassReaped", "Outcomes"} {
			if bus := d.Rules[id].EventBusName; bus != allInputs.inputs["event_bus_name"] {
				t.Errorf("rule %s listens on the bus %s, expected event_bus_name", id, bus)
			}
		}
	})
}

func TestOutcomeInputTransformerText(t *testing.T) {
	t.Parallel()
	allInputs.forTemplateAndModule(t, func(t *testing.T, _ account, d deployment) {
		transformer := d.Rules["Outcomes"].Targets[0].InputTransformer.Decoded
		text := transformer.InputTemplate
		for name, path := range transformer.InputPathsMap {
			value := testbed.ReadSampleEvent(t, "node-reaped.json")
			for key := range strings.SplitSeq(strings.TrimPrefix(path, "$."), ".") {
				value = decodeJSON[map[string]json.RawMessage](t, value)[key]
			}
			text = strings.ReplaceAll(text, "<"+name+">", decodeJSON[string](t, value))
		}
		const expected = "Node Reaped in cluster demo: Node ip-10-0-1-23.us-west-2.compute.internal, at 2027-01-02T09:00:00Z. Reason: InstanceTerminated."
		if got := decodeJSON[string](t, []byte(text)); got != expected {
			t.Errorf("the topic's message is %q, expected %q", got, expected)
		}
	})
}
