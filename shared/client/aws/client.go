// Package aws is the AWS client. It and its subpackages make every AWS call. A service that only one program uses has a
// subpackage, which keeps its SDK out of the other binaries.
package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// Client calls AWS for one cluster.
type Client struct {
	config   aws.Config
	http     *awshttp.BuildableClient
	cluster  string
	needsMFA bool                    // refreshing the credentials would prompt for another MFA code
	account  *atomic.Pointer[string] // nil until GetAccountID has called STS
	ec2      *ec2.Client
	eks      *eks.Client
	events   *eventbridge.Client
	sts      *sts.Client
}

// Options override the SDK's default sources of the region and the credentials.
type Options struct {
	Region, Profile string
	// DefaultRegion is used only if no other source sets a region.
	DefaultRegion string
	// PromptMFACode reads an MFA code from the operator, for a profile that has mfa_serial.
	PromptMFACode func(serial string) (string, error)
}

// LoadClient loads the region and the credential provider. It makes no AWS call unless the profile requires an MFA code: it
// prompts for that immediately, so that input time does not count against any call's timeout.
func LoadClient(ctx context.Context, cluster string, options Options) (*Client, error) {
	var needsMFA bool
	withMFA := func(role *stscreds.AssumeRoleOptions) {
		if role.SerialNumber != nil && options.PromptMFACode != nil {
			needsMFA = true
			role.TokenProvider = func() (string, error) { return options.PromptMFACode(*role.SerialNumber) }
			role.Duration = cmp.Or(role.Duration, time.Hour) // the AWS CLI's default; the SDK's would prompt again after 15 minutes
		}
	}
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(options.Region), config.WithDefaultRegion(options.DefaultRegion),
		config.WithSharedConfigProfile(options.Profile), config.WithAssumeRoleCredentialOptions(withMFA),
		config.WithHTTPClient(newShortTimeoutHTTPClient()), config.WithRetryer(newRetryer))
	if err != nil {
		return nil, fmt.Errorf("load the AWS configuration: %w", err)
	}
	if cfg.Region == "" {
		return nil, errors.New("no AWS region is set: set AWS_REGION or pass --region")
	}
	if needsMFA {
		if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
			return nil, fmt.Errorf("assume the profile's role: %s", SummarizeError(err))
		}
	}
	client := cfg.HTTPClient.(*awshttp.BuildableClient) // the client from above, with any AWS_CA_BUNDLE added
	cfg.HTTPClient, cfg.APIOptions = plainBodyClient{client}, append(cfg.APIOptions, addRedactionMiddleware)
	return Client{http: client, cluster: cluster, needsMFA: needsMFA, account: &atomic.Pointer[string]{}}.withConfig(cfg), nil
}

// ForCluster returns a client for another cluster with the same credentials. An empty region defaults to that of c.
func (c *Client) ForCluster(cluster, region string) *Client {
	other, cfg := *c, c.config.Copy()
	other.cluster, cfg.Region = cluster, cmp.Or(region, cfg.Region)
	return other.withConfig(cfg)
}

// withConfig returns a copy of c whose service clients all use cfg.
func (c Client) withConfig(cfg aws.Config) *Client {
	c.config = cfg
	c.ec2 = ec2.NewFromConfig(cfg)
	c.eks = eks.NewFromConfig(cfg)
	c.events = eventbridge.NewFromConfig(cfg)
	c.sts = sts.NewFromConfig(cfg)
	return &c
}

// Config returns the SDK configuration, from which subpackages create their service clients.
func (c *Client) Config() aws.Config { return c.config }

// LongTimeoutHTTPClient returns an HTTP client without the default 5 s timeout, for calls that may take minutes.
func (c *Client) LongTimeoutHTTPClient() aws.HTTPClient {
	return plainBodyClient{c.http.WithTimeout(0)}
}

// Region returns the region of every call.
func (c *Client) Region() string { return c.config.Region }

func newShortTimeoutHTTPClient() *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().
		WithTimeout(5 * time.Second).
		WithDialerOptions(func(d *net.Dialer) { d.Timeout = 2 * time.Second }).
		// Connections can be dropped without notification while Lambda freezes the process. IdleConnTimeout uses the wall
		// clock, so connections from before a freeze are not reused.
		WithTransportOptions(func(t *http.Transport) { t.IdleConnTimeout = 5 * time.Second })
}

// plainBodyClient hides the WriteTo method of request bodies. The SDK closes a body when the response starts, after which
// its WriteTo returns io.EOF as an error. After a fast response net/http is still reading the body, so it closes the
// connection on that error, and the SDK retries a call that succeeded.
type plainBodyClient struct{ aws.HTTPClient }

func (c plainBodyClient) Do(request *http.Request) (*http.Response, error) {
	if request.ContentLength > 0 {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	return c.HTTPClient.Do(request)
}

func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxBackoff = 2 * time.Second
		o.RateLimiter = ratelimit.None // the retry token bucket would persist from one invocation to the next
	})
}
