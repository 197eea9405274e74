package deployment

import (
	"context"
	"errors"
	"fmt"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"

	"github.com/nodemedic/nodemedic/shared/client/aws"
	"github.com/nodemedic/nodemedic/shared/job/event"
)

// Configuration is a subset of a deployed function's Lambda configuration.
type Configuration struct {
	Environment   map[string]string
	LastModified  time.Time // zero if Lambda returns none
	FailureReason string    // why Lambda cannot run the function; empty if it can
}

// lambdaTimeLayout is the format of LastModified.
const lambdaTimeLayout = "2006-01-02T15:04:05.999999999Z0700"

// GetConfiguration reads a deployed function's configuration.
func (d *Deployment) GetConfiguration(ctx context.Context, function event.Function) (Configuration, error) {
	operation := "read the configuration of the " + string(function) + " function"
	input := &lambda.GetFunctionConfigurationInput{FunctionName: new(d.Functions[function])}
	output, err := lambda.NewFromConfig(d.client.Config(), func(o *lambda.Options) { o.Retryer = newThrottleRetryer(o.Retryer) }).GetFunctionConfiguration(ctx, input)
	if _, deleted := errors.AsType[*types.ResourceNotFoundException](err); deleted {
		return Configuration{FailureReason: "the function does not exist"}, nil
	}
	if err != nil {
		return Configuration{}, wrapError(operation, err)
	}
	var configuration Configuration
	if environment := output.Environment; environment != nil {
		// The call succeeds, with this error set, if the caller may not use the KMS key that encrypts the variables.
		if environment.Error != nil {
			return Configuration{}, fmt.Errorf("%s: %s: %s", operation, awssdk.ToString(environment.Error.ErrorCode), awssdk.ToString(environment.Error.Message))
		}
		configuration.Environment = environment.Variables
	}
	configuration.LastModified, _ = time.Parse(lambdaTimeLayout, awssdk.ToString(output.LastModified))
	if output.State == types.StateFailed || output.State == types.StateInactive {
		configuration.FailureReason = fmt.Sprintf("%s: %s", output.State, awssdk.ToString(output.StateReason))
	}
	return configuration, nil
}

// GetUnreservedConcurrency returns the account's concurrency limit for all functions without reserved concurrency.
func GetUnreservedConcurrency(ctx context.Context, c *aws.Client) (int, error) {
	output, err := lambda.NewFromConfig(c.Config()).GetAccountSettings(ctx, &lambda.GetAccountSettingsInput{})
	if err != nil {
		return 0, wrapError("read Lambda's concurrency quota", err)
	}
	if output.AccountLimit == nil {
		return 0, errors.New("read Lambda's concurrency quota: the response has no AccountLimit")
	}
	return int(awssdk.ToInt32(output.AccountLimit.UnreservedConcurrentExecutions)), nil
}

// GetReservedConcurrency returns the reserved concurrency of function, which is also its limit, or nil if it has none.
func (d *Deployment) GetReservedConcurrency(ctx context.Context, function event.Function) (*int32, error) {
	input := &lambda.GetFunctionConcurrencyInput{FunctionName: new(d.Functions[function])}
	output, err := lambda.NewFromConfig(d.client.Config()).GetFunctionConcurrency(ctx, input)
	if err != nil {
		return nil, wrapError("read the concurrency of the "+string(function)+" function", err)
	}
	return output.ReservedConcurrentExecutions, nil
}
