package deployment

import (
	"slices"
	"testing"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

// The values are in the formats of version 0.1.0, deployed with only the reaper. Do not edit them.
func TestParameterOfVersion010IsParsed(t *testing.T) {
	for tool, value := range map[string]string{
		"SAM": `{"version": 1, "functions": {"reaper": "arn:aws:lambda:us-west-2:111122223333:function:reaper", "drainer": "", "nodeclass": ""}, ` +
			`"deadLetterQueueUrl": "https://sqs.us-west-2.amazonaws.com/111122223333/dead-letters", ` +
			`"archiveArn": "arn:aws:events:us-west-2:111122223333:archive/nodemedic-demo", ` +
			`"eventBusArn": "arn:aws:events:us-west-2:111122223333:event-bus/default", ` +
			`"ruleArns": ["", "", "", "arn:aws:events:us-west-2:111122223333:rule/terminations"]}`,
		"OpenTofu": `{"archiveArn":"arn:aws:events:us-west-2:111122223333:archive/nodemedic-demo",` +
			`"deadLetterQueueUrl":"https://sqs.us-west-2.amazonaws.com/111122223333/dead-letters",` +
			`"eventBusArn":"arn:aws:events:us-west-2:111122223333:event-bus/default",` +
			`"functions":{"drainer":"","nodeclass":"","reaper":"arn:aws:lambda:us-west-2:111122223333:function:reaper"},` +
			`"ruleArns":["arn:aws:events:us-west-2:111122223333:rule/terminations"],"version":1}`,
	} {
		t.Run(tool, func(t *testing.T) {
			d, err := parseParameter("/nodemedic/demo/deployment", value)
			if err != nil {
				t.Fatal(err)
			}
			if expected := []event.Function{event.Drainer, event.NodeClass, event.Reaper}; !slices.Equal(d.ListFunctions(), expected) {
				t.Errorf("functions are %v, expected %v", d.ListFunctions(), expected)
			}
			if expected := []event.Function{event.Reaper}; !slices.Equal(d.ListDeployedFunctions(), expected) {
				t.Errorf("deployed functions are %v, expected %v", d.ListDeployedFunctions(), expected)
			}
			if expected := []string{"arn:aws:events:us-west-2:111122223333:rule/terminations"}; !slices.Equal(d.RuleARNs, expected) {
				t.Errorf("RuleARNs is %q, expected %q", d.RuleARNs, expected)
			}
			if expected := "https://sqs.us-west-2.amazonaws.com/111122223333/dead-letters"; d.DeadLetterQueueURL != expected {
				t.Errorf("DeadLetterQueueURL is %q, expected %q", d.DeadLetterQueueURL, expected)
			}
			if err := d.ValidateReplayTarget(); err != nil || d.AccountID() != "111122223333" {
				t.Errorf("got account %q and %v, expected a valid replay target in 111122223333", d.AccountID(), err)
			}
		})
	}
}

func TestInvalidParameterIsRejected(t *testing.T) {
	for _, value := range []string{``, `{}`, `{"version":2}`, `{"version":1,"functions":[]}`} {
		if d, err := parseParameter("/nodemedic/demo/deployment", value); err == nil {
			t.Errorf("%q: got %+v, expected an error", value, d)
		}
	}
}
