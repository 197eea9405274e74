package report

// The reasons about EC2NodeClasses.
const (
	StaleClusterCIDR        Reason = "StaleClusterCIDR"
	AuthCheckFailed         Reason = "AuthCheckFailed"
	KarpenterSilent         Reason = "KarpenterSilent"
	NotReady                Reason = "NotReady"
	TerminatingInUse        Reason = "TerminatingInUse"
	TerminatingUnused       Reason = "TerminatingUnused"
	TerminatingHeldByOthers Reason = "TerminatingHeldByOthers"
	RescueUnfinished        Reason = "RescueUnfinished"
	AMIUnavailable          Reason = "AMIUnavailable"
	NodesNotJoining         Reason = "NodesNotJoining"
	AMIRefused              Reason = "AMIRefused"
	AMIRejected             Reason = "AMIRejected"
	AMIReverted             Reason = "AMIReverted"
	ParameterUnusable       Reason = "ParameterUnusable"
	HistoryUnreadable       Reason = "HistoryUnreadable"
	DisruptionPaused        Reason = "DisruptionPaused"
	BadManifest             Reason = "BadManifest"
	FollowsParameter        Reason = "FollowsParameter"
	NoWayBack               Reason = "NoWayBack"
	NotTerminating          Reason = "NotTerminating"
	NotFound                Reason = "NotFound"
	ManifestApplied         Reason = "ManifestApplied"
	AMISet                  Reason = "AMISet"
	AMIFollowed             Reason = "AMIFollowed"
	AMIProven               Reason = "AMIProven"
	AMISoaking              Reason = "AMISoaking"
	AMIOverridden           Reason = "AMIOverridden"
	RollbackRequested       Reason = "RollbackRequested"
	RescuedInUse            Reason = "RescuedInUse"
	DisruptionResumed       Reason = "DisruptionResumed"
	Unchanged               Reason = "Unchanged"
	AlreadyDone             Reason = "AlreadyDone"
	NothingToHeal           Reason = "NothingToHeal"
	AliasNotFound           Reason = "AliasNotFound"
	RollHeld                Reason = "RollHeld"
	Placeholder             Reason = "Placeholder"
	AMIChanged              Reason = "AMIChanged"
	AMIRecorded             Reason = "AMIRecorded"
	AMIStatus               Reason = "AMIStatus"
	NotAClass               Reason = "NotAClass"
	NothingToDo             Reason = "NothingToDo"
	Undecodable             Reason = "Undecodable"
)

// Karpenter's condition reasons for an EC2NodeClass, spelled as Karpenter spells them.
const (
	AMINotFound                 Reason = "AMINotFound"
	UnsupportedAlias            Reason = "UnsupportedAlias"
	SubnetsNotFound             Reason = "SubnetsNotFound"
	SecurityGroupsNotFound      Reason = "SecurityGroupsNotFound"
	PlacementGroupNotFound      Reason = "PlacementGroupNotFound"
	InstanceProfileNotFound     Reason = "InstanceProfileNotFound"
	TagValidationFailed         Reason = "TagValidationFailed"
	UserDataSizeLimitExceeded   Reason = "UserDataSizeLimitExceeded"
	ClusterCIDRResolutionFailed Reason = "ClusterCIDRResolutionFailed"
)

// The changes made to EC2NodeClasses and NodePools.
const (
	ClassCreated    Action = "NodeClass Created"
	ClassPatched    Action = "NodeClass Patched"
	ClassAMIProven  Action = "NodeClass AMI Proven"
	ClassAMIChanged Action = "NodeClass AMI Changed"
	ClassRolledBack Action = "NodeClass Rolled Back"
	ClassHealed     Action = "NodeClass Healed"
	ClassReleased   Action = "NodeClass Released"
	ClassRescued    Action = "NodeClass Rescued"
	PoolPatched     Action = "NodePool Patched"
)

var classReasons = []Definition{
	{StaleClusterCIDR, High, "The class is not Ready because Karpenter once failed to call `eks:DescribeCluster`.",
		"Run `nodemedic nodeclass heal`."},
	{AuthCheckFailed, High, "The class is not Ready because Karpenter has cached an IAM denial.",
		"Correct Karpenter's IAM policy, and run `nodemedic nodeclass heal`."},
	{KarpenterSilent, High, "Karpenter has not reconciled the class's Ready condition.",
		"Check that Karpenter is running, and read its log."},
	{NotReady, High, "The class is not Ready, so its NodePools cannot launch nodes.",
		"Correct the cause that its conditions name."},
	{AMINotFound, High, "The class is not Ready because its `amiSelectorTerms` match no available AMI.",
		"Correct the terms, or run `nodemedic nodeclass set-ami`."},
	{UnsupportedAlias, High, "The class is not Ready because its alias's family has no AMIs for this Kubernetes version.",
		"Apply a manifest with another AMI family."},
	{SubnetsNotFound, High, "The class is not Ready because its `subnetSelectorTerms` match no subnet.",
		"Correct the terms, or the subnets' tags."},
	{SecurityGroupsNotFound, High, "The class is not Ready because its `securityGroupSelectorTerms` match no security group.",
		"Correct the terms, or the groups' tags."},
	{PlacementGroupNotFound, High, "The class is not Ready because its placement group does not exist.",
		"Create the group, or correct the selector."},
	{InstanceProfileNotFound, High, "The class is not Ready because its instance profile does not exist.",
		"Create the profile, or correct its name."},
	{TagValidationFailed, High, "The class is not Ready because its tags include one that Karpenter reserves.",
		"Remove that tag."},
	{UserDataSizeLimitExceeded, High, "The class is not Ready because its `userData`, with what Karpenter adds, is over EC2's limit.",
		"Shorten the `userData`."},
	{ClusterCIDRResolutionFailed, High, "The class is not Ready because Karpenter cannot call `eks:DescribeCluster`.",
		"Correct Karpenter's IAM policy or network access. It then recovers automatically."},
	{TerminatingInUse, High, "The class is Terminating and NodeClaims refer to it, so its pools can neither launch nor replace nodes.",
		"Run `nodemedic nodeclass rescue`, or delete its pools."},
	{TerminatingUnused, High, "The class is Terminating, and no NodeClaim refers to it.",
		"Run `nodemedic nodeclass release`."},
	{TerminatingHeldByOthers, High, "The class is Terminating, and a finalizer that is not Karpenter's blocks its deletion.",
		"Repair that finalizer's controller."},
	{RescueUnfinished, High, "A rescue was interrupted, and the class's backup is in a Secret.",
		"The schedule finishes it, and so does `nodemedic nodeclass rescue`."},
	{AMIUnavailable, High, "The class's AMI was deregistered or disabled, so no new node can launch.",
		"Run `nodemedic nodeclass set-ami`."},
	{AliasNotFound, High, "The class's alias names a version that AWS has not published for the cluster's Kubernetes version.",
		"Set a version that exists, where the class is defined or with `nodemedic nodeclass set-ami`."},
	{NodesNotJoining, High, "Nodes on a new AMI do not register, or do not initialize.",
		"Run `nodemedic nodeclass rollback`, or commit the previous terms from the evidence to git."},
	{AMIRefused, High, "The AMI or the alias is not available, or does not match the cluster's Kubernetes version or the class's family, architectures or accelerators.",
		"Choose AMIs that pass the check that the message names."},
	{AMIRejected, High, "A followed parameter names an AMI that was rolled back.",
		"Publish another AMI, or override the rejection with `nodemedic nodeclass set-ami`."},
	{AMIReverted, High, "Another field manager overwrote the class's AMIs, so following has stopped.",
		"Configure that manager to ignore the AMI fields, and run `nodemedic nodeclass set-ami`."},
	{ParameterUnusable, High, "A followed parameter is missing, or does not contain an AMI id or an alias.",
		"Correct the parameter."},
	{HistoryUnreadable, High, "The annotation `nodemedic.io/ami-history` is invalid, or from a later release.",
		"Run `nodemedic nodeclass set-ami`, which resets it."},
	{Undecodable, Medium, "The object has a field that cannot be decoded, such as a timestamp with a lowercase `t`. Other objects are still processed.",
		"Correct the field that the evidence names."},
	{DisruptionPaused, Medium, "A rescue has paused the pool's disruption, and it cannot resume yet.",
		"The schedule resumes it."},
	{RollHeld, Low, "Nodes on an old AMI are not replaced, because of a disruption budget of zero, a `do-not-disrupt` annotation or a PodDisruptionBudget.",
		"Remove the blockers in the evidence when those nodes may be replaced."},
	{Placeholder, High, "The manifest has an unsubstituted variable such as `${CLUSTER_NAME}`. A new class is still created, with a warning.",
		"Pass the manifest through `envsubst`."},
	{BadManifest, High, "The manifest cannot be parsed, or exceeds a limit.",
		"Correct what the message names."},
	{FollowsParameter, High, "The manifest changes the AMI family of a class that follows a parameter.",
		"Apply it once without the annotation `nodemedic.io/ami-parameter`."},
	{NoWayBack, High, "No previous AMIs are recorded, or the last change was not nodemedic's.",
		"Name the AMIs with `nodemedic nodeclass set-ami`."},
	{NotTerminating, Medium, "The class is not being deleted, so there is nothing to release or rescue.", ""},
	{NotFound, High, "The cluster has no object of that name.",
		"Correct the name."},
	{ManifestApplied, Info, "The class was created or updated from a manifest.", ""},
	{AMISet, Info, "The class's AMIs were set at an operator's request.", ""},
	{AMIFollowed, Info, "The class was updated to the AMIs that its parameters specify.", ""},
	{AMIProven, Info, "A node has initialized on the new AMI, which ends automatic rollback.", ""},
	{AMIChanged, Info, "Another field manager or Karpenter changed the class's AMIs. The evidence has the previous terms.", ""},
	{AMIRecorded, Info, "The class's AMI history was updated. Its spec is unchanged.", ""},
	{AMIStatus, Info, "The entry's `roll` field has the progress of the class's AMI rollout.", ""},
	{NotAClass, Info, "The manifest has objects of other kinds, which were not applied.", "Apply them with `kubectl`."},
	{AMISoaking, Info, "The class is updated to a new AMI when `AMI_SOAK_TIME` has passed.", ""},
	{AMIOverridden, Info, "The class keeps the AMIs that an operator set, until its parameters change.", ""},
	{RollbackRequested, Info, "The class was rolled back at an operator's request.", ""},
	{RescuedInUse, Info, "The Terminating class was deleted and recreated.", ""},
	{DisruptionResumed, Info, "The pool's disruption, which a rescue had paused, was resumed.", ""},
	{Unchanged, Info, "The class already has the requested state.", ""},
	{AlreadyDone, Info, "A concurrent run already made the same change.", ""},
	{NothingToHeal, Info, "The class has no failed condition.", ""},
	{NothingToDo, Info, "The event requires no change to any class.", ""},
}
