package report

// NodeFenced is the termination of an unresponsive instance.
const NodeFenced Action = "Node Fenced"

// The reasons of the fencer.
const (
	StatusCheckFailed Reason = "StatusCheckFailed"
	SilentTooLong     Reason = "SilentTooLong"
	AwaitingSecondRun Reason = "AwaitingSecondRun"
	TooManySilent     Reason = "TooManySilent"
	FenceLimitReached Reason = "FenceLimitReached"
	NotFenceable      Reason = "NotFenceable"
	NotHung           Reason = "NotHung"
)

var fenceReasons = []Definition{
	{StatusCheckFailed, Critical, "The node has sent no heartbeat for 2 minutes, and an EC2 status check of its running instance has been failing for as long.",
		"The fencer terminates the instance. Without a deployment, run `nodemedic fence --approve`."},
	{SilentTooLong, Critical, "The node has sent no heartbeat for `FENCE_AFTER` while its instance is running, and a second run or an operator has confirmed it.",
		"The fencer terminates the instance. Without a deployment, run `nodemedic fence --approve`."},
	{TooManySilent, Critical, "Over a fifth of the running nodes of the cluster, or of one zone, are unresponsive, so the fencer terminates none of them.",
		"Check the network between the nodes and the control plane, and the health of the zone."},
	{AwaitingSecondRun, High, "The node has sent no heartbeat for `FENCE_AFTER`, and no status check has been failing for long enough.",
		"The fencer terminates the instance two minutes later. To keep it, give its Node the opt-out label."},
	{FenceLimitReached, High, "The instance is unresponsive, and a tenth of the nodes have been fenced in the last hour.",
		"Find out why instances keep failing. Stop this one, so that the reaper detaches its volumes."},
	{NotFenceable, High, "The instance is unresponsive, and a veto forbids its termination, such as `karpenter.sh/do-not-repair`, a zonal shift or a local volume. The message names it.",
		"Remove the veto if it is obsolete, or stop or reboot the instance yourself."},
	{NotHung, Info, "The instance is not running, Karpenter is rebooting it, or its node has not been unresponsive for long enough to be fenced.", ""},
}
