package aws

import (
	"errors"
	"strings"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go"
)

// IsAccessDenied reports whether IAM denied a call.
func IsAccessDenied(err error) bool {
	return hasErrorCode(err, "AccessDenied", "UnauthorizedOperation", "NotAuthorized")
}

// missingIdentityPrefix starts the SDK's untyped error for missing credentials.
const missingIdentityPrefix = "get identity: "

// IsCredentialsError reports whether credentials were missing, or AWS rejected them.
func IsCredentialsError(err error) bool {
	_, isSigningError := errors.AsType[*v4.SigningError](err)
	return isSigningError || isMissingIdentity(err) ||
		hasErrorCode(err, "ExpiredToken", "RequestExpired", "InvalidClientTokenId", "UnrecognizedClient", "AuthFailure", "InvalidSignature", "SignatureDoesNotMatch")
}

func isMissingIdentity(err error) bool {
	return err != nil && (strings.Contains(err.Error(), missingIdentityPrefix) || isMissingIdentity(errors.Unwrap(err)))
}

// SummarizeError returns the service's error code and message, without the SDK's request details.
func SummarizeError(err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return redactSessionToken(apiErr.ErrorCode() + ": " + apiErr.ErrorMessage())
	}
	if _, cause, found := strings.Cut(err.Error(), missingIdentityPrefix); found {
		return cause
	}
	return err.Error()
}

func hasErrorCode(err error, prefixes ...string) bool {
	apiErr, ok := errors.AsType[smithy.APIError](err)
	for _, prefix := range prefixes {
		if ok && strings.HasPrefix(apiErr.ErrorCode(), prefix) {
			return true
		}
	}
	return false
}
