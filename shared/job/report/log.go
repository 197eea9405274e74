package report

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"

	"github.com/nodemedic/nodemedic/shared/util/version"
)

// NewLogger returns a logger that writes to output in Lambda's JSON log format.
func NewLogger(output io.Writer) *slog.Logger {
	// Lambda filters JSON logs by level only if the time key is "timestamp".
	renameTimeKey := func(groups []string, attr slog.Attr) slog.Attr {
		if len(groups) == 0 && attr.Key == slog.TimeKey {
			attr.Key = "timestamp"
		}
		return attr
	}
	return slog.New(slog.NewJSONHandler(output, &slog.HandlerOptions{ReplaceAttr: renameTimeKey})).With("version", version.String())
}

// LogEntry writes entry as one log line, with the fields that identify the run.
func (r Result) LogEntry(ctx context.Context, log *slog.Logger, entry Entry) {
	level := slog.LevelInfo
	switch entry.Outcome {
	case Finding:
		level = slog.LevelWarn
	case Failed:
		level = slog.LevelError
	}
	log.LogAttrs(ctx, level, string(entry.Outcome),
		slog.String("cluster", r.Cluster), slog.String("function", r.Function),
		slog.Bool("dryRun", r.DryRun), slog.Bool("manual", r.Manual), slog.Any("entry", entry.Truncate()))
}

// LogLine is a parsed line of a function's log: an entry, or the metrics at the end of a run. It is a stored format. Lines
// written by 0.1.0 lack some fields.
type LogLine struct {
	Function string `json:"function"`
	Version  string `json:"version"`
	DryRun   bool   `json:"dryRun"`
	Manual   bool   `json:"manual"`
	Entry    *Entry `json:"entry"`

	Failures *int // set on the line that ends a run
	Sweeps   *int // set on the line that ends a scheduled run
}

// ParseLogLine parses text. For any other line, such as a Lambda platform record, Entry and Failures are nil.
func ParseLogLine(text string) LogLine {
	var line LogLine
	if json.Unmarshal([]byte(text), &line) != nil {
		return LogLine{}
	}
	return line
}
