package report

// The reasons of status and history.
const (
	NoDeployment   Reason = "NoDeployment"
	ReaperDisabled Reason = "ReaperDisabled"
	CannotRun      Reason = "CannotRun"
	InDryRun       Reason = "InDryRun"
	NoGoodRun      Reason = "NoGoodRun"
	RuleDisabled   Reason = "RuleDisabled"
	DeadLetters    Reason = "DeadLetters"
	AlarmFiring    Reason = "AlarmFiring"
	LastRunFailed  Reason = "LastRunFailed"
	NotRecorded    Reason = "NotRecorded"
)

var statusReasons = []Definition{
	{NoDeployment, Critical, "The cluster has no deployment in this account and region.",
		"Check the name, the region and the profile, or deploy nodemedic."},
	{ReaperDisabled, Critical, "The reaper is disabled, so the Nodes of terminated instances are not deleted.",
		"Deploy with `reaper_mode` set to `enabled`."},
	{CannotRun, Critical, "The function does not exist, or Lambda has made it inactive or failed.",
		"Fix the cause in the message, and deploy again."},
	{InDryRun, Critical, "The function is deployed in dry run, so it changes nothing.",
		"After reviewing its planned changes in `nodemedic history`, deploy without `dry_run` and with its mode `enabled`."},
	{NoGoodRun, Critical, "No scheduled run of the function has finished without a failure in the last 20 minutes.",
		"If the deployment is new, wait five minutes. Otherwise run `nodemedic check --remote`."},
	{RuleDisabled, Critical, "One of the deployment's EventBridge rules is disabled.",
		"Enable it, and replay the archive for the period in which it was disabled."},
	{DeadLetters, High, "The dead-letter queue contains events that could not be handled.",
		"Run `nodemedic replay --dlq`."},
	{AlarmFiring, High, "One of the deployment's CloudWatch alarms is firing.",
		"Follow the runbook's section for that alarm."},
	{LastRunFailed, Medium, "The function's last scheduled run failed, though a recent one did not.",
		"If it recurs, run `nodemedic check --remote`."},
	{NotRecorded, Low, "A change made with the command was not written to the deployment's log, so `nodemedic history` lacks it.",
		"Allow yourself `logs:CreateLogStream` and `logs:PutLogEvents` on the deployment's log groups."},
}
