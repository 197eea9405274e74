package event

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// MaxPayloadBytes is the maximum payload size. It equals Lambda's limit.
const MaxPayloadBytes = 6 << 20

// A short JSON value decodes to many times its size in memory, so the number of values is also limited.
const (
	maxRecords = 10_000  // the maximum SQS batch size
	maxValues  = 500_000 // a maximum batch has about 300,000
	maxEvents  = 50_000  // per replay request; more real events than fit in a payload
)

// maxWrapperDepth limits the nesting of on-failure records. Each failed replay of a dead letter adds one level.
const maxWrapperDepth = 4

// OperatorKey is the key of the operator's identity in an invocation's client context. The CLI sets it, because Lambda does
// not pass the caller's identity to a function.
const OperatorKey = "operator"

// Invocation is the decoded payload of one Lambda invocation.
type Invocation struct {
	Work
	IsBatch  bool      // the payload is an SQS batch, whose messages succeed or fail individually
	Messages []Message // the batch's messages; Work.Events has the events of the valid ones
}

// Message is one message of an SQS batch.
type Message struct {
	ID    string
	Event Event
	Err   error // set if the body is not a valid event
}

// payloadHeader contains the fields that determine the type of a payload.
type payloadHeader struct {
	eventBridgeEvent
	Records        *[]sqsRecord    `json:"Records"`
	RequestPayload json.RawMessage `json:"requestPayload"`
	Action         json.RawMessage `json:"action"`
	DryRun         json.RawMessage `json:"dryRun"`
	Events         []struct{}      `json:"events"` // only counted
}

type sqsRecord struct {
	MessageID string `json:"messageId"`
	Body      string `json:"body"`
}

// Decode reads a top-level payload: an event, an on-failure record, an SQS batch or a manual request.
func Decode(data []byte) (Invocation, error) {
	header, err := decodeHeader(data)
	switch {
	case err != nil:
		return Invocation{}, err
	case header.Records != nil:
		return decodeBatch(*header.Records)
	case len(header.Events) > maxEvents:
		return Invocation{}, fmt.Errorf("the request has %d events, and the limit is %d", len(header.Events), maxEvents)
	case header.isRequest():
		work, err := decodeRequest(data)
		return Invocation{Work: work}, err
	}
	event, err := header.unwrapEvent(data, maxWrapperDepth)
	if err != nil {
		return Invocation{}, err
	}
	return Invocation{Work: Work{Events: []Event{event}}}, nil
}

// DecodeEvent decodes an event, which may be wrapped in on-failure records. It rejects a manual request, so that permission
// to write to a queue does not imply permission to send requests.
func DecodeEvent(data []byte) (Event, error) { return decodeEvent(data, maxWrapperDepth) }

func decodeEvent(data []byte, remainingDepth int) (Event, error) {
	header, err := decodeHeader(data)
	if err != nil {
		return Event{}, err
	}
	return header.unwrapEvent(data, remainingDepth)
}

func (header payloadHeader) isEvent() bool { return header.Source != "" || header.DetailType != "" }

func (header payloadHeader) isRequest() bool {
	return header.Action != nil && !header.isEvent() && header.Records == nil
}

func (header payloadHeader) unwrapEvent(data []byte, remainingDepth int) (Event, error) {
	switch {
	case header.isEvent():
		return header.toEvent(data)
	case header.RequestPayload != nil && remainingDepth == 0:
		return Event{}, fmt.Errorf("the event is inside more than %d on-failure records", maxWrapperDepth)
	case header.RequestPayload != nil:
		return decodeEvent(header.RequestPayload, remainingDepth-1)
	case header.Action != nil:
		return Event{}, errors.New("a manual request is accepted only as the whole payload, never from a queue, a record or an event")
	}
	return Event{}, errors.New(`not an event: it has no "source" and "detail-type", and no "requestPayload"`)
}

func decodeBatch(records []sqsRecord) (Invocation, error) {
	if len(records) > maxRecords {
		return Invocation{}, fmt.Errorf("the batch has %d records, and the limit is %d", len(records), maxRecords)
	}
	batch := Invocation{IsBatch: true}
	for i, record := range records {
		if record.MessageID == "" {
			return Invocation{}, fmt.Errorf(`record %d of the batch has no "messageId"`, i+1)
		}
		event, err := DecodeEvent([]byte(record.Body))
		batch.Messages = append(batch.Messages, Message{ID: record.MessageID, Event: event, Err: err})
		if err == nil {
			batch.Events = append(batch.Events, event)
		}
	}
	return batch, nil
}

func decodeHeader(data []byte) (header payloadHeader, err error) {
	if len(data) > MaxPayloadBytes {
		return header, fmt.Errorf("the payload has %d bytes, and the limit is %d", len(data), MaxPayloadBytes)
	}
	if commaCount := bytes.Count(data, []byte(",")); commaCount > maxValues {
		return header, fmt.Errorf("the payload has %d comma-separated values, and the limit is %d", commaCount, maxValues)
	}
	if err := unmarshal(data, &header); err != nil {
		return header, err
	}
	if header.DryRun != nil && !header.isRequest() { // ignoring the field would turn an intended dry run into a real run
		return header, errors.New(`only a manual request takes "dryRun": send {"action":"replay","dryRun":true,"event":{…}}`)
	}
	return header, nil
}
