package testbed

import (
	"encoding/json"

	"github.com/nodemedic/nodemedic/tests/testbed/fakeaws"
)

// DeadLetterQueue is the name of a Deployment's dead-letter queue.
const DeadLetterQueue = "nodemedic-demo-dead-letters"

// Deployment is the value of the SSM parameter from which the CLI discovers the deployed resources.
type Deployment struct {
	Version            int             `json:"version"`
	Functions          map[Role]string `json:"functions"`
	DeadLetterQueueURL string          `json:"deadLetterQueueUrl"`
	ArchiveARN         string          `json:"archiveArn"`
	EventBusARN        string          `json:"eventBusArn"`
	RuleARNs           []string        `json:"ruleArns"`
}

// Deploy registers lambdas so that the CLI can discover and invoke them, until the next Reset. edits modify the SSM parameter's value.
func (env *Environment) Deploy(t TB, lambdas map[Role]*Lambda, edits ...func(*Deployment)) *Deployment {
	t.Helper()
	const events = "arn:aws:events:" + Region + ":" + Account
	d := &Deployment{
		Version: 1, Functions: map[Role]string{}, DeadLetterQueueURL: env.AWS.Enqueue(DeadLetterQueue),
		ArchiveARN: events + ":archive/nodemedic-demo", EventBusARN: events + ":event-bus/default",
		RuleARNs: []string{events + ":rule/nodemedic-demo-terminations", "", events + ":rule/nodemedic-demo-images"},
	}
	for role, lambda := range lambdas {
		d.Functions[role] = env.AWS.PutFunction("nodemedic-demo-"+string(role), fakeaws.Function{
			Environment: lambda.settings,
			Invoke: func(payload []byte, clientContext string) ([]byte, bool) {
				response := lambda.invokeWithClientContext(payload, clientContext)
				return response.Body, response.Error != ""
			},
		})
	}
	value, err := json.Marshal(applyEdits(d, edits))
	requireNoError(t, err)
	env.AWS.PutParameter(fakeaws.Parameter{Name: "/nodemedic/" + ClusterName + "/deployment", Value: string(value)})
	return d
}
