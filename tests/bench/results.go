//go:build bench

package main

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
)

// resultKey identifies the samples of one contender in one variant of a job.
type resultKey struct{ job, variant, contender string }

func (c resultKey) groupName() string { return path.Dir(c.job) }

type results map[resultKey][]sample

// unknown is a value that was not measured. As NaN, it propagates through arithmetic.
var unknown = math.NaN()

// metric extracts one value from a sample, and formats it.
type metric struct {
	name     string
	format   func(float64) string
	getValue func(sample) float64
}

var (
	duration      = metric{"time", formatSeconds, func(s sample) float64 { return s.duration.Seconds() }}
	cpu           = metric{"CPU", formatSeconds, func(s sample) float64 { return valueIfKnown(s.megabytes > 0, s.cpu.Seconds()) }}
	serverCPU     = metric{"servers' CPU", formatSeconds, func(s sample) float64 { return s.serverCPU.Seconds() }}
	memory        = metric{"peak memory", formatMegabytes, func(s sample) float64 { return valueIfKnown(s.megabytes > 0, s.megabytes) }}
	ec2Calls      = metric{"EC2 calls", formatInteger, func(s sample) float64 { return float64(s.ec2CallCount) }}
	minEC2Tokens  = metric{"minimum EC2 tokens", formatInteger, func(s sample) float64 { return s.minEC2Tokens }}
	usedEC2Tokens = metric{"EC2 tokens used, of 100", formatInteger, func(s sample) float64 { return 100 - s.minEC2Tokens }}
	requests      = metric{"Kubernetes requests", formatInteger, func(s sample) float64 { return valueIfKnown(s.isAudited, float64(len(s.requests))) }}
	writes        = metric{"writes", formatInteger, func(s sample) float64 { return valueIfKnown(s.isAudited, float64(len(s.requests.Writes()))) }}
)

func valueIfKnown(known bool, value float64) float64 {
	if known {
		return value
	}
	return unknown
}

func formatSeconds(s float64) string {
	switch {
	case s < 1:
		return fmt.Sprintf("%.0f ms", s*1000)
	case s < 10:
		return fmt.Sprintf("%.2f s", s)
	}
	return fmt.Sprintf("%.1f s", s)
}

func formatMegabytes(m float64) string { return fmt.Sprintf("%.1f MB", m) }
func formatInteger(n float64) string   { return fmt.Sprintf("%.0f", n) }

func formatRatio(r float64) string {
	if r < 0.1 {
		return fmt.Sprintf("%.2g×", r)
	}
	return fmt.Sprintf("%.2f×", r)
}

func (r results) getSortedValues(key resultKey, m metric) []float64 {
	var values []float64
	for _, s := range r[key] {
		values = append(values, m.getValue(s))
	}
	slices.Sort(values)
	return values
}

func (r results) getMedian(key resultKey, m metric) float64 {
	values := r.getSortedValues(key, m)
	if len(values) == 0 {
		return unknown
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (r results) isUnfinished(key resultKey) bool {
	return slices.ContainsFunc(r[key], func(s sample) bool { return s.isUnfinished })
}

// hasFailure reports whether a contender other than a peer did not finish a job.
func (r results) hasFailure() bool {
	for key := range r {
		if r.isUnfinished(key) && slices.Contains([]string{baseline.name, lambda.name, cli.name}, key.contender) {
			return true
		}
	}
	return false
}

// target is an upper limit on a median: absolute, or a multiple of the median at relativeTo.
type target struct {
	job, contender string // contender defaults to the Lambda function
	metric         metric
	limit          float64
	relativeTo     resultKey // empty fields default to those of the target
}

const missedMarker = "**no**"

// listMissedTargets describes each target of the group whose measured value exceeds its limit.
func (g group) listMissedTargets(r results) (lines []string) {
	for _, t := range g.targets {
		for _, variant := range []string{loopback, highLatency} {
			if row := t.evaluateRow(r, variant); slices.Contains(row, missedMarker) {
				lines = append(lines, strings.Join(row[:len(row)-1], ", "))
			}
		}
	}
	return lines
}

// evaluateRow returns the target's table row, or nil if the target does not apply to variant.
func (t target) evaluateRow(r results, variant string) []string {
	key := resultKey{t.job, variant, cmp.Or(t.contender, lambda.name)}
	if len(r[key]) == 0 || variant == loopback && t.metric.name == usedEC2Tokens.name {
		return nil
	}
	value, format, bound := r.getMedian(key, t.metric), t.metric.format, t.metric.format(t.limit)
	if t.relativeTo != (resultKey{}) {
		value /= r.getMedian(resultKey{cmp.Or(t.relativeTo.job, key.job), variant, cmp.Or(t.relativeTo.contender, key.contender)}, t.metric)
		format, bound = formatRatio, fmt.Sprintf("%.3g× that of %s", t.limit, t.relativeTo.job+t.relativeTo.contender)
	}
	verdict := missedMarker
	switch {
	case r.isUnfinished(key):
	case math.IsNaN(value):
		verdict = "not measured"
	case value <= t.limit:
		verdict = "yes"
	}
	return []string{key.job, variant, key.contender, t.metric.name + " at most " + bound, formatIfKnown(value, format), verdict}
}

func formatIfKnown(value float64, format func(float64) string) string {
	if math.IsNaN(value) {
		return ""
	}
	return format(value)
}
