package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/client/kube"
	"github.com/nodemedic/nodemedic/shared/job"
	"github.com/nodemedic/nodemedic/shared/job/settings"
)

// connectCluster resolves the cluster through EKS, as the functions do. It reads a kubeconfig only if --kubeconfig or --context
// is set or no cluster is named, so that the current context cannot override --cluster.
func (o *options) connectCluster(ctx context.Context) (job.Env, error) {
	ref := parseClusterRef(o.getClusterName())
	if ref.cluster != "" && o.kubeconfig == "" && o.context == "" {
		return o.connectThroughEKS(ctx, ref, "")
	}
	config, err := loadKubeconfig(o.kubeconfig, o.context)
	if err != nil {
		return job.Env{}, err
	}
	if ref.cluster = cmp.Or(ref.cluster, config.ref.cluster); ref.cluster == "" {
		return job.Env{}, fmt.Errorf("kubeconfig context %q does not name an EKS cluster: specify --cluster, or set CLUSTER_NAME", config.context)
	}
	env, err := o.connectThroughEKS(ctx, ref, config.ref.region)
	if err != nil {
		return env, err
	}
	if err := config.verifyCluster(ctx, ref.cluster, env.AWS); err != nil {
		return env, err
	}
	cluster, err := kube.New(config.rest)
	if err != nil {
		return env, err
	}
	return env.WithCluster(cluster), nil
}

var errNoCluster = errors.New("no cluster is selected: specify --cluster, set CLUSTER_NAME, or select a kubeconfig context")

func (o *options) connectThroughEKS(ctx context.Context, ref clusterRef, fallbackRegion string) (job.Env, error) {
	parsed, err := settings.Parse(append(os.Environ(), settings.ClusterNameVariable+"="+ref.cluster))
	if err != nil {
		return job.Env{}, err
	}
	awsClient, err := o.newAWSClient(ctx, ref, fallbackRegion)
	if err != nil {
		return job.Env{}, err
	}
	return job.NewEnv(parsed, awsClient)
}

// newAWSClient returns the AWS client for ref. fallbackRegion applies only if no flag, ARN or AWS configuration sets a region.
// Cluster names are not unique across accounts and regions, so those of an ARN are enforced.
func (o *options) newAWSClient(ctx context.Context, ref clusterRef, fallbackRegion string) (*aws.Client, error) {
	if ref.region != "" && o.region != "" && ref.region != o.region {
		return nil, fmt.Errorf("the ARN of cluster %s is in %s, but --region is %s", ref.cluster, ref.region, o.region)
	}
	loadOptions := aws.Options{
		Profile: o.profile, Region: firstOrEmpty(o.selection.regions), DefaultRegion: cmp.Or(ref.region, fallbackRegion),
		PromptMFACode: func(serial string) (string, error) { return promptMFACode(ctx, serial) },
	}
	for _, cluster := range o.selection.clusters {
		loadOptions.DefaultRegion = cmp.Or(loadOptions.DefaultRegion, parseClusterRef(cluster).region)
	}
	awsClient, err := o.credentials.loadClient(ctx, loadOptions)
	if err != nil {
		return nil, err
	}
	awsClient = awsClient.ForCluster(ref.cluster, cmp.Or(ref.region, o.region))
	if ref.account == "" {
		return awsClient, nil
	}
	account, err := awsClient.GetAccountID(ctx)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot verify that the AWS credentials are for account %s: %s", ref.account, aws.SummarizeError(err))
	case account != ref.account:
		return nil, fmt.Errorf("cluster %s is in account %s, but the AWS credentials are for %s: specify that account's --profile", ref.cluster, ref.account, account)
	}
	return awsClient, nil
}

// credentialCache loads each profile once, and serially, because a profile may prompt for an MFA code.
type credentialCache struct {
	mu        sync.Mutex
	byProfile map[string]func() (*aws.Client, error)
}

func (c *credentialCache) loadClient(ctx context.Context, options aws.Options) (*aws.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byProfile[options.Profile] == nil {
		c.byProfile[options.Profile] = sync.OnceValues(func() (*aws.Client, error) { return aws.LoadClient(ctx, "", options) })
	}
	return c.byProfile[options.Profile]()
}

// promptMFACode reads the code from /dev/tty, as the AWS CLI does, because standard input may carry names or a manifest.
func promptMFACode(ctx context.Context, serial string) (string, error) {
	input := os.Stdin
	if terminal, err := os.Open("/dev/tty"); err == nil {
		defer terminal.Close()
		input = terminal
	}
	fmt.Fprintf(os.Stderr, "MFA code for %s: ", serial)
	var line string
	if err := runUntilCancelled(ctx, func() error {
		line, _ = bufio.NewReader(input).ReadString('\n') // the last line may lack a newline
		return nil
	}); err != nil {
		return "", err
	}
	if code := strings.TrimSpace(line); code != "" {
		return code, nil
	}
	return "", fmt.Errorf("no MFA code was entered for %s", serial)
}
