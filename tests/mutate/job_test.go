package mutate

// jobGuards validate the input of a run, and limit its notices.
var jobGuards = []mutation{
	forceFalse("event: region check", "job/dispatch.go", "e.Region != env.AWS.Region()",
		"tests/cli TestAnEventOfAnotherAccountOrRegionIsRefused/OtherRegion"),
	forceFalse("event: account check", "job/dispatch.go", "e.Account != account()",
		"tests/cli TestAnEventOfAnotherAccountOrRegionIsRefused/OtherAccount"),
	forceFalse("event: dryRun is rejected outside a request", "job/event/invocation.go", "header.DryRun != nil && !header.isRequest()",
		"shared/job/event TestInvalidPayloadIsRejectedWithCause"),
	{"event: a request in an SQS message is rejected", "job/event/invocation.go", "case header.Action != nil:\n",
		"case header.Action != nil:\nreturn Event{Payload: Schedule{}}, nil\n", "shared/job/event TestInvalidMessageDoesNotFailItsBatch"},
	{"request: unknown fields are rejected", "job/event/request.go", "RejectUnknownMembers(true)", "RejectUnknownMembers(false)",
		"shared/job/event TestInvalidPayloadIsRejectedWithCause"},
	forceFalse("request: an empty selector is rejected", "job/event/request.go", "selector.Empty()",
		"tests/cli TestNodesAreNamedAsForKubectl"),
	forceFalse("request: skipped if no target resolves", "job/dispatch.go", "!hasTargets",
		"tests/cli TestDoctorOfOneNode"),
	forceFalse("chat: rate limit", "job/chat.go", "slot > maxNoticesPerPeriod",
		"tests/cli TestChatNoticesAreRateLimited"),
}
