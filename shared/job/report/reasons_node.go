package report

// The reasons about nodes and their instances.
const (
	InstanceTerminated   Reason = "InstanceTerminated"
	InstanceDoesNotExist Reason = "InstanceDoesNotExist"
	JustTerminated       Reason = "JustTerminated"
	InstanceStopped      Reason = "InstanceStopped"
	JustStopped          Reason = "JustStopped"
	PartlyReaped         Reason = "PartlyReaped"
	LeftoversRemoved     Reason = "LeftoversRemoved"
	PodHeld              Reason = "PodHeld"
	NotCordoned          Reason = "NotCordoned"
	VolumeNotDetached    Reason = "VolumeNotDetached"
	ScaleDown            Reason = "ScaleDown"
	StuckDeleting        Reason = "StuckDeleting"
	SilentButAlive       Reason = "SilentButAlive"
	AbsenceUnproven      Reason = "AbsenceUnproven"
	NameReused           Reason = "NameReused"
	StillHeard           Reason = "StillHeard"
	ForeignFinalizer     Reason = "ForeignFinalizer"
	OwnsAnotherMachine   Reason = "OwnsAnotherMachine"
	PlaceholderRefused   Reason = "PlaceholderRefused"
	CordonLapsed         Reason = "CordonLapsed"
	Alive                Reason = "Alive"
	NotEC2               Reason = "NotEC2"
	NothingLeft          Reason = "NothingLeft"
)

var nodeReasons = []Definition{
	{InstanceTerminated, Critical, "EC2 reports the instance as terminated, and its node's heartbeat is stale.",
		"The reaper deletes its Node, NodeClaim and pods. Without a deployment, run `nodemedic reap --approve`."},
	{InstanceDoesNotExist, Critical, "EC2 no longer lists the instance, and every guard for an unlisted instance passes.",
		"The reaper deletes its Node, NodeClaim and pods. Without a deployment, run `nodemedic reap --approve`."},
	{JustTerminated, Critical, "The instance is terminated, and its node's last heartbeat is less than 15 seconds old.",
		"The reaper waits until the heartbeat is stale, and then deletes the Node."},
	{InstanceStopped, Critical, "The instance is stopped and its node's heartbeat is stale, so its stateful pods and their volumes are stuck.",
		"The reaper deletes those pods, detaches the volumes and keeps the Node. Without a deployment, run `nodemedic reap --approve`."},
	{JustStopped, Critical, "The instance is stopped, and its node's last heartbeat is less than 15 seconds old.",
		"The reaper waits until the heartbeat is stale, and then detaches the volumes."},
	{PartlyReaped, High, "A reap made some changes and could not finish. Another entry for the same object gives the cause.",
		"The next run resumes it."},
	{PodHeld, High, "A pod of a terminated or stopped instance was marked Failed, and a finalizer blocks its deletion. A StatefulSet cannot replace it yet.",
		"Fix the controller of the finalizer that the evidence names, or remove the finalizer."},
	{VolumeNotDetached, High, "The instance is terminated and its volumes were marked as not in use, but a VolumeAttachment still exists.",
		"Read the CSI controller's log, or delete the VolumeAttachment."},
	{StuckDeleting, High, "The Node or its NodeClaim has been deleting for 15 minutes, and the instance is not terminated.",
		"Resolve the blocker in the evidence: a pod, PodDisruptionBudget, volume or finalizer."},
	{SilentButAlive, High, "The node's heartbeat is stale, and the instance is hung or stopped.",
		"Follow the runbook for a hung instance."},
	{AbsenceUnproven, Medium, "EC2 does not list the instance, but that does not prove that it was terminated. The message names the guard that failed.",
		"Check the instance yourself. If it was terminated, pass it to `nodemedic reap`, or delete the Node."},
	{NameReused, Medium, "A live instance has the name or the address of a terminated instance's Node, so its kubelet may be using that Node.",
		"Drain the node, and replace its instance."},
	{StillHeard, Medium, "The instance is terminated or stopped, but its Node still receives heartbeats.",
		"Find the instance that has adopted the Node, drain it, and replace it."},
	{ForeignFinalizer, Medium, "The instance is terminated, and a finalizer other than Karpenter's blocks the deletion of its Node or NodeClaim.",
		"Fix the finalizer's controller, or list the finalizer in `EXTRA_FINALIZERS`."},
	{OwnsAnotherMachine, Medium, "A NodeClaim owns a Node of another machine, which the garbage collector would delete with it.",
		"Remove the owner reference from that Node."},
	{PlaceholderRefused, Medium, "The API server rejected the placeholder Node, so a deleted Node's volumes stay attached for up to six minutes.",
		"Allow the placeholder in the admission policy or webhook that the message names."},
	{NotCordoned, Medium, "The API server rejected the cordon of a terminated or stopped instance's Node. Its pods were still deleted.",
		"Allow the cordon in the admission policy or webhook that the message names."},
	{LeftoversRemoved, Info, "Pods of a machine that had been reaped already were deleted.", ""},
	{ScaleDown, Info, "Karpenter is terminating a node that has no workload pods, and has two minutes to finish.", ""},
	{CordonLapsed, Info, "The reason for nodemedic's cordon no longer applies, and the node's heartbeat is fresh.", ""},
	{Alive, Info, "The instance exists, and its node is healthy.", ""},
	{NotEC2, Info, "The providerID does not name a plain EC2 instance, as on Fargate or a hybrid node.", ""},
	{NothingLeft, Info, "The cluster has no object of this instance.", ""},
}
