package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// AccessErrorKind classifies an AccessError.
type AccessErrorKind int

// The kinds of AccessError.
const (
	Unreachable AccessErrorKind = iota
	UntrustedCertificate
	UnknownRole
	MissingPermission
)

// AccessError is a connection, authentication or authorization failure that only a configuration change can fix.
type AccessError struct {
	Kind        AccessErrorKind
	Remediation string
	Err         error
}

func (e AccessError) Error() string { return fmt.Sprintf("%v (%s)", e.Err, e.Remediation) }
func (e AccessError) Unwrap() error { return e.Err }

// classifyAccessError wraps err in an AccessError if it has a known remediation.
func classifyAccessError(err error) error {
	if lookup, ok := errors.AsType[lookupError](err); ok {
		return lookup.error
	}
	// The URL duplicates the operation name, and on EKS its host is a placeholder.
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	switch {
	case IsUntrustedCertificate(err):
		return AccessError{UntrustedCertificate, "the certificate is not signed by the cluster's CA: check for a TLS-intercepting proxy or an outdated kubeconfig", err}
	case isDialError(err):
		return AccessError{Unreachable, "the API server cannot be reached: a private or address-restricted endpoint needs the caller inside the cluster's VPC, with port 443 open to it", err}
	case apierrors.IsUnauthorized(err):
		return AccessError{UnknownRole, "the IAM role is not mapped in the cluster: create an EKS access entry for it, or map it in aws-auth", err}
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `" cannot `): // admission webhooks also return 403
		return AccessError{MissingPermission, "a permission is missing: kubectl apply -k infra/kubernetes, and check the role's Kubernetes group", err}
	}
	return err
}

// IsRejected reports whether admission or validation rejected a write, in which case a retry cannot succeed.
func IsRejected(err error) bool {
	_, isAccessError := errors.AsType[AccessError](err)
	return !isAccessError && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err))
}

// IsPermanent reports whether an immediate retry of the request would return the same error.
func IsPermanent(err error) bool {
	return IsRejected(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
}

// IsThrottled reports whether err is a 429 response. It is false for ErrPDBViolation.
func IsThrottled(err error) bool { return apierrors.IsTooManyRequests(err) }

// IsUntrustedCertificate reports whether verification of the server's TLS certificate failed.
func IsUntrustedCertificate(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

func isDialError(err error) bool {
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op == "dial"
}
