package check

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

func (c checker) checkAWS(ctx context.Context, probe aws.Probe) checkResult {
	entry := report.Entry{Object: report.Object{Kind: "AWS", Name: probe.Action}}
	err := probe.Call(ctx, c.AWS)
	return checkResult{entry: c.buildAWSEntry(entry, probe.Action, err), err: err}
}

func (c checker) buildAWSEntry(entry report.Entry, action string, err error) report.Entry {
	if err == nil {
		return entry.WithOutcome(report.Passed, report.Allowed, "allowed")
	}
	service, _, _ := strings.Cut(action, ":")
	region := c.AWS.Region()
	entry.Evidence = []string{aws.SummarizeError(err)}
	switch {
	case errors.Is(err, aws.ErrNoCluster):
		entry.Evidence, entry.Fix = nil, "aws eks list-clusters --region "+region
		return entry.WithOutcome(report.Finding, report.NoSuchCluster, fmt.Sprintf("EKS has no cluster %s in %s: check the name, the region and the account", c.Settings.ClusterName, region))
	case aws.IsCredentialsError(err):
		entry.Fix = "aws configure list"
		return entry.WithOutcome(report.Finding, report.Credentials, "the AWS credentials are missing, wrong or expired: log in again, or choose another profile")
	case aws.IsAccessDenied(err):
		entry.Fix = fmt.Sprintf("aws iam simulate-principal-policy --action-names %s --policy-source-arn %s", action, c.formatRoleARN())
		return entry.WithOutcome(report.Finding, report.IAM, "IAM denies the call: allow it in the role's policy, and in any permissions boundary or service control policy")
	case kube.IsUntrustedCertificate(err):
		return entry.WithOutcome(report.Finding, report.TLS, "the certificate is not trusted: if a proxy intercepts TLS, set AWS_CA_BUNDLE to its CA")
	case isNetworkError(err):
		entry.Fix = fmt.Sprintf("aws ec2 describe-vpc-endpoints --region %s --filters 'Name=service-name,Values=*.%s'", region, service)
		return entry.WithOutcome(report.Finding, report.Network, fmt.Sprintf("%s cannot be reached: a VPC needs a NAT gateway, or an interface endpoint for it", service))
	}
	return entry.WithOutcome(report.Failed, report.Error, aws.SummarizeError(err))
}

// formatRoleARN returns a shell word that evaluates to the ARN of the role being checked. The ARN from STS is unusable
// because it omits the role's path.
func (c checker) formatRoleARN() string {
	if c.FunctionName == "" {
		return "YOUR_ROLE_ARN"
	}
	return `"$(` + c.formatGetConfigurationCommand("Role") + ` --output text)"`
}

// formatGetConfigurationCommand returns the AWS CLI command that prints the field query of this function's configuration.
func (c checker) formatGetConfigurationCommand(query string) string {
	return fmt.Sprintf("aws lambda get-function-configuration --region %s --function-name %s --query %s", c.AWS.Region(), c.FunctionName, query)
}
