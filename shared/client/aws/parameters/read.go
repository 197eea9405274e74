// Package parameters reads SSM Parameter Store.
package parameters

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/smithy-go"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/util/parallel"
)

const (
	maxNamesPerCall = 10
	readConcurrency = 4
)

// Parameter is a parameter's value, or the error from reading it. A SecureString is not decrypted.
type Parameter struct {
	Value        string
	LastModified time.Time
	Err          error
}

// Read returns the parameters keyed by the requested names or ARNs. It omits those that do not exist.
func Read(ctx context.Context, awsClient *aws.Client, names []string) map[string]Parameter {
	client := ssm.NewFromConfig(awsClient.Config())
	batches := slices.Collect(slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), maxNamesPerCall))
	parameters := map[string]Parameter{}
	for _, batchResult := range parallel.Map(readConcurrency, batches, func(batch []string) map[string]Parameter { return readBatch(ctx, client, batch) }) {
		maps.Copy(parameters, batchResult)
	}
	return parameters
}

func readBatch(ctx context.Context, client *ssm.Client, names []string) map[string]Parameter {
	batchResult := map[string]Parameter{}
	output, err := client.GetParameters(ctx, &ssm.GetParametersInput{Names: names})
	if err != nil {
		for _, name := range names {
			if len(names) > 1 && isPerNameError(err) {
				maps.Copy(batchResult, readBatch(ctx, client, []string{name}))
			} else {
				batchResult[name] = Parameter{Err: fmt.Errorf("read parameter %.200q: %w", name, err)}
			}
		}
		return batchResult
	}
	for _, p := range output.Parameters {
		for _, name := range []*string{p.Name, p.ARN} {
			if requested := awssdk.ToString(name) + awssdk.ToString(p.Selector); slices.Contains(names, requested) {
				batchResult[requested] = Parameter{Value: awssdk.ToString(p.Value), LastModified: awssdk.ToTime(p.LastModifiedDate)}
			}
		}
	}
	return batchResult
}

// isPerNameError reports whether a single forbidden or malformed name may have caused err for a whole batch.
func isPerNameError(err error) bool {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	return ok && (apiErr.ErrorCode() == "AccessDeniedException" || apiErr.ErrorCode() == "ValidationException")
}
