package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The errors for an eviction that the server rejects by policy.
var (
	ErrPDBViolation    = errors.New("blocked by a disruption budget")
	ErrMultiplePDBs    = fmt.Errorf("%w: more than one matches it, so no eviction can succeed", ErrPDBViolation)
	ErrAdmissionDenied = errors.New("blocked by admission control")
)

// admissionDenialPattern matches the server's message for a denial by a webhook or an admission policy. They choose their
// own status code, so the code cannot identify a denial.
var admissionDenialPattern = regexp.MustCompile(`(?s)(admission webhook ".*" denied the request|ValidatingAdmissionPolicy '.*' denied request).*`)

// Evict sends one eviction request for the pod. Only ErrPDBViolation means that a PodDisruptionBudget blocks it: a 429
// without the DisruptionBudget cause is throttling.
func (p GuardedPod) Evict(ctx context.Context) error {
	_, err := p.writeWithRetry(ctx, func() *apiRequest { return p.newEvictionRequest(nil) })
	return classifyEvictionError(err)
}

// DryRunEvict sends the eviction as a server-side dry run, and returns the error that Evict would.
func (p GuardedPod) DryRunEvict(ctx context.Context) error {
	request := p.newEvictionRequest([]string{metav1.DryRunAll})
	request.sendInDryRun, request.query = true, url.Values{"dryRun": {metav1.DryRunAll}}
	_, err := p.resource.client.sendWithRetry(ctx, *request)
	return classifyEvictionError(err)
}

func (p GuardedPod) newEvictionRequest(dryRun []string) *apiRequest {
	request := p.resource.newRequest(http.MethodPost, "evict", p.Object.Name)
	request.path, request.disableRetry = request.path+"/eviction", true
	request.body = MustMarshalJSON(policyv1.Eviction{
		APIVersion: "policy/v1", Kind: "Eviction",
		Namespace: p.Object.Namespace, Name: p.Object.Name,
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(p.Object.UID)), DryRun: dryRun},
	})
	return &request
}

func classifyEvictionError(err error) error {
	if err == nil {
		return nil
	}
	if cause, blocked := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); blocked {
		return fmt.Errorf("%w: %s", ErrPDBViolation, cause.Message)
	}
	if denial := admissionDenialPattern.FindString(err.Error()); denial != "" {
		return fmt.Errorf("%w: %s", ErrAdmissionDenied, denial)
	}
	if strings.Contains(err.Error(), "more than one PodDisruptionBudget") { // the response is a 500 with no status cause
		return ErrMultiplePDBs
	}
	return err
}
