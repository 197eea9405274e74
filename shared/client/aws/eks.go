package aws

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// ErrNoCluster means that the EKS cluster does not exist, for example because it was deleted.
var ErrNoCluster = errors.New("no such EKS cluster")

// GetEndpoint returns the URL of the cluster's API server, and its CA in PEM form.
func (c *Client) GetEndpoint(ctx context.Context) (url string, ca []byte, err error) {
	cluster, err := c.describeCluster(ctx)
	if err != nil {
		return "", nil, err
	}
	if cluster.Endpoint == nil || cluster.CertificateAuthority == nil {
		return "", nil, fmt.Errorf("cluster %s has no endpoint: its status is %s", c.cluster, cluster.Status)
	}
	if ca, err = base64.StdEncoding.DecodeString(aws.ToString(cluster.CertificateAuthority.Data)); err != nil {
		return "", nil, fmt.Errorf("decode the CA of cluster %s: %w", c.cluster, err)
	}
	return *cluster.Endpoint, ca, nil
}

// GetVPCID returns the id of the cluster's VPC.
func (c *Client) GetVPCID(ctx context.Context) (string, error) {
	cluster, err := c.describeCluster(ctx)
	if err != nil {
		return "", err
	}
	if cluster.ResourcesVpcConfig == nil || cluster.ResourcesVpcConfig.VpcId == nil {
		return "", fmt.Errorf("EKS returned no VPC ID for cluster %s", c.cluster)
	}
	return *cluster.ResourcesVpcConfig.VpcId, nil
}

// IsAutoMode reports whether EKS Auto Mode manages the cluster's compute.
func (c *Client) IsAutoMode(ctx context.Context) (bool, error) {
	cluster, err := c.describeCluster(ctx)
	return err == nil && cluster.ComputeConfig != nil && aws.ToBool(cluster.ComputeConfig.Enabled), err
}

// GetCallerIdentity returns the ARN of the identity that the credentials belong to.
func (c *Client) GetCallerIdentity(ctx context.Context) (arn.ARN, error) {
	identity, err := c.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return arn.ARN{}, fmt.Errorf("get the caller identity from STS: %w", err)
	}
	return arn.Parse(aws.ToString(identity.Arn))
}

func (c *Client) describeCluster(ctx context.Context) (*types.Cluster, error) {
	output, err := c.eks.DescribeCluster(ctx, &eks.DescribeClusterInput{Name: &c.cluster})
	if _, isNotFound := errors.AsType[*types.ResourceNotFoundException](err); isNotFound || err == nil && output.Cluster == nil {
		return nil, fmt.Errorf("%w: %s in %s", ErrNoCluster, c.cluster, c.Region())
	}
	if err != nil {
		return nil, fmt.Errorf("describe cluster %s: %w", c.cluster, err)
	}
	return output.Cluster, nil
}

// GetAccountID returns the account ID of the credentials. It calls STS only if they do not include it, and caches the
// result.
func (c *Client) GetAccountID(ctx context.Context) (string, error) {
	if cached := c.account.Load(); cached != nil {
		return *cached, nil
	}
	credentials, err := c.config.Credentials.Retrieve(ctx)
	if err != nil || credentials.AccountID != "" {
		return credentials.AccountID, err
	}
	caller, err := c.GetCallerIdentity(ctx)
	if err != nil {
		return "", err
	}
	c.account.Store(&caller.AccountID)
	return caller.AccountID, nil
}
