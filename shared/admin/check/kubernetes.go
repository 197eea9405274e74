package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	manifests "github.com/nodemedic/nodemedic/infra/kubernetes"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

func (c checker) getRBACGroup() string { return "nodemedic:" + string(c.function) }

func (c checker) checkKubernetes(ctx context.Context) checkResult {
	entry := report.Entry{Object: report.Object{Kind: "Kubernetes", Name: "API server"}}
	required, err := listGrantedPermissions(manifests.RBAC, c.getRBACGroup())
	if err != nil {
		return checkResult{entry: entry.WithError(err), err: err}
	}
	// One review is sent first, so that an unusable server gets only one request.
	if _, err := c.Cluster.IsAllowed(ctx, required[0]); err != nil {
		return checkResult{entry: c.buildAccessErrorEntry(entry, err), err: err}
	}
	type review struct {
		allowed bool
		err     error
	}
	missing := map[string][]string{}
	for i, result := range parallel.Map(parallel.Unlimited, required, func(p kube.Permission) review {
		allowed, err := c.Cluster.IsAllowed(ctx, p)
		return review{allowed, err}
	}) {
		if result.err != nil {
			return checkResult{entry: c.buildAccessErrorEntry(entry, result.err), err: result.err}
		}
		if target := required[i].FormatTarget(); !result.allowed {
			missing[target] = append(missing[target], required[i].Verb)
		}
	}
	entry.Object.Name = "RBAC for the " + string(c.function)
	if len(missing) == 0 {
		return checkResult{entry: entry.WithOutcome(report.Passed, report.Allowed, "allowed"), hasAllPermissions: true}
	}
	for _, target := range slices.Sorted(maps.Keys(missing)) {
		entry.Evidence = append(entry.Evidence, fmt.Sprintf("cannot %s %s", strings.Join(missing[target], ", "), target))
	}
	entry.Fix = manifests.InstallCommand
	return checkResult{entry: entry.WithOutcome(report.Finding, report.RBAC, "permissions are missing: apply the RBAC, and check that the role's access entry has the group "+c.getRBACGroup())}
}

// buildAccessErrorEntry returns the entry for a failed request to the API server, with a remediation if one is known.
func (c checker) buildAccessErrorEntry(entry report.Entry, err error) report.Entry {
	accessErr, isAccessError := errors.AsType[kube.AccessError](err)
	if !isAccessError && !isNetworkError(err) {
		return entry.WithError(err)
	}
	if !isAccessError {
		accessErr = kube.AccessError{Kind: kube.Unreachable, Remediation: "the API server does not respond: check for a firewall or a proxy", Err: err}
	}
	name, region := c.Settings.ClusterName, c.AWS.Region()
	entry.Evidence = []string{accessErr.Err.Error()}
	groups, certificateFix := c.getRBACGroup(), c.formatGetConfigurationCommand("Environment")
	if c.FunctionName == "" { // a local run: the operator runs all three jobs and may use a kubeconfig
		groups = "nodemedic:reaper nodemedic:drainer nodemedic:nodeclass"
		certificateFix = fmt.Sprintf("aws eks update-kubeconfig --region %s --name %s", region, name)
		if accessErr.Kind == kube.Unreachable {
			accessErr.Remediation += ". From outside, use --remote"
		}
	}
	reason := report.RBAC
	switch accessErr.Kind {
	case kube.Unreachable:
		reason = report.Network
		entry.Fix = fmt.Sprintf("aws eks describe-cluster --region %s --name %s --query cluster.resourcesVpcConfig", region, name)
	case kube.UntrustedCertificate:
		reason = report.TLS
		entry.Fix = certificateFix
	case kube.UnknownRole:
		reason = report.Unmapped
		entry.Fix = fmt.Sprintf("aws eks create-access-entry --region %s --cluster-name %s --kubernetes-groups %s --principal-arn %s", region, name, groups, c.formatRoleARN())
	}
	return entry.WithOutcome(report.Finding, reason, accessErr.Remediation)
}
