package event_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

const instanceID = "i-0123456789abcdef0"

func newEC2Event(detailType, detail string) string {
	return fmt.Sprintf(`{"source":"aws.ec2","detail-type":%q,"time":"2027-01-02T15:00:00Z","detail":%s}`, detailType, detail)
}

func newStateChange(detail string) string {
	return newEC2Event("EC2 Instance State-change Notification", detail)
}
func newSpotWarning(detail string) string {
	return newEC2Event("EC2 Spot Instance Interruption Warning", detail)
}

func wrapInFailureRecords(payload string, depth int) string {
	return strings.Repeat(`{"requestPayload":`, depth) + payload + strings.Repeat("}", depth)
}

func newSQSBatch(bodies ...string) string {
	records := make([]string, len(bodies))
	for i, body := range bodies {
		quotedBody, _ := json.Marshal(body)
		records[i] = fmt.Sprintf(`{"messageId":"m%d","body":%s}`, i, quotedBody)
	}
	return `{"Records":[` + strings.Join(records, ",") + "]}"
}

var (
	terminatedJSON = newStateChange(`{"instance-id":"` + instanceID + `","state":"terminated"}`)
	warningJSON    = newSpotWarning(`{"instance-id":"` + instanceID + `","instance-action":"terminate"}`)
)

var (
	terminatedPayload = event.StateChange{Instance: instanceID, State: instance.Terminated}
	warningTime       = time.Date(2027, 1, 2, 15, 0, 0, 0, time.UTC)
	spotPayload       = event.InterruptionWarning{Instance: instanceID, Spot: true, Action: "terminate", IssuedAt: warningTime, Deadline: warningTime.Add(2 * time.Minute)}
)

var validPayloads = map[string]event.Payload{
	terminatedJSON:                                       terminatedPayload,
	" \r\n" + terminatedJSON + "\r\n":                    terminatedPayload,
	wrapInFailureRecords(terminatedJSON, 4):              terminatedPayload,
	newSQSBatch(wrapInFailureRecords(terminatedJSON, 1)): terminatedPayload,
	`{"resources":"a",` + warningJSON[1:]:                spotPayload,
	`{"action":"sweep",` + warningJSON[1:]:               spotPayload,

	newStateChange(`{"instance-id":"` + instanceID + `","state":"running"}`): event.StateChange{Instance: instanceID, State: instance.Running},
	strings.Replace(terminatedJSON, "aws.ec2", "my.app", 1):                  event.Unknown{},
	`{"source":"nodemedic","detail-type":"Node Reaped","detail":{}}`:         event.NodeReaped{},
	`{"action":"sweep","tf":{"action":"delete"}}`:                            event.Unknown{},
	`{"source":"aws.events","detail-type":"Scheduled Event"}`:                event.Schedule{},
	`{"action":"replay","dryRun":true,"event":` + terminatedJSON + `}`:       terminatedPayload,
}

// invalidPayloads maps each payload to a substring of its expected error.
var invalidPayloads = map[string]string{
	``:                              "not JSON",
	terminatedJSON + terminatedJSON: "not JSON",
	terminatedJSON[:40]:             "not JSON",
	`[]`:                            "expected a JSON object",
	`"sweep"`:                       "expected a JSON object",
	`null`:                          "not an event",
	`{}`:                            "not an event",
	`{"source":"aws.ec2"}`:          `needs both "source" and "detail-type"`,
	`{"source":1}`:                  "cannot be a JSON number",
	`{"Records":{}}`:                "cannot be a JSON object",
	`{"Records":[{}]}`:              `record 1 of the batch has no "messageId"`,

	newStateChange(`{"state":"terminated"}`):                     `"detail.instance-id" is missing`,
	newStateChange(`{"instance-id":"` + instanceID + `"}`):       `"detail.state" is missing`,
	newStateChange(`{"instance-id":"i-*","state":"terminated"}`): "is not an instance id",
	newSpotWarning(`{"instance-id":"` + instanceID + `"}`):       `"detail.instance-action" is missing`,
	strings.Replace(warningJSON, "2027-01-02T", "", 1):           "expected a time",
	wrapInFailureRecords(terminatedJSON, 5):                      "more than 4 on-failure records",
	wrapInFailureRecords(`{"action":"sweep"}`, 1):                "only as the whole payload",
	`{"action":"replay","event":{"action":"sweep"}}`:             "only as the whole payload",

	`{"action":"explode"}`:                                       "unknown action",
	`{"action":"reap"}`:                                          "needs instanceIds or nodes",
	`{"action":"reap","instanceIds":[null]}`:                     "is not an instance id",
	`{"action":"drain","nodes":["../secrets"]}`:                  "is not a Kubernetes object's name",
	`{"action":"sweep","nodes":["a"]}`:                           "does not take nodes",
	`{"action":"sweep","dry_run":true}`:                          "dry_run",
	`{"action":"sweep","dryRun":"true"}`:                         "cannot be a JSON string",
	`{"dryRun":true,` + terminatedJSON[1:]:                       `only a manual request takes "dryRun"`,
	`{"dryRun":true,` + newSQSBatch(terminatedJSON)[1:]:          `only a manual request takes "dryRun"`,
	`{"dryRun":true,` + wrapInFailureRecords(warningJSON, 1)[1:]: `only a manual request takes "dryRun"`,
	`{"action":"replay","events":[{"source":1}]}`:                "event 1 to replay",
}

func decodeSingleEvent(t *testing.T, data string) event.Event {
	t.Helper()
	invocation, err := event.Decode([]byte(data))
	if err != nil || len(invocation.Events) != 1 || invocation.Request != nil {
		t.Fatalf("Decode(%s) returned %+v and error %v, expected 1 event and no request", data, invocation, err)
	}
	return invocation.Events[0]
}

func TestPayloadIsDecodedFromEveryWrapper(t *testing.T) {
	for data, expected := range validPayloads {
		if actual := decodeSingleEvent(t, data).Payload; actual != expected {
			t.Errorf("%s: got %#v, expected %#v", data, actual, expected)
		}
	}
}

func TestEnvelopeIsPreserved(t *testing.T) {
	actual := decodeSingleEvent(t, `{"id":"e1","account":"111122223333","region":"us-west-2","replay-name":"again",`+terminatedJSON[1:]).Envelope
	expected := event.Envelope{
		ID: "e1", Account: "111122223333", Region: "us-west-2", Source: "aws.ec2",
		DetailType: "EC2 Instance State-change Notification", Time: warningTime, ReplayName: "again",
	}
	if actual != expected {
		t.Errorf("decoded value is %+v, expected %+v", actual, expected)
	}
}

func TestModeAppliesToTheWholeInvocation(t *testing.T) {
	for data, expected := range map[string]event.Mode{
		terminatedJSON: {},
		`{"action":"reap","instanceIds":["` + instanceID + `"]}`: {Manual: true},
		`{"action":"check"}`: {Manual: true, DryRun: true},
		`{"action":"replay","dryRun":true,"attended":true,"events":[` + terminatedJSON + `,` + warningJSON + `]}`: {Manual: true, DryRun: true, Attended: true},
	} {
		if invocation, err := event.Decode([]byte(data)); err != nil || invocation.Mode != expected {
			t.Errorf("Decode(%s) returned mode %+v and error %v, expected %+v", data, invocation.Mode, err, expected)
		}
	}
}

func TestWarningPreservesDeadlineAndReplayName(t *testing.T) {
	replayedEvent := wrapInFailureRecords(`{"replay-name":"again",`+warningJSON[1:], 1)
	if name := decodeSingleEvent(t, replayedEvent).ReplayName; name != "again" {
		t.Errorf("ReplayName is %q, expected again", name)
	}
	for data, expected := range map[string]event.InterruptionWarning{
		replayedEvent: spotPayload,
		newEC2Event("EC2 Capacity Reservation Instance Interruption Warning",
			`{"instance-id":"`+instanceID+`","instance-action":"stop","instance-termination-time":"2027-01-02T15:01:00Z"}`): {Instance: instanceID, Action: "stop", IssuedAt: warningTime, Deadline: warningTime.Add(time.Minute)},
	} {
		if actual := decodeSingleEvent(t, data).Payload; actual != expected {
			t.Errorf("payload of %s is %+v, expected %+v", data, actual, expected)
		}
	}
}

func TestInvalidPayloadIsRejectedWithCause(t *testing.T) {
	for data, cause := range invalidPayloads {
		if _, err := event.Decode([]byte(data)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, expected %q", data, err, cause)
		}
	}
}

func TestInvalidMessageDoesNotFailItsBatch(t *testing.T) {
	payload, err := event.Decode([]byte(newSQSBatch(terminatedJSON, "{", `{"action":"sweep"}`, newSQSBatch(terminatedJSON))))
	if err != nil || len(payload.Messages) != 4 {
		t.Fatalf("Decode returned %+v and error %v, expected 4 messages", payload, err)
	}
	for i, item := range payload.Messages {
		if (item.Err == nil) != (i == 0) || item.ID != fmt.Sprint("m", i) {
			t.Errorf("message %d is %+v, expected ID m%d and an error unless the index is 0", i, item, i)
		}
	}
}

// Allocation is also a bound on the work done, and unlike duration it does not depend on the machine.
func TestOversizedPayloadIsRejectedInBoundedMemory(t *testing.T) {
	const limit = 96 << 20
	buildPayload := func(before, value, after string, size int) string {
		return before + strings.Repeat(value+",", (size-200)/(len(value)+1)) + value + after
	}
	for name, data := range map[string]string{
		"too long":            strings.Repeat(" ", event.MaxPayloadBytes) + terminatedJSON,
		"deep arrays":         newStateChange(strings.Repeat("[", 1<<20) + strings.Repeat("]", 1<<20)),
		"deep records":        wrapInFailureRecords(terminatedJSON, 100_000),
		"large, deep records": wrapInFailureRecords(newStateChange(`"`+strings.Repeat("a", 5<<20)+`"`), 9000),
		"empty records":       buildPayload(`{"Records":[`, "{}", "]}", event.MaxPayloadBytes),
		"fewer empty records": buildPayload(`{"Records":[`, "{}", "]}", 1_500_000),
		"tiny records":        buildPayload(`{"Records":[`, `{"messageId":"a"}`, "]}", event.MaxPayloadBytes),
		"tiny events":         buildPayload(`{"action":"replay","events":[`, "0", "]}", event.MaxPayloadBytes),
		"fewer tiny events":   buildPayload(`{"action":"replay","events":[`, "{}", "]}", 1_500_000),
		"empty names":         buildPayload(`{"action":"drain","nodes":[`, `""`, "]}", event.MaxPayloadBytes),
		"a long action":       `{"action":"` + strings.Repeat("a", 5<<20) + `"}`,
		"a long field":        `{"action":"sweep","` + strings.Repeat("a", 5<<20) + `":1}`,
	} {
		input := []byte(data)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := event.Decode(input)
		runtime.ReadMemStats(&after)
		if allocatedBytes := after.TotalAlloc - before.TotalAlloc; err == nil || len(err.Error()) > 1000 || allocatedBytes > limit {
			t.Errorf("%s: allocated %d MiB and got error %.200v, expected at most %d MiB and an error of at most 1000 bytes", name, allocatedBytes>>20, err, limit>>20)
		}
	}
}

func FuzzDecode(f *testing.F) {
	samples, err := filepath.Glob("../../../events/*.json")
	if err != nil || len(samples) == 0 {
		f.Fatalf("events/*.json matches %d files (error: %v), expected at least 1", len(samples), err)
	}
	for _, sample := range samples {
		data, err := os.ReadFile(sample)
		if _, decodeErr := event.Decode(data); err != nil || decodeErr != nil {
			f.Fatalf("sample %s: read error is %v and decode error is %v, expected none", sample, err, decodeErr)
		}
		f.Add(data)
	}
	for data := range validPayloads {
		f.Add([]byte(data))
	}
	for data := range invalidPayloads {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		invocation, err := event.Decode(data)
		if err != nil {
			return
		}
		if invocation.IsBatch && (invocation.Manual || invocation.Request != nil) {
			t.Errorf("an SQS message was decoded as a manual request: %+v", invocation)
		}
		for _, message := range invocation.Messages {
			if message.ID == "" {
				t.Errorf("message %+v has an empty ID, expected an ID for batchItemFailures", message)
			}
		}
		if invocation.Request != nil {
			assertValidIDs(t, invocation.Request.InstanceIDs)
		}
		for _, e := range invocation.Events {
			assertValidIDs(t, e.Payload.Instances())
			// A replay forwards Raw, so it must decode to the same payload.
			if decodedEvent, err := event.DecodeEvent(e.Raw); len(e.Raw) > 0 && (err != nil || !reflect.DeepEqual(decodedEvent.Payload, e.Payload)) {
				t.Errorf("Raw decodes to %+v, %v; expected %+v", decodedEvent, err, e)
			}
		}
	})
}

// assertValidIDs checks that each of ids is a valid instance ID, which the functions assume.
func assertValidIDs(t *testing.T, ids []instance.ID) {
	for _, id := range ids {
		if _, err := instance.ParseID(string(id)); err != nil {
			t.Error(err)
		}
	}
}
