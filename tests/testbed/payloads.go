package testbed

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-lambda-go/events"
)

// NewEvent returns an EventBridge event from the test account. detail must be JSON.
func NewEvent(source, detailType string, issueTime time.Time, detail string) []byte {
	return fmt.Appendf(nil, `{"version":"0","id":%q,"detail-type":%q,"source":%q,"account":%q,"time":%q,"region":%q,"resources":[],"detail":%s}`,
		rand.Text(), detailType, source, Account, issueTime.UTC().Format(time.RFC3339), Region, detail)
}

// StateChangeEvent returns the EC2 notification that an instance has entered state.
func StateChangeEvent(instanceID, state string) []byte {
	return NewEvent("aws.ec2", "EC2 Instance State-change Notification", time.Now(), fmt.Sprintf(`{"instance-id":%q,"state":%q}`, instanceID, state))
}

// TerminatedEvent returns the EC2 notification that an instance was terminated.
func TerminatedEvent(instanceID string) []byte { return StateChangeEvent(instanceID, "terminated") }

// SpotWarningEvent returns a spot interruption warning whose deadline is two minutes after issueTime.
func SpotWarningEvent(instanceID string, issueTime time.Time) []byte {
	return NewEvent("aws.ec2", "EC2 Spot Instance Interruption Warning", issueTime, fmt.Sprintf(`{"instance-id":%q,"instance-action":"terminate"}`, instanceID))
}

// ScheduledEvent returns the event of an EventBridge schedule.
func ScheduledEvent() []byte { return NewEvent("aws.events", "Scheduled Event", time.Now(), "{}") }

// SQSBatch wraps bodies in a Lambda SQS event. The message IDs are "message-0", "message-1" and so on.
func SQSBatch(bodies ...[]byte) []byte {
	batch := events.SQSEvent{Records: []events.SQSMessage{}}
	for i, body := range bodies {
		batch.Records = append(batch.Records, events.SQSMessage{
			MessageId: fmt.Sprintf("message-%d", i), ReceiptHandle: rand.Text(), Body: string(body),
			Attributes:  map[string]string{"ApproximateReceiveCount": "1"},
			EventSource: "aws:sqs", EventSourceARN: "arn:aws:sqs:" + Region + ":" + Account + ":nodemedic-" + ClusterName, AWSRegion: Region,
		})
	}
	payload, _ := json.Marshal(batch) // marshaling strings cannot fail
	return payload
}

// TerminatedBatch returns an SQS batch with a TerminatedEvent for each instance.
func TerminatedBatch(instanceIDs ...string) []byte {
	bodies := make([][]byte, len(instanceIDs))
	for i, id := range instanceIDs {
		bodies[i] = TerminatedEvent(id)
	}
	return SQSBatch(bodies...)
}

// ReadSampleEvent reads the named file from the events directory.
func ReadSampleEvent(t TB, name string) []byte {
	t.Helper()
	payload, err := os.ReadFile(filepath.Join(RepositoryRoot(), "events", name))
	requireNoError(t, err)
	return payload
}
