package job

import (
	"cmp"
	"slices"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// UnknownCaller is the actor of a request that has no operator identity.
const UnknownCaller = "unknown caller"

// originIndex maps the entries of a run to their trigger and actor.
type originIndex struct {
	defaultOrigin report.Origin
	byInstance    map[instance.ID]report.Origin // a batch has one event per instance
}

func (r Runner) indexOrigins(work event.Work) originIndex {
	actor, prefix := "function/"+string(r.Job.Name), ""
	if work.Manual {
		actor, prefix = cmp.Or(r.Operator, UnknownCaller), "replay: "
	}
	if work.Request != nil {
		return originIndex{defaultOrigin: report.Origin{Trigger: "request: " + string(work.Request.Action), Actor: actor}}
	}
	index := originIndex{byInstance: map[instance.ID]report.Origin{}}
	var triggers []string
	for _, e := range work.Events {
		origin := report.Origin{Trigger: prefix + e.DetailType, EventID: e.ID, Actor: actor}
		if e.ReplayName != "" {
			origin.Trigger = "replay: " + e.DetailType
		}
		for _, id := range e.Payload.Instances() {
			if _, exists := index.byInstance[id]; !exists || e.IsOwnedBy(r.Job.Name) {
				index.byInstance[id] = origin
			}
		}
		index.defaultOrigin = origin
		triggers = append(triggers, origin.Trigger)
	}
	if len(triggers) > 1 {
		slices.Sort(triggers)
		index.defaultOrigin = report.Origin{Trigger: report.JoinTruncated(slices.Compact(triggers), 3), Actor: actor}
	}
	return index
}

func (o originIndex) getOrigin(entry report.Entry) report.Origin {
	return cmp.Or(o.byInstance[entry.Instance], o.defaultOrigin)
}
