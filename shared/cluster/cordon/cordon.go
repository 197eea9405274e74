// Package cordon cordons and uncordons a Node, and records the reason on the Node.
package cordon

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/nodemedic/nodemedic/shared/client/kube"
)

// Annotation contains a Record as JSON. It is a stored format: later versions must continue to read it.
const Annotation = "nodemedic.io/cordon"

// Reason is why nodemedic cordoned a Node, which determines when the cordon expires.
type Reason string

// The reasons for a cordon.
const (
	ForReaping       Reason = "reaping"
	ForStop          Reason = "stopped"
	ForShutdown      Reason = "shutdown"
	ForInterruption  Reason = "interruption"
	ForLifecycleHook Reason = "lifecycle-hook"
	ForMaintenance   Reason = "maintenance"
	ForRebalance     Reason = "rebalance"
	ForPlannedDrain  Reason = "planned-drain"
)

// IsExpiredByDrainer is true for the reasons whose expiry only AWS can confirm, which the drainer's schedule checks.
func (r Reason) IsExpiredByDrainer() bool {
	return r == ForLifecycleHook || r == ForMaintenance || r == ForRebalance
}

// servesTraffic is false for the reasons that imply that the instance is not running.
func (r Reason) servesTraffic() bool { return r != ForReaping && r != ForStop }

// A drain is stored on the same Node as its cordon. Package state defines the annotation's format.
const (
	DrainAnnotation = "nodemedic.io/drain"
	// DrainLabel lets one list request select every stored drain. Its value is DrainActive or DrainFinished.
	DrainLabel    = "nodemedic.io/drain"
	DrainActive   = "active"
	DrainFinished = "finished"
	// ActiveDrainSelector selects the Nodes whose stored drain is unfinished.
	ActiveDrainSelector = DrainLabel + "=" + DrainActive
)

// IsDraining reports whether the Node has a stored drain that is unfinished.
func IsDraining(node metav1.Object) bool { return node.GetLabels()[DrainLabel] == DrainActive }

// Record is the value of Annotation.
type Record struct {
	Reason   Reason    `json:"reason"`
	At       time.Time `json:"at"`
	Deadline time.Time `json:"deadline,omitzero"` // only for ForInterruption
	// SkipExclusion omits the label that excludes the Node from load balancers. It is not stored.
	SkipExclusion bool `json:"-"`
}

// GetRecord returns the Record on node. found is false if it is missing or malformed.
func GetRecord(node metav1.Object) (record Record, found bool) {
	text, found := node.GetAnnotations()[Annotation]
	return record, found && json.Unmarshal([]byte(text), &record) == nil
}

// Apply returns the patch function that cordons a Node, stores record, and for a drain excludes the Node from load
// balancers. It does not overwrite a cordon or an exclusion that another manager has set.
func Apply(record Record) func(*corev1.Node) *kube.Patch {
	record.At, record.Deadline = record.At.UTC().Truncate(time.Second), record.Deadline.UTC()
	return func(node *corev1.Node) *kube.Patch {
		var patch kube.Patch
		if !node.Spec.Unschedulable {
			patch.Spec = json.RawMessage(`{"unschedulable":true}`)
		}
		if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; !excluded && record.Reason.servesTraffic() && !record.SkipExclusion {
			patch.Metadata.Labels = map[string]*string{corev1.LabelNodeExcludeBalancers: new(kube.FieldManager)}
		}
		stored, hasRecord := GetRecord(node)
		isInEffect := hasRecord && node.Spec.Unschedulable
		switch {
		case isInEffect && record.takesPrecedenceOver(stored), !isInEffect && (patch.Spec != nil || patch.Metadata.Labels != nil):
			patch.Metadata.Annotations = map[string]*string{Annotation: new(string(kube.MustMarshalJSON(record)))}
		case patch.Metadata.Labels == nil:
			return nil
		}
		return &patch
	}
}

// takesPrecedenceOver reports whether the cordon for r must last longer than the cordon for other.
func (r Record) takesPrecedenceOver(other Record) bool {
	switch {
	case other.Reason == ForPlannedDrain:
		return false
	case r.Reason == ForPlannedDrain:
		return true
	case r.Reason.IsExpiredByDrainer() != other.Reason.IsExpiredByDrainer():
		return r.Reason.IsExpiredByDrainer() // the drainer removes it only after every cause has expired
	}
	return r.Deadline.After(other.Deadline)
}

// Remove reverses Apply, but no later change by another manager. It also deletes a finished drain record.
// An unfinished record is kept, since the drainer may have pods to restore.
func Remove(node *corev1.Node) *kube.Patch {
	if _, hasRecord := GetRecord(node); !hasRecord {
		return nil
	}
	patch := kube.Patch{Metadata: kube.MetadataPatch{Annotations: map[string]*string{Annotation: nil}, Labels: map[string]*string{}}}
	if node.Labels[DrainLabel] == DrainFinished {
		patch.Metadata.Labels[DrainLabel], patch.Metadata.Annotations[DrainAnnotation] = nil, nil
	}
	if node.Labels[corev1.LabelNodeExcludeBalancers] == kube.FieldManager {
		patch.Metadata.Labels[corev1.LabelNodeExcludeBalancers] = nil
	}
	if IsManagedByNodemedic(node) {
		patch.Spec = json.RawMessage(`{"unschedulable":null}`)
	}
	return &patch
}

// IsManagedByNodemedic reports whether only nodemedic manages spec.unschedulable, according to managedFields.
// Annotation is not proof: an operator may have uncordoned the Node and cordoned it again.
func IsManagedByNodemedic(node *corev1.Node) bool {
	managers := kube.FindFieldManagers(node, fieldpath.MakePathOrDie("spec", "unschedulable"))
	hasOtherManager := slices.ContainsFunc(managers, func(manager metav1.ManagedFieldsEntry) bool { return manager.Manager != kube.FieldManager })
	return node.Spec.Unschedulable && len(managers) > 0 && !hasOtherManager
}
