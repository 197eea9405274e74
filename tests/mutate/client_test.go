package mutate

const (
	guardedWriterTest     = "tests/proof TestGuardedWriterEnforcesItsOwnPreconditions"
	foreignFinalizersTest = "tests/reaper TestForeignFinalizersAreKeptUnlessListed"
	recreatedNodeTest     = "tests/reaper TestNodeRecreatedAtAnyStepIsNotModified/delete pods"
)

// clientGuards are the preconditions, dry-run checks and error handling of the Kubernetes and AWS clients.
var clientGuards = []mutation{
	{"kube: patch has a resourceVersion precondition", "client/kube/guard.go", "patch.Metadata.ResourceVersion = object.GetResourceVersion()", "",
		"tests/reaper TestStatusUpdateAbortsTheReap/patch nodes/status"},
	{"kube: delete has a resourceVersion precondition", "client/kube/guard.go", "ResourceVersion: new(w.Object.GetResourceVersion()),", "",
		"tests/reaper TestStatusUpdateAbortsTheReap/delete nodes"},
	forceFalse("kube: UID check after a conflict", "client/kube/guard.go", "latest.GetUID() != w.Object.GetUID()", recreatedNodeTest),
	forceFalse("kube: ignore label check after a conflict", "client/kube/guard.go", "IsIgnored(latest)",
		"tests/reaper TestOptOutLabelCoversNodeClaimAndPods/added during the reap"),
	forceFalse("kube: ignore label check before a write", "client/kube/guard.go", "IsIgnored(w.Object)", guardedWriterTest),
	{"kube: foreign finalizers are kept", "client/kube/guard.go", "remaining := FinalizersExcept(object, names...)", "remaining := []string{}",
		foreignFinalizersTest},
	{"kube: managedFields are kept while finalizers remain", "client/kube/guard.go", "if len(remaining) == 0 {", "if true {", foreignFinalizersTest},
	forceFalse("kube: finalizers are removed only after the delete", "client/kube/guard.go", "object.GetDeletionTimestamp() == nil && !w.deleted",
		guardedWriterTest),
	{"kube: a 404 from a write is confirmed by a read", "client/kube/guard.go", "// A webhook can also return 404,",
		"if apierrors.IsNotFound(err) { return nil, ErrDeleted } //", guardedWriterTest},
	{"kube: pod delete has a UID precondition", "client/kube/pods.go", "&graceSeconds, Preconditions: metav1.NewUIDPreconditions(string(p.Object.UID))",
		"&graceSeconds", recreatedNodeTest},
	{"kube: eviction has a UID precondition", "client/kube/evict.go", "Preconditions: metav1.NewUIDPreconditions(string(p.Object.UID)), ", "",
		"tests/drainer TestDeletedOrRecreatedPodIsNotEvicted"},
	forceFalse("kube: an empty node name is rejected", "client/kube/pods.go", `node == ""`, guardedWriterTest),
	forceFalse("kube: dry run suppresses writes", "client/kube/client.go", "c.dryRun && request.method != http.MethodGet",
		"tests/reaper TestDryRunPlansTheSameChangesAndWritesNothing"),
	{"kube: server-side dry run sets dryRun", "client/kube/client.go", `url.Values{"dryRun": {metav1.DryRunAll}}`, "url.Values{}",
		"tests/cli TestCheckDryRunsWrites"},
	forceFalse("kube: throttling is retried", "client/kube/client.go", "IsThrottled(err)",
		"tests/reaper TestThrottlingIsRetriedLongerThanServerErrors"),
	{"kube: a read error is not NotFound", "client/kube/resource.go", "if apierrors.IsNotFound(err) {", "if err != nil {",
		"tests/reaper TestFailedReadIsNotTreatedAsNotFound/nodeclaims"},
	{"kube: a list error is not an empty list", "client/kube/resource.go", "apierrors.IsNotFound(err) && r.newList == nil", "err != nil && r.newList == nil",
		"tests/reaper TestConversionWebhookErrorBlocksOnlyKarpenterNodes"},
	forceFalse("record: reload after a conflict on create", "client/kube/record.go", "apierrors.IsAlreadyExists(err)",
		"shared/client/kube TestRecordStoreUpdate"),
	forceFalse("record: reload after a conflict on update", "client/kube/record.go", "apierrors.IsConflict(err)",
		"shared/client/kube TestRecordStoreUpdate"),
	{"record: Lease patch has a resourceVersion precondition", "client/kube/record.go", "s.resource.newPatchRequest(s.lease, ",
		"s.resource.newPatchRequest(&coordinationv1.Lease{Name: s.lease.Name}, ", "tests/fencer TestConcurrentReservationsRespectHourlyLimit/update"},

	forceFalse("aws: dry run suppresses writes", "client/aws/dryrun.go", "!readOperationPattern.MatchString(operation)",
		"tests/cli TestDryRunSuppressesEveryAWSWrite"),
	forceFalse("aws: dry run suppresses TerminateInstances", "client/aws/dryrun.go", "!readOperationPattern.MatchString(operation)",
		"tests/fencer TestDryRunPlansWithinTheLimitAndWritesNothing"),
	{"aws: managed instances are included", "client/aws/instances.go", "aws.Bool(true)", "aws.Bool(false)",
		"tests/proof TestAutoModeSuccessorBlocksTheReap"},
	{"aws: a page error fails the whole list", "client/aws/instances.go", `return nil, fmt.Errorf("describe instances: %w", err)`, "return results, nil",
		"tests/reaper TestIncompletePaginationCausesNoWrite"},
	{"aws: hibernation is read", "client/aws/instances.go", "aws.ToBool(item.HibernationOptions.Configured)", "false",
		"tests/reaper TestStoppedInstanceIsNotModified/if it hibernates"},
	{"aws: only a NotFound error marks an instance as unknown", "client/aws/lookup.go", "parseNotFoundIDs(err)", "instance.ExtractIDs(err.Error())",
		"tests/proof TestErrorWithAnInstanceIDIsNotTreatedAsNotFound"},
	{"aws: session tokens are redacted", "client/aws/redact.go", "err = redactedError{err}", "_ = err",
		"tests/reaper TestSessionTokenInAnAWSErrorIsRedacted"},
}
