package report

// The reasons of check and replay.
const (
	Credentials     Reason = "Credentials"
	IAM             Reason = "IAM"
	Network         Reason = "Network"
	TLS             Reason = "TLS"
	Unmapped        Reason = "Unmapped"
	RBAC            Reason = "RBAC"
	PoliciesMissing Reason = "PoliciesMissing"
	NotAdmitted     Reason = "NotAdmitted"
	LowConcurrency  Reason = "LowConcurrency"
	Allowed         Reason = "Allowed"
	NotChecked      Reason = "NotChecked"
	NotDeployed     Reason = "NotDeployed"
	Replayed        Reason = "Replayed"
	ReplayEnded     Reason = "ReplayEnded"
	NotFollowed     Reason = "NotFollowed"
	NotAnEvent      Reason = "NotAnEvent"
	UnknownEvent    Reason = "UnknownEvent"
	StillHidden     Reason = "StillHidden"
	Empty           Reason = "Empty"
	Kept            Reason = "Kept"
)

var commandReasons = []Definition{
	{Credentials, High, "The AWS credentials are missing, wrong or expired.",
		"Log in again, or choose another profile."},
	{IAM, High, "IAM denies a call that the function makes.",
		"Allow the action in the role's policy, and in any permissions boundary or service control policy."},
	{Network, High, "The API server or an AWS service does not respond.",
		"Run inside the VPC, open port 443, or add a NAT gateway or a VPC endpoint."},
	{RBAC, High, "The role lacks Kubernetes permissions, which the evidence lists.",
		"Apply the RBAC of the version that is deployed."},
	{TLS, High, "The certificate is not the cluster's, or not AWS's.",
		"Remove the TLS-intercepting proxy, or update the kubeconfig."},
	{Unmapped, High, "The IAM role is not mapped in the cluster.",
		"Give the role an EKS access entry."},
	{PoliciesMissing, Medium, "An admission policy that confines the functions is not enforced. The functions still work.",
		"Run `kubectl apply -k infra/kubernetes`, from the version that is deployed."},
	{NotAdmitted, High, "An admission policy or webhook denies one of the function's writes, or times out.",
		"Exempt the function's group from the policy or webhook that the evidence names."},
	{LowConcurrency, High, "Lambda would throttle the functions during a burst of spot interruptions.",
		"Ask AWS for a higher quota of concurrent executions, or raise the function's reserved concurrency."},
	{Allowed, Info, "The call or the permission is allowed.", ""},
	{NotChecked, Info, "An earlier error prevented this check.", ""},
	{NotDeployed, Info, "The function is disabled in this deployment.", ""},
	{Replayed, Info, "Events were replayed. From the drainer, it means that a warning came from an archive replay and so drains nothing.", ""},
	{ReplayEnded, High, "EventBridge failed or cancelled the replay of the archive.",
		"Fix the cause in the message, and replay again."},
	{NotFollowed, High, "The archive replay continues, but the command stopped polling its status.",
		"Get its status with `aws events describe-replay`."},
	{NotAnEvent, Medium, "A message in a file or in the dead-letter queue is not an event, so it was not replayed.",
		"Read it. If it is a dead letter, delete it."},
	{UnknownEvent, Medium, "No function handles this event type, so it was not replayed.",
		"Check its `source` and `detail-type`."},
	{StillHidden, Low, "The visibility timeout of the remaining dead letters could not be reset.",
		"Wait for the duration in the message."},
	{Empty, Info, "The dead-letter queue has no visible message.", ""},
	{Kept, Info, "Every dead letter stays in the queue.", ""},
}
