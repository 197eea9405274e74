package check

import (
	"cmp"
	"context"
	"slices"

	manifests "github.com/nodemedic/nodemedic/infra/kubernetes"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// checkPolicies warns about each bundled admission policy that is not enforced. The functions work without them.
func (c checker) checkPolicies(ctx context.Context) report.Entry {
	entry := report.Entry{Object: report.Object{Kind: "Kubernetes", Name: "admission policies"}}
	shipped, err := decodeManifest(manifests.Policies + "---\n" + manifests.RBAC)
	if err != nil {
		return entry.WithError(err)
	}
	policies, policiesErr := c.Cluster.AdmissionPolicies().List(ctx, kube.Query{})
	bindings, bindingsErr := c.Cluster.AdmissionBindings().List(ctx, kube.Query{})
	if cmp.Or(policiesErr, bindingsErr) != nil {
		return entry.WithOutcome(report.Skipped, report.NotChecked, "not checked: the policies or their bindings cannot be listed")
	}
	for _, object := range shipped {
		if object.Kind != "ValidatingAdmissionPolicy" {
			continue
		}
		if problem := diagnosePolicy(object.Metadata.Name, policies, bindings); problem != "" {
			entry.Evidence = append(entry.Evidence, object.Metadata.Name+" "+problem)
		}
	}
	if len(entry.Evidence) == 0 {
		return entry.WithOutcome(report.Passed, report.Allowed, "enforced")
	}
	entry.Fix = manifests.InstallCommand
	return entry.WithOutcome(report.Warning, report.PoliciesMissing,
		"some are not enforced, so a compromised role could make changes that its function does not")
}

// diagnosePolicy returns why the named policy is not enforced, or "" if it is.
func diagnosePolicy(name string, policies []*kube.AdmissionPolicy, bindings []*kube.AdmissionBinding) string {
	installed := slices.ContainsFunc(policies, func(policy *kube.AdmissionPolicy) bool { return policy.Name == name })
	denies := slices.ContainsFunc(bindings, func(binding *kube.AdmissionBinding) bool {
		return binding.Spec.PolicyName == name && slices.Contains(binding.Spec.ValidationActions, "Deny")
	})
	switch {
	case !installed:
		return "is not installed"
	case !denies:
		return "has no binding with the action Deny"
	}
	return ""
}
