package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodemedic/nodemedic/shared/client/aws"
)

// kubeconfig is one context of a kubeconfig.
type kubeconfig struct {
	context string
	rest    *rest.Config
	ref     clusterRef
}

// clusterRef identifies a cluster. Any field may be empty.
type clusterRef struct{ cluster, region, account string }

func loadKubeconfig(path, context string) (kubeconfig, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = path, nil
	raw, err := rules.Load()
	if err != nil {
		return kubeconfig{}, fmt.Errorf("read the kubeconfig: %w", err)
	}
	if context == "" {
		context = raw.CurrentContext
	}
	switch {
	case context == "" && path == "":
		return kubeconfig{}, errNoCluster
	case context == "":
		return kubeconfig{}, fmt.Errorf("%s has no current context: specify --context", path)
	case raw.Contexts[context] == nil:
		return kubeconfig{}, fmt.Errorf("the kubeconfig has no context %q", context)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*raw, context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return kubeconfig{}, fmt.Errorf("kubeconfig context %q: %w", context, err)
	}
	config.Dial = (&net.Dialer{Timeout: 3 * time.Second}).DialContext // the default is 30 s, and a private endpoint never responds
	return kubeconfig{context, config, parseKubeconfigCluster(raw.Contexts[context].Cluster, config)}, nil
}

// The cluster name formats of `aws eks update-kubeconfig` and eksctl.
var (
	clusterARNPattern = regexp.MustCompile(`^arn:[\w-]+:eks:([\w-]+):(\d+):cluster/(.+)$`)
	eksctlNamePattern = regexp.MustCompile(`^([\w-]+)\.([\w-]+)\.eksctl\.io$`)
)

func parseKubeconfigCluster(entry string, config *rest.Config) clusterRef {
	if clusterARNPattern.MatchString(entry) {
		return parseClusterRef(entry)
	}
	if m := eksctlNamePattern.FindStringSubmatch(entry); m != nil {
		return clusterRef{cluster: m[1], region: m[2]}
	}
	if config.ExecProvider != nil {
		args := config.ExecProvider.Args
		if index := slices.Index(args, "--cluster-name"); index >= 0 && index+1 < len(args) {
			return clusterRef{cluster: args[index+1]}
		}
	}
	return clusterRef{}
}

// verifyCluster returns an error unless the context points at the EKS cluster that the AWS credentials resolve name to.
// Otherwise its nodes would be evaluated against EC2 in another account or region, where none of their instances exists.
func (k kubeconfig) verifyCluster(ctx context.Context, name string, aws *aws.Client) error {
	newMismatchError := func(field, actual, expected string) error {
		return fmt.Errorf("refused: kubeconfig context %q points at %s %s, expected %s: make --context match --cluster, --region and --profile",
			k.context, field, actual, expected)
	}
	if k.ref.cluster != "" && k.ref.cluster != name {
		return newMismatchError("cluster", k.ref.cluster, name)
	}
	if k.ref.region != "" && k.ref.region != aws.Region() {
		return newMismatchError("region", k.ref.region, aws.Region())
	}
	if k.ref.account != "" {
		caller, err := aws.GetCallerIdentity(ctx)
		if err != nil {
			return k.wrapVerificationError(err)
		}
		if caller.AccountID != k.ref.account {
			return newMismatchError("account", k.ref.account, caller.AccountID)
		}
	}
	endpoint, ca, err := aws.GetEndpoint(ctx)
	if err != nil {
		return k.wrapVerificationError(err)
	}
	// Kubeconfig names can be edited, so the server is compared too. A tunnel has a different address, and then only a verified
	// certificate identifies the cluster: each cluster has its own CA.
	verified := !k.rest.Insecure && strings.HasPrefix(k.rest.Host, "https://") && bytes.Equal(bytes.TrimSpace(k.rest.CAData), bytes.TrimSpace(ca))
	if !verified && normalizeAddress(k.rest.Host) != normalizeAddress(endpoint) {
		return newMismatchError("server", k.rest.Host, endpoint)
	}
	return nil
}

func (k kubeconfig) wrapVerificationError(err error) error {
	return fmt.Errorf("cannot verify that kubeconfig context %q and the AWS credentials refer to the same cluster: %s", k.context, aws.SummarizeError(err))
}

func normalizeAddress(server string) string {
	if parsed, err := url.Parse(server); err == nil && parsed.Host != "" {
		server = parsed.Host + strings.TrimSuffix(parsed.Path, "/")
	}
	return strings.ToLower(strings.TrimSuffix(server, ":443"))
}
