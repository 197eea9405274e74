package fakeaws

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

func init() {
	registerOperation("logs:CreateLogStream", withInput(createLogStream))
	registerOperation("logs:PutLogEvents", withInput(putLogEvents))
	registerOperation("logs:FilterLogEvents", withInput(filterLogEvents))
}

type logEvent struct {
	EventID   string `json:"eventId"`
	Stream    string `json:"logStreamName"`
	Timestamp int64  `json:"timestamp"`
	Message   string `json:"message"`
}

type logGroup struct {
	streams map[string]bool
	events  []logEvent // sorted by timestamp, then by insertion order
}

type logGroupStore struct{ byName map[string]*logGroup }

// AppendLogs writes lines to stream, as Lambda does for a function. It creates group, even if lines is empty.
func (s *Server) AppendLogs(group, stream string, at time.Time, lines ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	store := getState[logGroupStore](s)
	if store.byName == nil {
		store.byName = map[string]*logGroup{}
	}
	if store.byName[group] == nil {
		store.byName[group] = &logGroup{streams: map[string]bool{}}
	}
	for _, line := range lines {
		store.byName[group].insertEvent(logEvent{Stream: stream, Timestamp: at.UnixMilli(), Message: line})
	}
}

// ListLogGroups returns the names of the log groups.
func (s *Server) ListLogGroups() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(getState[logGroupStore](s).byName))
}

func (g *logGroup) insertEvent(e logEvent) {
	e.EventID = strconv.Itoa(len(g.events))
	g.events = slices.Insert(g.events, g.findFirstIndex(e.Timestamp+1), e)
}

func (g *logGroup) findFirstIndex(timestamp int64) int {
	at, _ := slices.BinarySearchFunc(g.events, timestamp, func(e logEvent, t int64) int { return cmp.Compare(e.Timestamp, t) })
	return at
}

type logsInput struct {
	LogGroupName, LogStreamName, FilterPattern, NextToken string
	StartTime, EndTime                                    int64
	LogEvents                                             []logEvent
}

func (in logsInput) findGroup(s *Server) (*logGroup, error) {
	if group := getState[logGroupStore](s).byName[in.LogGroupName]; group != nil {
		return group, nil
	}
	return nil, newBadRequest("ResourceNotFoundException", "The specified log group does not exist.")
}

func createLogStream(s *Server, in logsInput) (any, error) {
	group, err := in.findGroup(s)
	switch {
	case err != nil:
		return nil, err
	case strings.ContainsAny(in.LogStreamName, ":*"):
		return nil, newBadRequest("InvalidParameterException", "log stream name %q contains a colon or an asterisk", in.LogStreamName)
	case group.streams[in.LogStreamName]:
		return nil, newBadRequest("ResourceAlreadyExistsException", "The specified log stream already exists")
	}
	group.streams[in.LogStreamName] = true
	return struct{}{}, nil
}

const logBytesPerCall = 1 << 20

func putLogEvents(s *Server, in logsInput) (any, error) {
	group, err := in.findGroup(s)
	var size int
	for _, e := range in.LogEvents {
		size += len(e.Message) + 26
	}
	switch {
	case err != nil:
		return nil, err
	case !group.streams[in.LogStreamName]:
		return nil, newBadRequest("ResourceNotFoundException", "The specified log stream does not exist.")
	case len(in.LogEvents) == 0 || len(in.LogEvents) > 10_000 || size > logBytesPerCall:
		return nil, newBadRequest("InvalidParameterException", "the batch has %d events and %d bytes", len(in.LogEvents), size)
	case !slices.IsSortedFunc(in.LogEvents, func(a, b logEvent) int { return cmp.Compare(a.Timestamp, b.Timestamp) }):
		return nil, newBadRequest("InvalidParameterException", "Log events in a single PutLogEvents request must be in chronological order.")
	}
	for _, e := range in.LogEvents {
		e.Stream = in.LogStreamName
		group.insertEvent(e)
	}
	return struct{}{}, nil
}

// filterLogEvents returns an empty first page with a NextToken, as the real service may.
func filterLogEvents(s *Server, in logsInput) (any, error) {
	group, err := in.findGroup(s)
	if err != nil {
		return nil, err
	}
	conditions, err := parseFilterPattern(in.FilterPattern)
	if err != nil {
		return nil, err
	}
	var out struct {
		Events    []logEvent `json:"events"`
		NextToken string     `json:"nextToken,omitempty"`
	}
	if in.NextToken == "" {
		out.NextToken = strconv.Itoa(group.findFirstIndex(in.StartTime))
		return out, nil
	}
	next, _ := strconv.Atoi(in.NextToken)
	for size := 0; next < len(group.events) && (in.EndTime == 0 || group.events[next].Timestamp <= in.EndTime); next++ {
		e := group.events[next]
		if size += len(e.Message); size > logBytesPerCall {
			out.NextToken = strconv.Itoa(next)
			break
		}
		if conditions.matchesMessage(e.Message) {
			out.Events = append(out.Events, e)
		}
	}
	return out, nil
}

// filterPattern is the supported subset of the JSON filter syntax: a disjunction of comparisons.
type filterPattern []comparison

type comparison struct {
	path    []string
	equals  string
	atLeast *float64
}

var comparisonSyntax = regexp.MustCompile(`^\(\$\.([\w.]+) (?:= "([\w ]+)"|>= (\d+))\)$`)

func parseFilterPattern(text string) (filterPattern, error) {
	var pattern filterPattern
	for term := range strings.SplitSeq(strings.TrimSuffix(strings.TrimPrefix(text, "{ "), " }"), " || ") {
		parts := comparisonSyntax.FindStringSubmatch(term)
		if parts == nil || len(text) > 1024 || !strings.HasPrefix(text, "{ ") {
			return nil, newBadRequest("InvalidParameterException", "fakeaws does not support the filter pattern %s", text)
		}
		c := comparison{path: strings.Split(parts[1], "."), equals: parts[2]}
		if number, err := strconv.ParseFloat(parts[3], 64); err == nil {
			c.atLeast = &number
		}
		pattern = append(pattern, c)
	}
	return pattern, nil
}

func (p filterPattern) matchesMessage(message string) bool {
	var line any
	if json.Unmarshal([]byte(message), &line) != nil {
		return false
	}
	return slices.ContainsFunc(p, func(c comparison) bool {
		value := line
		for _, key := range c.path {
			object, _ := value.(map[string]any)
			value = object[key]
		}
		if c.atLeast == nil {
			return value == c.equals
		}
		number, isNumber := value.(float64)
		return isNumber && number >= *c.atLeast
	})
}
