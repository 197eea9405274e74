package deployment

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/lambda"

	"github.com/nodemedic/nodemedic/shared/job/event"
	"github.com/nodemedic/nodemedic/shared/job/report"
)

// ErrFunctionDisabled means that the function is not part of the deployment.
var ErrFunctionDisabled = errors.New("disabled in this deployment")

// Invoke sends an operator's request to a function, and waits for its result.
func (d *Deployment) Invoke(ctx context.Context, function event.Function, request event.Request, operator string) (result report.Result, err error) {
	arn := d.Functions[function]
	if arn == "" {
		return result, fmt.Errorf("the %s function is %w", function, ErrFunctionDisabled)
	}
	var payload bytes.Buffer
	encoder := json.NewEncoder(&payload)
	encoder.SetEscapeHTML(false) // escaping could make a batch exceed Lambda's payload limit
	if err := encoder.Encode(request); err != nil {
		return result, err
	}
	operation := "invoke the " + string(function) + " function"
	input := &lambda.InvokeInput{FunctionName: &arn, Payload: payload.Bytes(), ClientContext: encodeClientContext(operator)}
	output, err := lambda.NewFromConfig(d.client.Config(), d.configureInvokeOptions).Invoke(ctx, input)
	if err != nil && ctx.Err() != nil {
		return result, fmt.Errorf("stopped waiting for the %s function, which may still finish the work: %w", function, context.Cause(ctx))
	}
	if err != nil {
		return result, wrapError(operation, err)
	}
	if output.FunctionError != nil {
		var failure struct{ ErrorMessage string }
		if json.Unmarshal(output.Payload, &failure) != nil || failure.ErrorMessage == "" {
			failure.ErrorMessage = string(output.Payload)
		}
		return result, fmt.Errorf("the %s function failed: %.2000s", function, failure.ErrorMessage)
	}
	if json.Unmarshal(output.Payload, &result) != nil || result.Function != string(function) {
		return report.Result{}, fmt.Errorf("%s: the response is not a result of that function: %.200q", operation, output.Payload)
	}
	for i, entry := range result.Entries {
		result.Entries[i] = entry.FromWireFormat()
	}
	return result, nil
}

// encodeClientContext passes operator in the client context instead of the payload, so every function version accepts it.
func encodeClientContext(operator string) *string {
	data, _ := json.Marshal(map[string]map[string]string{"custom": {event.OperatorKey: operator}})
	return new(base64.StdEncoding.EncodeToString(data))
}

// configureInvokeOptions removes the HTTP timeout, and retries only throttled invocations, which Lambda has not run. A
// second run would report no changes, and the result of the first would be lost.
func (d *Deployment) configureInvokeOptions(o *lambda.Options) {
	o.HTTPClient = d.client.LongTimeoutHTTPClient()
	o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 5
		o.Retryables = []retry.IsErrorRetryable{retry.RetryableErrorCode{Codes: retry.DefaultThrottleErrorCodes}}
	})
}
