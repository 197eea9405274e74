package report

// The reasons of the doctor. The reaper also reports some of them.
const (
	KarpenterDown         Reason = "KarpenterDown"
	NodesCutOff           Reason = "NodesCutOff"
	LocalVolumeLost       Reason = "LocalVolumeLost"
	PodOnMissingNode      Reason = "PodOnMissingNode"
	PodStuckTerminating   Reason = "PodStuckTerminating"
	VolumeOnMissingNode   Reason = "VolumeOnMissingNode"
	VolumeStuckAttaching  Reason = "VolumeStuckAttaching"
	VolumeStuckDetaching  Reason = "VolumeStuckDetaching"
	VolumeForMissingNode  Reason = "VolumeForMissingNode"
	VolumeWithoutNode     Reason = "VolumeWithoutNode"
	ReleasedPodLeft       Reason = "ReleasedPodLeft"
	NodeNotReady          Reason = "NodeNotReady"
	SilentAndUnknown      Reason = "SilentAndUnknown"
	StuckGoingDown        Reason = "StuckGoingDown"
	ClaimNotLaunched      Reason = "ClaimNotLaunched"
	ClaimNotRegistered    Reason = "ClaimNotRegistered"
	ClaimNotInitialized   Reason = "ClaimNotInitialized"
	InstanceWithoutNode   Reason = "InstanceWithoutNode"
	ClaimWithoutNode      Reason = "ClaimWithoutNode"
	ClaimNeverLaunched    Reason = "ClaimNeverLaunched"
	ClaimNotReleased      Reason = "ClaimNotReleased"
	UnownedNode           Reason = "UnownedNode"
	UnownedInstance       Reason = "UnownedInstance"
	KarpenterRunning      Reason = "KarpenterRunning"
	KarpenterNotInstalled Reason = "KarpenterNotInstalled"
	AutoMode              Reason = "AutoMode"
	AnotherRunAnnounces   Reason = "AnotherRunAnnounces"
)

var doctorReasons = []Definition{
	{KarpenterDown, Critical, "No Karpenter pod is Ready on a live node, so nothing will replace lost nodes.",
		"Get Karpenter running, on a node group or on Fargate."},
	{NodesCutOff, Critical, "Over a fifth of the nodes of the cluster, or of one zone, stopped sending heartbeats at about the same time, and their instances are running.",
		"Check the network, the security groups and the control plane. Do not stop or terminate the instances."},
	{LocalVolumeLost, Critical, "A pod is Pending because its local PersistentVolume is on a node that no longer exists.",
		"Delete the PersistentVolumeClaim and the pod. That discards the volume's data, so restore it from a replica or a backup."},
	{PodOnMissingNode, High, "The pod is bound to a Node that no longer exists.",
		"Once its machine has stopped, force-delete the pod, and remove any finalizer that the evidence names."},
	{PodStuckTerminating, High, "The pod still exists two minutes after its grace period ended.",
		"Fix the controller of the finalizer that the evidence names, or find why the kubelet cannot stop the pod."},
	{VolumeOnMissingNode, High, "A VolumeAttachment names a Node that no longer exists, and its machine may still be running.",
		"Stop or terminate the machine. If the VolumeAttachment stays, delete it."},
	{VolumeStuckAttaching, High, "The volume has been attaching for two minutes.",
		"Fix the error that the CSI driver reports. With no error, check that its controller runs."},
	{VolumeStuckDetaching, High, "The volume has been detaching for two minutes.",
		"Fix the error that the CSI driver reports. With no error, check that its controller runs."},
	{VolumeForMissingNode, High, "A PersistentVolumeClaim waits for a volume to be provisioned for a Node that no longer exists.",
		"Remove its `selected-node` annotation, so that the scheduler chooses again."},
	{VolumeWithoutNode, High, "A pod has been Pending for ten minutes, and no node matches its volume's node affinity, such as its zone.",
		"Let a NodePool or a node group launch a node there."},
	{NodeNotReady, High, "The kubelet sends heartbeats, and the Node has not been Ready for two minutes. A new Node has ten minutes.",
		"Fix the cause that the kubelet reports, or drain the node and replace it."},
	{SilentAndUnknown, High, "The Node has sent no heartbeat for two minutes, and its providerID is empty or names no EC2 instance.",
		"Check the machine yourself. If it no longer exists, delete the Node."},
	{StuckGoingDown, High, "The instance has been `shutting-down` or `stopping` for 15 minutes.",
		"Drain its node. Force a stop that hangs, and ask AWS Support about a termination that does."},
	{ClaimNotLaunched, High, "The NodeClaim is three minutes old, and has no instance.",
		"Fix the cause that Karpenter reports, such as a quota or a lack of capacity."},
	{ClaimNotRegistered, High, "The NodeClaim is ten minutes old, and its instance has not joined the cluster.",
		"Read the instance's console output, and check its role, its security groups and its `userData`."},
	{ClaimNotInitialized, High, "The NodeClaim is 15 minutes old, and its Node still lacks readiness or a resource, or has a startup taint.",
		"Fix the cause that Karpenter reports."},
	{ReleasedPodLeft, Medium, "A drain released the pod from its ReplicaSet, and it was due to be evicted or restored over two minutes ago.",
		"Drain its node again, which finishes the release. Then find why the drainer's schedule did not."},
	{InstanceWithoutNode, Medium, "An Auto Scaling group's instance has run for 15 minutes, and has no Node.",
		"Read its console output, and check its role, its security groups and its `userData`."},
	{ClaimWithoutNode, Medium, "The NodeClaim's instance exists, and its Node has been deleted.",
		"Restart the kubelet, which registers again. Or delete the NodeClaim, which terminates the instance."},
	{ClaimNeverLaunched, Medium, "The NodeClaim never had an instance, and has been deleting for 15 minutes.",
		"Run `nodemedic reap nodeclaim/NAME --approve`, which removes its finalizer if EC2 has no instance for it."},
	{ClaimNotReleased, Medium, "An operator named a NodeClaim that may still have an instance, or that Karpenter may still finalize.",
		"Follow the instruction in the message."},
	{UnownedNode, Low, "Karpenter launched the instance, it is a node, and no NodeClaim names it.",
		"Drain it, and then terminate it."},
	{UnownedInstance, Low, "Karpenter launched the instance, and neither a NodeClaim nor a Node names it.",
		"Terminate it."},
	{KarpenterRunning, Info, "A Karpenter pod is Ready on a live node.", ""},
	{KarpenterNotInstalled, Info, "The cluster has no Karpenter, and nothing that needs it.", ""},
	{AutoMode, Info, "EKS Auto Mode manages this, so nodemedic does not.", ""},
	{AnotherRunAnnounces, Info, "Two scheduled runs overlapped. One publishes its announcements, and the next run publishes any that remain.", ""},
}
