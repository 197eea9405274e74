// Package plan defines the results that class and taint assessments pass to repairs. An assessment makes no writes, and returns
// a Change or a Problem. A repair applies the Change; the doctor only reports it. A Run reports each outcome once.
package plan

import (
	"context"
	"fmt"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// Change describes a write that has not been made yet.
type Change struct {
	Entry   report.Entry // the object, the evidence, the diff, the cost, and the command that makes the change
	Action  report.Action
	Reason  report.Reason
	Message string // starts with a verb, as in "removes the taint"
}

// Problem is a fault that is reported and not repaired. It is an error, because it ends the processing of its object.
type Problem struct {
	Entry   report.Entry // the object, the evidence, and a suggested command
	Reason  report.Reason
	Message string
}

func (p *Problem) Error() string { return p.Message }

// Problemf returns a Problem with a formatted message.
func Problemf(entry report.Entry, reason report.Reason, format string, args ...any) error {
	return &Problem{Entry: entry, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// GetRequestedObject reads the named object. It returns a Problem if the object does not exist or has the ignore label.
func GetRequestedObject[T any, P kube.Object[T]](ctx context.Context, resource kube.Resource[T, P], name string) (P, report.Entry, error) {
	stub := P(new(T))
	stub.SetName(name)
	entry := report.Entry{Object: resource.Ref(stub)}
	object, err := resource.Get(ctx, name)
	switch {
	case err != nil:
		return nil, entry, err
	case object == nil:
		return nil, entry, Problemf(entry, report.NotFound, "%[2]s %[1]s does not exist", name, entry.Object.Kind)
	case kube.IsIgnored(object):
		return nil, entry, Problemf(entry, report.Ignored, "%v", kube.ErrIgnored)
	}
	return object, report.Entry{Object: resource.Ref(object)}, nil
}
