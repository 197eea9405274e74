package report

// The reasons common to all jobs.
const (
	Error            Reason = "Error"
	OutOfTime        Reason = "OutOfTime"
	Cancelled        Reason = "Cancelled"
	BadInput         Reason = "BadInput"
	Unhandled        Reason = "Unhandled"
	WrongFunction    Reason = "WrongFunction"
	DryRunIsSet      Reason = "DryRunIsSet"
	NoSuchCluster    Reason = "NoSuchCluster"
	NotAnnounced     Reason = "NotAnnounced"
	WorkloadsNotTold Reason = "WorkloadsNotTold"
	ChatNotTold      Reason = "ChatNotTold"
	Truncated        Reason = "Truncated"
	OtherAccount     Reason = "OtherAccount"
	OtherRegion      Reason = "OtherRegion"
	OtherCluster     Reason = "OtherCluster"
	OfNoInterest     Reason = "OfNoInterest"
	NoMatch          Reason = "NoMatch"
	Ignored          Reason = "Ignored"
	Overtaken        Reason = "Overtaken"
)

var runReasons = []Definition{
	{Error, High, "A call failed, and the message has its error.",
		"Fix the cause in the message. The work is retried."},
	{OutOfTime, High, "The run reached its deadline before this work was done.",
		"The next run resumes the work. If it recurs, raise `memory_size`, which also increases CPU."},
	{Cancelled, High, "An operator interrupted the command before this work was done.",
		"Run the command again."},
	{BadInput, High, "The payload or the request is malformed.",
		"Correct the field in the message."},
	{Unhandled, High, "The function owns this kind of event or request, and has no handler for it.",
		"Report it as a bug."},
	{WrongFunction, High, "An operator sent the request to a function that does not handle it.",
		"Send it to the function that the message names."},
	{DryRunIsSet, High, "An operator requested a change, and `DRY_RUN` suppressed it.",
		"Unset `DRY_RUN`, or request a dry run."},
	{NoSuchCluster, Critical, "EKS has no cluster of this name in this account and region.",
		"Correct `CLUSTER_NAME`, or remove the deployment."},
	{NotAnnounced, Medium, "The change was made, but its Kubernetes Event or its outcome event was not sent.",
		"Check that the bus in `EVENT_BUS_NAME` exists, and that the role may publish to it."},
	{WorkloadsNotTold, Low, "Pods were removed, but their workloads did not all get a Kubernetes Event.",
		"Apply the RBAC of the version that is deployed."},
	{ChatNotTold, Low, "The chat notice was not published.",
		"Check that the bus in `EVENT_BUS_NAME` exists, and that the role may publish to it and create Events."},
	{Truncated, Info, "Some entries exceeded the response size limit.",
		"Read them in the function's log."},
	{OtherAccount, Info, "The event is from another AWS account, so it was refused.",
		"Replay it against the cluster that it belongs to."},
	{OtherRegion, Info, "The event is from another region, so it was refused.",
		"Replay it against the cluster that it belongs to."},
	{OtherCluster, Info, "The instance or the event belongs to another cluster.", ""},
	{OfNoInterest, Info, "The event requires no action.", ""},
	{NoMatch, Info, "No Node matches the label selector, so nothing was done.", ""},
	{Ignored, Info, "The object is labelled `nodemedic.io/ignore=true`.",
		"Remove the label, if nodemedic should manage the object."},
	{Overtaken, Info, "The object was deleted, recreated or labelled `nodemedic.io/ignore=true` before the write.", ""},
}
