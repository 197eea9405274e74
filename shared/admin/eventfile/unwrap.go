package eventfile

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

// maxWrapperDepth limits the nesting around one event. A log of a Lambda batch of SQS messages from SNS has six levels.
const maxWrapperDepth = 12

// wrapper has the fields in which AWS services and tools store a message or a list of messages. Names match
// case-insensitively, so Body matches both "Body" from the AWS CLI and "body" from Lambda.
type wrapper struct {
	Source     json.RawMessage
	DetailType json.RawMessage `json:"detail-type"`
	Action     json.RawMessage

	Records   json.RawMessage // a Lambda batch from SQS, SNS or Kinesis
	Messages  json.RawMessage // aws sqs receive-message
	Events    json.RawMessage // aws logs filter-log-events, and get-log-events
	LogEvents json.RawMessage // a log subscription
	Results   json.RawMessage // aws logs get-query-results

	Body           json.RawMessage // an SQS message
	Sns            json.RawMessage // a Lambda record from SNS
	Message        json.RawMessage // an SNS notification, or a log event
	InsightsLine   json.RawMessage `json:"@message"` // an export from Logs Insights
	RequestPayload json.RawMessage // an on-failure record
	Kinesis        json.RawMessage // a Lambda record from Kinesis
	AWSLogs        json.RawMessage // a log subscription, as delivered to Lambda

	Field, Value json.RawMessage // one cell of a query's result
	Data         json.RawMessage // base64, optionally gzip-compressed
}

func (w wrapper) isEvent() bool {
	return w.DetailType != nil || w.Source != nil && w.getContent() == nil
}

// getContent returns the wrapped value, or nil if w is not a wrapper. A manual request also has "events", but is not a
// wrapper.
func (w wrapper) getContent() json.RawMessage {
	if w.Action != nil {
		return nil
	}
	fields := []json.RawMessage{
		w.Records, w.Messages, w.Events, w.LogEvents, w.Results,
		w.Body, w.Sns, w.InsightsLine, w.Message, w.RequestPayload, w.Kinesis, w.AWSLogs,
	}
	if index := slices.IndexFunc(fields, func(field json.RawMessage) bool { return field != nil }); index >= 0 {
		return fields[index]
	}
	return nil
}

// cursor visits the messages at one location in a file.
type cursor struct {
	Visitor
	location string
	depth    int
	// decompressedBytes is the total size of the gzip data decompressed within one top-level value.
	decompressedBytes *int
}

func (v Visitor) newCursor(line int) cursor {
	return cursor{Visitor: v, location: fmt.Sprint("line ", line), decompressedBytes: new(0)}
}

func (c cursor) reportNonEvent(cause error) { c.OnNonEvent(fmt.Errorf("%s: %w", c.location, cause)) }

// visitTopLevelValue visits a top-level value of the file. A malformed event there is an error, because it was probably
// written by hand. Inside a wrapper it is reported to OnNonEvent.
func (c cursor) visitTopLevelValue(value json.RawMessage) error {
	var w wrapper
	if isEvent := json.Unmarshal(value, &w) == nil && w.isEvent(); !isEvent {
		c.visitValue(value)
		return nil
	}
	e, err := event.DecodeEvent(value)
	if err == nil {
		c.OnEvent(e)
	}
	return err
}

// visitValue visits the events in a JSON value.
func (c cursor) visitValue(value json.RawMessage) {
	if c.depth++; c.depth > maxWrapperDepth {
		c.reportNonEvent(fmt.Errorf("it is inside more than %d wrappers", maxWrapperDepth))
		return
	}
	switch value[0] {
	case '"':
		var text string
		_ = json.Unmarshal(value, &text) // the value is valid JSON, here and below
		c.visitText([]byte(text))
	case '[':
		c.visitArray(value)
	case '{':
		c.visitObject(value)
	default:
		c.reportNonEvent(fmt.Errorf("not an event: it is %.40s", value))
	}
}

func (c cursor) visitArray(value json.RawMessage) {
	items := json.NewDecoder(bytes.NewReader(value))
	_, _ = items.Token()
	for messageNumber := 1; items.More(); messageNumber++ {
		var item json.RawMessage
		_ = items.Decode(&item)
		inner := c
		inner.location = fmt.Sprintf("%s: message %d", c.location, messageNumber)
		inner.visitValue(item)
	}
}

func (c cursor) visitObject(value json.RawMessage) {
	var w wrapper
	_ = json.Unmarshal(value, &w)
	switch {
	case w.isEvent():
	case w.getContent() != nil:
		c.visitValue(w.getContent())
		return
	case w.Field != nil && w.Value != nil:
		if string(w.Field) == `"@message"` {
			c.visitValue(w.Value)
		}
		return
	case w.Data != nil:
		c.visitEncodedData(w.Data)
		return
	}
	if e, err := event.DecodeEvent(value); err != nil {
		c.reportNonEvent(err)
	} else {
		c.OnEvent(e)
	}
}

// visitText visits the text of a message. In a log, a timestamp, a stream name or a level may precede the JSON.
func (c cursor) visitText(text []byte) {
	text = bytes.TrimSpace(text)
	if json.Valid(text) {
		c.visitValue(text)
		return
	}
	start := bytes.IndexByte(text, '{')
	if start < 0 {
		c.reportNonEvent(fmt.Errorf("not JSON: %.60q", text))
		return
	}
	for values := json.NewDecoder(bytes.NewReader(text[start:])); ; {
		var value json.RawMessage
		if err := values.Decode(&value); err != nil {
			if !errors.Is(err, io.EOF) {
				c.reportNonEvent(fmt.Errorf("not JSON: %w", err))
			}
			return
		}
		c.visitValue(value)
	}
}

// visitEncodedData visits the base64 data of a Kinesis record or a log subscription.
func (c cursor) visitEncodedData(value json.RawMessage) {
	var data []byte
	if json.Unmarshal(value, &data) != nil {
		c.reportNonEvent(errors.New(`not an event: its "data" is not base64`))
		return
	}
	if gzipReader, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		data, err = io.ReadAll(io.LimitReader(gzipReader, int64(event.MaxPayloadBytes-*c.decompressedBytes)+1))
		if *c.decompressedBytes += len(data); *c.decompressedBytes > event.MaxPayloadBytes {
			err = errValueTooLarge
		}
		if err != nil {
			c.reportNonEvent(fmt.Errorf("its data cannot be decompressed: %w", err))
			return
		}
	}
	c.visitText(data)
}
