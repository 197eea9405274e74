package fakeaws

import (
	"regexp"
	"slices"
)

func init() {
	registerOperation("events:StartReplay", withInput(startReplay))
	registerOperation("events:DescribeReplay", withInput(describeReplay))
}

// Replay is the input of StartReplay. It delivers no events, and each DescribeReplay call advances its state.
type Replay struct {
	ReplayName, EventSourceArn   string
	EventStartTime, EventEndTime float64
	Destination                  struct {
		Arn        string
		FilterArns []string
	}

	describeCount int
}

type replayStore struct {
	started []Replay
	failure string
}

// ListReplays returns the replays that were started, oldest first.
func (s *Server) ListReplays() []Replay {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(getState[replayStore](s).started)
}

// FailReplays makes every replay end in the FAILED state with reason.
func (s *Server) FailReplays(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	getState[replayStore](s).failure = reason
}

var replayNamePattern = regexp.MustCompile(`^[\w.-]{1,64}$`)

func startReplay(s *Server, in Replay) (any, error) {
	if !replayNamePattern.MatchString(in.ReplayName) || in.EventStartTime >= in.EventEndTime {
		return nil, newBadRequest("ValidationException", "invalid replay name %q or time range %v to %v", in.ReplayName, in.EventStartTime, in.EventEndTime)
	}
	store := getState[replayStore](s)
	store.started = append(store.started, in)
	return struct{ State string }{"STARTING"}, nil
}

func describeReplay(s *Server, in struct{ ReplayName string }) (any, error) {
	store := getState[replayStore](s)
	index := slices.IndexFunc(store.started, func(r Replay) bool { return r.ReplayName == in.ReplayName })
	if index < 0 {
		return nil, newBadRequest("ResourceNotFoundException", "Replay %s does not exist.", in.ReplayName)
	}
	var out struct {
		State, StateReason    string
		EventLastReplayedTime float64 `json:",omitempty"`
	}
	switch replay := &store.started[index]; replay.describeCount {
	case 0:
		out.State = "STARTING"
	case 1:
		out.State, out.EventLastReplayedTime = "RUNNING", (replay.EventStartTime+replay.EventEndTime)/2
	default:
		out.State = "COMPLETED"
		if store.failure != "" {
			out.State, out.StateReason = "FAILED", store.failure
		}
	}
	store.started[index].describeCount++
	return out, nil
}
