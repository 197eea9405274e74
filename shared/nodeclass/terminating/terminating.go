// Package terminating determines what blocks the deletion of a Terminating class, and the progress of its rescue. It makes no
// writes.
package terminating

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodemedic/nodemedic/shared/client/karpenter"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/nodeclass/inventory"
	"github.com/nodemedic/nodemedic/shared/nodeclass/plan"
	"github.com/nodemedic/nodemedic/shared/util/shell"
)

// DeletionBlockers describes what blocks the deletion of a Terminating class.
type DeletionBlockers struct {
	Class *karpenter.NodeClass
	// NodeClaims reference the class, or are undecodable and may reference it.
	NodeClaims inventory.NodeClaims
	// Entry contains the evidence.
	Entry report.Entry

	isRescuable bool
}

// FindDeletionBlockers returns the NodeClaims and finalizers that block the deletion of class.
func FindDeletionBlockers(run *plan.Run, class *karpenter.NodeClass) (DeletionBlockers, error) {
	nodeClaims, err := run.ListNodeClaimsForClass(class.Name)
	blockers := DeletionBlockers{Class: class, NodeClaims: nodeClaims, Entry: run.NewClassEntry(class)}
	age := run.Now().Sub(class.DeletionTimestamp.Time).Round(time.Second)
	blockers.Entry.Evidence = []string{fmt.Sprintf("deletion was requested %s ago; finalizers: %s", age, strings.Join(class.Finalizers, ", "))}
	if blockers.IsInUse() {
		blockers.Entry.Related = nodeClaims.Refs()
		blockers.Entry.Evidence = append(blockers.Entry.Evidence, "referenced by "+blockers.describeNodeClaims())
		pools, _ := run.Pools() // on error, the rescue lists them again and reports
		if rescueErr := CheckRescuable(class, pools); rescueErr != nil {
			blockers.Entry.Evidence = append(blockers.Entry.Evidence, "a rescue would be refused: "+rescueErr.Error())
		} else {
			blockers.isRescuable = true
		}
	} else {
		blockers.Entry.Evidence = slices.Concat(blockers.Entry.Evidence, []string{"no NodeClaim references the class"}, DescribeOrphanedResources(class))
	}
	return blockers, err
}

// CheckRescuable returns an error if class cannot be rescued. It ignores the pools of other classes.
func CheckRescuable(class *karpenter.NodeClass, pools []*karpenter.NodePool) error {
	if kube.IsIgnored(class) {
		return kube.ErrIgnored
	}
	if otherFinalizers := kube.FinalizersExcept(class, karpenter.ClassFinalizer); len(otherFinalizers) > 0 {
		return fmt.Errorf("EC2NodeClass %s also has the finalizer %s, which nodemedic does not remove", class.Name, strings.Join(otherFinalizers, ", "))
	}
	for _, pool := range pools {
		if pool.ClassName() == class.Name && kube.IsIgnored(pool) {
			return fmt.Errorf("NodePool %s cannot be paused, because it is labelled %s=true", pool.Name, kube.IgnoreLabel)
		}
	}
	return nil
}

// IsInUse reports whether any NodeClaim may reference the class.
func (b DeletionBlockers) IsInUse() bool { return len(b.NodeClaims) > 0 }

func (b DeletionBlockers) canRemoveFinalizer() bool {
	return !b.IsInUse() && slices.Contains(b.Class.Finalizers, karpenter.ClassFinalizer)
}

func (b DeletionBlockers) describeNodeClaims() string {
	return fmt.Sprintf("%s (%s)", report.FormatCount(len(b.NodeClaims), "NodeClaim"), b.NodeClaims)
}

func (b DeletionBlockers) joinOtherFinalizers() string {
	return strings.Join(kube.FinalizersExcept(b.Class, karpenter.ClassFinalizer), ", ")
}

// ToProblem returns the Problem that describes the blockers and their remediation.
func (b DeletionBlockers) ToProblem() error {
	entry := b.Entry
	entry.Fix = buildDescribeCommand("ec2nodeclass", b.Class.Name)
	switch {
	case b.IsInUse():
		if b.isRescuable {
			entry.Fix = buildRescueCommand(b.Class.Name)
		}
		return plan.Problemf(entry, report.TerminatingInUse,
			"the class is Terminating and blocked by %s, so its NodePools cannot launch or replace nodes: rescue the class, or delete its NodePools", b.describeNodeClaims())
	case !b.canRemoveFinalizer():
		return plan.Problemf(entry, report.TerminatingHeldByOthers, "the class is Terminating and blocked by the finalizer %s, which nodemedic does not remove", b.joinOtherFinalizers())
	}
	entry.Fix = buildReleaseCommand(b.Class)
	return plan.Problemf(entry, report.TerminatingUnused, "the class is Terminating and unused, but Karpenter has not removed its finalizer")
}

func buildDescribeCommand(kind, name string) string {
	return shell.FormatCommand("kubectl", "describe", kind, name)
}

func buildReleaseCommand(class *karpenter.NodeClass) string {
	return plan.FormatCommand("nodeclass", "release", class.Name)
}

// CheckNotTerminating returns a Problem with the deletion blockers if class is Terminating, and otherwise nil.
func CheckNotTerminating(run *plan.Run, class *karpenter.NodeClass) error {
	if class.DeletionTimestamp == nil {
		return nil
	}
	blockers, err := FindDeletionBlockers(run, class)
	if err != nil {
		return err
	}
	return blockers.ToProblem()
}

// FinalizerRemoval is the removal of Karpenter's finalizer from a Terminating class that no NodeClaim references.
type FinalizerRemoval struct {
	plan.Change
	Class *karpenter.NodeClass
}

// Assess is the scheduled check of a Terminating class.
func Assess(run *plan.Run, class *karpenter.NodeClass) (*FinalizerRemoval, error) {
	// PlanFinalizerRemoval returns the error if the list of Secrets failed.
	if rescue, _ := FindUnfinishedRescue(run, class.Name); rescue != nil {
		return nil, nil // AssessRescues reports this class
	}
	if !run.Settings.NodeClass.ReleaseTerminating {
		return nil, CheckNotTerminating(run, class)
	}
	return PlanFinalizerRemoval(run, class)
}

// PlanFinalizerRemoval returns the FinalizerRemoval for class, or a Problem if the finalizer must stay.
func PlanFinalizerRemoval(run *plan.Run, class *karpenter.NodeClass) (*FinalizerRemoval, error) {
	if class.DeletionTimestamp == nil {
		return nil, plan.Problemf(run.NewClassEntry(class), report.NotTerminating, "EC2NodeClass %s is not Terminating, so its finalizer is not removed", class.Name)
	}
	blockers, err := FindDeletionBlockers(run, class)
	if err != nil {
		return nil, err
	}
	if !blockers.canRemoveFinalizer() {
		return nil, blockers.ToProblem()
	}
	entry := blockers.Entry
	rescue, err := FindUnfinishedRescue(run, class.Name)
	if err != nil {
		return nil, err
	}
	if rescue != nil {
		entry.Fix = shell.FormatCommand("kubectl", "delete", "secret", "-n", kube.OwnNamespace, rescue.SecretName)
		return nil, plan.Problemf(entry, report.RescueUnfinished, "an unfinished rescue would recreate the class: first delete Secret %s/%s", kube.OwnNamespace, rescue.SecretName)
	}
	message := strings.Join(append([]string{"removes Karpenter's finalizer, because no NodeClaim references the class"}, DescribeOrphanedResources(class)...), "; ")
	if otherFinalizers := blockers.joinOtherFinalizers(); otherFinalizers != "" {
		message += "; deletion is still blocked by " + otherFinalizers
	}
	entry.Fix, entry.Diff = buildReleaseCommand(class), "- metadata.finalizers: "+karpenter.ClassFinalizer+"\n"
	return &FinalizerRemoval{plan.Change{Entry: entry, Action: report.ClassReleased, Reason: report.TerminatingUnused, Message: message}, class}, nil
}

// DescribeOrphanedResources lists the resources that Karpenter's finalizer would have deleted. An instance profile named in the
// spec belongs to the user and is excluded.
func DescribeOrphanedResources(class *karpenter.NodeClass) []string {
	if class.Status.InstanceProfile == "" || class.Spec["instanceProfile"] != nil {
		return nil
	}
	return []string{"instance profile " + class.Status.InstanceProfile + " may be orphaned in IAM"}
}
