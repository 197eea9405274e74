// Package history reads changes and findings from the functions' logs, and appends the changes of local CLI runs to those
// logs. It needs no network access to the cluster.
package history

import (
	"context"
	"iter"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/timeutil"
)

// Record is one entry with its timestamp and source.
type Record struct {
	Time     time.Time      `json:"time"`
	Cluster  string         `json:"cluster"`
	Account  string         `json:"account"`
	Region   string         `json:"region"`
	Function event.Function `json:"function"`
	report.Entry

	manual bool
}

// Query selects records.
type Query struct {
	Since, Until time.Time // a zero Until means no upper bound
	Names        []string  // of objects, instances, classes or pods; empty matches every record
	Follow       bool      // poll for new records until the context is done
}

// The poll interval of Query.Follow grows with the number of logs, because CloudWatch Logs allows an account only a few
// searches per second.
const (
	minPollInterval    = 2 * time.Second
	pollIntervalPerLog = 250 * time.Millisecond
)

// Read yields the records of deployments that match query, oldest first, and keeps one page per log in memory. An unreadable
// log yields an error, and the other logs are still read.
func Read(ctx context.Context, deployments []*deployment.Deployment, query Query) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		var logs []*functionLog
		for _, d := range deployments {
			for _, function := range d.ListDeployedFunctions() {
				logs = append(logs, newFunctionLog(d, function, query))
			}
		}
		filter, duplicates := newSubjectFilter(query.Names), &deduplicator{}
		for {
			for record, err := range mergeLogs(ctx, logs) {
				if err == nil && (!filter.matchesRecord(record) || duplicates.isDuplicate(record)) {
					continue
				}
				if !yield(record, err) {
					return
				}
			}
			if !query.Follow || timeutil.Sleep(ctx, max(minPollInterval, time.Duration(len(logs))*pollIntervalPerLog)) != nil {
				return
			}
		}
	}
}

// readResult is a record, or the error that ended the read of a log.
type readResult struct {
	record Record
	err    error
}

// mergeLogs reads the new records of logs concurrently, and yields them in timestamp order.
func mergeLogs(ctx context.Context, logs []*functionLog) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		streams := make([]<-chan readResult, len(logs))
		for i, log := range logs {
			streams[i] = log.streamNewRecords(ctx)
		}
		heads := make([]*readResult, len(logs))
		advance := func(i int) {
			heads[i] = nil
			if next, open := <-streams[i]; open {
				heads[i] = &next
			}
		}
		for i := range streams {
			advance(i)
		}
		for i := findEarliestIndex(heads); i >= 0 && yield(heads[i].record, heads[i].err); i = findEarliestIndex(heads) {
			advance(i)
		}
	}
}

// findEarliestIndex returns the index of the oldest of heads, or -1 if all are nil. An error has a zero timestamp, so it
// sorts first.
func findEarliestIndex(heads []*readResult) int {
	earliest := -1
	for i, head := range heads {
		if head != nil && (earliest < 0 || head.record.Time.Before(heads[earliest].record.Time)) {
			earliest = i
		}
	}
	return earliest
}
