package predict

import (
	"fmt"

	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/cluster/pod"
)

// Describe states why the pod is still on the node, as a line of evidence.
func (d Decision) Describe() string {
	line := "pod " + kube.NamespacedName(d.Pod) + " " + d.describeReason()
	if flag := d.Reason.GetOverrideFlag(); flag != "" {
		line += fmt.Sprintf(" (%s evicts it)", flag)
	}
	return line
}

func (d Decision) describeReason() string {
	switch d.Reason {
	case AwaitsReplacement:
		return "serves until its replacement is ready"
	case AwaitsOverlap:
		return "serves until its ready replacement is available and SURGE_OVERLAP has passed"
	case AwaitsOtherPods:
		return "is evicted after the other pods of the node"
	case AwaitsReturnedPeer:
		return "waits until pod " + d.Detail + " has left a node that is about to be terminated"
	case ReadFailed:
		return "waits for a read that failed: " + d.Detail
	case Protected:
		return "is protected by " + d.Detail
	case NodeProtected:
		return "is on a Node that has the annotation " + d.Detail
	case Unmanaged:
		return "has no controller, so it would not be recreated"
	case LocalVolume:
		return "uses the local PersistentVolume " + d.Detail + ", so it cannot run on another node"
	case EmptyDir:
		return "has an emptyDir volume, whose data would be deleted"
	case SurgeFailed:
		return "is among its workload's last ready pods, and " + d.Detail
	case Ignored:
		return "has the label " + kube.IgnoreLabel + "=true"
	case OptedOut:
		return "tolerates the cordon, and sets " + pod.LastCallKey + " to false"
	case Returned:
		return "was scheduled back to the cordoned node after an eviction"
	case PDBExhausted:
		return "was scheduled back to the node, and PodDisruptionBudget " + d.Detail + " allows no disruption"
	case EvictionRejected:
		return "is " + d.Detail
	}
	return "has not been evicted yet"
}
