package report

// NodeDraining is the action of a drain that has changed the cluster, but has left a workload pod on the node.
const NodeDraining Action = "Node Draining"

// The reasons of the drainer.
const (
	Interrupted          Reason = "Interrupted"
	CapacityBlockEnding  Reason = "CapacityBlockEnding"
	LifecycleHook        Reason = "LifecycleHook"
	MaintenanceDue       Reason = "MaintenanceDue"
	RebalanceRecommended Reason = "RebalanceRecommended"
	Requested            Reason = "Requested"
	GoingDown            Reason = "GoingDown"
	HookCompleted        Reason = "HookCompleted"
	DrainAdvanced        Reason = "DrainAdvanced"
	DrainInProgress      Reason = "DrainInProgress"
	DrainBlocked         Reason = "DrainBlocked"
	DrainUnfinished      Reason = "DrainUnfinished"
	DrainNotCordoned     Reason = "DrainNotCordoned"
	DrainLimitReached    Reason = "DrainLimitReached"
	DrainRefused         Reason = "DrainRefused"
	SurgeFailed          Reason = "SurgeFailed"
	WorkloadUnavailable  Reason = "WorkloadUnavailable"
	MaintenanceDataLoss  Reason = "MaintenanceDataLoss"
	DisruptionOverridden Reason = "DisruptionOverridden"
	KubeletLost          Reason = "KubeletLost"
	MaintenanceScheduled Reason = "MaintenanceScheduled"
	AlreadyDrained       Reason = "AlreadyDrained"
	NoNode               Reason = "NoNode"
	AlreadyDown          Reason = "AlreadyDown"
	Restarted            Reason = "Restarted"
	NotInterruptible     Reason = "NotInterruptible"
	NotConfirmed         Reason = "NotConfirmed"
	OtherHook            Reason = "OtherHook"
	TooLate              Reason = "TooLate"
	FromTheFuture        Reason = "FromTheFuture"
	Hibernating          Reason = "Hibernating"
	UnknownAction        Reason = "UnknownAction"
)

var drainReasons = []Definition{
	{Interrupted, Info, "The drain was caused by a spot or capacity-reservation warning.", ""},
	{CapacityBlockEnding, Info, "The drain was caused by the end of the node's capacity block.", ""},
	{LifecycleHook, Info, "The drain was caused by an Auto Scaling lifecycle hook.", ""},
	{MaintenanceDue, Info, "The drain was caused by EC2's scheduled maintenance.", ""},
	{RebalanceRecommended, Info, "The cordon or drain was caused by a rebalance recommendation.", ""},
	{Requested, Info, "An operator requested the drain.", ""},
	{GoingDown, Info, "The node was cordoned because its instance is stopping or shutting down.", ""},
	{HookCompleted, Info, "The lifecycle hook was completed, so Auto Scaling continues its action on the instance.", ""},
	{DrainAdvanced, Info, "The changes that an unfinished drain has made so far.", ""},
	{DrainInProgress, Info, "The drain is unfinished, and the drainer resumes it. The evidence lists what it waits for.", ""},
	{DrainBlocked, High, "Some pods cannot be evicted, or have waited for 15 minutes.",
		"Unblock the pods that the evidence names. The drainer's schedule then resumes the drain."},
	{DrainUnfinished, High, "The drain timed out, was cancelled or is queued, and the node still has workload pods or attached volumes.",
		"Inspect what the evidence names, and run `nodemedic drain` again."},
	{SurgeFailed, High, "No replacement became ready for the last ready pods of a workload. They were restored and still serve, and nothing retries.",
		"Fix the replacement and run `nodemedic drain` again, or add `--force` to accept the downtime."},
	{MaintenanceDataLoss, High, "EC2 will stop or retire an instance whose node has a local volume or `do-not-disrupt`. Its NodeClaim is not deleted.",
		"Copy the data or finish the work before the event starts, and then delete the NodeClaim."},
	{KubeletLost, High, "The node's kubelet sends no heartbeat, so its evicted pods will stay Terminating.",
		"Terminate the instance, and the reaper deletes the pods."},
	{TooLate, High, "The warning arrived after its deadline. It is a finding if a node of this cluster was not drained as a result.",
		"Check the drainer's throttles and errors, and the account's Lambda concurrency quota."},
	{DrainRefused, Medium, "The drain would lose data or override an owner's veto, so nothing was changed.",
		"Move what the evidence names, or add the flag that it names."},
	{DisruptionOverridden, Medium, "A last call deleted pods despite the PodDisruptionBudget, annotation or admission rule that the evidence names.",
		"Add spare capacity or replicas, so that the workload can move within the notice."},
	{DrainNotCordoned, Medium, "The cluster rejected the cordon or the load-balancer exclusion. A forced drain still moves the pods.",
		"Allow the drainer's patch in the admission policy or webhook that the message names."},
	{MaintenanceScheduled, Low, "EC2 has scheduled maintenance for the instance.",
		"To finish sooner, drain the node and replace its instance."},
	{WorkloadUnavailable, Info, "In a plan: the workload will have no ready pod until a replacement starts. The message gives the cause.", ""},
	{DrainLimitReached, Info, "10% of the nodes are already being drained for this kind of cause.", ""},
	{AlreadyDrained, Info, "The node is cordoned, and has no pod to evict.", ""},
	{NoNode, Info, "The instance or the name is not a node of this cluster.", ""},
	{AlreadyDown, Info, "The instance is already terminated or stopped, so no pod can terminate gracefully.", ""},
	{Restarted, Info, "The instance was started after the event.", ""},
	{NotInterruptible, Info, "The instance's lifecycle does not match the event.", ""},
	{NotConfirmed, Info, "AWS does not confirm the event, so it is stale, duplicated or forged.", ""},
	{OtherHook, Info, "The lifecycle hook is not in `LIFECYCLE_HOOKS`, or its group is not in `AUTO_SCALING_GROUPS`.", ""},
	{FromTheFuture, Info, "The event's time is more than a minute in the future.", ""},
	{Hibernating, Info, "The warning is for a hibernation, which has no notice period.", ""},
	{UnknownAction, Info, "The warning names an action other than `terminate`, `stop` or `hibernate`.", ""},
}
