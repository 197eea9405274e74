package job

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// accountLookupTimeout limits how much of a spot interruption notice the STS call can consume.
const accountLookupTimeout = 2 * time.Second

func (r Runner) handleRequest(ctx context.Context, env Env, request event.Request) {
	owners := request.Owners()
	handle, handled := r.Job.RequestHandlers[request.Action]
	switch {
	case !slices.Contains(owners, r.Job.Name):
		env.Report(r.newWrongFunctionEntry(report.Entry{}, owners))
	case !handled:
		env.Report(report.Entry{}.WithOutcome(report.Failed, report.Unhandled, fmt.Sprintf("this build has no handler for the request %q", request.Action)))
	default:
		executeRequest(ctx, env, request, handle)
	}
}

func executeRequest(ctx context.Context, env Env, request event.Request, handle Handler) {
	request, hasTargets := resolveNames(ctx, env, request)
	switch {
	case !hasTargets:
	case request.Action == event.Doctor && len(request.Nodes)+len(request.InstanceIDs) > 0:
		diagnoseNamedMachines(ctx, env, request, handle)
	default:
		handle(ctx, env, request)
	}
}

// handleEvents passes the events that the function owns to the job, and reports an entry for each other event.
func (r Runner) handleEvents(ctx context.Context, env Env, events []event.Event) {
	// If the account lookup fails, the events are still processed, because each job verifies an event's content.
	account := sync.OnceValue(func() string {
		ctx, cancel := context.WithTimeout(ctx, accountLookupTimeout)
		defer cancel()
		id, _ := env.AWS.GetAccountID(ctx)
		return id
	})
	var owned []event.Event
	for _, e := range events {
		switch owners := e.Payload.Owners(); {
		case !e.IsOwnedBy(r.Job.Name) && env.Mode.Manual && len(owners) > 0:
			env.Report(r.newWrongFunctionEntry(newEventEntry(e), owners))
		case !e.IsOwnedBy(r.Job.Name):
			env.Report(newEventEntry(e).WithOutcome(report.Skipped, report.OfNoInterest, fmt.Sprintf("the %s function does not act on this %.100q event", r.Job.Name, e.DetailType)))
		case e.Region != "" && e.Region != env.AWS.Region():
			env.Report(newRejectedEventEntry(env, e, report.OtherRegion, e.Region, env.AWS.Region()))
		case e.Account != "" && account() != "" && e.Account != account():
			env.Report(newRejectedEventEntry(env, e, report.OtherAccount, e.Account, account()))
		default:
			owned = append(owned, e)
		}
	}
	if len(owned) > 0 {
		r.Job.HandleEvents(ctx, env, owned)
	}
}

// newWrongFunctionEntry returns a failure, so that an operator does not mistake a misrouted request for a success.
func (r Runner) newWrongFunctionEntry(entry report.Entry, owners []event.Function) report.Entry {
	return entry.WithOutcome(report.Failed, report.WrongFunction, fmt.Sprintf("this is the %s function: send that request to the %s function", r.Job.Name, owners[0]))
}

// newRejectedEventEntry returns a failure for a manual replay, and otherwise a skipped entry: a bus that receives other
// accounts' events must not fill the dead-letter queue.
func newRejectedEventEntry(env Env, e event.Event, reason report.Reason, eventLocation, clusterLocation string) report.Entry {
	outcome := report.Skipped
	if env.Mode.Manual {
		outcome = report.Failed
	}
	return newEventEntry(e).WithOutcome(outcome, reason, fmt.Sprintf("refused: the event is from %.40q, and the cluster is in %s", eventLocation, clusterLocation))
}

// newEventEntry returns an entry for e, with Instance set if e refers to exactly one instance.
func newEventEntry(e event.Event) report.Entry {
	if ids := e.Payload.Instances(); len(ids) == 1 {
		return report.Entry{Instance: ids[0]}
	}
	return report.Entry{}
}
