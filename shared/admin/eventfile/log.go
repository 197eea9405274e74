package eventfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

// logLinePattern matches the start of a log event in text form: from an export to S3, `aws logs tail`, or `aws logs
// filter-log-events --output text`. Lambda's platform lines have no timestamp.
var logLinePattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d[T ]\d\d:\d\d|EVENTS\t|(START|END|REPORT) RequestId|INIT_START )`)

// readLog reads log events in text form. An event extends to the start of the next, because its JSON may span lines.
func readLog(text io.Reader, visitor Visitor) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, event.MaxPayloadBytes)
	var message []byte
	var lineNumber, startLine int
	visit := func() {
		// With --output text, the stream name and the timestamp follow the message.
		if end := bytes.LastIndexByte(message, '}'); bytes.HasPrefix(message, []byte("EVENTS\t")) && end >= 0 {
			message = message[:end+1]
		}
		if len(bytes.TrimSpace(message)) > 0 {
			visitor.newCursor(startLine).visitText(message)
		}
	}
	for lines.Scan() {
		lineNumber++
		if line := bytes.TrimLeft(lines.Bytes(), " \t"); logLinePattern.Match(line) {
			visit()
			message, startLine = append(message[:0], line...), lineNumber
		} else if message = append(append(message, '\n'), line...); len(message) > event.MaxPayloadBytes {
			return fmt.Errorf("line %d: %w", startLine, errValueTooLarge)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d: %w", lineNumber+1, errValueTooLarge)
	case err != nil:
		return err
	}
	visit()
	return nil
}

// csvHeaderPattern matches the header of a CSV export from the CloudWatch console or Logs Insights, even if a spreadsheet
// has changed the separator or added a title above it.
var csvHeaderPattern = regexp.MustCompile(`(?im)^("?[@\w .]*"?[,;\t])* *"?@?message"? *([,;\t\r]|$)`)

// readCSV reads the message column of the CSV rows that follow header.
func readCSV(text io.Reader, header []byte, visitor Visitor) error {
	rows := csv.NewReader(text)
	rows.FieldsPerRecord, rows.LazyQuotes = -1, true
	if index := bytes.IndexAny(header, ",;\t"); index >= 0 {
		rows.Comma = rune(header[index])
	}
	column := -1
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		line, _ := rows.FieldPos(0)
		switch {
		case strings.TrimSpace(strings.Join(row, "")) == "":
		case column < 0:
			column = slices.IndexFunc(row, func(name string) bool { return strings.EqualFold(strings.Trim(name, `@" `), "message") })
		case column >= len(row):
			visitor.newCursor(line).reportNonEvent(errors.New("the row has no message"))
		case len(row[column]) > event.MaxPayloadBytes:
			return fmt.Errorf("line %d: %w", line, errValueTooLarge)
		default:
			visitor.newCursor(line).visitText([]byte(row[column]))
		}
	}
}
