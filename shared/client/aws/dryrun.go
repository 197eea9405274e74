package aws

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/aws/smithy-go/middleware"
)

// errDryRun is returned for a call that a dry run suppressed.
var errDryRun = errors.New("not sent, because this is a dry run")

// readOperationPattern matches the operations that are read-only by AWS naming convention. All others are treated as writes.
var readOperationPattern = regexp.MustCompile(`^(Describe|Get|List|Filter)[A-Z]`)

// WithDryRun returns a client that sends reads and suppresses writes. The check is SDK middleware, so it also applies to the
// subpackages and to calls that are added later.
func (c *Client) WithDryRun() *Client {
	cfg := c.config.Copy()
	cfg.APIOptions = append(slices.Clone(cfg.APIOptions), addDryRunMiddleware)
	return c.withConfig(cfg)
}

// IgnoreDryRunError returns nil if err means that a dry run suppressed the write, and err otherwise.
func IgnoreDryRunError(err error) error {
	if errors.Is(err, errDryRun) {
		return nil
	}
	return err
}

type dryRunExemptionKey struct{}

// WithDryRunExemption returns a context whose calls are sent even in a dry run. It is for probes that AWS is certain to
// reject or ignore.
func WithDryRunExemption(ctx context.Context) context.Context {
	return context.WithValue(ctx, dryRunExemptionKey{}, true)
}

func addDryRunMiddleware(stack *middleware.Stack) error {
	operation := stack.ID()
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("DryRun",
		func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
			if !readOperationPattern.MatchString(operation) && ctx.Value(dryRunExemptionKey{}) == nil {
				return middleware.InitializeOutput{}, middleware.Metadata{}, errDryRun
			}
			return next.HandleInitialize(ctx, in)
		}), middleware.Before)
}
