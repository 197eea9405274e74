package eventfile

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

func newTerminatedEvent(n int) string {
	return fmt.Sprintf(`{"source":"aws.ec2","detail-type":"EC2 Instance State-change Notification","detail":{"instance-id":"i-%08d","state":"terminated"}}`, n)
}

func quoteJSON(text string) string {
	data, _ := json.Marshal(text)
	return string(data)
}

var firstEvent, secondEvent = newTerminatedEvent(1), newTerminatedEvent(2)

// formats contains the same two events in each supported format.
var formats = map[string]string{
	"JSON Lines":            firstEvent + "\n" + secondEvent + "\n",
	"CRLF and blank lines":  "\r\n" + firstEvent + "\r\n\r\n  \t\r\n" + secondEvent,
	"concatenated":          firstEvent + secondEvent,
	"an array":              "[\n" + firstEvent + ",\n" + secondEvent + "\n]\n",
	"two arrays":            " [" + firstEvent + "][]\n[" + secondEvent + "]",
	"on-failure records":    `{"requestPayload":` + firstEvent + `}{"requestPayload":{"requestPayload":` + secondEvent + `}}`,
	"a Lambda batch":        `{"Records":[{"messageId":"a","body":` + quoteJSON(firstEvent) + `},{"body":` + quoteJSON(secondEvent) + `}]}`,
	"receive-message":       `{"Messages":[{"Body":` + quoteJSON(firstEvent) + `}]} {"Messages":[]} {"Messages":[{"Body":` + quoteJSON(`{"requestPayload":`+secondEvent+`}`) + `}]}`,
	"--query Messages":      `[{"Body":` + quoteJSON(firstEvent) + `},{"Body":` + quoteJSON(secondEvent) + `}]`,
	"--query of the bodies": "[" + quoteJSON(firstEvent) + "," + quoteJSON(secondEvent) + "]",

	"SNS notifications":     newSNSNotification(firstEvent) + newSNSNotification(secondEvent),
	"SNS in a queue":        `{"Messages":[{"Body":` + quoteJSON(newSNSNotification(firstEvent)) + `},{"Body":` + quoteJSON(newSNSNotification(secondEvent)) + `}]}`,
	"a Lambda batch of SNS": `{"Records":[{"EventSource":"aws:sns","Sns":` + newSNSNotification(firstEvent) + `},{"Sns":` + newSNSNotification(secondEvent) + `}]}`,
	"filter-log-events":     `{"events":[{"timestamp":1,"message":` + quoteJSON(firstEvent+"\n") + `},{"message":` + quoteJSON("INFO\t"+secondEvent) + `}],"searchedLogStreams":[]}`,
	"--output text":         "EVENTS\t1\t2\tstream\t" + firstEvent + "\t3\nEVENTS\t1\t2\tstream\t" + secondEvent + "\t3\n",
	"an export to S3":       "\n2027-01-02T08:00:00.000Z " + firstEvent + "\r\n\r\n2027-01-02T08:00:01.000Z " + secondEvent,
	"aws logs tail":         "2027-01-02T08:00:00.000000+00:00 2027/01/02/[$LATEST]a " + firstEvent + "\n2027-01-02T08:00:01+00:00 s\n" + strings.ReplaceAll(secondEvent, ",", ",\n  "),
	"Insights as JSON":      `[{"@timestamp":"2027-01-02 08:00:00.000","@message":` + firstEvent + `},{"@message":` + quoteJSON(secondEvent) + `}]`,
	"Insights as CSV":       "@timestamp,@message\r\n2027-01-02 08:00:00.000," + quoteCSV(firstEvent) + "\r\n,\r\n2027-01-02 08:00:01.000," + quoteCSV(secondEvent),
	"CSV with semicolons":   "message;timestamp\n" + quoteCSV(firstEvent) + ";1\n" + quoteCSV(secondEvent) + ";2\n",
	"CSV below a title":     "sep=;\nLast night, in full\n\n@timestamp;@message\n1;" + quoteCSV(firstEvent) + "\n2;" + quoteCSV(secondEvent),
	"get-query-results":     `{"results":[[{"field":"@ptr","value":"x"},{"field":"@message","value":` + quoteJSON(firstEvent) + `}],[{"field":"@message","value":` + quoteJSON(secondEvent) + `}]]}`,
	"a log subscription":    `{"awslogs":{"data":` + encodeGzip(`{"logEvents":[{"message":`+quoteJSON(firstEvent)+`},{"message":`+quoteJSON(secondEvent)+`}]}`) + `}}`,
	"Kinesis":               `{"Records":[{"kinesis":{"data":` + encodeBase64([]byte(firstEvent)) + `}},{"Data":` + encodeBase64([]byte(secondEvent)) + `}]}`,
}

func newSNSNotification(message string) string {
	return `{"Type":"Notification","TopicArn":"arn:aws:sns:us-west-2:111122223333:instances","Message":` + quoteJSON(message) + `}`
}

func quoteCSV(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

func encodeBase64(data []byte) string { return quoteJSON(base64.StdEncoding.EncodeToString(data)) }

func encodeGzip(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write([]byte(text))
	_ = writer.Close()
	return encodeBase64(compressed.Bytes())
}

func readInstanceIDs(text io.Reader) (ids []instance.ID, err error) {
	ids, nonEvents, err := readAll(text)
	return ids, errors.Join(append(nonEvents, err)...)
}

func readAll(text io.Reader) (ids []instance.ID, nonEvents []error, err error) {
	err = Read(text, Visitor{
		OnEvent:    func(e event.Event) { ids = append(ids, e.Payload.Instances()...) },
		OnNonEvent: func(cause error) { nonEvents = append(nonEvents, cause) },
	})
	return ids, nonEvents, err
}

func TestNonEventIsReportedAndAdjacentEventsAreRead(t *testing.T) {
	for text, expected := range map[string]string{
		"{}": "line 2: not an event",
		"42": "line 2: not an event: it is 42",
		`{"action":"replay","events":[` + firstEvent + `]}`:                            "line 2: a manual request is accepted only",
		`{"Records":[{"s3":{}}]}`:                                                      "line 2: message 1: not an event",
		`{"Messages":[{"Body":"hello"}]}`:                                              `line 2: message 1: not JSON: "hello"`,
		`{"Type":"SubscriptionConfirmation","Message":"You have chosen to subscribe"}`: "line 2: not JSON",
		newSNSNotification(`{"action":"sweep"}`):                                       "line 2: a manual request is accepted only",
		newSNSNotification(firstEvent[:40]):                                            "line 2: not JSON: unexpected EOF",
		newSNSNotification(strings.Replace(firstEvent, "i-0", "i-*", 1)):               "line 2: EC2 Instance State-change Notification: detail:",
		strings.Repeat(`{"body":`, 100) + firstEvent + strings.Repeat("}", 100):        "line 2: it is inside more than 12 wrappers",
		`{"data":` + encodeGzip(strings.Repeat(" ", 7<<20)) + `}`:                      "line 2: its data cannot be decompressed: one event or batch is larger",
	} {
		ids, nonEvents, err := readAll(strings.NewReader(firstEvent + "\n" + text + "\n" + secondEvent))
		if err != nil || len(ids) != 2 || len(nonEvents) != 1 || !strings.HasPrefix(nonEvents[0].Error(), expected) {
			t.Errorf("%.80s: read %v, with %v and %v; expected %s", text, ids, nonEvents, err, expected)
		}
	}
}

func TestLogWithNonEventLines(t *testing.T) {
	ids, nonEvents, err := readAll(strings.NewReader("START RequestId: 1\n2027-01-02T08:00:00Z\t1\tINFO\t" + firstEvent + "\nEND RequestId: 1\n"))
	if err != nil || len(ids) != 1 || len(nonEvents) != 2 || !strings.HasPrefix(nonEvents[1].Error(), "line 3: not JSON") {
		t.Errorf("got IDs %v, non-events %v and error %v, expected 1 ID and 2 non-events, the second at line 3", ids, nonEvents, err)
	}
}

func TestEveryFormatYieldsTheSameEvents(t *testing.T) {
	for name, text := range formats {
		for _, reader := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text)), iotest.DataErrReader(strings.NewReader(text))} {
			if actual, err := readInstanceIDs(reader); err != nil || !slices.Equal(actual, []instance.ID{"i-00000001", "i-00000002"}) {
				t.Errorf("%s: got IDs %v and error %v, expected i-00000001 and i-00000002", name, actual, err)
			}
		}
	}
}

var malformedFiles = map[string]string{
	"[":                        "line 1: the file ends in the middle",
	"[\n" + firstEvent + ",\n": "line 3: the file ends in the middle",
	"[\n" + firstEvent + ",\n" + secondEvent[:40]:       "line 3: the file ends in the middle",
	firstEvent + "\n\n{\n\"a\": 1,\n}":                  "line 5: not JSON: invalid character '}'",
	"[\n" + firstEvent + ",\n{\n\"a\"\n:: 1}]":          "line 5: not JSON: invalid character ':'",
	"[\n" + firstEvent + "\n" + secondEvent + "]":       "line 3: not JSON: invalid character '{' after array element",
	"[\n" + firstEvent + ",\n]":                         "line 2: not JSON: invalid character ','",
	firstEvent + ",\n" + secondEvent:                    "line 1: not JSON: invalid character ','",
	firstEvent + "\n]":                                  "line 2: not JSON: invalid character ']'",
	firstEvent + "\n" + secondEvent[:40]:                "line 2: the file ends in the middle",
	"[\n" + firstEvent + ",\n" + secondEvent:            "line 3: the file ends in the middle",
	"\n" + strings.Replace(firstEvent, "i-0", "i-*", 1): "line 2: EC2 Instance State-change Notification: detail:",
}

func TestMalformedFileErrorHasLineAndCause(t *testing.T) {
	for text, expected := range malformedFiles {
		for _, reader := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			if _, _, err := readAll(reader); err == nil || !strings.HasPrefix(err.Error(), expected) {
				t.Errorf("%q: got %v, expected %s", text, err, expected)
			}
		}
	}
}

func TestReadErrorIsNotTreatedAsEOF(t *testing.T) {
	if _, err := readInstanceIDs(io.MultiReader(strings.NewReader(firstEvent+"\n"), iotest.ErrReader(os.ErrClosed))); err == nil {
		t.Error("readInstanceIDs returned no error for a reader that fails with os.ErrClosed, expected an error")
	}
}

// infiniteReader repeats text, and counts the bytes that are read.
type infiniteReader struct {
	text      string
	bytesRead int
}

func (e *infiniteReader) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.bytesRead%len(e.text):])
	e.bytesRead += n
	return n, nil
}

func TestInfiniteInputIsRejectedAtTheLimit(t *testing.T) {
	for _, test := range []struct {
		start, repeated, expected string
		maxBytesRead              int
	}{
		{"", "[", "exceeded max depth", 1 << 20},
		{"", `{"requestPayload":`, "exceeded max depth", 1 << 20},
		{`{"source":"`, "a", "larger than the limit of 6 MiB", event.MaxPayloadBytes + 1<<20},
		{"2027-01-02T08:00:00Z ", "a", "larger than the limit of 6 MiB", event.MaxPayloadBytes + 1<<20},
		{"2027-01-02T08:00:00Z ", "a\n", "larger than the limit of 6 MiB", event.MaxPayloadBytes + 1<<20},
		{"", firstEvent + strings.Repeat(" ", 4000), "larger than the limit of 64 MiB", MaxFileBytes + 1<<20},
	} {
		input := &infiniteReader{text: strings.Repeat(test.repeated, 1+4096/len(test.repeated))}
		_, err := readInstanceIDs(io.MultiReader(strings.NewReader(test.start), input))
		if err == nil || !strings.Contains(err.Error(), test.expected) || input.bytesRead > test.maxBytesRead {
			t.Errorf("input %.20q: got error %v after %d bytes, expected %q after at most %d bytes", test.repeated, err, input.bytesRead, test.expected, test.maxBytesRead)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range formats {
		f.Add(text)
	}
	for text := range malformedFiles {
		f.Add(text)
	}
	samples, _ := filepath.Glob("../../../events/*.json")
	for _, path := range samples {
		data, _ := os.ReadFile(path)
		f.Add(string(data))
	}
	f.Fuzz(func(t *testing.T, text string) {
		var events []event.Event
		err := Read(strings.NewReader(text), Visitor{OnEvent: func(e event.Event) { events = append(events, e) }, OnNonEvent: func(error) {}})
		if line := 0; err != nil {
			if _, _ = fmt.Sscanf(err.Error(), "line %d:", &line); line < 1 || line > 1+strings.Count(text, "\n") {
				t.Fatalf("error %q has line number %d, expected 1 to %d", err, line, 1+strings.Count(text, "\n"))
			}
		}
		bytewiseCount := 0
		bytewiseErr := Read(iotest.OneByteReader(strings.NewReader(text)), Visitor{OnEvent: func(event.Event) { bytewiseCount++ }, OnNonEvent: func(error) {}})
		if bytewiseCount != len(events) || (err == nil) != (bytewiseErr == nil) {
			t.Fatalf("a buffered read returned %d events and error %v, a bytewise read %d and %v, expected equal results", len(events), err, bytewiseCount, bytewiseErr)
		}
		// A replay forwards Raw, so it must decode to the same payload.
		for _, e := range events {
			decodedEvent, err := event.DecodeEvent(e.Raw)
			if err != nil || !reflect.DeepEqual(decodedEvent.Payload, e.Payload) {
				t.Fatalf("DecodeEvent(Raw) returned %+v and error %v, expected the payload of %+v", decodedEvent, err, e)
			}
		}
	})
}
