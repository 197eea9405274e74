package parameters

import (
	"context"

	"github.com/nodemedic/nodemedic/shared/client/aws"
)

// publicParameterName is a public AWS parameter that every deployment allows the nodeclass function to read.
const publicParameterName = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"

// NewProbe returns a probe that reads a public parameter. It does not test access to the user's parameters.
func NewProbe() aws.Probe {
	return aws.Probe{Action: "ssm:GetParameters", Call: func(ctx context.Context, awsClient *aws.Client) error {
		return Read(ctx, awsClient, []string{publicParameterName})[publicParameterName].Err
	}}
}
