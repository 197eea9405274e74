package mutate

const (
	invalidWarningTest = "tests/drainer TestInvalidWarningIsSkippedWithReason/"
	unrelatedHookTest  = "tests/drainer TestUnconfirmedOrUnrelatedHookEventIsSkipped"
	capacityLabelsTest = "tests/drainer TestWithoutEC2LabelsValidateWarningAndNodeClaimIsKept"
	concurrencyTest    = "tests/drainer TestEvictionConcurrencyIsLimitedAndHangingRequestsFreeTheirSlots/"
	externalCordonTest = "tests/drainer TestExternalCordonAndExclusionAreNeverRemoved/"
	evictionOrderTest  = "shared/drain/predict TestPredictOrdersEvictions"
	refusalTest        = "shared/drain/predict TestPredictRefusesLossInAVoluntaryDrain"
	returnedPodTest    = "shared/drain/predict TestPredictEvictsAReturnedPodOnlyOnce"
	releaseChoiceTest  = "shared/drain/predict TestPredictChoosesWhichPodsToRelease"
	releasedPodTest    = "shared/drain/predict TestPredictFinishesARelease"
	lastCallTimeTest   = "shared/drain/predict TestLastCallAndEvictionTimes"
	surgeBlockerTest   = "shared/drain/surge TestSurgeBlockers"
	replacementTest    = "shared/drain/surge TestGetReplacement"
)

// drainerGuards decide whether an event starts a drain, and what the drain does with each pod.
var drainerGuards = []mutation{
	forceFalse("drain: a replayed event is skipped", "drain/drainer.go", `e.ReplayName != ""`, invalidWarningTest+"Replayed"),
	forceFalse("drain: a hibernation is skipped", "drain/trigger/interruption.go", `warning.Action == "hibernate"`, invalidWarningTest+"Hibernating"),
	forceFalse("drain: an unknown action is skipped", "drain/trigger/interruption.go", `warning.Action != "terminate"`, invalidWarningTest+"UnknownAction"),
	forceFalse("drain: an expired warning is skipped", "drain/trigger/interruption.go", "timeutil.IsReached(cause.Deadline, env.Now())",
		"tests/drainer TestExpiredWarningIsAFindingOnlyForUndrainedNode"),
	forceFalse("drain: an event with a future time is skipped", "drain/trigger/monitor.go", "issuedAt.After(now.Add(maxClockSkew))", invalidWarningTest+"FromTheFuture"),
	forceFalse("drain: a powered-off instance is skipped", "drain/trigger/monitor.go", "isPoweredOff(described.State)", invalidWarningTest+"AlreadyDown"),
	forceFalse("drain: a warning from before a restart is skipped", "drain/trigger/monitor.go", "described.LaunchTime.After(cause.At.Add(maxClockSkew))", invalidWarningTest+"Restarted"),
	forceFalse("drain: a spot warning needs a spot instance", "drain/trigger/monitor.go", `described.Lifecycle != "spot"`, invalidWarningTest+"NotInterruptible"),
	forceFalse("drain: a reservation warning needs a reservation", "drain/trigger/monitor.go", "!isReserved", "tests/proof TestDrainerDoesNotCordon/an instance in no reservation"),
	forceFalse("drain: without EC2 the labels validate a warning", "drain/trigger/interruption.go", "described.State == instance.Unlisted", capacityLabelsTest),
	forceFalse("drain: a NodeClaim deletion needs EC2's confirmation", "drain/nodeclaim.go", "!d.IsConfirmed()", capacityLabelsTest),
	forceFalse("drain: an adopted Node is skipped", "drain/trigger/interruption.go", "env.reportIfAdopted(ctx, m, described, describeErr)",
		"tests/drainer TestWarningSkipsNodeAdoptedByAnotherInstance"),
	forceFalse("drain: a request for a terminated instance fails", "drain/trigger/operator.go", "instances[id].State == instance.Terminated",
		"tests/proof TestDrainerDoesNotCordon/a Node that names a terminated instance"),
	{"drain: a NodeClaim's opt-out applies", "drain/loop.go", "case d.IsIgnored():", "case false:", "tests/proof TestDrainerDoesNotCordon/a Node whose NodeClaim opted out"},
	{"drain: the Node is revalidated after each pod list", "drain/reconcile.go", "return pods, d.node.Revalidate(ctx)", "return pods, nil",
		"tests/proof TestNodeReplacedAfterTheCordonKeepsItsNewPods"},
	forceFalse("drain: a voluntary drain keeps the NodeClaim", "drain/nodeclaim.go", "deletion == trigger.DeleteNever", "tests/drainer TestRebalanceFollowsItsSetting/REBALANCE=drain"),
	forceFalse("drain: maintenance keeps the NodeClaim of local data", "drain/nodeclaim.go", "len(d.nodeClaim.dataAtRisk) > 0",
		"tests/drainer TestMaintenanceKeepsNodeClaimOfNodeWithLocalVolumeOrDoNotDisrupt"),

	{"drain: a protected pod is not evicted", "drain/predict/unreleased.go", `case annotation != "":`, "case false:", evictionOrderTest},
	{"drain: a node-critical pod is evicted last", "drain/predict/predict.go", "order.hasDependents && ", "false && ", evictionOrderTest},
	{"drain: a last call is not early", "drain/predict/predict.go", "timeutil.IsReached(lastCallTime, in.Now)", "!lastCallTime.IsZero()", evictionOrderTest},
	{"drain: last call can be disabled", "drain/predict/policy.go", "p.Settings.LastCall && ", "", "shared/drain/predict TestLastCallNeedsADeadlineAndNoOptOut"},
	{"drain: last call reserves at most half of the notice", "drain/predict/policy.go", "min(pod.GetGracePeriod(target), notice.MaxGracePeriod)", "pod.GetGracePeriod(target)", lastCallTimeTest},
	{"drain: a released pod keeps its grace period", "drain/predict/policy.go", "case p.fitsGracePeriod(target, releaseTime):", "case false:", lastCallTimeTest},
	{"drain: a last call has a grace period", "drain/eviction/lastcall.go", "/time.Second), 1)", "/time.Second), 0)", "tests/drainer TestBlockedPodsAreDeletedGracefullyAtLastCall"},
	forceFalse("drain: an unmanaged pod needs force", "drain/predict/unreleased.go", "pod.IsUnmanaged(p)", refusalTest),
	forceFalse("drain: a local volume needs force", "drain/predict/unreleased.go", `localVolume != ""`, refusalTest),
	forceFalse("drain: a do-not-disrupt Node needs force", "drain/predict/unreleased.go", `in.Node.Annotations[pod.DoNotDisrupt] == "true"`, refusalTest),
	forceFalse("drain: an emptyDir needs its flag", "drain/predict/unreleased.go", "pod.HasEmptyDir(p)", refusalTest),
	{"drain: a failed read does not allow a voluntary eviction", "drain/predict/unreleased.go", "in.Policy.IsForced && ", "", refusalTest},
	{"drain: a refusal precedes every write", "drain/trigger/operator.go", "if isRefused {", "if false && isRefused {", "tests/drainer TestDrainIsRefusedBeforeAnyWriteAndNamesTheFlag"},
	forceFalse("drain: a returned pod's PDB blocks a hook", "drain/predict/unmovable.go", "len(names) > 0", returnedPodTest),
	forceFalse("drain: a returned peer does not count as healthy", "drain/predict/unreleased.go", `observation.ReturnedPeer != ""`, returnedPodTest),
	{"drain: a batch starts its nodes in order", "drain/queue.go", "hasOtherCause, other.Batch.Index < own.Batch.Index:", "hasOtherCause:", "shared/drain TestBatchViewListsTheNodesAhead"},
	{"drain: a batch waits for displaced workloads", "drain/queue.go", "len(view.Nodes)+unrecoveredCount", "len(view.Nodes)+0*unrecoveredCount",
		"tests/planned TestMaxUnavailableLimitsDrainsWhileWorkloadHasNotRecovered"},
	forceFalse("drain: a command restores only its own releases", "drain/loop.go", "pod.GetRelease(p).RunID != d.id", "tests/planned TestInterruptedCommandRestoresOnlyItsOwnReleases"),
	{"drain: the last local endpoint keeps its load balancer", "drain/loadbalancer.go", "!d.hasOtherTarget(ctx, service)", "false",
		"tests/surge TestExclusionAndNodeClaimDeletionWaitForLocalTrafficPolicyEndpoint"},

	{"drain: eviction concurrency is limited", "drain/eviction/evictor.go", "max(minConcurrency, len(group)/maxRounds)", "parallel.Unlimited", concurrencyTest + "12 pods"},
	{"drain: eviction concurrency grows with the pod count", "drain/eviction/evictor.go", "len(group)/maxRounds", "0", concurrencyTest + "64 pods"},
	{"drain: a hanging eviction frees its slot", "drain/eviction/evictor.go", "context.WithTimeout(ctx, SlowRequestTimeout)", "context.WithTimeout(ctx, time.Hour)", concurrencyTest + "12 pods"},
	forceFalse("drain: a throttled eviction keeps its slot", "drain/eviction/evictor.go", "kube.IsThrottled(err)", "tests/drainer TestThrottledEvictionKeepsItsSlot"),
	forceFalse("drain: blocked pods poll their PDB", "drain/eviction/evictor.go", "len(getAllowance().Consume(p)) > 0", "tests/drainer TestBlockedPodsPollTheirPDBInsteadOfRetryingEvictions"),

	{"surge: two released pods never share a replacement", "drain/surge/replacement.go", "rank < count+", "0 < count+", replacementTest},
	forceFalse("surge: a replacement on a draining node is not available", "drain/surge/replacement.go", "c.DrainingNodes.Has(p.Spec.NodeName)", replacementTest),
	{"surge: another revision's crash loop is no failure", "drain/surge/replacement.go", "isOwnRevision && ", "(isOwnRevision || true) && ", replacementTest},
	{"surge: the recorded replica count applies", "drain/surge/replacement.go", "cmp.Or(release.Replicas, math.MaxInt)", "math.MaxInt", replacementTest},
	forceFalse("surge: a zone spread is preserved", "drain/surge/eligibility.go", "hasSelfSpread(p)", surgeBlockerTest),
	forceFalse("surge: a single-node volume is not shared", "drain/surge/eligibility.go", "slices.ContainsFunc(c.PVCs, isSingleNodePVC)", surgeBlockerTest),
	forceFalse("surge: a failure keeps the last ready pod", "drain/predict/unreleased.go", "blocker == surge.PreviousFailure", releaseChoiceTest),
	forceFalse("surge: a timeout restores the last ready pod", "drain/predict/released.go", "isLastReady && !in.Policy.Force", releasedPodTest),
	forceFalse("surge: a released pod stays protected", "drain/predict/released.go", `annotation != ""`, releasedPodTest),
	forceFalse("surge: an outdated list does not allow an eviction", "drain/predict/released.go", "observation.IsOutdatedFor(p)", releasedPodTest),
	{"surge: the overlap applies", "drain/surge/replacement.go", "return configured", "return 0", releasedPodTest},

	forceFalse("drain: only configured hooks are handled", "drain/trigger/hook.go", "!slices.Contains(configured.Hooks, action.Hook)", unrelatedHookTest),
	forceFalse("drain: a hook needs a wait state", "drain/trigger/hook.go", "!member.IsWaiting()", unrelatedHookTest),
	forceFalse("drain: a hook with no Node needs the cluster's tag", "drain/trigger/hook.go", "!described.HasClusterTag(e.Settings.ClusterName)", unrelatedHookTest),
	{"drain: an outage does not complete a hook", "drain/trigger/liveness.go", "!m.env.isPossibleOutage(ctx)", "true", "tests/drainer TestHookStaysOpenIfMostNodesLoseTheirHeartbeats"},
	forceFalse("drain: a capacity block needs EC2's end time", "drain/trigger/capacityblock.go", "!endTime.Equal(expiration.EndTime)",
		"tests/drainer TestCapacityBlockIsDrainedOnlyIfEC2ConfirmsEndTime"),
	forceFalse("drain: a shutdown needs EC2's confirmation", "drain/trigger/shutdown.go", "!described.State.IsStoppingOrShuttingDown()",
		"tests/drainer TestShuttingDownInstanceIsOnlyCordoned/stopping"),
	forceFalse("drain: maintenance waits for its lead time", "drain/trigger/maintenance.go", "scheduled.NotBefore.Sub(now) > drainerSettings.MaintenanceLead",
		"shared/drain/trigger TestFindDueMaintenance"),
	{"drain: the disruption limit applies", "drain/trigger/limit.go", " && admittedNames.Len() < limit.MaxDisruptedNodes(in.nodeCount)", "", "shared/drain/trigger TestAdmitNodesWithinTheLimit"},

	{"cordon: another manager's cordon is kept", "cluster/cordon/cordon.go", "if IsManagedByNodemedic(node) {", "if true {", externalCordonTest + "cordon set again after the drain"},
	{"cordon: another manager's exclusion is kept", "cluster/cordon/cordon.go", "node.Labels[corev1.LabelNodeExcludeBalancers] == kube.FieldManager", "true",
		externalCordonTest + "exclusion set before the drain"},
	forceFalse("cordon: a warning does not shorten a planned cordon", "cluster/cordon/cordon.go", "other.Reason == ForPlannedDrain", "tests/drainer TestWarningDoesNotShortenAPlannedCordon"),
	{"cordon: it lasts through the notice", "cluster/cordon/expiry.go", "lastHeartbeatTime.After(record.Deadline.Add(survivalThreshold))", "true",
		"tests/drainer TestCordonIsRemovedWhenStoppedSpotInstanceRestarts"},
}
