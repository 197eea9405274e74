package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodemedic/nodemedic/shared/util/ref"
)

var (
	podResource = schema.GroupResource{Resource: "pods"}

	errThrottled     = apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
	errInternal      = apierrors.NewInternalError(errors.New("etcd"))
	errUnavailable   = apierrors.NewServiceUnavailable("shutting down")
	errConflict      = apierrors.NewConflict(podResource, "a", errors.New("modified"))
	errUnauthorized  = apierrors.NewUnauthorized("Unauthorized")
	errRBACDenied    = apierrors.NewForbidden(podResource, "a", errors.New(`user "u" cannot delete resource "pods"`))
	errWebhookDenied = apierrors.NewForbidden(podResource, "a", errors.New(`admission webhook "w" denied the request: no`))
	errDial          = &url.Error{Op: "Get", URL: "https://eks", Err: &net.OpError{Op: "dial", Err: errors.New("connection refused")}}
	errCertificate   = &url.Error{Op: "Get", URL: "https://eks", Err: &tls.CertificateVerificationError{Err: errors.New("unknown authority")}}
)

func TestIsRetryable(t *testing.T) {
	for name, test := range map[string]struct {
		err         error
		attempt     int
		latency     time.Duration
		isRetryable bool
	}{
		"500":                          {err: errInternal, attempt: 1, isRetryable: true},
		"500 before the attempt limit": {err: errInternal, attempt: maxTransientAttempts - 1, isRetryable: true},
		"500 at the attempt limit":     {err: errInternal, attempt: maxTransientAttempts},
		"500 after a webhook timeout":  {err: errInternal, attempt: 1, latency: SlowResponseThreshold},
		"slow 503":                     {err: errUnavailable, attempt: 1, latency: SlowResponseThreshold, isRetryable: true},
		"429 past the transient limit": {err: errThrottled, attempt: maxTransientAttempts, isRetryable: true},
		"closed connection":            {err: io.EOF, attempt: 1, isRetryable: true},
		"conflict":                     {err: errConflict, attempt: 1},
		"403":                          {err: errRBACDenied, attempt: 1},
		"context deadline":             {err: context.DeadlineExceeded, attempt: 1},
	} {
		if actual := isRetryable(test.err, test.attempt, test.latency); actual != test.isRetryable {
			t.Errorf("%s: isRetryable is %t, expected %t", name, actual, test.isRetryable)
		}
	}
}

func TestClassifyAccessError(t *testing.T) {
	for name, test := range map[string]struct {
		err                     error
		kind                    *AccessErrorKind // nil if no AccessError is expected
		isRejected, isPermanent bool
	}{
		"dial error":          {err: errDial, kind: new(Unreachable)},
		"certificate error":   {err: errCertificate, kind: new(UntrustedCertificate)},
		"401":                 {err: errUnauthorized, kind: new(UnknownRole), isPermanent: true},
		"403 from RBAC":       {err: errRBACDenied, kind: new(MissingPermission), isPermanent: true},
		"403 from a webhook":  {err: errWebhookDenied, isRejected: true, isPermanent: true},
		"400":                 {err: apierrors.NewBadRequest("invalid"), isRejected: true, isPermanent: true},
		"dial error from EKS": {err: &url.Error{Err: lookupError{errDial}}},
		"read error":          {err: &net.OpError{Op: "read", Err: io.EOF}},
		"500":                 {err: errInternal},
		"conflict":            {err: errConflict},
	} {
		err := classifyAccessError(test.err)
		if accessErr, ok := errors.AsType[AccessError](err); ok != (test.kind != nil) || ok && accessErr.Kind != *test.kind {
			t.Errorf("%s: unexpected classification %#v", name, err)
		}
		if IsRejected(err) != test.isRejected || IsPermanent(err) != test.isPermanent {
			t.Errorf("%s: IsRejected is %t and IsPermanent is %t, expected %t and %t", name, IsRejected(err), IsPermanent(err), test.isRejected, test.isPermanent)
		}
	}
}

func TestClassifyEvictionError(t *testing.T) {
	pdbErr := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
	pdbErr.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: "needs 2 healthy pods"}}
	type classification struct{ isPDBViolation, isMultiplePDBs, isDenied, isThrottled bool }
	for name, test := range map[string]struct {
		err      error
		expected classification
	}{
		"429 with a PDB cause": {pdbErr, classification{isPDBViolation: true}},
		"429 without a cause":  {errThrottled, classification{isThrottled: true}},
		"429 from a webhook":   {apierrors.NewTooManyRequests(`admission webhook "w" denied the request: later`, 0), classification{isDenied: true}},
		"403 from a webhook":   {errWebhookDenied, classification{isDenied: true}},
		"admission policy":     {apierrors.NewBadRequest(`ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no`), classification{isDenied: true}},
		"multiple PDBs": {
			apierrors.NewInternalError(errors.New("This pod has more than one PodDisruptionBudget")), //nolint:staticcheck // The server's message.
			classification{isPDBViolation: true, isMultiplePDBs: true},
		},
		"webhook timeout": {apierrors.NewInternalError(errors.New(`failed calling webhook "w"`)), classification{}},
		"403 from RBAC":   {errRBACDenied, classification{}},
	} {
		err := classifyEvictionError(fmt.Errorf("evict Pod n/a: %w", test.err))
		actual := classification{errors.Is(err, ErrPDBViolation), errors.Is(err, ErrMultiplePDBs), errors.Is(err, ErrAdmissionDenied), IsThrottled(err)}
		if err == nil || actual != test.expected {
			t.Errorf("%s: got %+v for %v, expected %+v", name, actual, err, test.expected)
		}
	}
}

func TestSplitUndecodable(t *testing.T) {
	undecodable := undecodableErrors{{Object: ref.Object{Name: "a"}}, {Object: ref.Object{Name: "b"}}}
	for name, test := range map[string]struct {
		err, expectedErr error
		expectedCount    int
	}{
		"no error":            {},
		"undecodable objects": {err: fmt.Errorf("list: %w", undecodable), expectedCount: 2},
		"failed list":         {err: errInternal, expectedErr: errInternal},
	} {
		if skippedObjects, err := SplitUndecodable(test.err); len(skippedObjects) != test.expectedCount || !errors.Is(err, test.expectedErr) {
			t.Errorf("%s: got %d objects and %v, expected %d and %v", name, len(skippedObjects), err, test.expectedCount, test.expectedErr)
		}
	}
}
