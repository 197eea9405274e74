// Package eventfile reads saved events from JSON, log and CSV files.
package eventfile

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"

	"github.com/nodemedic/nodemedic/shared/job/event"
)

// MaxFileBytes is the maximum size of an event file in UTF-8. One value in it is limited to event.MaxPayloadBytes.
const MaxFileBytes = 64 << 20

var errValueTooLarge = fmt.Errorf("one event or batch is larger than the limit of %d MiB", event.MaxPayloadBytes>>20)

// Visitor contains the callbacks for the messages in a file.
type Visitor struct {
	OnEvent func(event.Event)
	// OnNonEvent receives an error, prefixed with the line number, for each message that is not an event. Queues and logs
	// also contain other messages, which must not prevent reading the events.
	OnNonEvent func(error)
}

// Read calls visitor for each message in the UTF-8 text, and keeps one value in memory at a time. An error includes the line
// number.
func Read(text io.Reader, visitor Visitor) error {
	buffered := bufio.NewReaderSize(&limitedReader{text: text, remainingBytes: MaxFileBytes}, sniffSize)
	start, err := buffered.Peek(sniffSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start = bytes.TrimLeft(start, " \t\r\n")
	switch {
	case logLinePattern.Match(start):
		return readLog(buffered, visitor)
	case csvHeaderPattern.Match(start) && start[0] != '{' && start[0] != '[':
		return readCSV(buffered, csvHeaderPattern.Find(start), visitor)
	}
	return readJSON(buffered, visitor)
}

// sniffSize is the number of leading bytes used to detect the file format.
const sniffSize = 4096

// limitedReader returns ErrTooLarge at its limit, where io.LimitReader would return io.EOF.
type limitedReader struct {
	text           io.Reader
	remainingBytes int
}

func (l *limitedReader) Read(p []byte) (int, error) {
	n, err := l.text.Read(p)
	if l.remainingBytes -= n; l.remainingBytes < 0 {
		return 0, ErrTooLarge
	}
	return n, err
}

// readJSON reads a sequence of JSON values or arrays of values.
func readJSON(text io.Reader, visitor Visitor) error {
	r := &jsonReader{text: text, line: 1, visitor: visitor}
	r.decoder = jsontext.NewDecoder(r, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for {
		read := r.readValue
		if r.decoder.PeekKind() == jsontext.KindBeginArray {
			read = r.readArray
		}
		switch err := read(); {
		case errors.Is(err, errEndOfInput):
			return nil
		case err != nil:
			return err
		}
	}
}

// errEndOfInput means that the input ended normally, between two values.
var errEndOfInput = errors.New("no more values")

// jsonReader is the decoder's input. It buffers the text that the decoder has not consumed, to compute the line number of an
// error.
type jsonReader struct {
	text    io.Reader
	decoder *jsontext.Decoder
	visitor Visitor

	pending bytes.Buffer // the text from offset on
	offset  int64
	line    int   // the line number at offset
	err     error // sticky, because the decoder discards some errors
}

func (r *jsonReader) Read(p []byte) (n int, _ error) {
	switch {
	case r.err != nil:
	case r.pending.Len() > event.MaxPayloadBytes:
		r.err = errValueTooLarge
	default:
		n, r.err = r.text.Read(p)
		r.pending.Write(p[:n])
	}
	return n, r.err
}

// ErrTooLarge means that a file exceeds MaxFileBytes.
var ErrTooLarge = fmt.Errorf("the file is larger than the limit of %d MiB: split it", MaxFileBytes>>20)

// advanceTo discards the buffered text before offset, and updates the line number.
func (r *jsonReader) advanceTo(offset int64) {
	if offset > r.offset {
		r.line += bytes.Count(r.pending.Next(int(offset-r.offset)), []byte("\n"))
		r.offset = offset
	}
}

// skipSeparators advances past the decoded text and the following commas and whitespace.
func (r *jsonReader) skipSeparators() {
	r.advanceTo(r.decoder.InputOffset())
	rest := bytes.TrimLeft(r.pending.Bytes(), ", \t\r\n")
	r.advanceTo(r.offset + int64(r.pending.Len()-len(rest)))
}

func (r *jsonReader) readArray() error {
	if _, err := r.decoder.ReadToken(); err != nil {
		return r.addLineNumber(err)
	}
	for r.decoder.PeekKind() != jsontext.KindEndArray {
		if err := r.readValue(); err != nil {
			return err
		}
	}
	if _, err := r.decoder.ReadToken(); err != nil {
		return r.addLineNumber(err)
	}
	return nil
}

func (r *jsonReader) readValue() error {
	value, err := r.decoder.ReadValue()
	if err != nil {
		return r.addLineNumber(err)
	}
	r.advanceTo(r.decoder.InputOffset() - int64(len(value)))
	// The decoder reuses the value's buffer.
	if err := r.visitor.newCursor(r.line).visitTopLevelValue(value.Clone()); err != nil {
		return fmt.Errorf("line %d: %w", r.line, err)
	}
	r.advanceTo(r.decoder.InputOffset())
	return nil
}

// addLineNumber prefixes a decoding error with its line number.
func (r *jsonReader) addLineNumber(err error) error {
	syntaxErr, isSyntaxError := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, io.EOF):
		return errEndOfInput
	case errors.Is(err, io.ErrUnexpectedEOF):
		r.skipSeparators()
		return fmt.Errorf("line %d: the file ends in the middle of a JSON value: it may be truncated", r.line)
	case isSyntaxError:
		r.advanceTo(syntaxErr.ByteOffset)
		return fmt.Errorf("line %d: not JSON: %w", r.line, syntaxErr.Err)
	case errors.Is(err, ErrTooLarge):
		return ErrTooLarge
	}
	r.skipSeparators()
	return fmt.Errorf("line %d: %w", r.line, r.err)
}
