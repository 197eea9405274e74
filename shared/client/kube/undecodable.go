package kube

import (
	"errors"
	"fmt"

	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// UndecodableError identifies a custom resource that its CRD accepts but its Go type cannot decode, such as one with a
// lowercase "t" in a timestamp. List returns all such errors together with the other objects.
type UndecodableError struct {
	Object ref.Object
	Err    error
}

func (e UndecodableError) Error() string {
	return fmt.Sprintf("decode %s %s: %.300s", e.Object.Kind, e.Object.Name, e.Err)
}

func (e UndecodableError) Unwrap() error { return e.Err }

type undecodableErrors []UndecodableError

func (e undecodableErrors) Error() string {
	if len(e) == 1 {
		return e[0].Error()
	}
	return fmt.Sprintf("%v (and %d more objects)", e[0], len(e)-1)
}

// SplitUndecodable separates the error of a list into the objects that were skipped as undecodable and any other error. It
// is for callers that can proceed without those objects.
func SplitUndecodable(err error) ([]UndecodableError, error) {
	if skipped, ok := errors.AsType[undecodableErrors](err); ok {
		return skipped, nil
	}
	return nil, err
}
