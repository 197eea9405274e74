package mutate

const (
	fenceRuleTest      = "shared/fence TestEvaluate"
	fenceCountsTest    = "shared/fence TestCountNodes"
	fenceGuardTest     = "tests/fencer TestGuardPreventsTermination/"
	fenceCancelTest    = "tests/fencer TestHeartbeatOrVetoAtAnyStepCancelsTermination/"
	fenceOutageTest    = "tests/fencer TestOutageIsOneFindingAndNoTermination/"
	fenceDetectionTest = "tests/fencer TestDetectionIsReset/"
	fenceConfirmTest   = "tests/fencer TestPassingStatusChecksRequireConfirmationAfterTwoMinutes"
)

// fencerGuards are the preconditions of a termination.
var fencerGuards = []mutation{
	{"fence: opt-out", "fence/rule.go", "case o.IsOptedOut:", "case false:", fenceGuardTest + "NodeClaim opted out"},
	forceFalse("fence: instance is running", "fence/rule.go", "o.State != instance.Running", fenceRuleTest),
	forceFalse("fence: no reboot in progress", "fence/rule.go", "now.Before(o.RebootDeadline)", fenceGuardTest+"Karpenter is rebooting"),
	forceFalse("fence: heartbeat time is known", "fence/rule.go", "o.LastHeartbeatTime.IsZero()", fenceRuleTest),
	forceFalse("fence: launch time is known", "fence/rule.go", "o.LaunchTime.IsZero()", fenceRuleTest),
	forceFalse("fence: node counts are known", "fence/rule.go", "o.Zone.Total == 0", fenceRuleTest),
	{"fence: blockers are known", "fence/rule.go", "if o.Blockers == nil {", "if false {", fenceRuleTest},
	{"fence: heartbeat age counts from the last start", "fence/rule.go", "maxTime(o.LastHeartbeatTime, o.LaunchTime)", "o.LastHeartbeatTime", fenceRuleTest},
	{"fence: minimum heartbeat age", "fence/rule.go", "o.UnresponsiveSince().Add(minUnresponsiveDuration)", "o.UnresponsiveSince()", fenceRuleTest},
	{"fence: minimum duration of a failing check", "fence/rule.go", "impairedSince.Add(minImpairedDuration)", "impairedSince", fenceRuleTest},
	{"fence: check is still failing", "fence/rule.go", "check.IsImpaired() &&", "", fenceRuleTest},
	{"fence: FENCE_AFTER", "fence/rule.go", "case !exceedsFenceAfter:", "case !exceedsFenceAfter && false:", "tests/fencer TestOperatorRequestSkipsOnlyTheConfirmation"},
	{"fence: confirmation by a second run", "fence/rule.go", "isConfirmed || o.IsOperatorRequest", "isConfirmed || true", fenceConfirmTest},
	{"fence: confirmation delay", "fence/rule.go", "now.Sub(o.FirstDetectionTime) >= confirmationDelay", "true", fenceConfirmTest},
	{"fence: heartbeat resets a detection", "fence/state.go", "d.UnresponsiveSince.Equal(unresponsiveSince)", "true", fenceDetectionTest + "by a heartbeat"},
	{"fence: outage resets a detection", "fence/state.go", "s.Detections = detections", "s.Detections = append(s.Detections, detections...)", fenceDetectionTest + "by an outage"},
	forceFalse("fence: cluster outage", "fence/rule.go", "limit.IsOutage(o.Cluster.Unresponsive, o.Cluster.Total)", fenceOutageTest+"cluster"),
	forceFalse("fence: zone outage", "fence/rule.go", "limit.IsOutage(o.Zone.Unresponsive, o.Zone.Total)", fenceOutageTest+"zone"),
	{"fence: failed lookup counts as unresponsive", "fence/counts.go", "lookup.Errors[id] == nil", "true", "tests/fencer TestInstanceOfUnknownStateIsEvidenceOfOutage"},
	{"fence: recently unlisted instance counts as unresponsive", "fence/counts.go", "now.Sub(lastHeartbeatTime) >= terminatedVisibility", "true", fenceCountsTest},
	{"fence: offline instances are not in the total", "fence/counts.go", "continue", "isStale = false", "tests/fencer TestStoppedInstancesDoNotConcealOutage"},
	forceFalse("fence: veto marker on the Node", "cluster/veto/veto.go", "len(target.Markers) > 0", fenceGuardTest+"do-not-repair on Node"),
	forceFalse("fence: veto marker on the NodeClaim", "cluster/veto/markers.go", "nodeClaim != nil", fenceGuardTest+"do-not-repair on NodeClaim"),
	forceFalse("fence: zonal shift", "fence/observe.go", "veto.HasZonalShiftTaint(n.Node)", fenceGuardTest+"zonal shift taint on another Node of the zone"),
	{"fence: Auto Mode instance", "cluster/veto/veto.go", "case target.Managed:", "case false:", fenceGuardTest + "Auto Mode instance"},
	forceFalse("fence: owner tag", "cluster/veto/veto.go", `target.Tags[ownerTag] != "owned"`, fenceGuardTest+"missing owner tag"),
	forceFalse("fence: replacement exists", "cluster/veto/veto.go", "!target.HasNodeClaim", fenceGuardTest+"no replacement"),
	forceFalse("fence: termination protection", "cluster/veto/veto.go", "blockers.HasTerminationProtection", fenceGuardTest+"termination protection"),
	forceFalse("fence: stop protection", "cluster/veto/veto.go", "blockers.HasStopProtection", fenceGuardTest+"stop protection"),
	forceFalse("fence: unmounted local volume", "cluster/volume/bound.go", "IsPinnedToNode(pv, node)", fenceGuardTest+"unmounted local volume"),
	forceFalse("fence: mounted local volume", "cluster/volume/bound.go", "IsLocal(pv, node)", fenceGuardTest+"mounted local volume"),
	forceFalse("fence: pod opt-out", "cluster/veto/veto.go", "kube.IsIgnored(p)", fenceGuardTest+"pod opted out"),
	forceFalse("fence: Lease exists", "fence/observe.go", "!hasLease[c.Node.Name]", fenceGuardTest+"no Lease"),
	{"fence: heartbeat from any Node of the instance", "fence/observe.go", "maxTime(members[n.ID].lastHeartbeatTime, n.LastHeartbeatTime)",
		"cmp.Or(members[n.ID].lastHeartbeatTime, n.LastHeartbeatTime)", fenceGuardTest + "heartbeat under another Node name"},
	{"fence: NodeClaim is readable", "fence/observe.go", "return m.NodeClaimErr != nil", "return false", "tests/fencer TestUnreadableNodeClaimPreventsTermination"},
	forceFalse("fence: state version is known", "fence/state.go", "stored.Version != stateVersion", "tests/fencer TestFailedReadPreventsTermination/unknown state version"),
	forceFalse("fence: hourly limit", "fence/state.go", "len(others) >= maxPerHour", "tests/fencer TestHourlyLimitAppliesAcrossRunsAndRequests"),
	{"fence: IAM dry run precedes the reservation", "fence/terminate.go", "f.AWS.DryRunTerminateInstance(ctx, c.ID)", "nil", "tests/fencer TestDeniedTerminationConsumesNoReservation"},
	forceFalse("fence: status update cancels", "fence/terminate.go", "heartbeat.HasStatusUpdateSince(c.Node, current)", fenceCancelTest+"status update before patch nodes"),
	{"fence: late veto cancels", "fence/terminate.go", "veto.Find(target); isVetoed", "veto.Find(target); isVetoed && false", fenceCancelTest + "NodeClaim veto before patch nodes"},
	forceFalse("fence: late opt-out cancels", "fence/terminate.go", "current.IsIgnored()", fenceCancelTest+"NodeClaim opt-out before patch nodes"),
	forceFalse("fence: Lease renewal cancels", "fence/terminate.go", "heartbeat.LeaseRenewTime(lease).After(c.observation.LastHeartbeatTime)", fenceCancelTest+"Lease renewal before patch nodes"),
	{"fence: maximum age of the Lease read", "fence/terminate.go", "context.WithTimeout(ctx, leaseMaxAge)", "context.WithCancel(ctx)", "tests/fencer TestStaleLeaseReadPreventsTermination"},
}
