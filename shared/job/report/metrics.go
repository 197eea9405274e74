package report

import (
	"encoding/json"
	"io"
	"time"
)

// The metrics that only a scheduled run writes.
const (
	FindingsMetric = "Findings"
	SweepsMetric   = "Sweeps"
)

// metricsLine is one line in the CloudWatch embedded metric format.
type metricsLine struct {
	AWS struct {
		Timestamp         int64
		CloudWatchMetrics []metricDirective
	} `json:"_aws"`
	Cluster, Function string
	Version           string `json:"version"` // not a metric; read by nodemedic status
	Changes, Failures int
	Findings, Sweeps  *int `json:",omitempty"`
}

type metricDirective struct {
	Namespace  string
	Dimensions [][]string
	Metrics    []metric
}

type metric struct{ Name, Unit string }

// WriteMetrics writes the metrics of the run to w. Only a scheduled run evaluates the whole cluster, so only it sets the
// Findings gauge and the Sweeps count.
func (r Result) WriteMetrics(w io.Writer, now time.Time, scheduled bool) error {
	line := metricsLine{Cluster: r.Cluster, Function: r.Function, Version: r.Version, Changes: len(r.FilterByOutcome(Changed)), Failures: len(r.FilterByOutcome(Failed))}
	definitions := []metric{{"Changes", "Count"}, {"Failures", "Count"}}
	if scheduled {
		definitions = append(definitions, metric{FindingsMetric, "Count"}, metric{SweepsMetric, "Count"})
		line.Findings, line.Sweeps = new(len(r.FilterByOutcome(Finding))), new(0)
		if line.Failures == 0 {
			line.Sweeps = new(1)
		}
	}
	line.AWS.Timestamp = now.UnixMilli()
	line.AWS.CloudWatchMetrics = []metricDirective{{"nodemedic", [][]string{{"Cluster", "Function"}}, definitions}}
	return json.NewEncoder(w).Encode(line)
}
