package aws

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// GetKubernetesVersion returns the cluster's version in the format of AWS's AMI parameter names, such as "1.34".
func (c *Client) GetKubernetesVersion(ctx context.Context) (string, error) {
	cluster, err := c.describeCluster(ctx)
	if err != nil {
		return "", err
	}
	return aws.ToString(cluster.Version), nil
}
