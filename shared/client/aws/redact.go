package aws

import (
	"context"
	"regexp"

	"github.com/aws/smithy-go/middleware"
)

// sessionTokenPattern matches a session token. A signature error can quote the whole request, including the token.
var sessionTokenPattern = regexp.MustCompile(`(?i)(x-amz-security-token[:=]\s*)[^\s&'"]+`)

// addRedactionMiddleware removes session tokens from the error message of every call.
func addRedactionMiddleware(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("RedactTokens",
		func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (middleware.InitializeOutput, middleware.Metadata, error) {
			out, metadata, err := next.HandleInitialize(ctx, in)
			if err != nil {
				err = redactedError{err}
			}
			return out, metadata, err
		}), middleware.Before)
}

func redactSessionToken(text string) string {
	return sessionTokenPattern.ReplaceAllString(text, "$1[redacted]")
}

type redactedError struct{ cause error }

func (e redactedError) Error() string { return redactSessionToken(e.cause.Error()) }
func (e redactedError) Unwrap() error { return e.cause }
