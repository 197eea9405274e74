// Package deployment accesses the AWS resources that SAM or OpenTofu deployed for a cluster. Only the CLI links it.
package deployment

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/ssm/types"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

// Deployment is the value of the SSM parameter that lists a deployment's resources for the CLI. It is a stored format.
type Deployment struct {
	Version            int                       `json:"version"`
	Functions          map[event.Function]string `json:"functions"`
	DeadLetterQueueURL string                    `json:"deadLetterQueueUrl"`
	ArchiveARN         string                    `json:"archiveArn"`
	EventBusARN        string                    `json:"eventBusArn"`
	RuleARNs           []string                  `json:"ruleArns"`

	client  *aws.Client
	cluster string
}

// ErrNotDeployed means that the cluster is known to have no deployment.
var ErrNotDeployed = errors.New("nodemedic is not deployed")

// The parameter name is namePrefix + cluster + parameterSuffix. Log group names also start with namePrefix.
const (
	namePrefix      = "/nodemedic/"
	parameterSuffix = "/deployment"
)

// Find reads a cluster's deployment.
func Find(ctx context.Context, c *aws.Client, cluster string) (*Deployment, error) {
	name := namePrefix + cluster + parameterSuffix
	output, err := ssm.NewFromConfig(c.Config()).GetParameter(ctx, &ssm.GetParameterInput{Name: &name})
	if _, isNotFound := errors.AsType[*types.ParameterNotFound](err); isNotFound || err == nil && output.Parameter == nil {
		return nil, fmt.Errorf("%w for cluster %s in %s: there is no SSM parameter %s", ErrNotDeployed, cluster, c.Region(), name)
	}
	if err != nil {
		return nil, wrapError("read SSM parameter "+name, err)
	}
	d, err := parseParameter(name, awssdk.ToString(output.Parameter.Value))
	if err != nil {
		return nil, err
	}
	d.client, d.cluster = c, cluster
	return d, nil
}

// parseParameter parses the value of the named parameter. SAM stores an empty ARN for each rule of a disabled function.
func parseParameter(name, value string) (*Deployment, error) {
	d := &Deployment{}
	if err := json.Unmarshal([]byte(value), d); err != nil {
		return nil, fmt.Errorf("read SSM parameter %s: %w", name, err)
	}
	if d.Version != 1 {
		return nil, fmt.Errorf("SSM parameter %s has version %d, and this build reads version 1: install the nodemedic that was deployed", name, d.Version)
	}
	d.RuleARNs = slices.DeleteFunc(d.RuleARNs, func(rule string) bool { return rule == "" })
	return d, nil
}

// ListClusters returns the names of the clusters that have a deployment in the client's account and region.
func ListClusters(ctx context.Context, c *aws.Client) ([]string, error) {
	var clusters []string
	pages := ssm.NewGetParametersByPathPaginator(ssm.NewFromConfig(c.Config()), &ssm.GetParametersByPathInput{Path: new(namePrefix), Recursive: new(true)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, wrapError("list the SSM parameters under "+namePrefix, err)
		}
		for _, parameter := range page.Parameters {
			// Users also store their own parameters under namePrefix, such as AMI IDs.
			cluster, hasSuffix := strings.CutSuffix(strings.TrimPrefix(awssdk.ToString(parameter.Name), namePrefix), parameterSuffix)
			if hasSuffix && !strings.Contains(cluster, "/") {
				clusters = append(clusters, cluster)
			}
		}
	}
	return clusters, nil
}

// operationError summarizes a failed AWS call, and wraps its cause for errors.Is and errors.As.
type operationError struct {
	operation string
	cause     error
}

func (e operationError) Error() string { return e.operation + ": " + aws.SummarizeError(e.cause) }
func (e operationError) Unwrap() error { return e.cause }

func wrapError(operation string, err error) error { return operationError{operation, err} }

// ListFunctions returns all functions in the parameter, deployed or disabled, in alphabetical order.
func (d *Deployment) ListFunctions() []event.Function { return slices.Sorted(maps.Keys(d.Functions)) }

// HasFunction reports whether the function is deployed.
func (d *Deployment) HasFunction(function event.Function) bool { return d.Functions[function] != "" }

// ListDeployedFunctions returns the functions that are deployed, in alphabetical order.
func (d *Deployment) ListDeployedFunctions() []event.Function {
	return slices.DeleteFunc(d.ListFunctions(), func(function event.Function) bool { return !d.HasFunction(function) })
}

// AccountID returns the deployment's AWS account ID.
func (d *Deployment) AccountID() string {
	bus, _ := arn.Parse(d.EventBusARN)
	return bus.AccountID
}

// Cluster returns the name of the deployment's cluster.
func (d *Deployment) Cluster() string { return d.cluster }

// Region returns the deployment's AWS region.
func (d *Deployment) Region() string { return d.client.Region() }
