package fakeaws

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

func init() { registerOperation("events:PutEvents", withInput(putEvents)) }

// maxPutBytes is the limit on the total size of the entries in one PutEvents call.
const maxPutBytes = 256 << 10

// Event is an entry that PutEvents accepted.
type Event struct {
	Source, DetailType, Detail, EventBusName string
	Resources                                []string
}

type eventBus struct {
	events   []Event
	failNext int
}

// ListEvents returns the accepted events with one of detailTypes, oldest first. With no arguments it returns all events.
func (s *Server) ListEvents(detailTypes ...string) []Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(getState[eventBus](s).events), func(e Event) bool {
		return len(detailTypes) > 0 && !slices.Contains(detailTypes, e.DetailType)
	})
}

// FailEntries reports the next count PutEvents entries as failed, within successful responses.
func (s *Server) FailEntries(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getState[eventBus](s).failNext = count
}

type entryResult struct {
	EventID      string `json:"EventId,omitempty"`
	ErrorCode    string `json:",omitempty"`
	ErrorMessage string `json:",omitempty"`
}

func putEvents(s *Server, in struct{ Entries []Event }) (any, error) {
	if len(in.Entries) < 1 || len(in.Entries) > 10 {
		return nil, newBadRequest("ValidationException", "entries must have between 1 and 10 members, not %d", len(in.Entries))
	}
	size := 0
	for _, event := range in.Entries {
		size += len(event.Source) + len(event.DetailType) + len(event.Detail) + len(strings.Join(event.Resources, ""))
	}
	if size >= maxPutBytes {
		return nil, newBadRequest("ValidationException", "Total size of the entries in the request is over the limit.")
	}
	var out struct {
		FailedEntryCount int
		Entries          []entryResult
	}
	for _, event := range in.Entries {
		result := getState[eventBus](s).putEvent(event)
		if result.ErrorCode != "" {
			out.FailedEntryCount++
		}
		out.Entries = append(out.Entries, result)
	}
	return out, nil
}

func (b *eventBus) putEvent(event Event) entryResult {
	switch {
	case strings.HasPrefix(event.Source, "aws."):
		return entryResult{ErrorCode: "NotAuthorizedForSourceException", ErrorMessage: "Not authorized for the source."}
	case event.Source == "" || event.DetailType == "":
		return entryResult{ErrorCode: "InvalidArgument", ErrorMessage: "Source and DetailType are required."}
	case !json.Valid([]byte(event.Detail)):
		return entryResult{ErrorCode: "MalformedDetail", ErrorMessage: "Detail is malformed."}
	case b.failNext > 0:
		b.failNext--
		return entryResult{ErrorCode: "InternalFailure", ErrorMessage: "An internal error has occurred."}
	}
	b.events = append(b.events, event)
	return entryResult{EventID: "event-" + strconv.Itoa(len(b.events))}
}
