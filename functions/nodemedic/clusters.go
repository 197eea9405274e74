package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodemedic/nodemedic/shared/client/aws/deployment"
	"github.com/nodemedic/nodemedic/shared/job/settings"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

// clusterSelection stores the flags that select clusters. Only subcommands with --all-clusters accept more than one cluster.
type clusterSelection struct {
	clusters, regions, profiles []string
	allClusters                 bool
}

// clusterConcurrency is the maximum number of clusters that are processed concurrently.
const clusterConcurrency = 32

const allClustersFlag = "all-clusters"

// addAllClustersFlag adds --all-clusters to cmd, which marks it as accepting multiple clusters.
func (o *options) addAllClustersFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&o.selection.allClusters, allClustersFlag, false, "every deployment in the regions and profiles")
	return cmd
}

func (c clusterSelection) isMultiCluster() bool {
	return c.allClusters || len(c.clusters) > 1 || len(c.regions) > 1 || len(c.profiles) > 1
}

// resolveSelection validates the selection flags. If they select one cluster, it sets o.cluster, o.region and o.profile.
func (o *options) resolveSelection(cmd *cobra.Command) error {
	c := &o.selection
	c.clusters, c.regions = removeDuplicates(splitList(c.clusters)), removeDuplicates(splitList(c.regions))
	c.profiles = removeDuplicates(c.profiles) // a profile name may contain spaces
	switch {
	case !c.isMultiCluster():
		o.cluster, o.region, o.profile = firstOrEmpty(c.clusters), firstOrEmpty(c.regions), firstOrEmpty(c.profiles)
	case cmd.Flags().Lookup(allClustersFlag) == nil:
		return fmt.Errorf("%s supports only one cluster: specify one --cluster, --region and --profile", cmd.CommandPath())
	case o.kubeconfig != "" || o.context != "":
		return errors.New("--kubeconfig and --context select one cluster: omit them to select several")
	case o.output == nameOutput:
		return errors.New("-o name requires a single cluster, because object names do not identify their cluster")
	case c.allClusters && len(c.clusters) > 0:
		return errors.New("--cluster and --all-clusters are mutually exclusive")
	case !c.allClusters && (len(c.regions) > 1 || len(c.profiles) > 1) && (len(c.clusters) == 0 || slices.ContainsFunc(c.clusters, isBareName)):
		return errors.New("with several regions or profiles, specify each --cluster as an ARN, or use --all-clusters")
	}
	return nil
}

func isBareName(cluster string) bool { return !strings.HasPrefix(cluster, "arn:") }

func firstOrEmpty(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

// removeDuplicates returns the first occurrence of each value, in order.
func removeDuplicates(values []string) []string {
	var unique []string
	seen := map[string]bool{}
	for _, value := range values {
		if !seen[value] {
			seen[value], unique = true, append(unique, value)
		}
	}
	return unique
}

// target is one selected cluster, with the options that select only that cluster. If err is set, it may represent a region
// whose deployments could not be listed.
type target struct {
	*options
	err error
}

func (o *options) withCluster(cluster, region, profile string) *options {
	clusterOptions := *o
	clusterOptions.cluster, clusterOptions.region, clusterOptions.profile = cluster, region, profile
	return &clusterOptions
}

// listTargets returns the selected clusters.
func (o *options) listTargets(ctx context.Context) ([]target, error) {
	if !o.selection.allClusters {
		return parallel.Map(clusterConcurrency, o.selection.clusters, func(cluster string) target { return o.resolveTarget(ctx, cluster) }), nil
	}
	var scopes []*options
	for _, profile := range defaultIfEmpty(o.selection.profiles) {
		for _, region := range defaultIfEmpty(o.selection.regions) {
			scopes = append(scopes, o.withCluster("", region, profile))
		}
	}
	var targets []target
	seen := map[string]bool{} // two profiles may resolve to the same account
	for _, list := range parallel.Map(clusterConcurrency, scopes, func(scope *options) deploymentList { return scope.listDeployments(ctx) }) {
		if list.err != nil {
			targets = append(targets, target{list.scope, list.err})
		} else if scopeKey := list.account + "/" + list.scope.region; !seen[scopeKey] {
			seen[scopeKey] = true
			for _, cluster := range list.clusters {
				targets = append(targets, target{options: o.withCluster(cluster, list.scope.region, list.scope.profile)})
			}
		}
	}
	if len(targets) == 0 {
		return nil, errors.New("no deployment was found in the selected regions and profiles")
	}
	return targets, nil
}

// defaultIfEmpty returns values, or if there are none one empty string, which selects the AWS SDK's default.
func defaultIfEmpty(values []string) []string {
	if len(values) == 0 {
		return []string{""}
	}
	return values
}

// resolveTarget returns the target for cluster, with the first selected profile whose account matches the cluster's ARN.
func (o *options) resolveTarget(ctx context.Context, cluster string) target {
	region := firstOrEmpty(o.selection.regions)
	if !isBareName(cluster) {
		region = ""
	}
	var failures []error
	for _, profile := range defaultIfEmpty(o.selection.profiles) {
		clusterOptions := o.withCluster(cluster, region, profile)
		_, err := clusterOptions.newAWSClient(ctx, parseClusterRef(cluster), "")
		if err == nil {
			return target{options: clusterOptions}
		}
		failures = append(failures, err)
	}
	return target{o.withCluster(cluster, region, ""), errors.Join(failures...)}
}

// deploymentList is the deployed clusters of one account and region.
type deploymentList struct {
	scope    *options
	account  string
	clusters []string
	err      error
}

func (o *options) listDeployments(ctx context.Context) deploymentList {
	list := deploymentList{scope: o}
	aws, err := o.newAWSClient(ctx, clusterRef{}, "")
	if err == nil {
		list.scope = o.withCluster("", aws.Region(), o.profile)
		list.account, err = aws.GetAccountID(ctx)
	}
	if err == nil {
		list.clusters, err = deployment.ListClusters(ctx, aws)
	}
	if err != nil {
		list.err = fmt.Errorf("cannot list the deployments of profile %s: %w", cmp.Or(o.profile, os.Getenv("AWS_PROFILE"), "default"), err)
	}
	slices.Sort(list.clusters)
	return list
}

// getClusterName returns the name or ARN from --cluster or CLUSTER_NAME. It may be empty.
func (o *options) getClusterName() string {
	return cmp.Or(o.cluster, os.Getenv(settings.ClusterNameVariable))
}

// parseClusterRef parses a cluster name or ARN.
func parseClusterRef(cluster string) clusterRef {
	if m := clusterARNPattern.FindStringSubmatch(cluster); m != nil {
		return clusterRef{cluster: m[3], region: m[1], account: m[2]}
	}
	return clusterRef{cluster: cluster}
}
