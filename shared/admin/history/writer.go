package history

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

const (
	// flushDelay is the maximum time that a line is buffered. It bounds what is lost if the process is killed.
	flushDelay   = time.Second
	writeTimeout = 10 * time.Second
)

// LogWriter writes the entries of a local run to the deployment's logs, in the functions' log format.
type LogWriter struct {
	deployment *deployment.Deployment
	stream     string

	mu      sync.Mutex
	pending map[event.Function][]deployment.LogEvent

	flushMu  sync.Mutex
	firstErr error
}

// NewLogWriter returns a LogWriter with a new log stream. It makes no AWS call before the first flush.
func NewLogWriter(d *deployment.Deployment) *LogWriter {
	return &LogWriter{deployment: d, stream: "cli/" + time.Now().UTC().Format("2006/01/02/") + rand.Text()}
}

// Add buffers entry for writing. It is safe for concurrent use.
func (w *LogWriter) Add(result report.Result, entry report.Entry) {
	deployed := w.deployment.ListDeployedFunctions()
	if !shouldRecordLine(report.LogLine{Manual: result.Manual, DryRun: result.DryRun, Entry: &entry}) || len(deployed) == 0 {
		return
	}
	function := event.Function(result.Function)
	if !w.deployment.HasFunction(function) { // a disabled function has no log group
		function = deployed[0]
	}
	var line strings.Builder
	result.LogEntry(context.Background(), report.NewLogger(&line), entry)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending == nil {
		w.pending = map[event.Function][]deployment.LogEvent{}
		time.AfterFunc(flushDelay, func() { _ = w.Flush() }) // the final Flush returns any error
	}
	w.pending[function] = append(w.pending[function], deployment.LogEvent{Time: time.Now(), Text: line.String()})
}

// Flush writes the buffered lines, even after an interrupt, and returns the first error of any flush.
func (w *LogWriter) Flush() error {
	w.flushMu.Lock()
	defer w.flushMu.Unlock()
	w.mu.Lock()
	pending := w.pending
	w.pending = nil
	w.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	for function, lines := range pending {
		w.firstErr = cmp.Or(w.firstErr, w.deployment.LogGroup(function).Append(ctx, w.stream, lines))
	}
	return w.firstErr
}
