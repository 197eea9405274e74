package machine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/nodemedic/nodemedic/shared/cluster/instance"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/ref"
)

// SearchResult has the machines that a search found, and the objects that it excluded.
type SearchResult struct {
	Machines        []*Machine
	ReadErrors      []ReadError
	NotEC2          []ref.Object // objects whose providerID is not a plain EC2 providerID
	OwnerMismatches []OwnerMismatch
}

// ReadError is a failed read. Objects that the search did not find may therefore exist.
type ReadError struct {
	Object ref.Object // zero for a list
	Err    error
}

// OwnerMismatch is a NodeClaim that owns another instance's Node. Deleting the NodeClaim would cascade to that Node.
type OwnerMismatch struct {
	NodeClaim ref.Object
	Instance  instance.ID
	NodeName  string
}

// GetMachineWithNode returns the machine of instance id if it has a Node, and otherwise nil.
func (f SearchResult) GetMachineWithNode(id instance.ID) *Machine {
	i := slices.IndexFunc(f.Machines, func(m *Machine) bool { return m.ID == id && m.Node != nil })
	if i < 0 {
		return nil
	}
	return f.Machines[i]
}

// Err joins the read errors. If it is nil, objects that were not found do not exist.
func (f SearchResult) Err() error {
	var failures []error
	for _, readError := range f.ReadErrors {
		failures = append(failures, readError.Err)
	}
	return errors.Join(failures...)
}

// ExclusionEntries returns a report entry for each read error and each excluded object.
func (f SearchResult) ExclusionEntries() []report.Entry {
	var entries []report.Entry
	for _, readError := range f.ReadErrors {
		entries = append(entries, report.Entry{Object: readError.Object}.WithError(readError.Err))
	}
	for _, object := range f.NotEC2 {
		entries = append(entries, report.Entry{Object: object}.WithOutcome(report.Skipped, report.NotEC2, object.Kind+" "+object.Name+" has no plain EC2 providerID"))
	}
	for _, mismatch := range f.OwnerMismatches {
		entries = append(entries, mismatch.Entry())
	}
	return entries
}

// Entry returns the OwnsAnotherMachine finding for the NodeClaim.
func (m OwnerMismatch) Entry() report.Entry {
	entry := report.Entry{Object: m.NodeClaim, Instance: m.Instance, Related: []report.Object{{Kind: "Node", Name: m.NodeName}}}
	return entry.WithOutcome(report.Finding, report.OwnsAnotherMachine,
		fmt.Sprintf("NodeClaim %s was not deleted: it owns Node %s, whose providerID is not instance %s", m.NodeClaim.Name, m.NodeName, m.Instance))
}
