package aws

import (
	"context"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// tokenTTL is well below the 15 minutes for which EKS accepts a token.
const tokenTTL = 10 * time.Minute

// SignToken returns an EKS bearer token signed with the current credentials, and the time at which to replace it. Signing
// makes no network call.
func (c *Client) SignToken(ctx context.Context) (token string, expiry time.Time, err error) {
	// Tokens are signed rarely, and possibly because the previous one was rejected, so cached credentials are discarded.
	if cache, ok := c.config.Credentials.(*aws.CredentialsCache); ok && !c.needsMFA {
		cache.Invalidate()
	}
	credentials, err := c.config.Credentials.Retrieve(ctx)
	if err != nil {
		return "", time.Time{}, fmt.Errorf("get AWS credentials: %w", err)
	}
	signed, err := sts.NewPresignClient(c.sts).PresignGetCallerIdentity(ctx, &sts.GetCallerIdentityInput{},
		sts.WithPresignClientFromClientOptions(sts.WithAPIOptions(
			smithyhttp.SetHeaderValue("x-k8s-aws-id", c.cluster), smithyhttp.SetHeaderValue("X-Amz-Expires", "60"))))
	if err != nil {
		return "", time.Time{}, fmt.Errorf("sign the EKS token: %w", err)
	}
	// Round(0) strips the monotonic reading, which may not advance while Lambda freezes the process.
	expiry = time.Now().Round(0).Add(tokenTTL)
	if credentialsExpiry := credentials.Expires.Add(-time.Minute); credentials.CanExpire && credentialsExpiry.Before(expiry) {
		expiry = credentialsExpiry
	}
	return "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signed.URL)), expiry, nil
}
